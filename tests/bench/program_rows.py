"""What whole programs pay, in CPU time for the same work."""
import pathlib
import re
from statistics import median

from harness import (FIRST_CORE, PROBED, PROFPACK, capturing, check_near, children, in_turn,
                     profiles, ratios, row, start, wait_until)
from servers import Memcached, Redis

SOURCE = "#include <regex>\nint main() { return std::regex_match(\"a\", std::regex{\"a+\"}); }\n"


def tell(name, probed, captured):
    row(f"{name}, probe on", "CPU time with no probe", probed, at_most=1.01)
    row(f"{name}, during a CPU capture", "the same", captured, at_most=1.02)


def is_sampling(agent):
    pid = pathlib.Path(f"/proc/{agent.child.pid}/task/{agent.child.pid}/children").read_text()
    return pid and "perf_event" in pathlib.Path(f"/proc/{pid.strip()}/maps").read_text()


def serving(name, kind):
    probed, captured = [], []
    for _ in range(9):
        with children():
            servers = [kind([*FIRST_CORE, *prefix]) for prefix in ([], PROBED, PROBED)]
            agent = capturing(servers[2], "--cpu", "1h")
            wait_until(lambda: is_sampling(agent))
            times = in_turn([server.serve for server in servers], 150)
            agent.interrupt().finish()
        check_near(profiles()["cpu"]["total"], sum(times[2]), 0.35)
        probed.append(median(ratios(times[1], times[0])))
        captured.append(median(ratios(times[2], times[0])))
    tell(name, probed, captured)


def compiling():
    """The three share one core at the same time, so that the scheduler interleaves them."""
    pathlib.Path("a.cc").write_text(SOURCE)
    command = [*FIRST_CORE, "bash", "-c", "g++ -O1 -S -o /dev/null a.cc; times"]
    watched = [PROFPACK, "run", "--quiet", "--force", "-o", "b.tar.gz", "--"]
    times = []
    for _ in range(5):
        compilers = [start(*prefix, *command) for prefix in ([], PROBED, watched)]
        outputs = [compiler.communicate()[0] for compiler in compilers]
        times.append([sum(map(float, re.findall(r"m([0-9.]+)s", text))) for text in outputs])
        check_near(profiles()["cpu"]["total"], times[-1][2] * 1e9, 0.1)
        assert profiles()["allocs"]["total"] > 50e6
    alone, probed, captured = zip(*times)
    tell("a g++ compile", ratios(probed, alone), ratios(captured, alone))


def programs():
    serving("redis", Redis)
    serving("memcached", Memcached)
    compiling()

"""What whole programs pay, in CPU time for the same work."""
import pathlib
import re
from statistics import median

from harness import (FIRST_CORE, FORWARDED, PROBED, PROFPACK, UNPRIVILEGED, Cost, capturing,
                     check_near, children, in_turn, profiles, ratios, row, start, wait_until)
from servers import Memcached, Redis

SOURCE = "#include <regex>\nint main() { return std::regex_match(\"a\", std::regex{\"a+\"}); }\n"


def tell(name, probed, captured, goal=1.015):
    row(f"{name}, probe on", "CPU time with no probe", probed, at_most=1.01)
    row(f"{name}, during a capture", "CPU time with none", captured, at_most=goal)


def bytes_seen_by_probe(program):
    capturing(program, "--only", "allocs", to="allocs.tar.gz").finish()
    return profiles("allocs.tar.gz")["allocs"]["total"]


def serve_side_by_side(kind):
    """Each side's ratio of CPU time, and for the captured ones their profiles' and their own."""
    with children():
        prefixes = ([], PROBED, [], PROBED, [], FORWARDED)
        servers = [kind([*FIRST_CORE, *prefix]) for prefix in prefixes]
        agents = [Cost(*rights, PROFPACK, "capture", servers[2 + side].pid, "--quiet", "--force",
                       "--cpu", "1h", "-o", f"{side}.tar.gz")
                  for side, rights in enumerate(([], UNPRIVILEGED, UNPRIVILEGED))]
        wait_until(lambda: all(agent.is_sampling() for agent in agents))
        settling = [server.serve(10_000) for server in servers]  # the agents choose their sources
        times = in_turn([server.serve for server in servers], 80)
        for agent in agents:
            agent.interrupt().finish()
        sampled = sum(profiles(f"{side}.tar.gz")["cpu"]["total"] for side in range(len(agents)))
        assert bytes_seen_by_probe(servers[1]) > 0
    baselines = (0, 0, 1, 0, 0)
    return (*(median(ratios(side, times[base])) for side, base in zip(times[1:], baselines)),
            sampled, sum(settling[2:5]) + sum(map(sum, times[2:5])))


def serving(name, kind):
    probed, as_root, with_timers, with_neither, forwarded, sampled, used = zip(
        *(serve_side_by_side(kind) for _ in range(7)))
    check_near(sum(sampled), sum(used), 0.15)
    tell(name, probed, as_root)
    row("the same without root, with the probe", "the probe alone", with_timers, at_most=1.015)
    row("the same with neither", "CPU time with no capture", with_neither)
    row(f"{name}, under a library that only forwards", "no library", forwarded)


def compiling():
    """The three share one core at the same time, so that the scheduler interleaves them."""
    pathlib.Path("a.cc").write_text(SOURCE)
    command = [*FIRST_CORE, "bash", "-c", "echo; g++ -O1 -S -o /dev/null a.cc; times"]
    watched = [PROFPACK, "run", "--quiet", "--force", "-o", "b.tar.gz", "--"]
    times = []
    for _ in range(5):
        compilers = [start(*prefix, *command) for prefix in ([], PROBED, watched)]
        compilers[1].stdout.readline()  # the shell has begun, so the probe is loaded
        wait_until(lambda: bytes_seen_by_probe(compilers[1]) > 50e6)
        outputs = [compiler.communicate()[0] for compiler in compilers]
        times.append([sum(map(float, re.findall(r"m([0-9.]+)s", text))) for text in outputs])
        check_near(profiles()["cpu"]["total"], times[-1][2] * 1e9, 0.1)
        assert profiles()["allocs"]["total"] > 50e6
    alone, probed, captured = zip(*times)
    tell("a g++ compile", ratios(probed, alone), ratios(captured, alone), goal=1.02)


def programs():
    serving("redis", Redis)
    serving("memcached", Memcached)
    compiling()

"""What whole programs pay, in CPU time for the same work."""
import os
import pathlib
import re
from statistics import median

from harness import (FIRST_CORE, FORWARDED, PROBED, PROFPACK, Cost, capturing, check_near,
                     children, in_turn, profiles, ratios, row, start, wait_until)
from servers import Memcached, Redis

SOURCE = "#include <regex>\nint main() { return std::regex_match(\"a\", std::regex{\"a+\"}); }\n"


def tell(name, probed, captured):
    row(f"{name}, probe on", "CPU time with no probe", probed, at_most=1.01)
    row(f"{name}, during a CPU capture", "the same", captured, at_most=1.02)


def bytes_seen_by_probe(program):
    capturing(program, "--only", "allocs", to="allocs.tar.gz").finish()
    return profiles("allocs.tar.gz")["allocs"]["total"]


def serve_side_by_side(kind):
    """Each side's CPU time over the first's, and of the captured one its profile's and its own."""
    with children():
        servers = [kind([*FIRST_CORE, *prefix]) for prefix in ([], PROBED, PROBED, FORWARDED, [])]
        agent = capturing(servers[2], "--cpu", "1h")
        peer = Cost("perf", "record", "-F", 100, "--call-graph", "dwarf", "-p", servers[4].pid,
                    "-o", os.devnull)
        wait_until(lambda: agent.is_sampling() and peer.is_sampling())
        times = in_turn([server.serve for server in servers], 80)
        agent.interrupt().finish()
        sampled = profiles()["cpu"]["total"]
        assert bytes_seen_by_probe(servers[1]) > 0
    return *(median(ratios(side, times[0])) for side in times[1:]), sampled, sum(times[2])


def serving(name, kind):
    probed, captured, forwarded, under_perf, sampled, used = zip(
        *(serve_side_by_side(kind) for _ in range(9)))
    check_near(sum(sampled), sum(used), 0.15)
    tell(name, probed, captured)
    row(f"{name}, under a library that only forwards", "the same", forwarded)
    row(f"{name}, under `perf record` alone", "the same", under_perf)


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
    tell("a g++ compile", ratios(probed, alone), ratios(captured, alone))


def programs():
    serving("redis", Redis)
    serving("memcached", Memcached)
    compiling()

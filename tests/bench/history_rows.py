"""What --history costs the target, and the agent."""
import json
import pathlib
import re
import tarfile
import time
from statistics import median

from harness import (FIRST_CORE, PROBED, PROFPACK, UNPRIVILEGED, Cost, check_near, children, cpu_ns,
                     in_turn, ratios, row, start, wait_until)
from servers import Memcached, Redis


class Recorder:
    def __init__(self, server, rights=()):
        self.path = f"agent-{server.pid}.sock"
        self.child = start(*rights, PROFPACK, "serve", server.pid, "--socket", self.path,
                           "--history", "60s", "--quiet")
        wait_until(lambda: "perf_event" in self.read("maps"))

    def read(self, file):
        return pathlib.Path(f"/proc/{self.child.pid}/{file}").read_text()

    def recorded_cpu_ns(self):
        Cost(PROFPACK, "capture", "--agent", self.path, "--only", "recent", "--quiet", "--force",
             "-o", "b.tar.gz").finish()
        with tarfile.open("b.tar.gz") as bundle:
            steps = json.load(bundle.extractfile("system/history.json"))["steps"]
        return 1e9 * sum(step["cpu_seconds"] for step in steps)

    def share_of_a_core(self, seconds):
        before = cpu_ns(self.child)
        time.sleep(seconds)
        return (cpu_ns(self.child) - before) / seconds / 1e7


def serve_side_by_side(kind):
    """The ratios of CPU time as root, with the probe and with neither."""
    with children():
        servers = [kind([*FIRST_CORE, *prefix]) for prefix in ([], PROBED, [], PROBED, [])]
        recorders = [Recorder(server, rights)
                     for server, rights in zip(servers[2:], ([], UNPRIVILEGED, UNPRIVILEGED))]
        settling = [server.serve(10_000) for server in servers]  # the agents choose their sources
        times = in_turn([server.serve for server in servers], 80)
        check_near(sum(recorder.recorded_cpu_ns() for recorder in recorders),
                   sum(settling[2:]) + sum(map(sum, times[2:])), 0.15)
    return [median(ratios(side, times[base])) for side, base in zip(times[2:], (0, 1, 0))]


def target_cost(name, kind):
    as_root, with_probe, with_neither = zip(*(serve_side_by_side(kind) for _ in range(7)))
    row(f"{name}, with `--history`", "CPU time with none", as_root, at_most=1.015)
    row("the same without root, with the probe", "the probe alone", with_probe, at_most=1.015)
    row("the same with neither", "CPU time with no history", with_neither)


def agents_cost():
    servers = [Redis(PROBED), Memcached(PROBED)]
    redis, memcached = map(Recorder, servers)
    time.sleep(5)
    for name, recorder in (("redis", redis), ("memcached", memcached)):
        row(f"the agent's history of an idle {name}", "",
            [recorder.share_of_a_core(5) for _ in range(3)], "% of a core", at_most=0.2)
    servers[0].load()
    row("of a busy redis", "", [redis.share_of_a_core(20) for _ in range(3)], "% of a core",
        at_most=1)
    assert redis.recorded_cpu_ns() > 10e9
    peak = int(re.search(r"VmHWM:\s*(\d+)", redis.read("status"))[1]) / 1024
    row("its memory at the peak, with a full minute and a bundle", "", [peak], " MiB", at_most=80)


def history():
    target_cost("redis", Redis)
    target_cost("memcached", Memcached)
    agents_cost()

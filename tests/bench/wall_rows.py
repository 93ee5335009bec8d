"""What the wall profile costs the target, and the agent."""
import time
from statistics import median

from harness import (FIRST_CORE, PROBED, PROFPACK, capturing, check_near, children, cpu_ns, in_turn,
                     profiles, ratios, row, start, subject, wait_until)
from servers import Redis

CROWD = 2000


def target_with_and_without():
    """Two servers under the CPU sampler, one of them polled for wall too."""
    with children():
        servers = [Redis([*FIRST_CORE, *PROBED]) for _ in range(2)]
        agents = [capturing(server, "--cpu", "1h", "--only", only, to=f"{only}.tar.gz")
                  for server, only in zip(servers, ("cpu", "cpu,wall"))]
        wait_until(lambda: all(agent.is_sampling() for agent in agents))
        began = time.monotonic()
        without, with_wall = in_turn([server.serve for server in servers], 80)
        seconds = time.monotonic() - began
        for agent in agents:
            agent.interrupt().finish()
    assert profiles("cpu,wall.tar.gz")["wall"]["total"] > seconds * 1e9
    return median(ratios(with_wall, without))


def agents_share_of_a_core(crowd):
    """During the window, once every thread's stack has been read."""
    agent = start(PROFPACK, "capture", crowd.pid, "--quiet", "--force", "-o", "b.tar.gz",
                  "--only", "wall", "--cpu", "30s")
    time.sleep(9)
    before = cpu_ns(agent)
    time.sleep(20)
    used = cpu_ns(agent) - before
    assert agent.wait() == 0
    check_near(profiles()["wall"]["total"], (CROWD + 1) * 30e9, 0.05)
    return 100 * used / 20e9


def wall():
    row("redis, with `wall` beside `cpu`", "CPU time with `cpu` alone",
        [target_with_and_without() for _ in range(9)], at_most=1.01)
    crowd = subject("threads", CROWD)
    row(f"the agent during `wall` of {CROWD:,} threads", "",
        [agents_share_of_a_core(crowd) for _ in range(3)], "% of a core", at_most=5)

"""What the wall profile costs the target, and the agent."""
import signal
import subprocess
import time
from statistics import median

from harness import (FIRST_CORE, PROBED, PROFPACK, check_near, children, cpu_ns, in_turn, profiles,
                     ratios, row, start, subject, wait_until)
from servers import Redis

CROWD = 2000


def polling(child, window):
    agent = start(PROFPACK, "capture", child.pid, "--quiet", "--force", "-o", "b.tar.gz",
                  "--only", "wall", "--cpu", window)
    names = ["ps", "-To", "comm=", "-p", str(agent.pid)]
    wait_until(lambda: "sample-sleeps" in subprocess.check_output(names, text=True))
    return agent


def target_with_and_without():
    """One server, since two differ by more than wall costs. The agent stands every other turn."""
    with children():
        server = Redis([*FIRST_CORE, *PROBED])
        agent = polling(server, "1h")

        def serve_after(order):
            agent.send_signal(order)
            return server.serve(600)

        began = time.monotonic()
        without, with_wall = in_turn([lambda: serve_after(signal.SIGSTOP),
                                      lambda: serve_after(signal.SIGCONT)], 80)
        seconds = time.monotonic() - began
        agent.send_signal(signal.SIGINT)
        agent.wait()
    assert profiles()["wall"]["total"] > seconds * 1e9
    return median(ratios(with_wall, without))


def agents_share_of_a_core(crowd):
    """During the window, once every thread's stack has been read."""
    agent = polling(crowd, "30s")
    time.sleep(9)
    before = cpu_ns(agent)
    time.sleep(20)
    used = cpu_ns(agent) - before
    assert agent.wait() == 0
    check_near(profiles()["wall"]["total"], (CROWD + 1) * 30e9, 0.05)
    return 100 * used / 20e9


def wall():
    row("redis, during `wall`", "its CPU time with no polls",
        [target_with_and_without() for _ in range(9)], at_most=1.01)
    crowd = subject("threads", CROWD)
    row(f"the agent during `wall` of {CROWD:,} threads", "",
        [agents_share_of_a_core(crowd) for _ in range(3)], "% of a core", at_most=5)

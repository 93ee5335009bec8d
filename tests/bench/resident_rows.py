"""What the resident profile costs, and whether it sees the slowest and the fastest leak."""
import time
from statistics import median

from harness import (FIRST_CORE, MIB, ask, capturing, check_near, children, cpu_ns, in_turn,
                     profiles, ratios, row, shown, subject, wait_until)
from servers import Redis


def watching(child, to="b.tar.gz"):
    agent = capturing(child, "--only", "resident", "--cpu", "1h", to=to)
    wait_until(agent.is_sampling)
    time.sleep(0.3)  # for its first look at the pages
    return agent


def cost_of(make, work):
    with children():
        watched, alone = make(), make()
        agent = watching(watched)
        times = in_turn([lambda: work(watched), lambda: work(alone)], 40)
        agent.interrupt().finish()
    return median(ratios(*times))


def faulting_ns(child):
    before = cpu_ns(child)
    ask(child)
    return cpu_ns(child) - before


def leak(kibibytes, steps, pause):
    """The share that the leaking function gets, the leak's MiB a second, and the agent's cost."""
    with children():
        child = subject("leak", kibibytes, [])
        agent = watching(child)
        began = time.monotonic()
        for _ in range(steps):
            ask(child)
            time.sleep(pause)
        seconds = time.monotonic() - began
        agent.interrupt().finish()
    truth = 1024 * kibibytes * steps
    check_near(profiles()["resident"]["total"], truth, 0.1)
    (finding,) = (each for each in shown()["findings"] if each["kind"] == "resident_growth")
    assert "touch_pages" in finding["text"]
    return profiles()["resident"]["total"] / truth, truth / MIB / seconds, agent


def resident():
    row("a program that only faults, during `resident`", "its CPU time with no capture",
        [cost_of(lambda: subject("faults", 32 << 10, FIRST_CORE), faulting_ns) for _ in range(5)],
        at_most=1.03)
    row("redis", "the same", [cost_of(lambda: Redis(FIRST_CORE), Redis.serve) for _ in range(7)],
        at_most=1.005)
    share, speed, agent = leak(64 << 10, 160, 0)
    row(f"a leak of 10 GiB at {speed:.0f} MiB a second", "the truth", [share])
    row("the agent's memory for it", "", [agent.bytes / MIB], " MiB", at_most=100)
    row("a leak of 1 MiB in a minute", "the truth", [leak(16, 64, 0.94)[0]])

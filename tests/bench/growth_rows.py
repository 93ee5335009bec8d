"""Ten times the work may take ten times the time and memory, and must lose nothing."""
from statistics import median

from harness import (EVERY_BLOCK, MIB, PROBED, capturing, check_bytes, check_near, children,
                     cpu_ns, in_turn, profiles, ratios, row, shown, subject)
from servers import Redis


def tell(work, usual_size, usual, large, memory_goal=10):
    row(f"{work}: the agent's CPU time", f"{usual_size}, {median(c.cpu for c in usual):.2f} s",
        ratios([cost.cpu for cost in large], [cost.cpu for cost in usual]), at_most=10)
    row("its memory", f"the same, {median(cost.bytes for cost in usual) / MIB:.0f} MiB",
        ratios([cost.bytes for cost in large], [cost.bytes for cost in usual]), at_most=memory_goal)


def has_threads(count):
    assert profiles()["goroutine"]["total"] == count + 1


def has_processes(count):
    assert len(shown()["processes"]) == count + 1


def has_stacks(count):
    top = shown("b.tar.gz", "--profile", "heap", "--sample-type", "inuse_objects")["top"][0]
    assert count <= top["total"] < count + 20 and profiles()["heap"].get("lost", 0) == 0


def has_heap(mebibytes):
    check_bytes(profiles()["heap"]["total"], mebibytes * MIB)


def sizes():
    for shape, usual, unit, prefix, check in [("threads", 200, "threads", PROBED, has_threads),
                                              ("processes", 20, "processes", PROBED, has_processes),
                                              ("stacks", 10_000, "stacks", EVERY_BLOCK, has_stacks),
                                              ("heap", 1024, "MiB live", PROBED, has_heap)]:
        def side(size):
            child = subject(shape, size, prefix)

            def capture():
                cost = capturing(child, "--cpu", "100ms").finish()
                check(size)
                return cost
            return capture

        with children():
            costs = in_turn([side(usual), side(10 * usual)], 3)
        tell(f"{10 * usual:,} {unit}", f"{usual:,}", *costs)
        if shape == "stacks":
            row("that capture's time", "", [cost.seconds for cost in costs[1]], " s")
            row("its peak", "", [cost.bytes / MIB for cost in costs[1]], " MiB", at_most=150)


def window_length():
    redis = Redis(PROBED).load()
    before = cpu_ns(redis.child)
    long = capturing(redis, "--cpu", "5m", "--strict", to="long.tar.gz")
    short = [capturing(redis, "--cpu", "30s", "--strict").finish() for _ in range(3)]
    long.finish()
    check_near(profiles("long.tar.gz")["cpu"]["total"], cpu_ns(redis.child) - before, 0.05)
    tell("a window of 5 min on redis", "30 s", short, [long] * 3, memory_goal=1.1)

"""The probe's hooks, one at a time."""
import functools
import subprocess
from statistics import median

from harness import (BUILD, EVERY_BLOCK, FIRST_CORE, FORWARDED, MIB, PROBED, ask, capturing,
                     check_bytes, check_near, children, differences, in_turn, profiles, ratios,
                     row, shown, start, subject)

PAIRS = 200_000
JEMALLOC = ["env", "LD_PRELOAD=libjemalloc.so.2"]
TCMALLOC = ["env", "LD_PRELOAD=libtcmalloc.so.4"]


def compare(sides, check, sets=9, rounds=25, cores=FIRST_CORE, prepare=lambda workers: None):
    """Nanoseconds an operation, for each side in each set of fresh processes.

    A side is a command prefix and a piece of work. Where things happen to lie in memory sways a
    process for all its life, hence the sets. `check` gets the last side's process and its total.
    """
    results = [[] for _ in sides]
    for _ in range(sets):
        with children():
            workers = [start(*cores, *prefix, BUILD / "tests/bench/rounds", *work,
                             stderr=subprocess.DEVNULL) for prefix, work in sides]
            prepare(workers)
            answers = in_turn([lambda one=one: ask(one) for one in workers], rounds)
            check(workers[-1], answers[-1][-1][1])
        times = [[answer[0] for answer in side] for side in answers]
        # Neighbours in time meet the same noise, so each round is set against the first side's.
        for result, side in zip(results, times):
            result.append(median(ratios(side, times[0])) * median(times[0]))
    return results


def with_and_without(work, check, **how):
    return compare([([], work), (PROBED, work)], check, **how)


def snapshot(worker, names):
    capturing(worker, "--only", names, "--no-children", "--strict").finish()
    return {name: entry.get("total", 0) for name, entry in profiles().items()}


def allocated(worker, truth, live=0):
    totals = snapshot(worker, "heap,allocs")
    check_bytes(totals["allocs"], truth)
    assert abs(totals["heap"] - live) < 4 * MIB + live / 20, totals
    assert profiles()["allocs"]["rooted"] > 0.99


def heap():
    pair = ["malloc", PAIRS]
    alone, forwarded, probed = compare([([], pair), (FORWARDED, pair), (PROBED, pair)], allocated,
                                       sets=15)
    against = f"no probe, {median(alone):.1f} ns"
    row("`malloc` and `free` on glibc", against, ratios(probed, alone))
    row("the same", "a library that only forwards", ratios(probed, forwarded), at_most=1.04)
    added = median(differences(probed, alone))

    peers = {"heaptrack": ["env", "LD_PRELOAD=/usr/lib/heaptrack/libheaptrack_preload.so",
                           "DUMP_HEAPTRACK_OUTPUT=/dev/null"],
             "gperftools' heap profiler": [*TCMALLOC, "HEAPPROFILE=heap"]}
    for name, prefix in peers.items():
        alone, theirs = compare([([], pair), (prefix, ["malloc", 2000])], lambda *_: None, 3, 5)
        row(f"the same under {name}", "no profiler", ratios(theirs, alone))

    for name, allocator, sampler in [
            ("jemalloc", JEMALLOC, "MALLOC_CONF=prof:true,lg_prof_sample:19"),
            ("tcmalloc", TCMALLOC, "TCMALLOC_SAMPLE_PARAMETER=524288")]:
        theirs, ours = compare([([*allocator, sampler], pair), ([*allocator, *PROBED], pair)],
                               allocated)
        row(f"the same on {name}", f"its own sampler, {median(theirs):.1f} ns",
            ratios(ours, theirs), at_most=1)

    elsewhere = ["elsewhere", PAIRS // 4]
    for name, work, live in [("with `new` and `delete`", ["new", PAIRS], 0),
                             ("with frees on another thread", elsewhere, 0),
                             ("with 10 GiB live", ["live", PAIRS, 10], 10 << 30)]:
        # A few nanoseconds, as the difference of two times that may be thirty times as long.
        alone, probed = with_and_without(work, functools.partial(allocated, live=live), sets=35)
        row(f"the added cost {name}", f"the first row's, {added:.2f} ns",
            [cost / added for cost in differences(probed, alone)], at_most=2)
    alone, twin = compare([([], elsewhere), ([], elsewhere)], lambda *_: None, sets=35)
    row("a control: frees on another thread, with no probe on either side",
        f"each other, {median(alone):.0f} ns", ratios(twin, alone))


def locks():
    def saw_no_wait(worker, _):
        assert snapshot(worker, "mutex")["mutex"] == 0

    def has_waiters_and_holders(worker, _):
        delay = snapshot(worker, "block,mutex")["mutex"]
        functions = shown("b.tar.gz", "--profile", "block", "--top", "0")["top"][0]["functions"]
        waited = sum(each["cumulative"] for each in functions if each["name"].endswith("::lock"))
        check_near(delay, waited, 0.1 + 2e6 / max(waited, 1))
        assert delay > 0

    # Apart, since reading a clock changes the race.
    def check_against_own_clock(numbers):
        with children():
            worker = start(*PROBED, BUILD / "tests/bench/rounds", "waits", *numbers)
            _, most, least = [ask(worker) for _ in range(10)][-1]
            delay = snapshot(worker, "mutex")["mutex"]
        assert 0.8 * least <= delay <= 1.05 * most, (numbers, least, delay, most)

    alone, probed = with_and_without(["lock", PAIRS], saw_no_wait, sets=15)
    row("uncontended lock and unlock", f"no probe, {median(alone):.1f} ns", ratios(probed, alone),
        at_most=1.10)
    for rest, name, goal in [(4, "taken a fifth of each thread's time", 0.99),
                             (0, "and nothing else", 0.9)]:
        for hold, threads in [(ns, count) for ns in (50, 1000, 20_000) for count in (2, 16)]:
            work = ["contend", 20, threads, hold, rest * hold]
            check_against_own_clock(work[1:])
            alone, probed = with_and_without(work, has_waiters_and_holders, sets=9, rounds=9,
                                             cores=[])
            row(f"{threads} threads, a lock held {hold:,} ns, {name}", "throughput with no probe",
                ratios(alone, probed), at_least=goal)
    alone, probed = with_and_without(["handled", 20, 2, 1000, 0], has_waiters_and_holders, sets=9,
                                     rounds=9, cores=[])
    row("2 threads, a lock held 1,000 ns, and nothing else, with a signal handler",
        "throughput with no probe", ratios(alone, probed), at_least=0.9)


def unwinding():
    theirs, ours = compare([([], ["libunwind", 1000]), (EVERY_BLOCK, ["unwind", 1000])],
                           allocated, sets=15)
    row("unwinding a frame, and finding its stack's record",
        f"`unw_backtrace`, {median(theirs):.1f} ns", ratios(ours, theirs), at_most=0.7)


def lifecycle():
    def counted_threads(worker, truth):
        check_near(snapshot(worker, "threadcreate")["threadcreate"], truth, 2 / truth)

    def has_probe(worker, _):
        snapshot(worker, "heap")

    with children():
        capturing(subject("processes", 2), "--only", "heap", "--strict").finish()
        assert len(shown()["processes"]) == 3  # and each forked child has a region
    alone, probed = with_and_without(["compute", 50_000], has_probe)
    row("only computing, under the idle timers", "no probe", ratios(probed, alone), at_most=1.01)
    alone, probed = with_and_without(["start", 10], has_probe, sets=5)
    row("starting a process", f"no probe, {median(alone) / 1e6:.2f} ms",
        [ns / 1e6 for ns in differences(probed, alone)], " ms more", at_most=0.5)
    for name, work, check, goal in [("creating a thread", ["thread", 200], counted_threads, 1.05),
                                    ("`fork`, exit and wait", ["fork", 20], has_probe, 1.15)]:
        alone, probed = with_and_without(work, check)
        row(name, f"no probe, {median(alone) / 1e3:.0f} µs", ratios(probed, alone), at_most=goal)

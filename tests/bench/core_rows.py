"""Reading a core of 2 GiB with 200 threads."""
import os
import subprocess
from statistics import median

from harness import BUILD, MIB, PROFPACK, Cost, children, in_turn, profiles, ratios, row, start

THREADS = 200


def reading():
    program = BUILD / "tests/crashes/faults"
    with children():
        # Small stacks, since gcore writes even the pages that were never touched.
        child = start("prlimit", f"--stack={MIB}", program, "large")
        assert child.stdout.readline() == "large\n"
        subprocess.run(["gcore", "-o", "core", str(child.pid)], check=True, capture_output=True)
        os.rename(f"core.{child.pid}", "core")
    assert os.path.getsize("core") >= 2048 * MIB
    subprocess.run(["zstd", "-q", "core"], check=True)

    def capture(core):
        cost = Cost(PROFPACK, "capture", "--core", core, "--strict", "--force", "-o", "b.tar.gz")
        cost.finish()
        threads = profiles()["goroutine"]
        assert threads["total"] == THREADS and threads["rooted"] == 1
        return cost

    def gdb():
        return Cost("gdb", "-nx", "-batch", "-ex", "thread apply all bt", program, "core").finish()

    theirs, plain, packed = in_turn([gdb, lambda: capture("core"), lambda: capture("core.zst")], 5)
    seconds = [cost.seconds for cost in theirs]
    row("a core of 2 GiB with 200 threads", f"gdb's `thread apply all bt`, {median(seconds):.2f} s",
        ratios([cost.seconds for cost in plain], seconds), at_most=0.5)
    row("its memory", "", [cost.bytes / MIB for cost in plain], " MiB", at_most=150)
    row("the same core packed with zstd", "", [cost.seconds for cost in packed], " s")
    row("its memory", "", [cost.bytes / MIB for cost in packed], " MiB", at_most=150)

"""How much later a process that crashes is dead."""
import subprocess
import time
from statistics import median

from harness import BUILD, PROBED, PROFPACK, children, differences, in_turn, row, start


def death_ms(prefix, is_watched=False):
    with children():
        child = start(*prefix, BUILD / "tests/crashes/dying")
        while child.stdout.readline() != "ready\n":
            pass
        if is_watched:
            agent = start(PROFPACK, "serve", child.pid, "--dir", "kept", "--socket", "agent.sock",
                          stderr=subprocess.STDOUT)
            while "watching pid" not in agent.stdout.readline():
                pass
        began = time.monotonic()
        print("among_others", file=child.stdin, flush=True)
        assert child.wait() == -11
        taken = time.monotonic() - began
        while is_watched and "wrote" not in agent.stdout.readline():
            pass
        return 1000 * taken


def delay():
    alone, probed, watched = in_turn([lambda: death_ms([]), lambda: death_ms(PROBED),
                                      lambda: death_ms(PROBED, True)], 15)
    against = f"no probe, {median(alone):.1f} ms"
    row("dying of a crash with 4 threads, unwatched", against, differences(probed, alone),
        " ms more", at_most=1)
    row("the same under `serve`", against, differences(watched, alone), " ms more", at_most=100)

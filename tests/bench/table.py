"""Runs the groups of rows that are asked for, each in a folder of its own."""
import contextlib
import sys
import tempfile

import capture_rows
import core_rows
import death_rows
import fleet_rows
import growth_rows
import harness
import history_rows
import hook_rows
import program_rows
import resident_rows
import sampling_rows
import wall_rows

GROUPS = {
    "heap": hook_rows.heap,
    "locks": hook_rows.locks,
    "unwind": hook_rows.unwinding,
    "lifecycle": hook_rows.lifecycle,
    "death": death_rows.delay,
    "programs": program_rows.programs,
    "short-lives": sampling_rows.short_lives,
    "bystander": sampling_rows.bystander,
    "snapshot": capture_rows.snapshot,
    "window": capture_rows.window,
    "wall": wall_rows.wall,
    "resident": resident_rows.resident,
    "history": history_rows.history,
    "pauses": capture_rows.pauses,
    "memory": capture_rows.memory,
    "growth": growth_rows.sizes,
    "length": growth_rows.window_length,
    "core": core_rows.reading,
    "merge": fleet_rows.merging,
}

names = sys.argv[1:] or list(GROUPS)
if unknown := set(names) - set(GROUPS):
    sys.exit(f"bench: there is no group {min(unknown)}; choose from {', '.join(GROUPS)}")
print("| Work | Against | Result (quartiles) | Goal | Holds |\n|---|---|---|---|---|")
for name in names:
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), harness.children():
        GROUPS[name]()

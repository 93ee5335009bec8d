"""Merging a fleet's bundles: 20 real captures of redis, copied under the names of 50 hosts."""
import collections
import io
import json
import os
import tarfile
from statistics import median

from harness import (MIB, PROBED, PROFPACK, Cost, capturing, children, in_turn, profiles, ratios,
                     row, shown)
from servers import Redis

CAPTURES = 20
HOSTS = 50


def copy_as(original, host, path):
    with tarfile.open(original) as source, tarfile.open(path, "w:gz", compresslevel=1) as copy:
        for entry in source:
            data = source.extractfile(entry).read()
            if entry.name == "manifest.json":
                data = json.dumps({**json.loads(data), "host": host}).encode()
            entry.size = len(data)
            copy.addfile(entry, io.BytesIO(data))


def merging():
    with children():
        redis = Redis(PROBED).load()
        agents = [capturing(redis, "--cpu", "10s", "--strict", to=f"{number}.tar.gz")
                  for number in range(CAPTURES)]
        for agent in agents:
            agent.finish()
    bundles, totals = [], collections.Counter()
    for number in range(CAPTURES):
        with tarfile.open(f"{number}.tar.gz") as bundle:
            bundle.extractall(str(number))
        for name, entry in profiles(f"{number}.tar.gz").items():
            totals[name] += HOSTS * entry.get("total", 0)
        for host in range(HOSTS):
            bundles.append(f"{number}-{host}.tar.gz")
            copy_as(f"{number}.tar.gz", f"host{host}", bundles[-1])
    row("a bundle of 10 s of redis", "",
        [os.path.getsize(f"{number}.tar.gz") / 1024 for number in range(CAPTURES)], " KiB")

    def merge(times):
        cost = Cost(PROFPACK, "merge", "--repeats", "sum", "--strict", "--force", "-o", "b.tar.gz",
                    *bundles * times).finish()
        for name, entry in profiles().items():
            assert entry.get("total", 0) == times * totals[name], name
        return cost

    def pprof():
        seconds = 0
        for name, total in totals.items():
            files = [f"{number}/profiles/{name}.pb.gz" for number in range(CAPTURES)] * HOSTS
            seconds += Cost("go", "tool", "pprof", "-proto", "-symbolize=none", *files,
                            output="sum.pb.gz").finish().seconds
            assert shown("sum.pb.gz")["top"][0].get("total", 0) == total, name
        return seconds

    theirs, ours = in_turn([pprof, lambda: merge(1)], 3)
    seconds = [cost.seconds for cost in ours]
    row("merging 1,000 bundles", f"`go tool pprof -proto`, {median(theirs):.1f} s",
        ratios(seconds, theirs), at_most=1)
    row("its memory", "", [cost.bytes / MIB for cost in ours], " MiB", at_most=500)
    large = merge(10)
    row("merging 10,000", f"1,000, {median(seconds):.1f} s",
        [large.seconds / each for each in seconds], at_most=10)
    row("its memory", "", [large.bytes / MIB], " MiB")

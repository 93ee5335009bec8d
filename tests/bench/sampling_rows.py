"""What sampling whole CPUs sees of short processes, and what it costs the others."""
import collections
import contextlib
import glob
import os
import pathlib
import signal
import subprocess
import time
from statistics import median

from harness import (BUILD, FIRST_CORE, FORWARDED, LAST_CORE, PROBED, PROFPACK, Cost, ask,
                     capturing, children, differences, in_turn, ratios, row, start, subject,
                     wait_until)
from servers import Redis

PIPELINE = "echo a | cut -c1 | grep -c a >/dev/null"
POSTGRES = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]


def output_of(*words):
    return subprocess.run(map(str, words), check=True, capture_output=True, text=True).stdout


def percent_by_program(bundle):
    """Of all CPU time, that which has stacks."""
    output_of("tar", "xf", bundle, "profiles/cpu.pb.gz")
    pprof = ["go", "tool", "pprof", "-sample_index=samples", "profiles/cpu.pb.gz"]
    total = int(output_of(*pprof[:-1], "-top", pprof[-1]).split(" total")[0].split()[-1])
    tags = output_of(*pprof[:-1], "-tags", r"-ignore=^\[(unsampled|lost)\]$", pprof[-1])
    lines = tags.split("process: ")[1].split("\n\n")[0].splitlines()[1:]
    return {line.split()[-1]: 100 * float(line.split()[0]) / total for line in lines}


@contextlib.contextmanager
def cgroup():
    """It keeps the peer's events on the CPUs to the processes of this benchmark."""
    root = output_of("findmnt", "-nlt", "cgroup2", "-o", "TARGET").split()[0]
    folder = pathlib.Path(root, f"profpack-bench-{os.getpid()}")
    folder.mkdir()
    try:
        yield folder
    finally:
        wait_until(lambda: not (folder / "cgroup.procs").read_text())
        folder.rmdir()


def script_of_300():
    def seconds_under(prefix):
        return Cost(*prefix, "sh", "-c", f"for turn in $(seq 300); do {PIPELINE}; done"
                    ).finish().seconds

    def under_run():
        seconds = seconds_under([PROFPACK, "run", "--quiet", "--force", "-o", "b.tar.gz", "--"])
        shares.append(sum(percent_by_program("b.tar.gz").values()))
        return seconds

    shares = []
    alone, forwarded, probed, bundled = in_turn(
        [*(lambda prefix=prefix: seconds_under(prefix) for prefix in ([], FORWARDED, PROBED)),
         under_run], 9)
    row("a script of 300 pipelines under `run`, from start to bundle",
        f"no profpack, {median(alone):.2f} s", ratios(bundled, alone), at_most=1.2)
    row("the same with only the probe", "the same", ratios(probed, alone))
    row("the same under a library that only forwards", "the same", ratios(forwarded, alone))
    row("of its CPU time, the share with stacks", "", shares, "%", at_least=90)


def largest_gap_to_perf():
    with cgroup() as group, children():
        script = start("sh", "-c", f"echo $$ >{group}/cgroup.procs; echo; "
                                   f"while :; do {PIPELINE}; done")
        script.stdout.readline()
        agent = capturing(script, "--cpu", "15s", "--only", "cpu")
        Cost("perf", "record", "-a", "-e", "cpu-clock", "-G", group.name, "-F", 499,
             "sleep", 15).finish()
        agent.finish()
    counts = collections.Counter(output_of("perf", "script", "-F", "comm").split())
    ours = percent_by_program("b.tar.gz")
    return max(abs(100 * counts[name] / counts.total() - ours[name])
               for name in ("sh", "cut", "grep"))


def connecting_anew():
    tools, = glob.glob("/usr/lib/postgresql/*/bin")
    os.chmod(".", 0o777)
    output_of(*POSTGRES, f"{tools}/initdb", "--no-sync", "--no-locale", "-U", "u", "data")
    server = start(*POSTGRES, f"{tools}/postgres", "-D", "data", "-k", os.getcwd(), "-h", "", "-F",
                   stderr=subprocess.DEVNULL)
    client = [f"{tools}/pgbench", "-h", os.getcwd(), "-U", "u", "postgres"]
    wait_until(lambda: subprocess.run([*client, "-i"], capture_output=True).returncode == 0)
    load = start(*client, "-C", "-S", "-T", 600, stderr=subprocess.DEVNULL)
    capturing(server, "--cpu", "5s").finish()
    load.kill()
    server.send_signal(signal.SIGQUIT)  # its shared memory would outlive a kill
    server.wait()
    return sum(percent_by_program("b.tar.gz").values())


def short_lives():
    script_of_300()
    row("the largest error in a program's share", "`perf record -a`", [largest_gap_to_perf()],
        " points", at_most=5)
    row("of `pgbench -C`, the share with stacks", "", [connecting_anew()], "%", at_least=90)


def bystander():
    neighbour = subject("bystander", 0, LAST_CORE)
    starter = start(*LAST_CORE, BUILD / "tests/bench/rounds", "start", 200)
    redis = Redis(FIRST_CORE)

    def measure():
        return ask(neighbour)[0], ask(starter)[0]

    def beside_a_capture():
        with children():
            agent = start(*FIRST_CORE, PROFPACK, "capture", redis.pid, "--cpu", "1h", "-o", "-")
            links = pathlib.Path(f"/proc/{agent.pid}/fdinfo")
            wait_until(lambda: redis.serve() and has_filter(links))
            time.sleep(0.3)  # the events on threads are still being closed
            return measure()

    beside, alone = (list(zip(*side)) for side in in_turn([beside_a_capture, measure], 11))
    row("another process that computes, while whole CPUs are sampled", "no capture",
        [100 * lost / 0.5e9 for lost in differences(beside[0], alone[0])], "% slower", at_most=0.2)
    row("one that only starts processes", "no capture", ratios(beside[1], alone[1]))


def has_filter(descriptors):
    with contextlib.suppress(OSError):
        return any("prog_type" in file.read_text() for file in descriptors.iterdir())
    return False

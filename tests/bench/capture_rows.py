"""The agent, against the tools that people use today."""
import os
import pathlib
import re
import signal
import socket
import subprocess
import time
from statistics import median

from harness import (EVERY_BLOCK, MIB, PROBED, PROFPACK, Cost, ask, capturing, check_bytes,
                     check_near, children, cpu_ns, in_turn, profiles, ratios, row, shown, start,
                     subject, wait_until)
from hook_rows import PAIRS, compare
from servers import Redis

PERF_PATIENCE = 15  # seconds; with lines and inlines, perf script can take many minutes
CUT_OFF = 124  # the status of `timeout`
PERF_PERIOD = 10_000_000  # nanoseconds
os.environ["DEBUGINFOD_URLS"] = ""  # or gdb, perf and eu-stack might ask a server


def check_six_profiles(bundle):
    entries = profiles(bundle).values()
    assert [entry["status"] for entry in entries] == ["ok"] * 6, entries
    assert profiles(bundle)["goroutine"]["named"] > 0.7, entries


def snapshot():
    redis = Redis(PROBED)
    redis.serve(5000)
    start(PROFPACK, "serve", redis.pid, "--socket", "agent.sock", "--quiet")
    wait_until(lambda: os.path.exists("agent.sock"))

    def ask_agent():
        began = time.monotonic()
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect("agent.sock")
            connection.sendall(b"GET /debug/pprof/all HTTP/1.0\r\n\r\n")
            reply = connection.makefile("rb").read()
        seconds = time.monotonic() - began
        pathlib.Path("warm.tar").write_bytes(reply.partition(b"\r\n\r\n")[2])
        return seconds

    theirs, cold, warm = in_turn([
        lambda: Cost("eu-stack", "-i", "-s", "-p", redis.pid, output="stacks.txt").finish().seconds,
        lambda: capturing(redis, "--cpu", 0).finish().seconds, ask_agent], 21)
    check_six_profiles("b.tar.gz")
    check_six_profiles("warm.tar")
    assert "aeMain" in pathlib.Path("stacks.txt").read_text()
    against = f"`eu-stack -i -s`, {median(theirs) * 1e3:.0f} ms"
    row("`capture --cpu 0` of redis", against, ratios(cold, theirs), at_most=0.6)
    row("the same from a warm agent", "the same", ratios(warm, theirs), at_most=0.3)


def beside_perf(target, seconds, *script_options):
    """Both sample the same window at the same rate. Gives the costs of profpack, and perf's two."""
    target.send_signal(signal.SIGSTOP)  # perf gives up if a thread ends while it attaches
    record = Cost("perf", "record", "-e", "cpu-clock", "-c", PERF_PERIOD, "--call-graph", "dwarf",
                  "--no-buildid-cache", "-p", target.pid, "-o", "perf.data")
    wait_until(lambda: record.is_sampling() and record.is_polling())
    target.send_signal(signal.SIGCONT)
    before = cpu_ns(target)
    agent = capturing(target, "--cpu", "1h", "--only", "cpu")
    time.sleep(seconds)
    used = cpu_ns(target) - before
    record.interrupt()
    agent.interrupt().finish()
    record.finish(statuses=(0, 130))
    cpu = profiles()["cpu"]
    check_near(cpu["total"], used, 0.15)
    assert cpu["rooted"] > 0.95 and cpu["named"] > 0.8, cpu
    script = Cost("timeout", PERF_PATIENCE, "perf", "script", "-i", "perf.data", *script_options,
                  output="perf.txt").finish(statuses=(0, CUT_OFF))
    samples = pathlib.Path("perf.txt").read_bytes().count(b" cpu-clock:")
    assert samples > 0, "perf script printed no sample"
    if script.child.returncode != CUT_OFF:
        check_near(samples * PERF_PERIOD, used, 0.15)
    return agent, record, script


def window():
    with children():
        redis = Redis(PROBED).load()
        runs = [beside_perf(redis.child, 10) for _ in range(3)]
        many_stacks = subject("stacks", 30_000, EVERY_BLOCK)
        capturing(many_stacks, "--cpu", 0, to="large.tar.gz").finish()
    row("the agent's CPU time for 10 s of redis", "`perf record` and `perf script`",
        [agent.cpu / (record.cpu + script.cpu) for agent, record, script in runs], at_most=0.3)

    # profpack itself is the large program, kept busy with a merge.
    sections = subprocess.run(["size", "-A", PROFPACK], check=True, capture_output=True, text=True)
    dwarf = sum(map(int, re.findall(r"^\.debug\S+\s+(\d+)", sections.stdout, re.MULTILINE)))
    runs = []
    for _ in range(3):
        with children():
            large = start(PROFPACK, "merge", "--quiet", "--repeats", "sum", *["large.tar.gz"] * 999)
            wait_until(lambda: cpu_ns(large) > 2e8)
            runs.append(beside_perf(large, 3, "--inline", "-F", "+srcline"))
    slowest = median(run[2].seconds for run in runs)
    row(f"from a window's end to the bundle, with {dwarf / 1e6:.0f} MB of DWARF",
        f"`perf script`, {'cut off at ' * (slowest >= PERF_PATIENCE)}{slowest:.1f} s",
        [agent.seconds / script.seconds for agent, _, script in runs], at_most=0.25)


def pauses():
    def pause_under(command):
        ask(spinner)
        command().finish()
        return ask(spinner)[0]

    spinner = subject("spin", 8)
    gdb, usual, stopping = in_turn([lambda command=command: pause_under(command) for command in (
        lambda: Cost("gdb", "-batch", "-nx", "-p", spinner.pid, "-ex", "thread apply all bt",
                     output="stacks.txt"),
        lambda: capturing(spinner, "--cpu", "1s", "--strict"),
        lambda: capturing(spinner, "--cpu", "1s", "--strict", "--cpu-source", "timer"))], 7)
    assert pathlib.Path("stacks.txt").read_text().count("\n#0 ") > 8
    row("a thread's longest pause", f"gdb, {median(gdb) / 1e6:.0f} ms", ratios(usual, gdb),
        at_most=0.005)
    row("the same with the `timer` source", "the same", ratios(stopping, gdb), at_most=0.005)
    spinner.kill()
    injection()


def injection():
    def inject(child):
        capturing(child, "--inject", "--stay", "--only", "heap", "--cpu", 0).finish()
        assert profiles()["heap"]["covers"] == "since_attach"

    def pause_with_sleepers(count):
        with children():
            spinner = subject("spin", count, prefix=[])
            ask(spinner)
            inject(spinner)
            assert shown()["stops"]["count"] > 0
            return ask(spinner)[0] / 1e6

    row("`--inject`: the borrowed thread's pause", "", [pause_with_sleepers(0) for _ in range(15)],
        " ms", at_most=10)
    row("another thread's", "", [pause_with_sleepers(1) for _ in range(15)], " ms", at_most=0)

    def prepare(workers):
        ask(workers[-1])
        inject(workers[-1])

    def allocated_since(worker, truth):
        capturing(worker, "--only", "allocs").finish()
        check_bytes(profiles()["allocs"]["total"], truth)

    pair = ["malloc", PAIRS]
    preloaded, injected = compare([(PROBED, pair), ([], pair)], allocated_since, prepare=prepare)
    row("`malloc` and `free` after `--inject`", "the preloaded probe", ratios(injected, preloaded))


def memory():
    def bytes_of(child):
        rollup = pathlib.Path(f"/proc/{child.pid}/smaps_rollup")
        return 1024 * int(re.search(r"Rss:\s*(\d+)", rollup.read_text())[1])

    def resident(shape, number, prefix):
        with children():
            return bytes_of(subject(shape, number, prefix))

    def after_work(prefix):
        with children():
            server = Redis(prefix)
            server.serve(20_000)
            return bytes_of(server)

    row("resident memory of a small process", "no probe",
        [(resident("resident", 4, PROBED) - resident("resident", 4, [])) / MIB for _ in range(5)],
        " MiB more", at_most=2)
    row("of redis, after 320,000 commands", "no probe",
        [(after_work(PROBED) - after_work([])) / MIB for _ in range(3)], " MiB more", at_most=2)
    row("of one with 1 GiB", "no probe",
        [resident("resident", 1024, PROBED) / resident("resident", 1024, []) for _ in range(3)],
        at_most=1.01)
    redis = Redis(PROBED).load()
    row("a 10 s capture of redis, at its peak", "",
        [capturing(redis, "--strict").finish().bytes / MIB for _ in range(3)], " MiB", at_most=50)

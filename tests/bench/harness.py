"""What the rows share: processes, taking turns, reading a bundle, and printing."""
import contextlib
import json
import os
import pathlib
import signal
import statistics
import subprocess
import time

BUILD = pathlib.Path(__file__).resolve().parents[2] / "build"
PROFPACK = BUILD / "agent/profpack"
PROBED = [PROFPACK, "run", "--exec", "--"]
EVERY_BLOCK = [PROFPACK, "run", "--heap-rate", "1", "--exec", "--"]
FORWARDED = ["env", f"LD_PRELOAD={BUILD}/tests/bench/forwarder.so"]
UNPRIVILEGED = ["setpriv", "--bounding-set=-perfmon,-sys_admin,-bpf"]  # as far as perf goes
MIB = 1 << 20
FIRST_CORE = ["taskset", "-c", min(os.sched_getaffinity(0))]
LAST_CORE = ["taskset", "-c", max(os.sched_getaffinity(0))]

_started = []


def start(*words, **streams):
    streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, **streams}
    _started.append(subprocess.Popen(map(str, words), text=True, process_group=0, **streams))
    return _started[-1]


@contextlib.contextmanager
def children():
    """Ends all that is started inside it."""
    before = len(_started)
    try:
        yield
    finally:
        while len(_started) > before:
            with _started.pop() as child:
                if child.returncode is None:
                    os.killpg(child.pid, signal.SIGKILL)


def ask(child):
    print(file=child.stdin, flush=True)
    return [float(word) for word in child.stdout.readline().split()]


def subject(shape, number, prefix=PROBED):
    child = start(*prefix, BUILD / "tests/bench/subject", shape, number)
    assert child.stdout.readline() == "ready\n"
    return child


def wait_until(is_true):
    deadline = time.monotonic() + 60
    while not is_true():
        assert time.monotonic() < deadline
        time.sleep(0.01)


class Cost:
    """Of one command, which starts now. `time` stands between, or Python's memory would count."""

    def __init__(self, *words, output=os.devnull):
        self.name = f"cost-{time.monotonic_ns()}"
        with open(output, "w") as out, open(self.name + ".log", "w") as log:
            self.began = time.monotonic()
            self.child = start("time", "-qf", "%M", "-o", self.name, *words, stdout=out, stderr=log)

    def _proc(self, file):
        pid = pathlib.Path(f"/proc/{self.child.pid}/task/{self.child.pid}/children").read_text()
        return pid and pathlib.Path(f"/proc/{pid.strip()}/{file}").read_text()

    def is_sampling(self):
        return "perf_event" in self._proc("maps")

    def is_polling(self):
        return "poll" in self._proc("wchan")

    def interrupt(self):
        self.began = time.monotonic()
        os.killpg(self.child.pid, signal.SIGINT)
        return self

    def finish(self, statuses=(0,)):
        _, status, usage = os.wait4(self.child.pid, 0)
        self.seconds = time.monotonic() - self.began
        self.child.returncode = os.waitstatus_to_exitcode(status)
        log = pathlib.Path(self.name + ".log").read_text()
        assert self.child.returncode in statuses, f"status {self.child.returncode}: {log}"
        self.cpu = usage.ru_utime + usage.ru_stime
        self.bytes = 1024 * int(pathlib.Path(self.name).read_text())
        return self


def capturing(child, *options, to="b.tar.gz"):
    return Cost(PROFPACK, "capture", child.pid, "--quiet", "--force", "-o", to, *options)


def shown(bundle="b.tar.gz", *options):
    words = [PROFPACK, "show", bundle, "--json", *options]
    return json.loads(subprocess.run(words, check=True, stdout=subprocess.PIPE).stdout)


def profiles(bundle="b.tar.gz"):
    return {entry["name"]: entry for entry in shown(bundle)["profiles"]}


def check_near(seen, truth, tolerance):
    assert abs(seen - truth) <= tolerance * truth, f"the profile has {seen}, not {truth}"


def check_bytes(seen, truth):
    """Within five standard deviations, and what the allocator rounds up."""
    check_near(seen, truth, 5 * (512 * 1024 / truth) ** 0.5 + 0.1)


def cpu_ns(child):
    return time.clock_gettime_ns(~child.pid << 3 | 2)  # the kernel's id for a process's CPU clock


def in_turn(sides, rounds):
    """Each side's results, after one to warm up. None follows itself, to find its caches warm."""
    results = [[side() for side in sides] for _ in range(rounds + 1)]
    return [list(each) for each in zip(*results[1:])]


def ratios(ours, theirs):
    return [one / other for one, other in zip(ours, theirs)]


def differences(ours, theirs):
    return [one - other for one, other in zip(ours, theirs)]


def row(work, against, values, unit="x", at_most=None, at_least=None):
    def text(value):
        places = 4 if 0 < abs(value) < 0.01 else 3 if abs(value) < 2 else 1
        return f"{value:.{places}f}"

    middle = statistics.median(values)
    result = text(middle) + unit
    if len(values) > 1:
        low, _, high = statistics.quantiles(values, method="inclusive")
        result += f" ({text(low)} to {text(high)})"
    goal, holds = "", ""
    if at_most is not None:
        goal, holds = f"≤ {at_most:.4g}{unit}", "yes" if middle <= at_most else "**no**"
    if at_least is not None:
        goal, holds = f"≥ {at_least:.3g}{unit}", "yes" if middle >= at_least else "**no**"
    print(f"| {work} | {against} | {result} | {goal} | {holds} |", flush=True)

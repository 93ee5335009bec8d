"""Threads, locks, forks, a process pool, a subprocess and timer signals."""

import hashlib
import json
import multiprocessing
import os
import signal
import subprocess
import sys
import zlib
from concurrent.futures import ThreadPoolExecutor


def digest(seed: int) -> int:
    text = json.dumps({str(key): [seed] * 40 for key in range(300)}).encode()
    return hashlib.sha256(zlib.compress(text)).digest()[0]


def status_of_fork(status: int) -> int:
    child = os.fork()
    if child == 0:
        os._exit(len([bytes(2000) for _ in range(status)]))
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def main(scale: int) -> None:
    with multiprocessing.get_context("fork").Pool(2) as processes:
        print(sum(processes.map(digest, range(20 * scale))))
    signal.signal(signal.SIGALRM, lambda *_: None)
    signal.setitimer(signal.ITIMER_REAL, 0.002, 0.002)
    with ThreadPoolExecutor(4) as threads:
        digests = threads.map(digest, range(60 * scale))
        print([status_of_fork(status) for status in range(5 * min(scale, 40))])
        print(sum(digests))
    signal.setitimer(signal.ITIMER_REAL, 0)
    done = subprocess.run(["sort"], input="b\na\n", capture_output=True, text=True, check=True)
    print(done.stdout)


if __name__ == "__main__":
    main(int(sys.argv[1]))

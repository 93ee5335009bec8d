"""Python's threads at locks, and in waits that are built on locks. Each command is one kind."""
import queue
import sys
import threading
from concurrent.futures import ThreadPoolExecutor


def start(work, *arguments):
    thread = threading.Thread(target=work, args=arguments, daemon=True)
    thread.start()
    return thread


def pay_in(accounts, ledger, both_hold):
    with accounts:
        both_hold.wait()
        with ledger:
            pass


def pay_out(accounts, ledger, both_hold):
    ledger.acquire()
    both_hold.wait()
    accounts.acquire()


def crossed():
    shared = threading.Lock(), threading.RLock(), threading.Barrier(3)
    start(pay_in, *shared)
    start(pay_out, *shared)
    shared[2].wait()


def take_turns(lock, jobs):
    with lock:
        jobs.get()


def take(jobs):
    jobs.get()


def await_signal(signal):
    while True:
        signal.acquire()


def update(lock):
    lock.acquire()
    lock.release()


def forgotten():
    lock = threading.Lock()
    lock.acquire()
    start(update, lock)


def signals():
    for _ in range(2):
        start(await_signal, threading.Lock())


def idle():
    start(take, queue.Queue())
    start(take, getattr(queue, "SimpleQueue", queue.Queue)())
    start(threading.Semaphore(0).acquire)
    start(threading.Barrier(2).wait)
    start(start(threading.Event().wait).join)
    shared = threading.Lock(), queue.Queue()
    for _ in range(3):
        start(take_turns, *shared)
    executor.submit(int).result()


executor = ThreadPoolExecutor(2)
print("ready", flush=True)
for command in sys.stdin:
    globals()[command.strip()]()
    print("ready", flush=True)

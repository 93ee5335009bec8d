"""Two threads that take two locks in opposite orders."""
import threading

ledger, accounts = threading.Lock(), threading.Lock()
both_started = threading.Barrier(2, action=lambda: print("ready", flush=True))


def pay():
    with ledger:
        both_started.wait()
        with accounts:
            pass


def refund():
    with accounts:
        both_started.wait()
        with ledger:
            pass


threading.Thread(target=refund).start()
pay()

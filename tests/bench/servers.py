"""Debian's redis and memcached, and the same requests for either side of a comparison."""
import itertools
import os
import socket
import subprocess
import time

from harness import cpu_ns, start, wait_until

BATCH = 8
VALUE = "v" * 100


class Server:
    def __init__(self, prefix):
        self.path = f"{time.monotonic_ns()}.sock"
        self.child = start(*prefix, *self.command(), stdout=subprocess.DEVNULL)
        self.pid = self.child.pid
        self.connection = socket.socket(socket.AF_UNIX)
        wait_until(lambda: self.connection.connect_ex(self.path) == 0)
        keys = [f"key{number:05}" for number in range(4096)]
        self.batches = itertools.cycle(["".join(map(self.request, keys[at:at + BATCH])).encode()
                                        for at in range(0, len(keys), BATCH)])
        self.serve(len(keys) // BATCH)  # so that it has its working size

    def serve(self, batches=200):
        """The server's CPU time for that many batches, each of eight writes and eight reads."""
        before = cpu_ns(self.child)
        for batch in itertools.islice(self.batches, batches):
            self.connection.sendall(batch)
            answer = b""
            while answer.count(self.LAST_WORDS) < BATCH:
                answer += self.connection.recv(1 << 16)
        return cpu_ns(self.child) - before


class Redis(Server):
    LAST_WORDS = b"v\r\n"

    def command(self):
        return ["redis-server", "--port", 0, "--unixsocket", self.path, "--save", ""]

    def request(self, key):
        return f"SET {key} {VALUE}\r\nGET {key}\r\n"

    def load(self):
        start("redis-benchmark", "-s", self.path, "-t", "set,get", "-r", 100_000, "-l",
              stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        wait_until(lambda: cpu_ns(self.child) > 1e9)
        return self


class Memcached(Server):
    LAST_WORDS = b"END\r\n"

    def command(self):
        return ["memcached", "-s", self.path, "-u", os.environ.get("USER", "root")]

    def request(self, key):
        return f"set {key} 0 0 {len(VALUE)}\r\n{VALUE}\r\nget {key}\r\n"

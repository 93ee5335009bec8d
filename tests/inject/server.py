"""Answers each line on server.sock from a thread of its own, with work on other threads too."""
import concurrent.futures
import json
import socketserver

pool = concurrent.futures.ThreadPoolExecutor(3)


def work(size):
    return len(json.loads(json.dumps(list(range(size)))))


class Handler(socketserver.StreamRequestHandler):
    def handle(self):
        for _ in self.rfile:
            self.wfile.write(b"%d\n" % sum(pool.map(work, [300, 400, 500])))


socketserver.ThreadingUnixStreamServer("server.sock", Handler).serve_forever()

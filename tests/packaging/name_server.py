"""A DNS server on loopback, for a network namespace of a test's own. Every name is 127.0.0.1."""
import socket
import struct

ADDRESS = struct.pack(">HHHIH4B", 0xC00C, 1, 1, 60, 4, 127, 0, 0, 1)

with socket.socket(type=socket.SOCK_DGRAM) as server:
    server.bind(("127.0.0.1", 53))
    print("ready", flush=True)
    while True:
        query, client = server.recvfrom(512)
        question = query[12:query.index(0, 12) + 5]
        answers = int(question.endswith(b"\0\1\0\1"))  # it has only records of type A
        header = query[:2] + struct.pack(">5H", 0x8180, 1, answers, 0, 0)
        server.sendto(header + question + ADDRESS * answers, client)

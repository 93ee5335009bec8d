"""Holds descriptors in known states. It takes commands as the programs in targets/ do."""
import os
import select
import socket
import sys
import threading

ADDRESS = sys.argv[1] if len(sys.argv) > 1 else "127.0.0.1"
held = []


def listen(backlog):
    server = socket.create_server((ADDRESS, 0), backlog=backlog)
    held.append(server)
    print("port", server.getsockname()[1])
    return server


def connect(server):
    held.append(socket.create_connection(server.getsockname()))
    return held[-1]


def close_wait(count):
    server = listen(8)
    for _ in range(int(count)):
        client = connect(server)
        server.accept()[0].close()
        client.recv(1)


def backlog(clients, length=4):
    server = listen(int(length))
    for _ in range(int(clients)):
        connect(server)


def worker():
    end, keeper = os.pipe()
    pid = os.fork()
    if pid == 0:
        os.close(keeper)
        os.read(end, 1)
        os._exit(0)
    print("worker", pid)


def flood():
    server = listen(8)
    client = connect(server)
    held.append(server.accept()[0])
    client.setblocking(False)
    print("sender", client.fileno())
    while select.select([], [client], [], 0.3)[1]:
        client.send(bytes(65536))


def files(folder, count):
    os.makedirs(folder)
    for index in range(int(count)):
        held.append(os.open(f"{folder}/{index}", os.O_CREAT | os.O_RDONLY))


def write_to(path):
    held.append(os.open(path, os.O_CREAT | os.O_WRONLY))


def wait(fifo):
    server = listen(8)
    patient = connect(server)
    patient.settimeout(600)
    os.mkfifo(fifo)
    for call in (connect(server).recv, patient.recv, open(fifo, "r+b", buffering=0).read):
        threading.Thread(target=call, args=[1], daemon=True).start()


print("ready", flush=True)
for line in sys.stdin:
    command, *operands = line.split()
    globals()[command](*operands)
    print("ready", flush=True)
os._exit(0)

"""One load generator for every server: raw sockets on loopback, and request bytes that are made beforehand.

It parses nothing. An answer is counted where the expected output's bytes appear in the stream, so it costs the same
for every protocol, and a wrong answer or a refusal is never counted.
"""

import json
import select
import socket
import struct
import time
from typing import NamedTuple

import msgpack

from support.serving import tensor

_PATIENCE = 30


class Target(NamedTuple):
    port: int
    requests: list[bytes]
    """Of one length, and sent in rotation."""
    expected: bytes


def rpc_requests(model, x, count=1):
    rest = b"".join(map(msgpack.packb, ["execute", [{"model": model, "inputs": [tensor(x)]}]]))
    return [b"\x94\x00\xce" + struct.pack(">I", id) + rest for id in range(count)]


def http_request(path, body, headers=""):
    return f"POST {path} HTTP/1.1\r\nHost: localhost\r\n{headers}Content-Length: {len(body)}\r\n\r\n".encode() + body


def inference_request(model, name, x):
    """The Open Inference Protocol, with binary tensors both ways."""
    entry = {"name": name, "datatype": x.dtype.name.upper(), "shape": x.shape}
    entry["parameters"] = {"binary_data_size": x.nbytes}
    head = json.dumps({"inputs": [entry], "parameters": {"binary_data_output": True}}).encode()
    header = f"Inference-Header-Content-Length: {len(head)}\r\n"
    return http_request(f"/v2/models/{model}/infer", head + x.tobytes(), header)


def port_of(address):
    return int(address.rpartition(":")[2])


class Connection:
    def __init__(self, target):
        self.socket = socket.create_connection(("127.0.0.1", target.port))
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        # Not `settimeout`, which would add a poll to every call.
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, struct.pack("ll", _PATIENCE, 0))
        self._requests, self._expected = target.requests, target.expected
        self._sent, self._tail = 0, b""

    def send(self, count):
        requests = self._requests
        if len(requests) == 1:
            self.socket.sendall(requests[0])
        else:
            self.socket.sendall(b"".join([requests[i % len(requests)] for i in range(self._sent, self._sent + count)]))
            self._sent += count

    def receive(self):
        """How many answers the next bytes complete."""
        data = self.socket.recv(2**16)
        if not data:
            raise ConnectionError("the server hung up")
        data, expected = self._tail + data, self._expected
        self._tail = data[1 - len(expected) :]
        return data.count(expected)

    def call(self):
        self.send(1)
        while not self.receive():
            pass


def requests_per_second(target, connections, depth, seconds):
    """Keep `depth` requests in flight on each connection. The first fifth of the time is for warming up."""
    opened = {each.socket.fileno(): each for each in (Connection(target) for _ in range(connections))}
    with select.epoll() as poller:
        for descriptor, connection in opened.items():
            poller.register(descriptor, select.EPOLLIN)
            connection.send(depth)

        def answers(resend):
            total, ready = 0, poller.poll(_PATIENCE)
            if not ready:
                raise TimeoutError("a request was answered wrongly, or not at all")
            for descriptor, _ in ready:
                connection = opened[descriptor]
                if count := connection.receive():
                    total += count
                    if resend:
                        connection.send(count)
            return total

        for duration in (seconds / 5, seconds * 4 / 5):
            answered, start = 0, time.perf_counter()
            while (elapsed := time.perf_counter() - start) < duration:
                answered += answers(resend=True)
        outstanding = connections * depth
        while outstanding > 0:
            outstanding -= answers(resend=False)
    for connection in opened.values():
        connection.socket.close()
    return answered / elapsed


def latencies(target, interval, keep_going):
    """One request every `interval`, timed from when it was due, so that a stall counts for all that it delays."""
    connection, measured, due = Connection(target), [], time.perf_counter()
    with connection.socket:
        while keep_going():
            due += interval
            time.sleep(max(due - time.perf_counter(), 0))
            connection.call()
            measured.append(time.perf_counter() - due)
    return measured

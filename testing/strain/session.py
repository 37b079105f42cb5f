"""Just enough of ZooKeeper's protocol for clients that libraries are too polite to be."""

from __future__ import annotations

import socket
import struct
from collections.abc import Iterable, Sequence

CREATE, GET, SET, CHILDREN, MULTI, COUNT, CLOSE = 1, 4, 5, 8, 14, 104, -11
OK = 0
TIMEOUT_SECONDS = 40
CREATES_PER_MULTI = 500

Request = tuple[int, bytes]


def sized(data: bytes) -> bytes:
    return struct.pack("!i", len(data)) + data


OPEN_TO_ALL = struct.pack("!ii", 1, 31) + sized(b"world") + sized(b"anyone")


def create(path: str, data: bytes = b"", is_ephemeral: bool = False) -> Request:
    return CREATE, sized(path.encode()) + sized(data) + OPEN_TO_ALL + struct.pack(
        "!i", is_ephemeral
    )


def get(path: str) -> Request:
    return GET, sized(path.encode()) + b"\0"


def put(path: str, data: bytes) -> Request:
    return SET, sized(path.encode()) + sized(data) + struct.pack("!i", -1)


def children(path: str) -> Request:
    return CHILDREN, sized(path.encode()) + b"\0"


def count_descendants(path: str) -> Request:
    return COUNT, sized(path.encode())


def multi(steps: Iterable[Request]) -> Request:
    body = b"".join(struct.pack("!i?i", kind, False, -1) + step for kind, step in steps)
    return MULTI, body + struct.pack("!i?i", -1, True, -1)


def packet(request: Request) -> bytes:
    kind, body = request
    return sized(struct.pack("!ii", 1, kind) + body)


def dial(address: str, is_narrow: bool = False) -> socket.socket:
    """A narrow socket has a network's small segments. With loopback's, the kernel would hold
    megabytes of unread answers for each, and hide what the server does with them."""
    link = socket.socket()
    link.settimeout(TIMEOUT_SECONDS)
    link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    if is_narrow:
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 1400)
        link.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        link.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 32768)
    host, _, port = address.rpartition(":")
    link.connect((host, int(port)))
    return link


class Session:
    """Any failure is an OSError. The constructor does not wait for the server's welcome."""

    def __init__(self, address: str, is_narrow: bool = False) -> None:
        self.link = dial(address, is_narrow)
        hello = struct.pack("!iqiq", 0, 0, TIMEOUT_SECONDS * 1000, 0) + sized(bytes(16)) + b"\0"
        self.link.sendall(sized(hello))

    def welcomed(self) -> Session:
        self._packet()
        return self

    def send(self, *requests: Request) -> None:
        self.link.sendall(b"".join(map(packet, requests)))

    def receive(self) -> tuple[int, memoryview]:
        """The next reply's error code and body."""
        reply = self._packet()
        return struct.unpack_from("!i", reply, 12)[0], reply[16:]

    def call(self, request: Request) -> memoryview:
        self.send(request)
        code, body = self.receive()
        if code != OK:
            raise OSError(f"the server answered error {code}")
        return body

    def fill(self, parent: str, count: int, is_ephemeral: bool = False) -> None:
        self.call(create(parent))
        for first in range(0, count, CREATES_PER_MULTI):
            numbers = range(first, min(first + CREATES_PER_MULTI, count))
            self.call(multi(create(f"{parent}/n{n:07}", b"", is_ephemeral) for n in numbers))

    def _packet(self) -> memoryview:
        return self._exactly(struct.unpack("!i", self._exactly(4))[0])

    def _exactly(self, count: int) -> memoryview:
        whole = rest = memoryview(bytearray(count))
        while rest:
            if not (read := self.link.recv_into(rest)):
                raise ConnectionResetError("the server hung up")
            rest = rest[read:]
        return whole


def sessions(address: str, count: int, is_narrow: bool = False) -> Sequence[Session]:
    """Opens them a hundred at a time, so that they share the log's syncs."""
    opened: list[Session] = []
    while batch := [Session(address, is_narrow) for _ in range(min(100, count - len(opened)))]:
        opened += [session.welcomed() for session in batch]
    return opened

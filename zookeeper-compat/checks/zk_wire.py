"""A bare ZooKeeper connection, which sends any packet and hides nothing that comes back."""

import socket
import struct
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import IntEnum
from typing import TypeVar

from zk_cluster import HOST, PATIENCE, CheckError

T = TypeVar("T")
EVENT_XID = -1


class Op(IntEnum):
    CLOSE = -11
    ERROR = -1
    CREATE = 1
    DELETE = 2
    EXISTS = 3
    GET_DATA = 4
    SET_DATA = 5
    GET_ACL = 6
    SET_ACL = 7
    GET_CHILDREN = 8
    SYNC = 9
    PING = 11
    GET_CHILDREN2 = 12
    CHECK = 13
    MULTI = 14
    CREATE2 = 15
    RECONFIG = 16
    CHECK_WATCHES = 17
    REMOVE_WATCHES = 18
    CREATE_CONTAINER = 19
    DELETE_CONTAINER = 20
    CREATE_TTL = 21
    MULTI_READ = 22
    AUTH = 100
    SET_WATCHES = 101
    SASL = 102
    GET_EPHEMERALS = 103
    GET_ALL_CHILDREN_NUMBER = 104
    SET_WATCHES2 = 105
    ADD_WATCH = 106
    WHO_AM_I = 107


def int32(value: int) -> bytes:
    return struct.pack(">i", value)


def int64(value: int) -> bytes:
    return struct.pack(">q", value)


def boolean(value: bool) -> bytes:
    return bytes([value])


def buffer(value: bytes | None) -> bytes:
    return int32(-1) if value is None else int32(len(value)) + value


def string(value: str) -> bytes:
    return buffer(value.encode())


def vector(items: Iterable[bytes]) -> bytes:
    listed = list(items)
    return int32(len(listed)) + b"".join(listed)


@dataclass
class Reader:
    # A view, so that taking from a large reply does not copy the rest.
    rest: memoryview

    def unpack(self, layout: str) -> tuple[int, ...]:
        values = struct.unpack_from(">" + layout, self.rest)
        self.rest = self.rest[struct.calcsize(">" + layout) :]
        return values

    def int32(self) -> int:
        return self.unpack("i")[0]

    def buffer(self) -> bytes | None:
        length = self.int32()
        if length < 0:
            return None
        value, self.rest = bytes(self.rest[:length]), self.rest[length:]
        return value

    def string(self) -> str:
        return (self.buffer() or b"").decode()

    def vector(self, element: Callable[[], T]) -> list[T]:
        return [element() for _ in range(self.int32())]


@dataclass
class Reply:
    zxid: int
    error: int
    body: Reader
    # The type, state, path and zxid of each event that arrived before it.
    events: list[tuple[int, int, str, int]]


class Connection:
    def __init__(self, port: int, session: int = 0, password: bytes = bytes(16)) -> None:
        self._socket = socket.create_connection((HOST, port), PATIENCE)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._input = self._socket.makefile("rb")
        self._xid = 0
        hello = int32(0) + int64(0) + int32(1_000_000) + int64(session)
        self._socket.sendall(buffer(hello + buffer(password) + boolean(False)))
        welcome = self._receive()
        _, self.timeout, self.session = welcome.unpack("iiq")
        self.password = welcome.buffer() or b""

    def call(self, op: Op, body: bytes = b"") -> Reply:
        self._xid += 1
        special = {Op.PING: -2, Op.AUTH: -4, Op.SET_WATCHES: -8, Op.SET_WATCHES2: -8}
        xid = special.get(op, self._xid)
        self._socket.sendall(buffer(int32(xid) + int32(op) + body))
        events: list[tuple[int, int, str, int]] = []
        while True:
            packet = self._receive()
            answered, zxid, error = packet.unpack("iqi")
            if answered == xid:
                return Reply(zxid, error, packet, events)
            if (answered, error) != (EVENT_XID, 0):
                raise CheckError(f"xid {xid} was answered by {answered, zxid, error}")
            events.append((packet.int32(), packet.int32(), packet.string(), zxid))

    def close(self) -> None:
        self._input.close()
        self._socket.close()

    def _receive(self) -> Reader:
        prefix = self._input.read(4)
        if len(prefix) < 4:
            raise CheckError("the server closed the connection")
        return Reader(memoryview(self._input.read(int.from_bytes(prefix))))

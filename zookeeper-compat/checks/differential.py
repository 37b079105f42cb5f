"""Sends the same seeded requests to ZooKeeper and to zabra, and fails on any difference.

Results, error codes, Stats, events and the order of events are compared. A zxid is compared
as the step that produced it, and a session id as the order in which it was opened. Lists
that ZooKeeper keeps in hash sets are sorted, and clock times are only checked for sense.
"""

import sys
import time
from bisect import bisect_left
from collections import Counter
from typing import Any

from random_requests import SESSIONS, Request, Requests, extremes
from zk_cluster import REAP_INTERVAL, Cluster, command_line, require
from zk_wire import Connection, Op, Reader, boolean, int64, string

AUTH_FAILED = -115


class Subject:
    """One server, with a connection for each session."""

    def __init__(self, cluster: Cluster) -> None:
        self.port = cluster.servers[0].port
        self.started_ms = time.time() * 1000
        self.session_ids = [0]
        self.connections = [self.open() for _ in range(SESSIONS)]
        # The last zxid after each step.
        self.zxids: list[int] = []

    def open(self) -> Connection:
        connection = Connection(self.port)
        self.session_ids.append(connection.session)
        return connection

    def resume(self, index: int) -> None:
        old = self.connections[index]
        old.close()
        self.connections[index] = Connection(self.port, old.session, old.password)

    def perform(self, request: Request) -> dict[str, Any]:
        """Everything that any session can see of the request's effect."""
        index, body = request.session, request.body
        seen: dict[str, Any] = {}
        if request.seen_step is not None:
            self.resume(index)
            body = int64(self.zxids[request.seen_step]) + body
        connection = self.connections[index]
        reply = connection.call(request.op, body)
        if request.op == Op.CLOSE:
            connection.close()
            late = Connection(self.port, connection.session, connection.password)
            seen["resumed"] = (late.session, late.timeout, late.password)
            late.close()
            self.connections[index] = self.open()
        elif reply.error == AUTH_FAILED:
            self.resume(index)
        # A reply follows the events of all earlier writes, so this collects them.
        flushes = [c.call(Op.EXISTS, string("/") + boolean(False)) for c in self.connections]
        self.zxids.append(flushes[-1].zxid)
        events = [
            [(*event, bisect_left(self.zxids, zxid)) for *event, zxid in answer.events]
            for answer in (reply, *flushes)
        ]
        return seen | {
            "error": reply.error,
            "result": None if reply.error else self.result(request.op, reply.body),
            "surplus": bytes(reply.body.rest),
            "events": [sorted(e) for e in events] if request.op == Op.CLOSE else events,
            "timeout": self.connections[index].timeout,
        }

    def result(self, op: int, body: Reader) -> Any:
        match op:
            case Op.CREATE | Op.SYNC:
                return [body.string()]
            case Op.CREATE2 | Op.CREATE_CONTAINER | Op.CREATE_TTL:
                return [body.string(), self.stat(body)]
            case Op.EXISTS | Op.SET_DATA | Op.SET_ACL:
                return self.stat(body)
            case Op.GET_DATA:
                return body.buffer(), self.stat(body)
            case Op.GET_ACL:
                acl = body.vector(lambda: (body.int32(), body.string(), body.string()))
                return sorted(acl), self.stat(body)
            case Op.GET_CHILDREN | Op.GET_EPHEMERALS:
                return sorted(body.vector(body.string))
            case Op.GET_CHILDREN2:
                return sorted(body.vector(body.string)), self.stat(body)
            case Op.WHO_AM_I:
                return sorted(body.vector(lambda: (body.string(), body.string())))
            case Op.ERROR | Op.GET_ALL_CHILDREN_NUMBER:
                return body.int32()
            case Op.MULTI | Op.MULTI_READ:
                steps: list[Any] = []
                while not (header := body.unpack("i?i"))[1]:
                    steps.append((header, self.result(header[0], body)))
                return steps, header
        return None

    def stat(self, body: Reader) -> dict[str, Any]:
        czxid, mzxid, ctime, mtime, *versions, owner, length, children, pzxid = body.unpack(
            "qqqqiiiqiiq"
        )
        return {
            "steps": [bisect_left(self.zxids, zxid) for zxid in (czxid, mzxid, pzxid)],
            "sane_times": self.started_ms - 1 <= ctime <= mtime <= time.time() * 1000 + 1,
            "versions": versions,
            "owner": self.session_ids.index(owner),
            "sizes": (length, children),
        }

    def close(self) -> None:
        for connection in self.connections:
            connection.call(Op.CLOSE)
            connection.close()


def compare(seed: int, steps: int, clusters: list[Cluster], tally: Counter[str]) -> bool:
    subjects = [Subject(cluster) for cluster in clusters]
    requests = Requests(seed)
    history: list[str] = []
    for step in range(steps):
        request = requests.next() if step else requests.first()
        expected, found = (subject.perform(request) for subject in subjects)
        history.append(f"{step}: {request} gave {expected['error']}")
        if expected != found:
            print(*history[-12:], f"Seed {seed} differs at step {step}:", sep="\n")
            print(f"ZooKeeper: {expected}\nzabra:     {found}")
            break
        tally["refused" if found["error"] else "succeeded"] += 1
        tally["events"] += sum(map(len, found["events"]))
        if request.op.name.startswith("CREATE") and step and not found["error"]:
            requests.note_created(found["result"][0])
    for subject in subjects:
        subject.close()
    return expected == found


def compare_extremes(clusters: list[Cluster]) -> None:
    subjects = [Subject(cluster) for cluster in clusters]
    for request in extremes():
        expected, found = (subject.perform(request) for subject in subjects)
        require(expected == found, f"{request!s:.200}\n{expected!s:.500}\n{found!s:.500}")
    for subject in subjects:
        subject.close()
    print("the longest path, the largest value and other extremes agree")


def main() -> int:
    parser = command_line(__doc__)
    parser.add_argument("--seed", type=int, default=1, help="the first seed")
    parser.add_argument("--seeds", type=int, default=16, help="how many to run")
    parser.add_argument("--steps", type=int, default=500, help="requests per seed")
    args = parser.parse_args()
    # Containers go on a timer, which would fire at different steps.
    settings = {REAP_INTERVAL: "86400000", "forceSync": "no", "zabra.guard_exists": "true"}
    settings["jute.maxbuffer"] = str(16 << 20)
    tally: Counter[str] = Counter()
    with (
        Cluster(None, 1, settings) as zookeeper,
        Cluster(args.zabra, 1, settings) as zabra,
    ):
        compare_extremes([zookeeper, zabra])
        seeds = range(args.seed, args.seed + args.seeds)
        agreed = sum(compare(seed, args.steps, [zookeeper, zabra], tally) for seed in seeds)
    print(f"{agreed} of {args.seeds} seeds agree: {dict(tally)}")
    return 0 if agreed == args.seeds else 1


if __name__ == "__main__":
    sys.exit(main())

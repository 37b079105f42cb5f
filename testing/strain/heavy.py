"""Trials of requests that are large or many."""

from __future__ import annotations

import struct
import time
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from session import (
    CLOSE,
    OK,
    Request,
    Session,
    children,
    count_descendants,
    create,
    get,
    put,
    sessions,
)
from trial import Trial

MEGABYTE = bytes(1_000_000)
# Long enough for an election that the work has caused to show.
AFTERMATH_SECONDS = 1


def at_once(clients: Sequence[Session], work: Sequence[Sequence[Request]]) -> list[tuple[int, int]]:
    """Each client pipelines its requests. Gives every reply's code and first number."""

    def pipeline(client: Session, requests: Sequence[Request]) -> list[tuple[int, int]]:
        client.send(*requests)
        replies = (client.receive() for _ in requests)
        return [(code, struct.unpack_from("!i", body)[0] if body else 0) for code, body in replies]

    with ThreadPoolExecutor(len(clients)) as pool:
        return [reply for replies in pool.map(pipeline, clients, work) for reply in replies]


def list_children(trial: Trial, nodes: int, clients: int, each: int, may_refuse: bool) -> None:
    ensemble, nodes = trial.ensemble(), trial.scaled(nodes)
    Session(ensemble.hosts(ensemble.leader())).welcomed().fill("/wide", nodes)
    listers = sessions(ensemble.hosts(ensemble.leader()), clients)
    with trial.watching(ensemble):
        began = time.monotonic()
        replies = at_once(listers, [[children("/wide")] * each] * clients)
        trial.figures["seconds"] = round(time.monotonic() - began, 2)
        time.sleep(AFTERMATH_SECONDS)
    trial.figures["codes"] = Counter(code for code, _ in replies)
    is_right = (count == nodes if code == OK else may_refuse for code, count in replies)
    trial.require(all(is_right), "a listing was refused or incomplete")


def listings(trial: Trial) -> None:
    """30 clients of the leader each list 100,000 children"""
    list_children(trial, nodes=100_000, clients=30, each=1, may_refuse=False)


def huge_listing(trial: Trial) -> None:
    """One client lists a million children, which is past the limit on an answer"""
    list_children(trial, nodes=1_000_000, clients=1, each=1, may_refuse=True)


def pipelined_listings(trial: Trial) -> None:
    """One client pipelines 50 listings of 100,000 children"""
    list_children(trial, nodes=100_000, clients=1, each=50, may_refuse=False)


def reads_before_write(trial: Trial) -> None:
    """One client pipelines 500 counts of 100,000 nodes, and a write behind them"""
    ensemble, nodes = trial.ensemble(), trial.scaled(100_000)
    client = Session(ensemble.hosts(ensemble.leader())).welcomed()
    client.fill("/wide", nodes)
    with trial.watching(ensemble):
        *counts, (code, _) = at_once(
            [client], [[count_descendants("/wide")] * 500 + [create("/wide/last")]]
        )
        time.sleep(AFTERMATH_SECONDS)
    trial.require(
        set(counts) == {(OK, nodes)} and code == OK, "a count was wrong, or the write refused"
    )


def close_sessions(trial: Trial, count: int, nodes_each: int) -> None:
    ensemble = trial.ensemble()
    owners = sessions(ensemble.hosts(ensemble.leader()), count)
    for n, owner in enumerate(owners):
        owner.fill(f"/owned-{n}", nodes_each, is_ephemeral=True)
    with trial.watching(ensemble):
        began = time.monotonic()
        at_once(owners, [[(CLOSE, b"")]] * count)
        witness = Session(ensemble.hosts(ensemble.leader())).welcomed()
        for n in range(count):
            while child_count(witness, f"/owned-{n}"):
                if time.monotonic() > began + 120:
                    raise TimeoutError("nodes outlived their session")
                time.sleep(0.05)
        trial.figures["seconds"] = round(time.monotonic() - began, 2)
        time.sleep(AFTERMATH_SECONDS)


def child_count(session: Session, path: str) -> int:
    """It is the last field but one of a node's Stat."""
    return int(struct.unpack("!iq", session.call(get(path))[-12:])[0])


def ephemerals(trial: Trial) -> None:
    """A session with a million ephemeral nodes closes"""
    close_sessions(trial, 1, trial.scaled(1_000_000))


def many_ephemerals(trial: Trial) -> None:
    """100 sessions with 4,000 ephemeral nodes each close at once"""
    close_sessions(trial, trial.scaled(100), 4000)


def large_writes(trial: Trial) -> None:
    """200 clients, spread over the servers, each write three values of 1 MB"""
    ensemble, count = trial.ensemble(), trial.scaled(200)
    writers = [Session(ensemble.hosts(n % 3 + 1)).welcomed() for n in range(count)]
    for n, writer in enumerate(writers):
        writer.call(create(f"/large-{n}"))
    work = [[put(f"/large-{n}", MEGABYTE)] * 3 for n in range(count)]
    with trial.watching(ensemble):
        began = time.monotonic()
        replies = at_once(writers, work)
        trial.figures["seconds"] = round(time.monotonic() - began, 2)
    trial.require(all(code == OK for code, _ in replies), "a write was refused")


def overrun(trial: Trial) -> None:
    """200 clients each create three values of 1 MB, under a limit of 20 MiB"""
    limit, count = 20 << 20, max(trial.scaled(200), 20)
    trial.system = replace(trial.zabra, flags=("--max-data-bytes", str(limit)))
    ensemble = trial.ensemble()
    writers = [Session(ensemble.hosts(n % 3 + 1)).welcomed() for n in range(count)]
    work = [[create(f"/large-{n}-{k}", MEGABYTE) for k in range(3)] for n in range(count)]
    stored = sum(code == OK for code, _ in at_once(writers, work)) * len(MEGABYTE)
    trial.figures["stored_mib"] = round(stored / 2**20, 1)
    # The write that crosses the limit is the one that makes the tree full.
    trial.require(stored <= limit + len(MEGABYTE), "the limit was overrun")
    trial.require(stored > limit / 2, "writes were refused far below the limit")


TRIALS = [
    listings,
    huge_listing,
    pipelined_listings,
    reads_before_write,
    ephemerals,
    many_ephemerals,
    large_writes,
    overrun,
]

"""A modest client that shows what a trial does to everyone else."""

from __future__ import annotations

import multiprocessing
import time
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection

from session import TIMEOUT_SECONDS, Request, Session, create, get, put

PAUSE_SECONDS = 0.005


@dataclass
class Experience:
    worst_read_ms: float = 0
    worst_write_ms: float = 0
    drops: int = 0


class Bystander:
    """Writes and reads in turn at one server, from a process of its own so that the trial's work
    in this one does not count against it."""

    def __init__(self, address: str) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_stand_by, args=(address, theirs), daemon=True)
        self._process.start()
        theirs.close()
        self._pipe.recv()

    def finish(self) -> Experience:
        """Waits for one more write and read to succeed."""
        self._pipe.send(None)
        if not self._pipe.poll(TIMEOUT_SECONDS):
            raise TimeoutError("a bystander is no longer served")
        experience: Experience = self._pipe.recv()
        return experience

    def close(self) -> None:
        self._process.kill()
        self._process.join()


def _stand_by(address: str, pipe: Connection) -> None:
    path, seen = f"/bystander-{multiprocessing.current_process().pid}", Experience()
    session: Session | None = Session(address).welcomed()

    def milliseconds_for(request: Request) -> float:
        nonlocal session
        began = time.monotonic()
        while True:
            with suppress(OSError):
                session = session or Session(address).welcomed()
                session.call(request)
                return round((time.monotonic() - began) * 1000, 1)
            seen.drops += session is not None
            session = None
            time.sleep(PAUSE_SECONDS)

    assert session
    session.call(create(path))
    pipe.send(None)
    is_last = False
    while not is_last:
        is_last = pipe.poll(PAUSE_SECONDS)
        seen.worst_write_ms = max(seen.worst_write_ms, milliseconds_for(put(path, b"x")))
        seen.worst_read_ms = max(seen.worst_read_ms, milliseconds_for(get(path)))
    pipe.send(seen)

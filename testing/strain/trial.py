"""What every trial has: an ensemble, figures, and outcomes that it requires."""

from __future__ import annotations

import argparse
import json
import os
import random
import re
import signal
import threading
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bystander import Bystander
from ensemble import LOOPBACK, Ensemble, Placement, PortInUse, System, Zabra
from meters import others_meter

# Below the ports that the kernel gives to callers.
BASE_PORTS = range(22000, 32000, 30)


@dataclass
class Trial:
    name: str
    options: argparse.Namespace
    system: System
    figures: dict[str, Any] = field(default_factory=dict)
    failures: list[str] = field(default_factory=list)
    # The failures of all parts, at any depth.
    all_failures: list[str] = field(default_factory=list)
    cleanup: ExitStack = field(default_factory=ExitStack)

    @property
    def is_zabra(self) -> bool:
        return isinstance(self.system, Zabra)

    @property
    def zabra(self) -> Zabra:
        if not isinstance(self.system, Zabra):
            raise RuntimeError("this trial is only for zabra")
        return self.system

    @contextmanager
    def part(self) -> Iterator[Trial]:
        """A trial within this one. When it ends it is cleaned up and printed, unless it has
        nothing to say, and its failures count as this one's."""
        part = Trial(self.name, self.options, self.system, all_failures=self.all_failures)
        with others_meter() as machine:
            try:
                with part.cleanup:
                    yield part
            except (OSError, RuntimeError) as error:
                traceback.print_exc()
                part.failures.append(str(error).partition("\n")[0])
        self.all_failures += part.failures
        if part.figures or part.failures:
            line = {"trial": self.name, "system": self.system.name, **part.figures}
            line |= {"other_cores": round(machine["other_cores"], 1), "failures": part.failures}
            print(json.dumps(line), flush=True)

    def seconds(self, default: float) -> float:
        return float(self.options.seconds or default)

    def scaled(self, count: int) -> int:
        return max(1, round(count * self.options.scale))

    def require(self, holds: bool, failure: str) -> None:
        if not holds:
            self.failures.append(failure)

    def ensemble(self, placement: Placement = LOOPBACK) -> Ensemble:
        """Three servers on free ports, until the trial ends."""
        for base_port in random.sample(BASE_PORTS, 20):
            with suppress(PortInUse):
                return self.cleanup.enter_context(Ensemble(self.system, base_port, 3, placement))
        raise PortInUse("found no free ports")

    @contextmanager
    def watching(self, ensemble: Ensemble, max_mib: float | None = None) -> Iterator[None]:
        """Requires that the block causes no election, and that a bystander at the leader and one
        at a follower keep their connections."""
        places = {"leader": ensemble.leader(), "follower": ensemble.followers()[0]}
        with ExitStack() as stack:
            bystanders = {
                name: stack.enter_context(closing(Bystander(ensemble.hosts(server))))
                for name, server in places.items()
            }
            before = epoch(ensemble)
            with self.measuring_memory("server", list(map(ensemble.pid, ensemble.ids)), max_mib):
                yield
                for name, bystander in bystanders.items():
                    seen = bystander.finish()
                    self.figures[f"bystander_at_{name}"] = vars(seen)
                    self.require(not seen.drops, f"the {name} dropped a bystander")
        self.count_elections(ensemble, before)

    def count_elections(self, ensemble: Ensemble, earlier_epoch: int) -> None:
        self.figures["elections"] = elections = epoch(ensemble) - earlier_epoch
        self.require(not elections, "there was an election")

    @contextmanager
    def measuring_memory(self, name: str, pids: list[int], max_mib: float | None) -> Iterator[None]:
        """Kills a process that passes --cap-mib, before it takes the machine with it."""
        before, peak, is_over = max(map(peak_mib_from_now, pids)), 0.0, threading.Event()

        def guard() -> None:
            nonlocal peak
            is_last = False
            while not is_last:
                is_last = is_over.wait(0.05)
                for pid in pids:
                    peak = max(peak, now := peak_mib(pid))
                    if now > self.options.cap_mib:
                        os.kill(pid, signal.SIGKILL)

        (thread := threading.Thread(target=guard)).start()
        try:
            yield
        finally:
            is_over.set()
            thread.join()
            self.figures[f"{name}_mib"] = {"before": round(before), "peak": round(peak)}
            limit = min(max_mib or self.options.cap_mib, self.options.cap_mib)
            self.require(peak <= limit, f"a {name} took more than {limit:g} MiB")


def epoch(ensemble: Ensemble) -> int:
    """Waits until all serve. Each election that ends takes a new one."""
    ensemble.wait_serving()
    return max(int(ensemble.srvr(server).get("Zxid", "0"), 16) >> 32 for server in ensemble.ids)


def peak_mib(pid: int) -> float:
    """Zero for a process that has ended."""
    with suppress(FileNotFoundError, ProcessLookupError):
        for kib in re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text()):
            return int(kib) / 1024
    return 0


def peak_mib_from_now(pid: int) -> float:
    Path(f"/proc/{pid}/clear_refs").write_text("5")
    return peak_mib(pid)

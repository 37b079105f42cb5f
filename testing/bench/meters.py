"""What the servers and the rest of the machine use."""

from __future__ import annotations

import os
import statistics
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ensemble import Ensemble

Figures = dict[str, float]

IDLE_CORES, IDLE_SECONDS = 0.1, 0.3


def children_cpu_seconds() -> float:
    times = os.times()
    return times.children_user + times.children_system


def machine_cpu_seconds() -> float:
    """Time all cores spent neither idle nor waiting for the disk."""
    ticks = [int(field) for field in Path("/proc/stat").read_text().split()[1:9]]
    return (sum(ticks) - ticks[3] - ticks[4]) / os.sysconf("SC_CLK_TCK")


@contextmanager
def others_meter() -> Iterator[Figures]:
    """Cores used by other processes during a block that reaps all the children it starts."""
    figures: Figures = {}
    began, before = time.monotonic(), machine_cpu_seconds() - children_cpu_seconds()
    yield figures
    used = machine_cpu_seconds() - children_cpu_seconds() - before
    figures["other_cores"] = max(0, used) / (time.monotonic() - began)


def await_idle(ensemble: Ensemble, timeout: float = 30) -> None:
    """Wait out work that a load left behind, such as the snapshot of a big tree."""
    deadline = time.monotonic() + timeout
    while time.monotonic() < deadline:
        before = ensemble.cpu_seconds()
        time.sleep(IDLE_SECONDS)
        if ensemble.cpu_seconds() - before < IDLE_CORES * IDLE_SECONDS:
            return


def median_rss(ensemble: Ensemble) -> float:
    return statistics.median(ensemble.rss_mib(server) for server in ensemble.ids)

#!/usr/bin/env python3
"""Check that zabra stays steady under strain, with default settings on three loopback servers.

    endure.py saturate --seconds 600    saturating load: elections and expired sessions
    endure.py soak --seconds 1800       mixed load: memory and disk over time
    endure.py snapshots                 write p99 with and without snapshots and a catch-up
    endure.py scale --nodes 10000000    cost, memory and restart time of a big tree
    endure.py sessions                  10,000 sessions through the death of a server

Each prints its figures as JSON lines.
Build first: cargo build --release -p zabra -p zkload --bins --examples
"""

from __future__ import annotations

import argparse
import json
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ensemble import Ensemble, Zabra
from load import BUSY, RELEASE, Load, await_ready, result_of
from meters import median_rss

SAMPLES = 10


def report(**figures: Any) -> None:
    print(json.dumps(figures), flush=True)


@dataclass
class Trial:
    ensemble: Ensemble
    load: Load
    options: argparse.Namespace

    @property
    def native(self) -> Zabra:
        return Zabra(self.load.zabra, transport="auto")

    def run(self, arguments: str, *servers: int) -> dict[str, Any]:
        return self.load.run(self.ensemble.system, self.ensemble.hosts(*servers), arguments)

    def fill(self) -> str:
        """Returns the root of the tree."""
        result = self.run(f"fill {BUSY} --count {self.options.nodes} --time-limit 3600")
        report(nodes=self.options.nodes, fill_ops_per_s=result["ops_per_s"])
        return str(result["tree"])

    def counters(self, *servers: int) -> dict[str, int]:
        """Totals over the given servers, from `zabra status`."""
        command = [str(self.load.zabra), "status", "--json", "--server", self.ensemble.hosts()]
        lines = subprocess.run(command, capture_output=True, text=True, check=False).stdout
        statuses = [json.loads(line) for line in lines.splitlines()]
        wanted = [s for s in statuses if s.get("id") in (servers or self.ensemble.ids)]
        keys = ("elections", "expired_sessions", "connections")
        return {key: sum(status[key] for status in wanted) for key in keys}

    def disk_mib(self) -> float:
        total = 0
        for file in (self.ensemble.home(1) / "data").iterdir():
            with suppress(FileNotFoundError):  # Purged meanwhile.
                total += file.stat().st_size
        return total / 2**20

    def under_both_loads(self, workload: str) -> None:
        """Drives both ports at once, sampling the servers as it goes."""
        seconds, hosts = self.options.seconds, self.ensemble.hosts()
        arguments = f"{workload} {BUSY} --seconds {seconds}"
        before = self.counters()
        limit = f"--time-limit {seconds + 60}"
        with (
            self.load.spawn(self.ensemble.system, hosts, f"{arguments} {limit}") as tcp,
            self.load.spawn(self.native, hosts, arguments) as quic,
        ):
            for sample in range(1, SAMPLES + 1):
                time.sleep(seconds / SAMPLES)
                rss, disk = round(median_rss(self.ensemble)), round(self.disk_mib())
                report(at_s=seconds * sample / SAMPLES, rss_mib=rss, disk_mib=disk)
            rate = result_of(tcp)["ops_per_s"] + result_of(quic)["ops_per_s"]
        after = self.counters()
        changes = {key: after[key] - before[key] for key in ("elections", "expired_sessions")}
        report(ops_per_s=round(rate), **changes)

    def saturate(self) -> None:
        self.under_both_loads("set")

    def soak(self) -> None:
        self.under_both_loads("mixed")

    def snapshots(self) -> None:
        """Short runs on an empty tree, and while a snapshot of a full one is written or sent."""
        leader, (steady, laggard) = self.ensemble.leader(), self.ensemble.followers()
        p99: dict[str, list[float]] = {"plain": [], "snapshot": [], "catch-up": []}

        def drafts() -> set[Path]:
            return set(self.ensemble.directory.glob("*/data/snapshot-*.tmp"))

        def write() -> float:
            arguments = "set --sessions 30 --depth 8 --seconds 0.5 --warmup 0.1"
            return float(self.run(arguments, leader, steady)["p99_us"])

        # Under this load a full tree is nearly always being written, so it gives no baseline.
        p99["plain"] = [write() for _ in range(30)]
        self.fill()
        deadline = time.monotonic() + self.options.seconds
        while time.monotonic() < deadline:
            before, figure, after = drafts(), write(), drafts()
            if before & after:
                p99["snapshot"].append(figure)
        for _ in range(3):
            self.ensemble.kill(laggard)
            for file in (self.ensemble.home(laggard) / "data").iterdir():
                if file.name != "myid":
                    shutil.rmtree(file) if file.is_dir() else file.unlink()
            self.ensemble.start(laggard)
            while not self.ensemble.srvr(laggard).get("Mode"):
                p99["catch-up"].append(write())
        for name, runs in p99.items():
            report(during=name, runs=len(runs), median_p99_us=sorted(runs)[len(runs) // 2])

    def scale(self) -> None:
        tree = self.fill()
        time.sleep(2)
        report(rss_mib=round(median_rss(self.ensemble)), **self.counters())
        self.ensemble.kill()
        began = time.monotonic()
        self.ensemble.start()
        self.ensemble.wait_serving(timeout=600)
        report(restart_s=round(time.monotonic() - began, 2))
        wide = f"--tree {tree} --count {self.options.nodes}"
        loads = {"get": "", "set": "", "get-wide": wide, "set-wide": wide, "create": ""}
        for workload, flags in loads.items():
            result = self.run(f"{workload} {BUSY} --seconds 3 {flags}")
            report(workload=workload, ops_per_s=result["ops_per_s"])

    def sessions(self) -> None:
        arguments = f"hold --sessions {self.options.sessions} --seconds 45"
        began = time.monotonic()
        with self.load.spawn(self.native, self.ensemble.hosts(), arguments) as holder:
            await_ready(holder)
            report(connect_s=round(time.monotonic() - began, 1), rss_mib=median_rss(self.ensemble))
            leader, survivors = self.ensemble.leader(), self.ensemble.followers()
            self.ensemble.kill(leader)
            killed = time.monotonic()
            time.sleep(1)
            while self.counters(*survivors)["connections"] < self.options.sessions:
                if holder.poll() is not None:
                    break
                time.sleep(0.5)
            report(all_resumed_s=round(time.monotonic() - killed, 1))
            result_of(holder)  # It fails if any session has expired.
        report(expired_sessions=self.counters(*survivors)["expired_sessions"])


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("trial", choices=["saturate", "soak", "snapshots", "scale", "sessions"])
    add("--seconds", type=int, default=60, help="of load (%(default)s)")
    add("--nodes", type=int, default=1_000_000, help="in the tree (%(default)s)")
    add("--sessions", type=int, default=10_000, help="to hold (%(default)s)")
    add("--zabra", type=Path, metavar="BIN", default=RELEASE / "zabra")
    add("--zkload", type=Path, metavar="BIN", default=RELEASE / "examples/zkload")
    add("--base-port", type=int, default=21200, help="first of 30 ports (%(default)s)")
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # Unwind, so no server is left behind.
    with Ensemble(Zabra(options.zabra), options.base_port) as ensemble:
        getattr(Trial(ensemble, Load(options.zabra, options.zkload), options), options.trial)()


if __name__ == "__main__":
    main()

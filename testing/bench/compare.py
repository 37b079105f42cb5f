#!/usr/bin/env python3
"""Measure ZooKeeper 3.9.5 and zabra the same way, on fresh 3-node loopback ensembles.

    compare.py                          every case, with ratios
    compare.py --only set --quick       one rough comparison in under a minute
    compare.py --system zabra,quic,tcp  zabra alone, in each way that a client can reach it

    zookeeper       ZooKeeper in plain text, under zkload: the base of every ratio
    zookeeper-tls   with TLS to its clients and between its servers; steady loads only
    zabra           zabra's ZooKeeper port, under zkload
    quic, tcp       zabra's native protocol, encrypted on either transport, under `zabra bench`

Runs alternate between the systems, and figures are medians over --rounds. A ratio above 1 is
always better than ZooKeeper. replica_cpu_share is the part of the CPU time of zabra's servers that
their replica threads took. The table goes to stderr, the JSON to stdout.
Three JVMs on two cores need a minute or more to reach full speed, so never quote a
--quick ratio. In a trustworthy run, jit_cores and other_cores are both near zero.
Build first: cargo build --release -p zabra -p zkload --bins --examples
"""

from __future__ import annotations

import argparse
import json
import operator
import os
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from ensemble import Ensemble, System, Zabra, ZooKeeper, fetched_classpath
from load import BUSY, RELEASE, Load, await_ready, is_native, result_of
from meters import (
    Figures,
    await_idle,
    children_cpu_seconds,
    machine_cpu_seconds,
    median_rss,
    others_meter,
)
from table import Samples, number, summarise, table
from tls import with_tls

Sample = tuple[str, str, Figures]  # case, system, figures

LOADS = {
    "get": f"get {BUSY}",
    "mixed": f"mixed {BUSY}",
    "set": f"set {BUSY}",
    "get-unpipelined": "get --sessions 60",
    "set-unpipelined": "set --sessions 60",
    "get-latency": "get --sessions 1",
    "set-latency": "set --sessions 1",
    "lock": "lock --sessions 12",
    "fanout": "fanout --sessions 1000",
    "create": f"create {BUSY}",  # Last, because it grows the tree.
}
WIDE_LOADS = ("get-wide", "set-wide")
BRIEF_SCENARIOS = ("cold-start", "failover-kill", "failover-stop", "handover")
SYSTEMS = ("zookeeper", "zookeeper-tls", "zabra", "quic", "tcp")
PORTS_PER_SYSTEM = 30
FIRST_WRITE = "gap --count 1 --seconds 120"
JIT_THREADS, REPLICA_THREAD = "Compiler", "replica"
QUIET_JIT_CORES = 0.08
QUIET_OTHER_CORES = 0.25
FAILOVER_SECONDS = {"kill": 4, "stop": 14}  # Longer than ZooKeeper's outage.


class Bench:
    """Runs the selected cases and yields their figures."""

    def __init__(self, options: argparse.Namespace, systems: list[System]) -> None:
        self.options = options
        self.systems = systems
        self.load = Load(options.zabra, options.zkload)
        self.trees: dict[str, str] = {}  # The root of each system's tree for the wide loads.

    def run(self) -> Iterator[Sample]:
        # First, since a disk can stall for many seconds after the loads' files are deleted.
        yield from self.scenarios(BRIEF_SCENARIOS)
        yield from self.loads([case for case in LOADS if case in self.options.only])
        # On ensembles of their own: their tree would slow the other loads, and `create` adds to it.
        yield from self.loads([case for case in WIDE_LOADS if case in self.options.only])
        yield from self.scenarios(("footprint",))

    def scenarios(self, cases: tuple[str, ...]) -> Iterator[Sample]:
        scenarios: dict[str, Callable[[System], Figures]] = {
            "cold-start": self.cold_start,
            "failover-kill": lambda system: self.failover(system, "kill"),
            "failover-stop": lambda system: self.failover(system, "stop"),
            "handover": self.handover,
            "footprint": self.footprint,
        }
        for case in cases:
            if case in self.options.only:
                for system in self.turns():
                    if not takes_part(system, case):
                        continue
                    with others_meter() as others:
                        figures = scenarios[case](system)
                    yield case, system.name, figures | others

    def turns(self) -> Iterator[System]:
        """Each system once per round, swapping who goes first."""
        for round_ in range(self.options.rounds):
            yield from self.systems[:: -1 if round_ % 2 else 1]

    def ensemble(self, system: System) -> Ensemble:
        offset = PORTS_PER_SYSTEM * SYSTEMS.index(system.name)
        return Ensemble(system, self.options.base_port + offset)

    def loads(self, cases: list[str]) -> Iterator[Sample]:
        """Steady loads share one warmed ensemble per system; the others idle."""
        if not cases:
            return
        with ExitStack() as stack:
            systems = map(pretouched, self.systems)
            ensembles = {s.name: stack.enter_context(self.ensemble(s)) for s in systems}
            for ensemble in ensembles.values():
                if cases[0] in WIDE_LOADS:
                    self.trees[ensemble.system.name] = self.fill(ensemble)["tree"]
                    await_idle(ensemble)
                self.warm_up(ensemble, cases)
            for case in cases:
                for system in self.turns():
                    yield case, system.name, self.undisturbed(ensembles[system.name], case)

    def fill(self, ensemble: Ensemble) -> dict[str, Any]:
        arguments = f"fill {BUSY} --count {self.options.nodes}"
        if not is_native(ensemble.system):
            arguments += " --time-limit 3600"
        return self.load.run(ensemble.system, ensemble.hosts(), arguments)

    def arguments(self, system: System, case: str) -> str:
        if case in WIDE_LOADS:
            return f"{case} {BUSY} --tree {self.trees[system.name]} --count {self.options.nodes}"
        return LOADS[case]

    def warm_up(self, ensemble: Ensemble, cases: list[str]) -> None:
        """Cycle through the cases until each leaves the JIT idle; native code does at once."""
        cases = list(dict.fromkeys("set" if case == "create" else case for case in cases))
        deadline = time.monotonic() + self.options.jit_warmup
        while cases and time.monotonic() < deadline:
            print(f"# warm-up {ensemble.system.name} {','.join(cases)}", file=sys.stderr)
            cases = [c for c in cases if self.steady(ensemble, c)["jit_cores"] > QUIET_JIT_CORES]

    def undisturbed(self, ensemble: Ensemble, case: str) -> Figures:
        """Repeat a run that other processes disturbed, and keep the least disturbed."""
        runs = []
        for _ in range(self.options.retries + 1):
            runs.append(self.steady(ensemble, case))
            if runs[-1]["other_cores"] < QUIET_OTHER_CORES:
                break
        return min(runs, key=lambda figures: figures["other_cores"])

    def steady(self, ensemble: Ensemble, case: str) -> Figures:
        def clocks() -> tuple[float, ...]:
            threads = map(ensemble.thread_seconds, (JIT_THREADS, REPLICA_THREAD))
            ours = ensemble.cpu_seconds(), *threads, children_cpu_seconds()
            return time.monotonic(), machine_cpu_seconds(), *ours

        # Followers come first, so a lone session takes the longer path on both systems.
        hosts = ensemble.hosts(*ensemble.followers(), ensemble.leader())
        timing = f"--seconds {self.options.seconds} --warmup {self.options.warmup}"
        arguments = self.arguments(ensemble.system, case)
        before = clocks()
        result = self.load.run(ensemble.system, hosts, f"{arguments} {timing}")
        wall, machine, servers, jit, replicas, load = map(operator.sub, clocks(), before)
        if case in WIDE_LOADS:
            await_idle(ensemble)  # Or its snapshot would disturb the next system's run.
        millions = result["total_ops"] / 1e6
        # Each clock counts whole ticks, so a part can read higher than the whole.
        share = {"replica_cpu_share": min(1, replicas / servers)} if servers else {}
        return {
            **{key: result[key] for key in ("ops_per_s", "p50_us", "p99_us", "p999_us")},
            "server_cpu_s_per_mop": servers / millions,
            **(share if isinstance(ensemble.system, Zabra) else {}),
            "load_cores": load / wall,
            "jit_cores": jit / wall,
            "other_cores": max(0, machine - servers - load) / wall,
        }

    def first_write_seconds(self, ensemble: Ensemble) -> float:
        """Start the servers and time the first acknowledged write."""
        began = time.monotonic()
        ensemble.start()
        with self.load.spawn(ensemble.system, ensemble.hosts(), FIRST_WRITE) as process:
            await_ready(process)
            elapsed = time.monotonic() - began
            result_of(process)
        return elapsed

    def cold_start(self, system: System) -> Figures:
        with closing(self.ensemble(system)) as ensemble:
            elapsed = self.first_write_seconds(ensemble)
            ensemble.wait_serving()
            time.sleep(1)
            return {"first_write_ms": elapsed * 1e3, "idle_rss_mib": median_rss(ensemble)}

    def failover(self, system: System, fault: str) -> Figures:
        """The outage seen by a writer on the followers when the leader dies or freezes."""
        with self.ensemble(system) as ensemble:
            leader, hosts = ensemble.leader(), ensemble.hosts(*ensemble.followers())
            with self.load.spawn(
                system, hosts, f"gap --seconds {FAILOVER_SECONDS[fault]}"
            ) as process:
                await_ready(process)
                time.sleep(1)
                if fault == "kill":
                    ensemble.kill(leader)
                else:
                    ensemble.pause(leader)
                gap_us = result_of(process)["max_us"]
            ensemble.wait_serving(timeout=1)  # Otherwise the gap is only a lower bound.
            return {"gap_ms": gap_us / 1e3}

    def handover(self, system: System) -> Figures:
        """The pause that a writer sees when `member lead` moves the leader."""
        with self.ensemble(system) as ensemble:
            successor, hosts = ensemble.followers()[0], ensemble.hosts()
            with self.load.spawn(system, hosts, "gap --seconds 3") as process:
                await_ready(process)
                time.sleep(1)
                lead = [self.options.zabra, "member", "lead", str(successor), "--server", hosts]
                subprocess.run(lead, check=True, stdout=subprocess.DEVNULL)
                return {"gap_ms": result_of(process)["max_us"] / 1e3}

    def footprint(self, system: System) -> Figures:
        """Memory per server with a big tree, then recovery from kill -9 of all servers."""
        with self.ensemble(system) as ensemble:
            fill = self.fill(ensemble)
            time.sleep(2)
            figures = {"fill_ops_per_s": fill["ops_per_s"], "rss_mib": median_rss(ensemble)}
            if heap := system.live_heap_mib(ensemble.pid(ensemble.followers()[0])):
                figures["live_heap_mib"] = heap
            ensemble.kill()
            figures["restart_ms"] = self.first_write_seconds(ensemble) * 1e3
            for server in ensemble.wait_serving():
                if int(ensemble.srvr(server)["Node count"]) < self.options.nodes:
                    raise RuntimeError(f"{system.name} server {server} lost nodes in the restart")
            figures["restarted_rss_mib"] = median_rss(ensemble)
            return figures


def takes_part(system: System, scenario: str) -> bool:
    if isinstance(system, ZooKeeper):
        return system.ca is None and scenario != "handover"  # ZooKeeper has no handover.
    # These two are of the servers, which are the same whichever port is used.
    return not (is_native(system) and scenario in ("cold-start", "footprint"))


def pretouched(system: System) -> System:
    """Keep first-touch page faults, which are slow in a VM, out of a JVM's steady state."""
    if isinstance(system, ZooKeeper):
        return replace(system, jvm_flags=(*system.jvm_flags, "-XX:+AlwaysPreTouch"))
    return system


def chosen_systems(options: argparse.Namespace, scratch: Path) -> list[System]:
    def zookeeper() -> ZooKeeper:
        classpath = options.classpath or fetched_classpath()
        return ZooKeeper(classpath, tuple(shlex.split(options.jvm_flags)))

    makers: dict[str, Callable[[], System]] = {
        "zookeeper": zookeeper,
        "zookeeper-tls": lambda: with_tls(zookeeper(), scratch),
        "zabra": lambda: Zabra(options.zabra),
        "quic": lambda: Zabra(options.zabra, transport="quic", name="quic"),
        "tcp": lambda: Zabra(options.zabra, transport="tcp", name="tcp"),
    }
    return [makers[name]() for name in SYSTEMS if name in options.system]


def parse_options() -> argparse.Namespace:
    cases = [*LOADS, *WIDE_LOADS, *BRIEF_SCENARIOS, "footprint"]
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--zabra", type=Path, metavar="BIN", default=RELEASE / "zabra", help="(%(default)s)")
    add(
        "--zkload",
        type=Path,
        metavar="BIN",
        default=RELEASE / "examples/zkload",
        help="(%(default)s)",
    )
    add("--system", type=lambda text: text.split(","), default=SYSTEMS, help=", ".join(SYSTEMS))
    add("--only", type=lambda text: text.split(","), default=cases, help=", ".join(cases))
    add("--rounds", type=int, default=3, help="runs per case and system (%(default)s)")
    add("--seconds", type=float, default=2, help="measured per run (%(default)s)")
    add("--warmup", type=float, default=0.5, help="unmeasured before each run (%(default)s)")
    add("--jit-warmup", type=float, default=150, help="most seconds to spend (%(default)s)")
    add("--quick", action="store_true", help="first-tier JIT only: understates ZooKeeper")
    add("--retries", type=int, default=2, help="repeats of a disturbed run (%(default)s)")
    add("--nodes", type=int, default=1_000_000, help="for footprint and wide loads (%(default)s)")
    add("--base-port", type=int, default=21000, help="first of 150 ports (%(default)s)")
    add("--jvm-flags", default=shlex.join(ZooKeeper.jvm_flags), help="(%(default)s)")
    add("--classpath", help="ZooKeeper's (that of 3.9.5, which is fetched once)")
    options = parser.parse_args()
    if unknown := set(options.only) - set(cases):
        parser.error(f"unknown cases: {', '.join(sorted(unknown))}")
    if unknown := set(options.system) - set(SYSTEMS):
        parser.error(f"unknown systems: {', '.join(sorted(unknown))}")
    if options.quick:
        options.jvm_flags += " -XX:TieredStopAtLevel=1"
    return options


def main() -> None:
    options = parse_options()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # Unwind, so no server is left behind.
    samples: Samples = defaultdict(lambda: defaultdict(list))
    with tempfile.TemporaryDirectory(prefix="compare-") as scratch:
        systems = chosen_systems(options, Path(scratch))
        load_before = os.getloadavg()[0]
        for case, name, figures in Bench(options, systems).run():
            progress = " ".join(f"{metric}={number(value)}" for metric, value in figures.items())
            print(f"# {case} {name} {progress}", file=sys.stderr)
            for metric, value in figures.items():
                samples[case, metric][name].append(round(value, 2))

    rows = summarise(samples)
    print(table(rows, [system.name for system in systems]), file=sys.stderr)
    settings = ("rounds", "seconds", "warmup", "jit_warmup", "nodes", "jvm_flags")
    summary = {
        "cores": os.cpu_count(),
        "load_average": {"before": round(load_before, 2), "after": round(os.getloadavg()[0], 2)},
        "settings": {key: getattr(options, key) for key in settings},
        "results": rows,
    }
    print(json.dumps(summary))


if __name__ == "__main__":
    main()

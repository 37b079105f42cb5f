"""Runs the load generators: zkload on ZooKeeper's protocol, `zabra bench` on the native one."""

from __future__ import annotations

import json
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ensemble import System, Zabra, ZooKeeper

RELEASE = Path(__file__).resolve().parents[2] / "target" / "release"
BUSY = "--sessions 30 --depth 32"


def is_native(system: System) -> bool:
    return isinstance(system, Zabra) and system.transport is not None


@dataclass
class Load:
    """Both generators take the same workloads and flags, and print the same figures."""

    zabra: Path
    zkload: Path

    @contextmanager
    def spawn(self, system: System, hosts: str, arguments: str) -> Iterator[subprocess.Popen[str]]:
        if isinstance(system, Zabra) and system.transport:
            command = [str(self.zabra), "bench", *arguments.split(), "--server", hosts]
            command += ["--json", "--keep", "--session-timeout", "30s"]
            command += ["--transport", system.transport]
        else:
            command = [str(self.zkload), *arguments.split(), "--hosts", hosts]
            if isinstance(system, ZooKeeper) and system.ca:
                command += ["--ca", str(system.ca)]
        pipe = subprocess.PIPE
        with subprocess.Popen(command, stdout=pipe, stderr=pipe, text=True) as process:
            try:
                yield process
            finally:
                process.kill()

    def run(self, system: System, hosts: str, arguments: str) -> dict[str, Any]:
        with self.spawn(system, hosts, arguments) as process:
            return result_of(process)


def await_ready(process: subprocess.Popen[str]) -> None:
    """Wait for the gap workload's first acknowledged writes."""
    assert process.stderr is not None
    if (line := process.stderr.readline()) != "ready\n":
        raise RuntimeError(f"the load could not start: {line}")


def result_of(process: subprocess.Popen[str]) -> dict[str, Any]:
    output, complaints = process.communicate()
    if process.returncode != 0:
        raise RuntimeError(f"{process.args!r} failed: {output}{complaints}")
    result: dict[str, Any] = json.loads(output)
    return result

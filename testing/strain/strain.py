"""Heavy clients and bad links, against three servers with default settings.

Each trial prints one line of JSON. The run fails on an outcome, such as an election or too much
memory, and never on speed, which it only reports.
"""

from __future__ import annotations

import argparse
import resource
import signal
import sys
from collections.abc import Callable
from pathlib import Path

import crowds
import heavy
import links
from ensemble import System, Zabra, ZooKeeper
from load import RELEASE
from network import Shape
from trial import Trial

GROUPS = {"heavy": heavy.TRIALS, "crowds": crowds.TRIALS, "links": links.TRIALS}
TRIALS = {body.__name__.replace("_", "-"): body for group in GROUPS.values() for body in group}


def parse() -> argparse.Namespace:
    listing = "\n".join(
        f"{group}:\n"
        + "".join(f"  {name:20}{body.__doc__}\n" for name, body in TRIALS.items() if body in bodies)
        for group, bodies in GROUPS.items()
    )
    parser = argparse.ArgumentParser(
        "testing/strain/run",
        description=__doc__,
        epilog=listing,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("trials", nargs="+", choices=[*GROUPS, *TRIALS], metavar="TRIAL", help="or a group")
    add("--zabra", type=Path, metavar="BIN", default=RELEASE / "zabra")
    add("--zkload", type=Path, metavar="BIN", help="default: in examples/ beside zabra")
    add("--crowd", type=Path, metavar="BIN", help="default: in examples/ beside zabra")
    add("--link", type=link, action="append", metavar="MS,PERCENT", help="round trip and loss")
    add("--congestion", choices=["cubic", "bbr"], default="cubic", help="of TCP (%(default)s)")
    add("--zookeeper", action="store_true", help="try ZooKeeper 3.9.5 instead")
    add("--scale", type=float, default=1, help="multiplies the nodes or clients (%(default)s)")
    add("--seconds", type=float, help="how long a crowd stays or a load runs")
    add("--cap-mib", type=int, default=3072, help="a process past it is killed (%(default)s)")
    options = parser.parse_args()
    options.zkload = options.zkload or options.zabra.parent / "examples/zkload"
    options.crowd = options.crowd or options.zabra.parent / "examples/crowd"
    return options


def link(text: str) -> Shape:
    round_trip_ms, loss_percent = map(float, text.split(","))
    return Shape(round_trip_ms, loss_percent)


def passes(body: Callable[[Trial], None], options: argparse.Namespace) -> bool:
    system: System = ZooKeeper() if options.zookeeper else Zabra(options.zabra)
    whole = Trial(body.__name__.replace("_", "-"), options, system)
    with whole.part() as trial:
        body(trial)
    return not whole.all_failures


def main() -> None:
    options = parse()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # Unwind, so no server is left behind.
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    chosen = [body for name in options.trials for body in GROUPS.get(name) or [TRIALS[name]]]
    sys.exit(not all([passes(body, options) for body in chosen]))


if __name__ == "__main__":
    main()

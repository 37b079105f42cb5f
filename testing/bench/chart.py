#!/usr/bin/env python3
"""Draw the ratios over ZooKeeper from compare.py's JSON: chart.py < results.json > chart.svg"""

from __future__ import annotations

import json
import math
import sys
from collections.abc import Iterator
from typing import Any

HEADLINES = {
    ("get", "ops_per_s"): "Reads, pipelined",
    ("mixed", "ops_per_s"): "90% reads, pipelined",
    ("set", "ops_per_s"): "Writes, pipelined",
    ("create", "ops_per_s"): "Creates, pipelined",
    ("get-wide", "ops_per_s"): "Reads across 1M nodes",
    ("set-wide", "ops_per_s"): "Writes across 1M nodes",
    ("get-unpipelined", "ops_per_s"): "Reads, 60 sessions",
    ("set-unpipelined", "ops_per_s"): "Writes, 60 sessions",
    ("get-latency", "p50_us"): "Read latency",
    ("set-latency", "p50_us"): "Write latency",
    ("lock", "ops_per_s"): "Lock hand-offs",
    ("fanout", "p50_us"): "Fan-out to 1,000",
    ("failover-kill", "gap_ms"): "Leader killed",
    ("failover-stop", "gap_ms"): "Leader frozen",
    ("footprint", "rss_mib"): "Memory, 1M nodes",
    ("footprint", "restart_ms"): "Restart, 1M nodes",
    ("cold-start", "first_write_ms"): "Cold start",
    ("cold-start", "idle_rss_mib"): "Idle memory",
}
SERIES = {
    "zabra": ("ZooKeeper port", "#2563eb"),
    "quic": ("Native, QUIC", "#ea7a1e"),
    "tcp": ("Native, TCP", "#0f766e"),
}
TICKS = (1, 2, 5, 10, 20, 50)
WIDTH, TOP, ROW, BAR = 760, 60, 44, 11
PARITY, DECADE = 230, 260  # Where a ratio of 1 lies, and the length of a factor of ten.


def x_of(ratio: float) -> float:
    return round(PARITY + DECADE * math.log10(ratio), 1)


def text(x: float, y: float, words: str, anchor: str = "start") -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{words}</text>'


def bar(x: float, y: float, width: float, colour: str) -> str:
    return f'<rect x="{x}" y="{y}" width="{width:.1f}" height="{BAR}" fill="{colour}"/>'


def draw(results: list[dict[str, Any]]) -> Iterator[str]:
    ratios = {
        (row["case"], row["metric"]): {s: row["ratio"][s] for s in SERIES if s in row["ratio"]}
        for row in results
    }
    rows = [(label, ratios[key]) for key, label in HEADLINES.items() if ratios.get(key)]
    bottom = TOP + ROW * len(rows)
    yield (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {bottom + 10}" '
        'font-family="sans-serif" font-size="12" fill="#1f2937">'
    )
    yield '<rect width="100%" height="100%" fill="white"/>'
    yield text(10, 20, "Times better than ZooKeeper, on a logarithmic scale")
    for index, (name, colour) in enumerate(SERIES.values()):
        yield bar(390 + 125 * index, 10, BAR, colour) + text(406 + 125 * index, 20, name)
    for tick in TICKS:
        yield f'<path d="M{x_of(tick)} {TOP - 6}V{bottom}" stroke="#d1d5db"/>'
        yield text(x_of(tick), TOP - 12, f"{tick}×", "middle")
    for row, (label, by_system) in enumerate(rows):
        top = TOP + ROW * row
        yield text(10, top + (len(by_system) * BAR + 10) / 2, label)
        for index, system in enumerate(by_system):
            y, end = top + (BAR + 1) * index, x_of(by_system[system])
            yield bar(min(PARITY, end), y, abs(end - PARITY), SERIES[system][1])
            yield text(max(PARITY, end) + 4, y + BAR - 1, f"{by_system[system]:.3g}×")
    yield "</svg>"


if __name__ == "__main__":
    print("\n".join(draw(json.load(sys.stdin)["results"])))

"""Medians, ratios over ZooKeeper without TLS, and the table that shows them."""

from __future__ import annotations

import statistics
from typing import Any

Samples = dict[tuple[str, str], dict[str, list[float]]]  # (case, metric) -> system -> values


def summarise(samples: Samples) -> list[dict[str, Any]]:
    rows = []
    for (case, metric), values in samples.items():
        medians = {name: statistics.median(runs) for name, runs in values.items()}
        row: dict[str, Any] = {"case": case, "metric": metric, "median": medians, "runs": values}
        row["ratio"] = {}
        for name in medians.keys() - {"zookeeper"}:
            if medians[name] and medians.get("zookeeper") and not metric.endswith("_cores"):
                ratio = medians[name] / medians["zookeeper"]
                row["ratio"][name] = round(ratio if metric.endswith("ops_per_s") else 1 / ratio, 2)
        rows.append(row)
    return rows


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def table(rows: list[dict[str, Any]], names: list[str]) -> str:
    def cell(row: dict[str, Any], name: str) -> str:
        if not (runs := row["runs"].get(name)):
            return "-"
        ratio = f" {row['ratio'][name]}x" if name in row["ratio"] else ""
        return f"{number(row['median'][name])} ({number(min(runs))}..{number(max(runs))}){ratio}"

    lines = [["case", "metric", *(f"{name} (min..max)" for name in names)]]
    for row in rows:
        cells = [cell(row, name) for name in names]
        lines.append([row["case"], row["metric"], *cells])
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)

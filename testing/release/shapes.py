"""Reduces an output to the facts that a program may rely on. A later build may add to them."""

import json
import re
from typing import Any


def fields(value: Any, path: str = "") -> set[str]:
    """Every place in a JSON value, with its type.

    >>> sorted(fields({"a": [1, 2.5], "b": None}))
    ['.a: list', '.a[]: number', '.b: NoneType', ': dict']
    """
    kind = "number" if type(value) in (int, float) else type(value).__name__
    if isinstance(value, dict):
        inner = [fields(item, f"{path}.{key}") for key, item in value.items()]
    else:
        inner = [fields(item, f"{path}[]") for item in value] if kind == "list" else []
    return {f"{path}: {kind}"}.union(*inner)


def series(exposition: str) -> set[str]:
    """Each metric's type, and the names of its labels.

    >>> sorted(series('# HELP a Words.\\n# TYPE a gauge\\na{member="1"} 7'))
    ['# TYPE a gauge', 'a member']
    """
    found = set()
    for line in exposition.splitlines():
        if line.startswith("# TYPE"):
            found.add(line)
        elif not line.startswith("#"):
            found |= {f"{line.split('{')[0]} {label}" for label in re.findall(r'(\w+)="', line)}
    return found


def facts(comparison: str, output: str) -> set[str]:
    match comparison:
        case "none":
            return set()
        case "text":
            return {output}
        case "json" | "event":
            return set().union(*(fields(json.loads(line)) for line in output.splitlines()))
        case "metrics":
            return series(output)
    raise ValueError(f"there is no comparison {comparison!r}")


def losses(old: dict[str, set[str]], new: dict[str, set[str]]) -> str:
    """A line for each step at which `new` lacks something of `old`'s."""
    lost = {step: old[step] - new[step] for step in old}
    return "\n".join(f"{step}: lacks {sorted(lost[step])}" for step in old if lost[step])


def steps(text: str) -> list[str]:
    return [line for line in map(str.strip, text.splitlines()) if line and line[0] != "#"]

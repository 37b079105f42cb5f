"""Checks every dependency's licence against deny.toml, without compiling cargo-deny."""

import json
import re
import subprocess
import sys
import tomllib
from pathlib import Path


def is_satisfied(expression: str, allowed: set[str]) -> bool:
    """Whether the licences in `allowed` satisfy an SPDX expression.

    >>> is_satisfied("GPL-3.0 OR MIT", {"MIT"}), is_satisfied("GPL-3.0/MIT", {"MIT"})
    (True, True)
    >>> is_satisfied("(MIT OR ISC) AND GPL-3.0", {"MIT"}), is_satisfied("", {"MIT"})
    (False, False)
    """
    while group := re.search(r"\(([^()]*)\)", expression):
        verdict = "yes" if is_satisfied(group[1], allowed) else "no"
        expression = expression.replace(group[0], verdict)
    return any(
        all(term.strip(" +") in allowed | {"yes"} for term in choice.split(" AND "))
        for choice in re.split(" OR |/", expression)
    )


def main() -> int:
    policy = tomllib.loads(Path("deny.toml").read_text())["licenses"]
    exceptions = {entry["crate"]: entry["allow"] for entry in policy["exceptions"]}
    command = ["cargo", "metadata", "--locked", "--all-features", "--format-version=1"]
    packages = json.loads(subprocess.check_output(command))["packages"]
    refused = 0
    for package in packages:
        name, licence = package["name"], package["license"] or "no licence"
        if not is_satisfied(licence, {*policy["allow"], *exceptions.get(name, [])}):
            print(f"{name} is under {licence}, which deny.toml does not allow")
            refused += 1
    print(f"{len(packages) - refused} of {len(packages)} crates have allowed licences")
    return 1 if refused else 0


if __name__ == "__main__":
    sys.exit(main())

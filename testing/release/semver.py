"""Checks that today's source would be a patch release of every crate that a release published."""

import shutil
import subprocess
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from sources import HERE, RELEASES, ROOT, TODAY, Release, Source, metadata


def published(source: Source) -> dict[str, dict[str, Any]]:
    packages = metadata(source.tree)["packages"]
    return {package["name"]: package for package in packages if package["publish"] != []}


def document(source: Source, selection: list[str]) -> Path:
    """Writes the API of the selected libraries as JSON, in one build."""
    target = ROOT / "target/releases/api" / source.name
    shutil.rmtree(target, ignore_errors=True)
    arguments = [*selection, "--lib", "--no-deps", f"--target-dir={target}"]
    source.cargo("doc", *arguments, RUSTDOC=str(HERE / "rustdoc-json"))
    return target / "doc"


def enabled_by(package: dict[str, Any], feature: str) -> set[str]:
    """A feature, and those of the same package that it turns on."""
    features = package["features"]
    if feature not in features:
        return set()
    return {feature}.union(*(enabled_by(package, other) for other in features[feature]))


def lost_features(old: dict[str, Any], new: dict[str, Any]) -> set[str]:
    """Rustdoc's JSON says nothing of features, so cargo-semver-checks cannot compare them.

    >>> old = {"features": {"default": ["a"], "a": [], "b": ["dep:b"]}}
    >>> lost_features(old, {"features": {"default": ["c"], "c": ["a"], "a": [], "b": []}})
    set()
    >>> sorted(lost_features(old, {"features": {"default": [], "a": []}}))
    ['a', 'b']
    """
    lost = (enabled_by(old, name) - enabled_by(new, name) for name in old["features"])
    return set().union(*lost)


def breaks(tool: str, release: Release, only: list[str]) -> Iterator[str]:
    release.unpack()
    crates = published(TODAY)
    libraries: dict[str, str] = {}
    for name, package in published(release).items():
        if only and name not in only:
            continue
        if name not in crates:
            yield f"{name} is no longer published"
            continue
        if lost := lost_features(package, crates[name]):
            yield f"{name} lacks, or no longer turns on, the features {sorted(lost)}"
        libraries |= {name: each["name"] for each in package["targets"] if "lib" in each["kind"]}

    def compare(names: Iterable[str], features: str, old: Path, new: Path) -> Iterator[str]:
        for name in names:
            print(f"--- {name} with {features}, against {release.name}", flush=True)
            file = f"{libraries[name]}.json"
            sides = [f"--baseline-rustdoc={old / file}", f"--current-rustdoc={new / file}"]
            command = [tool, "semver-checks", "--release-type=patch", *sides]
            if subprocess.run(command, check=False).returncode:
                yield f"{name} with {features} breaks programs written against {release.name}"

    sides = [release, TODAY]
    yield from compare(libraries, "all features", *(document(it, it.workspace) for it in sides))
    # An item that has moved behind a feature shows only when that is off.
    if featured := [name for name in libraries if crates[name]["features"]]:
        selection = [f"--package={name}" for name in featured]
        yield from compare(featured, "default features", *(document(it, selection) for it in sides))


def main(tool: str, only: list[str]) -> int:
    if unknown := set(only).difference(published(TODAY)):
        raise SystemExit(f"{sorted(unknown)} are not among {sorted(published(TODAY))}")
    broken = [line for release in RELEASES for line in breaks(tool, release, only)]
    for line in broken:
        print(f"error: {line}", file=sys.stderr)
    return 1 if broken else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], sys.argv[2:]))

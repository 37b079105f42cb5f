"""Builds today's source, and each release from the project's history."""

import fcntl
import json
import os
import shutil
import subprocess
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
APPLICATION = HERE / "examples/application.rs"


@cache
def metadata(tree: Path) -> dict[str, Any]:
    command = ["cargo", "metadata", "--no-deps", "--format-version=1"]
    return json.loads(subprocess.check_output(command, cwd=tree))


@dataclass(frozen=True)
class Build:
    """The programs of one release, or of today's source."""

    name: str
    zabra: Path
    application: Path


class Source:
    """Today's source."""

    name = "today"
    tree = ROOT
    example = APPLICATION.stem

    @property
    def target(self) -> Path:
        return Path(metadata(ROOT)["target_directory"])

    def options(self) -> list[str]:
        return []

    @property
    def workspace(self) -> list[str]:
        """Selects every crate. Naming an example selects the features that the tests build with."""
        return ["--workspace", "--example", self.example]

    def cargo(self, command: str, *arguments: str, **variables: str) -> None:
        """Runs cargo in the tests' build directory, where the dependencies are compiled."""
        shared = {"CARGO_BUILD_BUILD_DIR": metadata(ROOT)["build_directory"]}
        subprocess.run(
            ["cargo", command, "--locked", "--quiet", *self.options(), *arguments],
            cwd=self.tree,
            env=os.environ | shared | variables,
            check=True,
        )

    @cached_property
    def build(self) -> Build:
        self.cargo("build", *self.workspace, "--bins", f"--target-dir={self.target}")
        debug = self.target / "debug"
        return Build(self.name, debug / "zabra", debug / "examples" / self.example)


class Release(Source):
    """A released commit, with today's copy of the application."""

    example = "application_of_today"

    def __init__(self, number: int, commit: str, version: str) -> None:
        self.number, self.commit, self.version = number, commit, int(version)
        self.name = commit[:7]
        self.tree = ROOT / "target/releases" / self.name

    @property
    def target(self) -> Path:
        return self.tree / "target"

    def options(self) -> list[str]:
        # Two trees' own crates get the same file names in one build directory, unless their
        # profiles differ. The number of codegen units is a difference that changes no behaviour.
        self.unpack()
        names = [package["name"] for package in metadata(self.tree)["packages"]]
        units = 1000 + self.number
        return [f"--config=profile.dev.package.{name}.codegen-units={units}" for name in names]

    def unpack(self) -> None:
        self.tree.parent.mkdir(parents=True, exist_ok=True)
        # Checks that run side by side share the tree.
        with self.tree.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not self.tree.exists():
                self.extract()
            copy = self.tree / f"examples/examples/{self.example}.rs"
            if not copy.exists() or copy.read_bytes() != APPLICATION.read_bytes():
                copy.parent.mkdir(exist_ok=True)
                shutil.copyfile(APPLICATION, copy)

    def extract(self) -> None:
        command = ["git", "archive", self.commit]
        archive = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, check=False)
        if archive.returncode:
            raise SystemExit(f"this clone lacks {self.name}; run `git fetch --unshallow`")
        draft = self.tree.with_suffix(".tmp")
        draft.mkdir(exist_ok=True)
        subprocess.run(["tar", "-xmf", "-"], cwd=draft, input=archive.stdout, check=True)
        draft.rename(self.tree)


def read_releases() -> list[Release]:
    text = (HERE / "releases.txt").read_text(encoding="utf-8-sig")
    rows = [row for line in text.splitlines() if (row := line.partition("#")[0].split())]
    if not rows or any(len(row) != 2 or not row[1].isdigit() for row in rows):
        raise SystemExit("releases.txt needs a line for each release: its commit and its version")
    return [Release(number, *row) for number, row in enumerate(rows)]


TODAY = Source()
RELEASES = read_releases()

if __name__ == "__main__":
    for source in [TODAY, *RELEASES]:
        print(f"{source.name}: {source.build.zabra}")

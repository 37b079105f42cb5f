"""What one build stored, the other opens whole."""

import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest
import specimen
from rig import Ensemble
from sources import Build


@pytest.fixture
def ensemble(tmp_path: Path, old: Build) -> Iterator[Ensemble]:
    with Ensemble(tmp_path, old) as ensemble:
        yield ensemble


def whole_tree(ensemble: Ensemble, reader: Build) -> list[Any]:
    paths = ensemble.run(reader, "ls", "-R", "/").splitlines()
    script = "".join(f"{verb} '{path}'\n" for path in paths for verb in ("get", "stat", "acl"))
    records = ensemble.records(reader, "shell", stdin=script)
    assert len(records) >= 3 * len(paths) > 150
    return records


@pytest.mark.parametrize("medium", ["directory", "backup"])
@pytest.mark.parametrize("direction", ["there", "back"])
def test_stored_data(
    ensemble: Ensemble, old: Build, new: Build, direction: str, medium: str
) -> None:
    writer, reader = (old, new) if direction == "there" else (new, old)
    ensemble.start(old)
    ensemble.swap(1, writer)
    # Enough to lie in a snapshot, with the recipes in the log that follows it.
    for number in range(3):
        ensemble.run(writer, "create", f"/large-{number}", "--file", "-", stdin="x" * 40_000)
    specimen.leave(ensemble, writer)
    before = whole_tree(ensemble, old)
    ensemble.run(writer, "backup", "backup")
    ensemble.servers.pop(1).kill()
    assert list(ensemble.data(1).glob("snapshot-*"))
    ensemble.run(reader, "inspect", ensemble.data(1), "backup", "--entries")
    if medium == "backup":
        shutil.rmtree(ensemble.data(1))
        ensemble.run(reader, "restore", "backup", "--data-dir", ensemble.data(1))
    ensemble.start(reader)
    assert whole_tree(ensemble, old) == before
    specimen.resume(ensemble, reader)


@pytest.mark.parametrize("sample", sorted(specimen.SAMPLES.iterdir()), ids=lambda path: path.name)
def test_committed_sample(tmp_path: Path, new: Build, sample: Path) -> None:
    with Ensemble(tmp_path, new) as ensemble:
        shutil.copytree(sample, tmp_path / "kept")
        # Git keeps no such mode, and a key file should have it.
        (tmp_path / "kept/config.key").chmod(0o600)
        ensemble.run(new, "restore", "kept/backup", "--data-dir", ensemble.data(1))
        ensemble.start(new)
        specimen.resume(ensemble, new)

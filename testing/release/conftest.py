from collections.abc import Iterator
from pathlib import Path

import pytest

pytest.register_assert_rewrite("rig", "specimen")

from rig import Site  # noqa: E402
from sources import RELEASES, TODAY, Build, Release  # noqa: E402


@pytest.fixture(scope="session", params=RELEASES, ids=lambda release: release.name)
def release(request: pytest.FixtureRequest) -> Release:
    return request.param


@pytest.fixture(scope="session")
def old(release: Release) -> Build:
    return release.build


@pytest.fixture(scope="session")
def new() -> Build:
    return TODAY.build


@pytest.fixture
def site(tmp_path: Path) -> Iterator[Site]:
    with Site(tmp_path) as site:
        yield site

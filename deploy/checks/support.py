"""What the checks of the deployment files share."""

import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, TypeVar

DEPLOY = Path(__file__).resolve().parent.parent
PATIENCE = 120
T = TypeVar("T")
Json = dict[str, Any]


def eventually(what: str, probe: Callable[[], T | None]) -> T:
    """Polls until `probe` gives something true. A server may not be listening yet."""
    deadline, failure = time.monotonic() + PATIENCE, None
    while time.monotonic() < deadline:
        try:
            if found := probe():
                return found
        except OSError as error:
            failure = error
        time.sleep(0.1)
    raise AssertionError(f"timed out waiting for {what} ({failure})")


def run(*command: str | Path, **options: Any) -> str:
    done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, f"{command} failed: {done.stdout}{done.stderr}"
    return done.stdout


def refusal(*command: str | Path, **options: Any) -> str:
    done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert done.returncode != 0, f"{command} succeeded: {done.stdout}"
    return done.stderr


def start(stack: ExitStack, log: Path, *command: str | Path, **options: Any) -> subprocess.Popen:
    """Runs `command` until `stack` ends."""
    with log.open("a") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output, **options)
    stack.callback(process.wait)
    stack.callback(process.kill)
    return process


@contextmanager
def logs_on_failure(directory: Path) -> Iterator[None]:
    try:
        yield
    except BaseException:
        for log in sorted(directory.glob("*.log")):
            print(f"--- {log.name}", *log.read_text().splitlines()[-20:], sep="\n")
        raise

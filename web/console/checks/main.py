"""Uses the console in a headless browser, against the built binary and real clients.

Usage: main.py ZABRA_BINARY chromium|firefox WIDTH
"""

import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import editing
import ensemble_pages
import operating
import publishing
import team
from stage import Browser, Ensemble


def main() -> None:
    binary, name, width = sys.argv[1:]
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        zabra, browser = Ensemble(stack, Path(binary), directory), Browser(stack, name, int(width))
        zabra.start_dev()
        parts = [publishing, editing, team, ensemble_pages, operating]
        for step in [step for part in parts for step in part.STEPS]:
            try:
                step(zabra, browser)
            except Exception:
                print(f"FAILED: {step.__name__}. {browser.errors} The page shows:")
                print(browser.text())
                raise
            assert not browser.errors, f"the page raised {browser.errors}"
            print(f"ok in {name}: {step.__name__}", flush=True)


if __name__ == "__main__":
    main()

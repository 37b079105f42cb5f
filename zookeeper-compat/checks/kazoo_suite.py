"""Runs those of kazoo's own tests that use a server, against three zabra servers.

Other arguments, such as `-k TEXT`, go to pytest.
"""

import os
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from signal import SIGKILL

import kazoo
from zk_cluster import command_line, with_reference

# The value is the reason.
IGNORED = {
    "test_sasl.py": "it needs kazoo's own launcher; secure_clients.py tests SASL",
    "test_gevent_handler.py": "it repeats the client tests under gevent",
    "test_eventlet_handler.py": "it repeats the client and lock tests under eventlet",
    "test_build.py": "it checks a variable of kazoo's own CI",
}


def main() -> int:
    args, for_pytest = with_reference(command_line(__doc__)).parse_known_args()
    tests = Path(kazoo.__file__).parent / "tests"
    command = [sys.executable, "-m", "pytest", "-p", "kazoo_plugin", "-q"]
    command += ["-p", "no:cacheprovider", "--tb=short", "--show-capture=no"]
    command += ["--disable-warnings", "--timeout=120", f"--rootdir={tests}"]
    command += [f"--ignore={tests / name}" for name in IGNORED]
    with tempfile.TemporaryDirectory(prefix="zabra-kazoo-") as scratch:
        # kazoo's harness takes settings from these variables.
        env = {k: v for k, v in os.environ.items() if k != "CI" and "ZOOKEEPER" not in k}
        env |= {
            "ZABRA_BINARY": "" if args.zookeeper else str(args.zabra),
            "ZOOKEEPER_VERSION": "3.8.0",
            "TMPDIR": scratch,
            "PYTHONPATH": str(Path(__file__).resolve().parent),
        }
        command += [*for_pytest, str(tests)]
        child = subprocess.Popen(command, env=env, cwd=scratch, process_group=0)
        try:
            return child.wait()
        finally:
            # The group holds only pytest and its servers.
            with suppress(ProcessLookupError):
                os.killpg(child.pid, SIGKILL)


if __name__ == "__main__":
    sys.exit(main())

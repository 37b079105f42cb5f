"""Has real readers read seeded random files, their overlays, and what zabra makes of the two.

Usage: readers.py ZABRA
"""

import json
import os
import random
import socket
import subprocess
import sys
import tempfile
import tomllib
import urllib.request
from collections.abc import Callable
from pathlib import Path
from typing import Any

import yaml  # type: ignore[import-untyped]

ZABRA = str(Path(sys.argv[1]).resolve())
JAVA = ["java", str(Path(__file__).resolve().with_name("Readers.java"))]
FILES_PER_FORMAT = 30
RANDOM = random.Random(1)

TYPED = (
    "no On YES y true False ~ null 0755 089 0 -0 +3 1_000 0x1F 0b11 0o17 1.10 .5 1. 1e3 "
    "1.5e-3 1:30 12:61 08:00 1.2.3 -x 'no' \"0755\" 9007199254740993"
).split()
YAML = [*TYPED, "", "2024-01-01", "'it''s'", "a, b", "[1, on]", "{}", "!!str 1", "商店"]
YAML += ["http://h/?q=1", ":x", "{z: 1, a: {b: 2}}", "{m: 1, k: 2}"]
BLOCKS = ["|\n  a\n\n   b", ">-\n  a\n  b", "|+\n  a\n", "\n- a\n- b: no", "a\n  b"]
PROPERTIES = ["no", "\\u5546\\t", "a\\ ", "", "=x", "#y", "a,\\\n   b", "C:\\\\", "商店"]
NOISE = ["", "", "\n", "# c\\\n", "! c\n", "\\\n# c\n", " \\\n\n"]
TOML = ["1.10", "0x1F", "'a\\b'", "2024-01-01", "[1, 2]", "{z = 1}", '"""\na\n"""']
JSON = ["1.10", "1E3", "null", '"\\u5546"', "[1, {}]", "{}"]


def keys() -> list[str]:
    return RANDOM.sample("zambk", RANDOM.randint(1, 4))


def yaml_file(anchors: list[str], depth: int = 0) -> str:
    lines, step = [], " " * RANDOM.randint(1, 4)
    if anchors and RANDOM.random() < 0.2:
        lines.append(f"<<: *{RANDOM.choice(anchors)}")
    for key in keys():
        roll = RANDOM.random()
        if roll < 0.3 and depth < 3:
            inner = yaml_file(anchors, depth + 1).removesuffix("\n").split("\n")
            anchor = f"a{len(anchors)}" if roll < 0.08 else ""
            anchors += [anchor] if anchor else []
            lines += [f"{key}: {anchor and '&'}{anchor}", *(step + it for it in inner)]
        elif roll < 0.4 and anchors:
            lines.append(f"{key}: *{RANDOM.choice(anchors)}")
        elif roll < 0.55:
            lines.append(f"{key}: {RANDOM.choice(BLOCKS)}")
        else:
            lines.append(f"{key}: {RANDOM.choice(YAML)} # {key}")
    return "\n".join(lines) + "\n"


def properties_file() -> str:
    def line(key: str) -> str:
        separator = RANDOM.choice(["=", " = ", ":", "\t: "])
        return f"{RANDOM.choice(NOISE)} {key}\\ .x{separator}{RANDOM.choice(PROPERTIES)}\n"

    return "".join(map(line, keys()))


def toml_file(path: str = "") -> str:
    lines, sections = [], []
    for key in keys():
        roll = RANDOM.random()
        if roll < 0.25 and path.count(".") < 2:
            sections.append(f"[{path}{key}]\n{toml_file(f'{path}{key}.')}")
        elif roll < 0.35:
            sections.append(f"[[{path}{key}]]\nn = 1\n[[{path}{key}]]\nn = 2\n")
        else:
            dotted = f".{keys()[0]}" if roll < 0.5 else ""
            lines.append(f"{key}{dotted} = {RANDOM.choice(TOML)} # {key}\n")
    return "".join(lines + sections)


def json_file(depth: int = 0) -> str:
    def value() -> str:
        nests = depth < 3 and RANDOM.random() < 0.3
        return json_file(depth + 1) if nests else RANDOM.choice(JSON)

    gap = RANDOM.choice([" ", "\n\t"])
    return "{" + ",".join(f'{gap}"{key}": {value()}' for key in keys()) + "}"


WRITERS: dict[str, Callable[[], str]] = {
    "yml": lambda: yaml_file([]),
    "properties": properties_file,
    "toml": toml_file,
    "json": json_file,
}
READERS: dict[str, Callable[[str], Any]] = {
    "yml": yaml.safe_load,
    "toml": tomllib.loads,
    "json": json.loads,
}


def merge(base: Any, own: Any) -> Any:
    if isinstance(base, dict) and isinstance(own, dict):
        return base | {key: merge(base.get(key), own[key]) for key in own}
    return own


def typed(value: Any) -> Any:
    """To Python, `1`, `1.0` and `True` are equal."""
    if isinstance(value, dict):
        return {key: typed(inner) for key, inner in value.items()}
    return repr(value)


def expect(what: str, found: Any, wanted: Any, paths: list[Path]) -> None:
    if typed(found) != typed(wanted):
        texts = "\n".join(f"--- {path}\n{path.read_text()}" for path in paths)
        sys.exit(f"{what}: found {found!r}, wanted {wanted!r}\n{texts}")


def read_in_java(paths: list[Path]) -> list[Any]:
    output = subprocess.check_output([*JAVA, *paths], text=True)
    return [json.loads(line) for line in output.splitlines()]


def write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, newline=RANDOM.choice(["\n", "\r\n"]))


def check(url: str) -> None:
    def get(path: str) -> Any:
        with urllib.request.urlopen(url + path) as response:
            return json.load(response)

    folders = [Path("git/shop/default"), Path("git/shop/prod"), Path("merged")]
    names = [f"{n}.{end}" for end in WRITERS for n in range(FILES_PER_FORMAT)]
    for name in names:
        for folder in folders[:2]:
            write(folder / name, WRITERS[name.split(".")[1]]())
    scalars = Path("git/types/default/application.yml")
    write(scalars, "".join(f"k{n}: {text}\n" for n, text in enumerate(TYPED)))
    for command in ("apply git", "sync shop/prod merged --once"):
        subprocess.check_output([ZABRA, "config", *command.split()])

    for end, read in READERS.items():
        for name in (name for name in names if name.endswith(end)):
            paths = [folder / name for folder in folders]
            base, own, merged = (read(path.read_text()) for path in paths)
            expect(name, merged, merge(base, own), paths)
        print(f"ok: Python reads {FILES_PER_FORMAT} merged {end} files as it merges them")

    names = [name for name in names if name.endswith("properties")]
    paths = [folder / name for name in names for folder in folders]
    *files, snake = read_in_java([*paths, scalars])
    for index, name in enumerate(names):
        base, own, merged = files[3 * index : 3 * index + 3]
        sources = paths[3 * index : 3 * index + 3]
        expect(name, merged, base | own, sources)
        expect(name, get(f"/configfiles/json/shop/prod/{name}"), merged, sources)
    print(f"ok: Java and Apollo's route agree on {len(names)} merged properties files")

    spring = get("/spring/types/default")["propertySources"][0]["source"]
    wanted = {key: "" if value is None else value for key, value in snake.items()}
    expect("Spring's route", spring, wanted, [scalars])
    print(f"ok: SnakeYAML and Spring's route agree on {len(wanted)} spellings")


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def main() -> None:
    port, http = free_port(), f"127.0.0.1:{free_port()}"
    os.environ.update(ZABRA_SERVER=f"127.0.0.1:{port}", no_proxy="127.0.0.1")
    dev = [ZABRA, "dev", *f"--servers 1 --port {port} --http {http}".split()]
    with tempfile.TemporaryDirectory() as directory:
        os.chdir(directory)
        with subprocess.Popen(dev, stdout=subprocess.PIPE) as process:
            try:
                assert process.stdout
                process.stdout.readline()
                check(f"http://{http}")
            finally:
                process.terminate()


if __name__ == "__main__":
    main()

"""Released HTTP routes still work."""

import json
from pathlib import Path
from urllib.error import HTTPError
from urllib.parse import quote
from urllib.request import Request

from rig import HTTP, PATIENCE, Ensemble, Site, eventually, free_ports, is_answering
from shapes import facts, losses, steps
from sources import HERE, Build


def ask(port: int, step: str, token: str | None = None) -> tuple[set[str], str]:
    """Takes a line of routes.txt. Gives the facts of the answer, and its body."""
    status, comparison, method, path, *body = step.split(maxsplit=4)
    request = Request(f"http://127.0.0.1:{port}{quote(path, '/?=&')}", method=method)
    if body:
        request.data = body[0].encode()
        request.add_header("Content-Type", "application/json")
    if token:
        request.add_header("Authorization", f"Bearer {token}")
    try:
        response = HTTP.open(request, timeout=PATIENCE)
    except HTTPError as refusal:
        response = refusal
    with response:
        if comparison == "event":
            text = next(line[5:] for line in response if line.startswith(b"data:")).decode()
        else:
            text = response.read().decode()
    assert response.status == int(status), f"{step}: {text}"
    kind = set() if comparison == "none" else {response.headers.get_content_type()}
    return facts(comparison, text) | kind, text


def answers_of_dev(folder: Path, build: Build) -> dict[str, set[str]]:
    with Site(folder) as site:
        port = free_ports(2)
        http = port + 1
        site.spawn(build, "dev", "--servers=1", f"--port={port}", f"--http=127.0.0.1:{http}").read()
        site.environment["ZABRA_SERVER"] = f"127.0.0.1:{port}"
        site.run(build, "config", "publish", "watched/prod/a", "-", stdin="a")
        site.spawn(build, "config", "sync", "watched/prod", "watched", "--label=beta")
        status = ["config", "status", "watched/prod"]
        eventually("it has applied", lambda: "applied" in site.run(build, *status))
        seen, token = {}, None
        for number, step in enumerate(steps((HERE / "routes.txt").read_text())):
            seen[f"{number}. {step}"], text = ask(http, step, token)
            if not token and "POST /api/v1/tokens" in step:
                token = json.loads(text)["token"]
                eventually("the token counts", lambda: has_access_control(http))
        seen["without a token"] = ask(http, "401 json GET /api/v1/apps")[0]
        return seen


def has_access_control(port: int) -> bool:
    return not is_answering(f"http://127.0.0.1:{port}/api/v1/whoami")


def answers_of_services(folder: Path, build: Build) -> dict[str, set[str]]:
    """The services as they run in production, each in a process of its own."""
    with Ensemble(folder, build) as ensemble:
        ensemble.start(build)
        ids = free_ports(2)
        config, admin = ids + 1, ensemble.admin_port
        ensemble.spawn(build, "id", "serve", f"--listen=127.0.0.1:{ids}", "--token=word")
        ensemble.spawn(build, "config", "serve", f"--listen=127.0.0.1:{config}")
        for port in (ids, config):
            eventually("it is healthy", lambda: is_answering(f"http://127.0.0.1:{port}/health"))
        requests = [
            (ids, "401 json GET /v1/ids/segment/orders", None),
            (ids, "200 text GET /v1/ids/segment/orders", "word"),
            (ids, "200 metrics GET /metrics", "word"),
            (config, "200 none GET /", None),
            (config, "200 json GET /api/v1/apps", None),
            (config, "200 metrics GET /metrics", None),
            (admin, "200 none GET /healthz", None),
            (admin, "200 metrics GET /metrics", None),
        ]
        return {f"{number}. {each[1]}": ask(*each)[0] for number, each in enumerate(requests)}


def test_routes(tmp_path: Path, old: Build, new: Build) -> None:
    lost = losses(*(answers_of_dev(tmp_path / build.name, build) for build in (old, new)))
    assert not lost, lost


def test_services(tmp_path: Path, old: Build, new: Build) -> None:
    lost = losses(*(answers_of_services(tmp_path / build.name, build) for build in (old, new)))
    assert not lost, lost

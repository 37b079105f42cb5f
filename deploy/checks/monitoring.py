"""Runs the dashboard's queries and the alerts in a Prometheus that scrapes three real servers.

Usage: monitoring.py ZABRA_BINARY
"""

import json
import os
import re
import socket
import subprocess
import sys
import tempfile
import urllib.parse
import urllib.request
from contextlib import ExitStack
from pathlib import Path

from support import DEPLOY, Json, eventually, logs_on_failure, run, start

MONITORING = DEPLOY / "monitoring"


def free_addresses(count: int) -> list[str]:
    with ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [f"127.0.0.1:{it.getsockname()[1]}" for it in sockets]


class Stage:
    def __init__(self, stack: ExitStack, directory: Path, binary: Path) -> None:
        self.binary = binary
        self.address, *free = free_addresses(10)
        peers, clients, admins = free[:3], free[3:6], free[6:]
        self.env = {k: v for k, v in os.environ.items() if not k.startswith("ZABRA_")}
        self.env["ZABRA_SERVER"] = ",".join(clients)
        members = ",".join(f"{n + 1}={peers[n]}/{clients[n]}" for n in range(3))
        self.servers = [
            start(
                stack,
                directory / f"server-{n + 1}.log",
                *[str(binary), "server", f"--id={n + 1}", f"--members={members}"],
                *[f"--data-dir={directory}/{n + 1}", f"--admin-listen={admins[n]}"],
                "--max-data-bytes=100KiB",
                env=self.env,
            )
            for n in range(3)
        ]
        # alerts.test.yml covers how long each alert waits.
        rules = re.sub(r"\n +for: .*", "", (MONITORING / "alerts.yml").read_text())
        (directory / "alerts.yml").write_text(rules)
        settings = {
            "global": {"scrape_interval": "500ms", "evaluation_interval": "500ms"},
            "rule_files": ["alerts.yml"],
            "scrape_configs": [{"job_name": "zabra", "static_configs": [{"targets": admins}]}],
        }
        (directory / "prometheus.yml").write_text(json.dumps(settings))
        files = ["--config.file=prometheus.yml", "--storage.tsdb.path=series"]
        command = ["prometheus", *files, f"--web.listen-address={self.address}"]
        start(stack, directory / "prometheus.log", *command, cwd=directory)

    def zabra(self, *arguments: str) -> bool:
        command = [str(self.binary), *arguments]
        done = subprocess.run(command, env=self.env, capture_output=True, check=False)
        return done.returncode == 0

    def ask(self, route: str, **query: str) -> Json:
        url = f"http://{self.address}/api/v1/{route}?{urllib.parse.urlencode(query)}"
        with urllib.request.urlopen(url) as answer:
            return json.load(answer)["data"]

    def series(self, query: str) -> list[Json]:
        return [it for it in self.ask("query", query=query)["result"] if it["value"][1] != "NaN"]

    def fires(self, *names: str) -> None:
        def are_firing() -> bool:
            firing = {it["metric"]["alertname"] for it in self.series("ALERTS")}
            return firing >= {f"Zabra{name}" for name in names}

        eventually(f"{names} to fire", are_firing)


def every_alert_has_a_test_and_a_remedy() -> None:
    def names(pattern: str, file: Path) -> set[str]:
        return set(re.findall(pattern + r"(Zabra\w+)", file.read_text()))

    alerts = names("alert: ", MONITORING / "alerts.yml")
    assert alerts == names('alertname="', MONITORING / "alerts.test.yml")
    assert alerts == names("### ", DEPLOY.parent / "docs/alerts.md")
    run("promtool", "test", "rules", MONITORING / "alerts.test.yml")


def every_query_has_data(stage: Stage) -> None:
    eventually("the ensemble", lambda: stage.zabra("create", "/team"))
    eventually("quotas", lambda: stage.zabra("quota", "set", "/team", "--bytes", "95KiB"))
    for panel in json.loads((MONITORING / "dashboard.json").read_text())["panels"]:
        for target in panel.get("targets", []):
            query = target["expr"].replace("$job", "zabra").replace("$__rate_interval", "1m")
            labels = set(re.findall(r"{{(\w+)}}", target["legendFormat"]))

            def has_data(query: str = query, labels: set[str] = labels) -> bool:
                if found := stage.series(query):
                    return all(labels <= it["metric"].keys() for it in found)
                assert stage.zabra("set", "/team", "load") and stage.zabra("get", "/team")
                return False

            eventually(f"{query} to give {labels}", has_data)

    rules = (MONITORING / "alerts.yml").read_text()
    for name, filters in set(re.findall(r"(zabra_\w+)({.*?})?", rules)):
        values = re.fullmatch(r'{(\w+)=~?"(.*)"}', filters)
        each = [f'{{{values[1]}="{it}"}}' for it in values[2].split("|")] if values else [""]
        for selector in each:
            assert stage.series(name + selector), f"no server reports {name}{selector}"


def alerts_follow_real_trouble(stage: Stage) -> None:
    # On a loaded machine, a server may really be slow.
    calm = 'ALERTS{alertname!~".*(Slow|Busy|Elections).*"}'
    eventually("no alert", lambda: not stage.series(calm))
    assert stage.zabra("set", "/team", "x" * 90_000)
    stage.fires("FillingUp", "QuotaNearlyUsed")
    for size in [4096, 256, 1]:
        while stage.zabra("create", "-s", "/filler-", "x" * size):
            pass
    stage.fires("Full")
    for server, alerts in zip(
        stage.servers, [["ServerDown", "MemberAway"], ["NoMajority"], ["NoServerAnswers"]]
    ):
        server.kill()
        stage.fires(*alerts)
    for rule in stage.ask("rules")["groups"][0]["rules"]:
        assert rule["health"] == "ok", rule


def main() -> None:
    every_alert_has_a_test_and_a_remedy()
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        stack.enter_context(logs_on_failure(directory))
        stage = Stage(stack, directory, Path(sys.argv[1]).resolve())
        every_query_has_data(stage)
        alerts_follow_real_trouble(stage)
    print("The alerts and the dashboard's queries pass.")


if __name__ == "__main__":
    main()

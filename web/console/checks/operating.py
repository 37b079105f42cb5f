"""What an operator sees of members, an upgrade, sessions and space, on servers of their own."""

import subprocess
from contextlib import ExitStack

from publishing import OVERFLOWING
from stage import Browser, Ensemble

SUPERUSER = "super:sesame"


def an_operator_sees_the_ensemble_change(dev: Ensemble, browser: Browser) -> None:
    with ExitStack() as stack:
        directory = dev.directory / "operated"
        directory.mkdir()
        zabra = Ensemble(stack, dev.binary, directory)
        digest = subprocess.check_output([zabra.binary, "digest", "super"], input=b"sesame")
        zabra.env["ZABRA_SUPER_DIGEST"] = digest.decode().strip()
        zabra.env["ZABRA_MAX_DATA_BYTES"] = "120KiB"
        zabra.env["ZABRA_LOGIN"] = SUPERUSER
        zabra.env["ZABRA_LOG"] = "error"
        members_and_an_unfinished_upgrade(zabra, browser)
        sessions(zabra, browser)
        space(zabra, browser)


def members_and_an_unfinished_upgrade(zabra: Ensemble, browser: Browser) -> None:
    def addresses(number: int) -> list[str]:
        return [f"127.0.0.1:{zabra.port + number + offset}" for offset in [3, -1]]

    def start(number: int, *how: str) -> None:
        zabra.start("server", f"--id={number}", f"--data-dir={number}", *how)

    # It stays at the first version until all its founders have run together.
    founders = "--members=" + ",".join(f"{n}={'/'.join(addresses(n))}" for n in [1, 2, 3])
    start(1, founders)
    start(2, founders)
    zabra.url, zabra.service = zabra.serve("config", "serve", "--listen")
    browser.driver.get(f"{zabra.url}/#/pages/servers")
    browser.sees("2 of 3", "1, upgrade unfinished", "zabra upgrade finish", within="main")
    browser.sees(addresses(3)[1], "voter", "no answer", within="tr")
    start(3, founders)
    browser.sees("3 of 3")
    browser.lacks("dl .badge")

    zabra.run("member", "add", "4", *addresses(4))
    browser.sees(addresses(4)[1], "becoming a voter", "no answer", within="tr")
    start(4, "--join", zabra.env["ZABRA_SERVER"])
    browser.sees(addresses(4)[1], "voter", "following", within="tr")
    zabra.run("member", "remove", "4")
    browser.sees("3 of 3")


def sessions(zabra: Ensemble, browser: Browser) -> None:
    holder = zabra.start("lock", "/report", "--", "sleep", "600")
    browser.go("#/pages/locks")
    browser.act('//tr[contains(., "holds")]//a[contains(@href, "sessions")]', lambda it: it.click())
    browser.sees(f"pid {holder.pid} ", "native", "127.0.0.1:", "digest:super", within="tr")
    assert len(browser.all("tbody tr")) == 1 and browser.run(OVERFLOWING) == []
    session = browser.text("tbody td:first-child code")
    assert session in zabra.run("session", "list")
    browser.click("Sessions")
    browser.sees(f"pid {zabra.service.pid} ", within="tr")
    holder.terminate()
    browser.fill("Filter by name", session)
    browser.lacks("tbody code")

    admin, reader = zabra.token("root", "--admin"), zabra.token("reader", "read:*/*")
    browser.sign_in(reader)
    browser.sees("Only admins see the sessions")
    browser.become(admin)
    browser.click("Sessions")
    browser.sees(f"pid {zabra.service.pid} ", within="tr")
    url, _ = zabra.serve("config", "serve", "--login", admin, "--listen")
    browser.driver.get(f"{url}/#/pages/sessions")
    browser.sign_in(admin)
    browser.sees("may not list the sessions", "superuser")


def space(zabra: Ensemble, browser: Browser) -> None:
    browser.go("#/apps")
    zabra.run("create", "/large", "x" * 100_000)
    browser.sees("is filling up", "zabra du /", within=".space")
    assert browser.run(OVERFLOWING) == []
    browser.go("#/pages/servers")
    browser.sees("%", within="dl .warning")
    zabra.run("create", "/last", "x" * 30_000)
    browser.sees("The ensemble is full", within=".space")
    browser.sees("%", within="dl .bad")
    zabra.run("rm", "/large")
    browser.lacks(".space .notice, dl .badge")


STEPS = [an_operator_sees_the_ensemble_change]

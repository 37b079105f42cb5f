"""Signing in, publishing and rolling out."""

import http.server
import threading

from selenium.webdriver.common.keys import Keys
from stage import Browser, Ensemble, eventually

LIMITS = "Content of limits.toml"
LONG = "x" * 100
OVERFLOWING = """return [...document.querySelectorAll("main *")]
    .filter((it) => !it.closest(".editor") && it.getBoundingClientRect().right > innerWidth)
    .map((it) => it.outerHTML.slice(0, 80))"""
# It has no slash, so that it can be a node's name too.
MARKUP = "<img src=x onerror=hacked=1><script>hacked=1"


def an_open_service_refuses_other_origins(zabra: Ensemble, browser: Browser) -> None:
    class BlankPage(http.server.BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Type: text/html\r\n\r\n<p>elsewhere")

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), BlankPage) as other:
        threading.Thread(target=other.serve_forever, daemon=True).start()
        browser.driver.get(f"http://127.0.0.1:{other.server_port}/")
        browser.run("location.href = arguments[0]", f"{zabra.url}/api/v1/apps")
        browser.sees("cross_origin")
        other.shutdown()


def a_first_file_is_published_from_the_empty_console(zabra: Ensemble, browser: Browser) -> None:
    browser.driver.get(zabra.url)
    browser.sees("No configuration yet")
    browser.click("New environment")
    browser.fill("App", "shop")
    browser.fill("Environment", MARKUP + Keys.ENTER)
    browser.sees("bad environment name", MARKUP, within="dialog")
    browser.fill("Environment", "prod" + Keys.ENTER)
    browser.sees("No files yet")
    browser.click("Add file")
    browser.fill("File name", "limits.toml" + Keys.ENTER)
    browser.fill(LIMITS, "per_second = 100\n")
    browser.click("Review changes")
    browser.click("Publish")
    browser.sees("Release 1", "No instance is reading this environment")
    assert zabra.run("config", "get", "shop/prod/limits.toml") == "per_second = 100\n"


def signing_in_takes_a_valid_token(zabra: Ensemble, browser: Browser) -> None:
    zabra.lock()
    browser.driver.get(zabra.url)
    browser.fill("Token", "ann:wrong" + Keys.ENTER)
    browser.sees("this token is wrong")
    browser.sign_in(zabra.token("ann", "publish:shop/*"))


def a_canary_is_published_promoted_and_rolled_back(zabra: Ensemble, browser: Browser) -> None:
    def holds(instance: str, text: str) -> None:
        file = zabra.directory / instance / "limits.toml"
        eventually(f"{text!r} at {instance}", lambda: file.exists() and file.read_text() == text)

    # This instance answers only while the file `go` exists, so the test sees it pending first.
    go = zabra.directory / "go"
    go.touch()
    wait = ["sh", "-c", "until [ -e go ]; do sleep 0.05; done"]
    sync = ["config", "sync", "shop/prod"]
    zabra.start(*sync, "web-1", "--instance", "web-1", "--label", "beta", "--", *wait)
    zabra.start(*sync, "web-2", "--instance", "web-2")
    browser.click("prod")
    browser.sees("2 applied", within=".status")

    browser.fill(LIMITS, "per_second = 250\nburst = = 5\n")
    browser.click("Review changes")
    browser.sees("Fix the errors")
    browser.sees("Line 2:", within=".problems")
    assert browser.all('.marks [data-line="2"]') and not browser.all("dialog")

    browser.fill(LIMITS, "per_second = 250\n")
    browser.click("Review changes")
    browser.sees("per_second = 100", within="dialog .removed")
    browser.sees("per_second = 250", within="dialog .added")
    browser.click("A canary: only some instances")
    browser.fill("Labels", "beta")
    go.unlink()
    browser.click("Publish canary")
    browser.sees("web-1", "pending", within="tr")
    go.touch()
    browser.sees("web-1", "applied", within="tr")
    holds("web-1", "per_second = 250\n")
    holds("web-2", "per_second = 100\n")

    # An edit begun now is of the files outside the canary, and must not undo it unnoticed.
    browser.click("Files")
    browser.fill(LIMITS, "per_second = 101\n")
    browser.click("Promote")
    browser.click("Promote to all")
    browser.sees("Release 3", "2 applied", within=".status")
    browser.sees("web-2", within="tr")
    browser.lacks("dialog")
    assert browser.run("return document.activeElement !== document.body")
    browser.click("Files")
    browser.sees("per_second = 250", within=".conflict .added")
    browser.click("Discard")
    browser.click("Discard changes")
    holds("web-2", "per_second = 250\n")

    browser.click("History")
    browser.click("Release 1")
    browser.click("Roll back to release 1")
    browser.sees("per_second = 100", within="dialog .added")
    browser.click("Roll back")
    browser.sees("Release 4", "rollback to 1", "2 applied", within=".status")
    holds("web-1", "per_second = 100\n")


def a_rejection_shows_and_a_canary_is_aborted(zabra: Ensemble, browser: Browser) -> None:
    refuse = ["sh", "-c", f"! grep -q 999 picky/limits.toml || {{ echo '{MARKUP}' >&2; false; }}"]
    zabra.start("config", "sync", "shop/prod", "picky", "--instance", MARKUP, "--", *refuse)
    browser.sees(MARKUP, "applied", within="tr")
    browser.click("Files")
    browser.fill(LIMITS, "per_second = 999\n")
    browser.click("Review changes")
    browser.click("A canary: only some instances")
    browser.fill("Labels", "beta" + Keys.ENTER)
    browser.click("Widen")
    browser.fill("Percent", "100" + Keys.ENTER)
    browser.sees(MARKUP, "rejected", "release 4", within="tr")
    browser.click("Abort")
    browser.click("Abort canary")
    browser.sees("canary aborted", "3 applied", within=".status")


def a_conflict_keeps_the_text_and_shows_the_change(zabra: Ensemble, browser: Browser) -> None:
    browser.click("Files")
    browser.fill(LIMITS, "per_second = 7\n")
    browser.click("Review changes")
    browser.sees("Review release", within="dialog")
    zabra.publish("shop/prod/limits.toml", "per_second = 8\n", "got in first")
    browser.click("Publish")
    browser.sees("root published", "got in first", "per_second = 8", within=".conflict")
    assert browser.all("textarea")[0].get_property("value") == "per_second = 7\n"
    assert zabra.run("config", "get", "shop/prod/limits.toml") == "per_second = 8\n"

    eventually("the keyboard to be there", lambda: browser.all(".conflict :focus"))
    for words in ["Continue with my text", "Review changes"]:
        browser.tab_to(words)
        browser.press(Keys.ENTER)
    browser.sees("per_second = 8", within="dialog .removed")
    browser.press("by keyboard", Keys.ENTER)
    browser.sees("by keyboard", within=".status")
    assert zabra.run("config", "get", "shop/prod/limits.toml") == "per_second = 7\n"


def an_edit_keeps_line_ends_and_secrets(zabra: Ensemble, browser: Browser) -> None:
    saved = "\ufeff# 数据库\r\npassword=SECRET<<hunter2>>\r\n"
    zabra.publish("shop/test/db.properties", saved)
    browser.go("#/apps/shop/test")
    browser.sees("secrets masked")
    editor = browser.all("textarea")[0]
    assert "MASKED<<" in str(editor.get_property("value"))
    editor.send_keys("pool=4\n")
    browser.click("Review changes")
    browser.sees("pool=4", within="dialog .added")
    assert "hunter2" not in browser.driver.page_source and not browser.all("dialog .removed")
    browser.click("Publish")
    browser.sees("Release 2", within=".status")
    read = zabra.run("config", "get", "shop/test/db.properties", "--reveal")
    assert read == "\ufeff# 数据库\r\npassword=hunter2\r\npool=4\r\n", repr(read)


def markup_is_shown_and_not_run(zabra: Ensemble, browser: Browser) -> None:
    value = f"</textarea>{MARKUP}</script>"
    zabra.publish("shop/test/note.txt", value, f"comment {MARKUP}")
    zabra.run("create", "-p", f"/open/{MARKUP}", value)
    zabra.run("naming", "register", MARKUP, "a:1", "--permanent", "--meta", f"note={value}")
    zabra.run("queue", "put", MARKUP, "item")
    zabra.start("lock", f"/locks/{MARKUP}", "--", "sleep", "600")
    for address, link, shown in [
        ("#/apps", None, f"comment {MARKUP}"),
        ("#/apps?q=onerror", None, value),
        ("#/apps/shop/test/history", None, value),
        ("#/apps/shop/test/compare?with=prod", None, value),
        ("#/apps/shop/prod/instances", None, MARKUP),
        ("#/pages/tree?subject=/open", MARKUP, value),
        ("#/pages/services", MARKUP, f"note={value}"),
        ("#/pages/queues", None, MARKUP),
        ("#/pages/locks", None, f"/locks/{MARKUP}"),
        (f"#/pages/tree?subject=/missing{MARKUP}", None, "does not exist"),
    ]:
        browser.go("#/nowhere")
        browser.sees("There is no such page")
        browser.go(address)
        if link:
            browser.click(link)
        browser.sees(shown, within="main")
        assert not browser.all("main img, main script"), address
    browser.go("#/apps/shop/test?file=note.txt")
    browser.sees("note.txt", within=".workspace h2")
    assert browser.all("textarea")[0].get_property("value") == value
    assert browser.run("return window.hacked") is None


def views_fit_a_narrow_window_in_either_theme(zabra: Ensemble, browser: Browser) -> None:
    zabra.publish(f"shop/{LONG}/{LONG}.txt", LONG, LONG)
    browser.resize(320)
    for address, words in [
        ("#/apps", "2 files"),
        ("#/apps/shop/prod", "Review changes"),
        ("#/apps/shop/test/history", "note.txt"),
        ("#/apps/shop/prod/instances", "web-1"),
        ("#/pages/servers", "leading"),
        (f"#/apps/shop/{LONG}", "Review changes"),
        ("#/apps/shop/test/compare", "Swap sides"),
        ("#/pages/tree", "Children"),
    ]:
        browser.go(address)
        browser.sees(words, within="main")
        assert browser.run(OVERFLOWING) == [], (address, browser.run(OVERFLOWING))
    browser.resize(browser.width)
    colours = set()
    for _turn in range(2):
        browser.click("Theme")
        colours.add(browser.all("body")[0].value_of_css_property("background-color"))
    assert len(colours) == 2


def a_token_sees_only_what_it_may_read(zabra: Ensemble, browser: Browser) -> None:
    # The service runs at this address, which must not lend its rights to those who sign in.
    for name, acl in [("admins", "auth::cdrwa"), ("hosts", "ip:127.0.0.1:cdrwa")]:
        zabra.run("create", f"/{name}", "classified", "--acl", acl)
        zabra.run("create", f"/{name}/classified")
        zabra.run("create", f"/{name}/classified/lock-", "-s")
        zabra.run("queue", "put", f"classified-{name}", "item")
        zabra.run("naming", "register", f"classified-{name}", "a:1", "--permanent")
        for parent in ["queue", "naming/services"]:
            zabra.run("acl", f"/zabra/{parent}/classified-{name}", acl)
    browser.become(zabra.token("读者", "read:shop/test"))
    for address, shown in [
        ("#/pages/tree?subject=/admins", 'access to "/admins" is denied'),
        ("#/pages/tree?subject=/hosts", 'access to "/hosts" is denied'),
        ("#/pages/queues", MARKUP),
        ("#/pages/locks", "Not searched"),
        ("#/pages/tree?subject=/zabra/config/access", "show under Configuration"),
        ("#/pages/services", "all up"),
        ("#/apps?q=per_second", "Nothing matches"),
        ("#/apps/shop/prod", "lacks the grant view:shop/prod"),
        ("#/apps/shop/test", "read only"),
    ]:
        browser.go(address)
        browser.sees(shown, within="main")
        assert "classified" not in browser.text(), address
    assert "Review changes" not in browser.text()
    zabra.run("config", "token", "revoke", "读者")
    browser.sees("was revoked", within=".sign-in")
    browser.sign_in(zabra.env["ZABRA_LOGIN"])


STEPS = [
    an_open_service_refuses_other_origins,
    a_first_file_is_published_from_the_empty_console,
    signing_in_takes_a_valid_token,
    a_canary_is_published_promoted_and_rolled_back,
    a_rejection_shows_and_a_canary_is_aborted,
    a_conflict_keeps_the_text_and_shows_the_change,
    an_edit_keeps_line_ends_and_secrets,
    markup_is_shown_and_not_run,
    views_fit_a_narrow_window_in_either_theme,
    a_token_sees_only_what_it_may_read,
]

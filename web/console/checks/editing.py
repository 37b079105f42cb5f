"""The editor loses nothing, and says what is wrong."""

from selenium.webdriver.common.keys import Keys
from stage import PATIENCE, Browser, Ensemble, eventually

# Lets the next release through, and holds its answer until `arrive` or `lose` is called.
HOLD_THE_ANSWER = """const real = fetch;
window.arrive = window.lose = null;
window.fetch = async (address, options) => {
  if (options.method !== "POST" || !address.endsWith("/releases")) return real(address, options);
  window.fetch = real;
  const answer = await real(address, options);
  await new Promise((...ends) => ([window.arrive, window.lose] = ends));
  return answer;
};"""


def edits_outlast_other_releases_and_can_be_undone(zabra: Ensemble, browser: Browser) -> None:
    zabra.publish("edit/prod/a.txt", "one two\n")
    zabra.publish("edit/prod/b.txt", "old\n")
    browser.go("#/apps/edit/prod")
    browser.editor_holds("one two\n")
    browser.run(
        """const area = document.querySelector("textarea");
        area.focus();
        area.setSelectionRange(4, 7)"""
    )
    zabra.publish("edit/prod/c.txt", "other\n")
    browser.sees("c.txt", within=".files")
    browser.press("2")
    browser.editor_holds("one 2\n")

    browser.click("b.txt")
    browser.click("Remove file")
    zabra.publish("edit/prod/b.txt", "new\n")
    browser.sees("Release 4", within=".status")
    browser.click("Keep file")
    browser.editor_holds("new\n")
    browser.click("History")
    browser.sees("Release 1", within="summary")
    browser.driver.back()
    browser.editor_holds("new\n")

    browser.click("a.txt")
    browser.all("textarea")[0].send_keys(Keys.CONTROL, "z")
    browser.editor_holds("one two\n")
    browser.fill("Content of a.txt", "mistake")
    browser.click("Revert")
    browser.editor_holds("one two\n")


def a_slow_or_lost_answer_loses_no_text(zabra: Ensemble, browser: Browser) -> None:
    def publish(text: str) -> None:
        browser.fill("Content of a.txt", text)
        browser.click("Review changes")
        browser.click("A canary: only some instances")
        browser.fill("Percent", "900")
        browser.click("Every instance")
        browser.run(HOLD_THE_ANSWER)
        browser.click("Publish")
        browser.sees("Working", within="dialog")
        eventually("the answer", lambda: browser.run("return Boolean(window.arrive)"))

    publish("slow")
    browser.click("Close")
    browser.sees("Publishing", within="footer")
    browser.fill("Content of a.txt", "typed on")
    browser.run("arrive()")
    browser.sees("Release 5 is out")
    browser.editor_holds("typed on")

    publish("lost")
    browser.run("lose(new TypeError())")
    browser.sees("Release 6 is out")
    browser.lacks("dialog, .conflict")
    assert zabra.run("config", "get", "edit/prod/a.txt") == "lost"


def files_are_uploaded_overridden_and_found(zabra: Ensemble, browser: Browser) -> None:
    filler = "".join(f"k{number}: 1\n" for number in range(150))
    text = f"{filler}db:\n  pool: 4\n{filler.replace('k', 'l')}"
    zabra.publish("edit/default/app.yaml", text)
    browser.click("app.yaml")
    browser.click("Override here")
    browser.editor_holds(text)
    browser.click("Remove file")
    saved = {"crlf.properties": b"a=1\r\nb=2\r\n", "blob.bin": b"\xff\x00"}
    for name, content in saved.items():
        (zabra.directory / name).write_bytes(content)
        browser.all("input[type=file]")[0].send_keys(str(zabra.directory / name))
        browser.sees(name, within=".files")
    browser.click("Review changes")
    browser.click("Publish")
    browser.sees("Release 7", within=".status")
    assert zabra.run("config", "get", "edit/prod/crlf.properties") == "a=1\r\nb=2\r\n"

    browser.go("#/apps?q=db.pool")
    browser.click("edit/default/app.yaml")
    in_view = """const box = document.querySelector('.marks [data-line="152"]')?.getBoundingClientRect();
        const editor = document.querySelector(".editor")?.getBoundingClientRect();
        return box?.top > Math.max(0, editor?.top) && box.top < Math.min(innerHeight, editor.bottom)"""
    eventually("the line to be marked and in view", lambda: browser.run(in_view))


def problems_and_doubts_are_shown(zabra: Ensemble, browser: Browser) -> None:
    zabra.publish("strict/prod/a.json", '{"size": 1}')
    zabra.publish("strict/default/a.json.schema.json", '{"required": ["size"]}')
    browser.go("#/apps/strict/prod?file=a.json")
    browser.fill("Content of a.json", '{"size": "SECRET<plain>"}')
    browser.sees("Line 1", within=".problems .warning")
    zabra.publish("strict/default/a.json", "{}")
    browser.sees("overrides default")
    browser.click("Remove file")
    browser.sees("a.json", "size", within="footer .notice.bad")
    browser.click("Keep file")


def the_oldest_kept_release_is_not_shown_as_all_new(zabra: Ensemble, browser: Browser) -> None:
    browser.driver.set_script_timeout(PATIENCE)
    browser.run(
        """const path = "api/v1/apps/aged/envs/prod/releases";
        const authorization = `Bearer ${arguments[0]}`;
        const headers = {authorization, "content-type": "application/json"};
        return (async () => {
          for (let n = 1; n <= 101; n++)
            await fetch(path, {method: "POST", headers, body: `{"files": {"a.txt": "${n}"}}`});
        })();""",
        zabra.env["ZABRA_LOGIN"],
    )
    browser.go("#/apps/aged/prod/history")
    browser.click("Release 2")
    browser.sees("Release 2", "no longer kept", within="details")


def a_draft_ends_with_its_authors_sign_in(zabra: Ensemble, browser: Browser) -> None:
    browser.become(zabra.token("leaver", "publish:edit/*"))
    browser.go("#/apps/edit/fresh?file=app.yaml")
    browser.click("Override here")
    browser.fill("Content of app.yaml", "key: SECRET<<unpublished>>")
    browser.go("#/apps")
    browser.sees("fresh", "draft", within="tr")
    browser.click("fresh")
    browser.editor_holds("key: SECRET<<unpublished>>")
    zabra.run("config", "token", "revoke", "leaver")
    browser.sign_in(zabra.env["ZABRA_LOGIN"])
    browser.sees("from default")
    assert "unpublished" not in str(browser.all("textarea")[0].get_property("value"))


STEPS = [
    edits_outlast_other_releases_and_can_be_undone,
    a_slow_or_lost_answer_loses_no_text,
    files_are_uploaded_overridden_and_found,
    problems_and_doubts_are_shown,
    the_oldest_kept_release_is_not_shown_as_all_new,
    a_draft_ends_with_its_authors_sign_in,
]

"""The pages about the ensemble, and what every page says in an outage."""

import socket

from selenium.webdriver.common.keys import Keys
from stage import Browser, Ensemble, eventually, frozen


def the_tree_is_paged_filtered_and_shown_as_it_is(zabra: Ensemble, browser: Browser) -> None:
    zabra.shell("create /wide", *(f"create /wide/n{number:03}" for number in range(210)))
    browser.go("#/pages/tree")
    browser.fill("Go to a path", "wide" + Keys.ENTER)
    for link, first, last in [("Later", "200", "209"), ("Earlier", "000", "199")]:
        browser.click(link)
        browser.sees(f"n{first}", f"n{last}", within="tbody")
    browser.fill("Filter by name", "N007")
    eventually("the filter", lambda: browser.text("tbody code").startswith("n007"))

    browser.run("getSelection().selectAllChildren(document.querySelector('tbody code'))")
    zabra.run("set", "/wide/n007", "x" * 77)
    browser.sees("n007", "77", within="tr")
    assert browser.run("return String(getSelection())") == "n007"

    browser.click("n007")
    browser.sees("Created", "Modified", "Download")
    zabra.run("set", "/wide/n007", "\x01A")
    browser.sees("01 41", within="pre")
    zabra.run("rm", "/wide/n007")
    browser.sees("does not exist")
    browser.sees("n007", within="h1")


def locks_name_their_holders_and_trouble_comes_first(zabra: Ensemble, browser: Browser) -> None:
    holder = zabra.start("lock", "/wide/lock", "--", "sleep", "600")
    browser.go("#/pages/locks?subject=/wide")
    host = socket.gethostname()
    browser.sees("holds", host, str(holder.pid), "sleep", within="tr")
    waiter = zabra.start("lock", "/wide/lock", "--", "true")
    browser.sees("waits", host, str(waiter.pid), "true", within="tr")
    candidates = {}
    for value, state in [("first:80", "holds"), ("second:80", "waits")]:
        candidates[value] = zabra.start(
            "elect", "/wide/boss", "--value", value, "--", "sleep", "600"
        )
        browser.sees(state, str(candidates[value].pid), value, within="tr")
    candidates["first:80"].terminate()
    browser.sees("holds", "second:80", within="tr")
    browser.sees("is the master")
    zabra.run("create", "-p", "/zabra/queue/ bad")
    zabra.run("queue", "put", "zzz", "the message")
    zabra.start("queue", "work", "zzz", "--max-attempts", "1", "--", "false")
    browser.go("#/pages/queues")
    browser.sees("unreadable", within="tr:first-child")
    browser.sees("zzz", within="tr:nth-child(2)")
    browser.click("zzz")
    browser.sees("the message", "exit", within="tr")
    browser.click("Its nodes")
    browser.click("This queue and its dead letters")
    browser.sees("the message", within="tr")


def every_page_tells_of_an_outage_and_recovers(zabra: Ensemble, browser: Browser) -> None:
    browser.go("#/apps")
    browser.sees("live", within=".freshness .good")
    with frozen(zabra.service):
        browser.sees("Not live", "s ago", within=".freshness")
        zabra.publish("edit/prod/a.txt", "meanwhile", "made in the outage")
    browser.sees("made in the outage")
    browser.sees("live", within=".freshness .good")

    with frozen(zabra.servers):
        browser.sees("Not live", "s ago", "majority", within=".freshness")
        browser.go("#/pages/queues")
        browser.sees("Not live", within=".freshness")
    browser.sees("zzz", within="tr")

    with zabra.service_stopped():
        browser.go("#/apps/edit/prod?file=a.txt")
        browser.sees("Not live", "does not answer", within=".freshness")
    browser.editor_holds("meanwhile")
    browser.sees("live", within=".freshness .good")


STEPS = [
    the_tree_is_paged_filtered_and_shown_as_it_is,
    locks_name_their_holders_and_trouble_comes_first,
    every_page_tells_of_an_outage_and_recovers,
]

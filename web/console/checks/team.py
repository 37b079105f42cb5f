"""Promoting, reviewing and deleting."""

from selenium.webdriver.common.keys import Keys
from stage import Browser, Ensemble


def a_promotion_to_a_protected_environment_takes_two(zabra: Ensemble, browser: Browser) -> None:
    author, reviewer = (zabra.token(name, "publish:bank/*") for name in ["author", "reviewer"])
    zabra.publish("bank/prod/rate.toml", "rate = 1.1\n")
    zabra.publish("bank/prod/only.txt", "here\n")
    zabra.publish("bank/stage/rate.toml", "rate = 1.1\n")
    browser.go("#/apps/bank/prod/compare")
    browser.sees("only in prod")
    zabra.publish("bank/stage/rate.toml", "rate = 1.10\n")
    browser.sees("rate = 1.10", within=".removed")
    browser.click("Swap sides")
    browser.sees("rate = 1.10", within=".added")
    browser.click("Swap sides")
    browser.sees("Promote stage to prod")
    browser.click("Protect")
    browser.click("Protect")
    browser.sees("protected", within="header")

    browser.become(author)
    browser.click("Copy to prod")
    browser.sees("rate = 1.10", within="dialog .added")
    browser.click("Promote")
    browser.sees("Proposal 1", "Someone else must approve", within=".card")
    browser.click("Files")
    browser.click("rate.toml")
    browser.fill("Content of rate.toml", "rate = 9\n")
    browser.click("Review changes")
    browser.click("Propose")
    browser.sees("Proposal 2", "rate = 9", within=".card")
    assert zabra.run("config", "get", "bank/prod/rate.toml") == "rate = 1.1\n"

    browser.become(reviewer)
    browser.go("#/apps")
    browser.click("2 proposals")
    browser.act('//section[@data-key="Proposal 1"]//button[.="Approve"]', lambda it: it.click())
    browser.click("Approve and release")
    browser.sees("Release 3", "approved by reviewer", within=".status")
    assert zabra.run("config", "get", "bank/prod/rate.toml") == "rate = 1.10\n"
    browser.click("Proposals")
    browser.sees("Proposal 2", "has changed since", within=".card")
    browser.click("Reject")
    browser.click("Reject proposal")
    browser.sees("No proposals")


def a_rejected_canary_of_default_is_blamed_on_default(zabra: Ensemble, browser: Browser) -> None:
    zabra.publish("post/default/base.txt", "fine")
    zabra.publish("post/prod/own.txt", "fine")
    refuse = ["sh", "-c", "! grep -q broken clerk/base.txt"]
    zabra.start("config", "sync", "post/prod", "clerk", "--instance", "clerk-1", "--", *refuse)
    browser.go("#/apps/post/prod/instances")
    browser.sees("clerk-1", "applied", within="tr")
    (zabra.directory / "upload").write_text("broken")
    zabra.run("config", "publish", "post/default/base.txt", "upload", "--canary-percent", "100")
    browser.sees("Release 2 of default is a canary", "rejected by 1 instance", within=".notice")
    browser.sees("clerk-1", "the release of post/default", "release 1", within="tr")
    assert "rejected" not in browser.text(".status")


def deleting_names_the_instances_that_still_read(zabra: Ensemble, browser: Browser) -> None:
    zabra.start("config", "sync", "bank/stage", "teller", "--instance", "teller-1")
    browser.go("#/apps/bank/stage/instances")
    browser.sees("teller-1", "applied", within="tr")
    browser.click("Delete")
    browser.sees("still read by 1 instance", "teller-1", within="dialog")
    browser.fill("Its name, to confirm", "bank/prod" + Keys.ENTER)
    browser.sees("Type bank/stage", within="dialog")
    browser.fill("Its name, to confirm", "bank/stage" + Keys.ENTER)
    browser.sees("bank/stage is deleted")
    browser.sees("Configuration", "prod", within="main")
    assert "stage" not in browser.text("main table")
    browser.become(zabra.env["ZABRA_LOGIN"])


STEPS = [
    a_rejected_canary_of_default_is_blamed_on_default,
    a_promotion_to_a_protected_environment_takes_two,
    deleting_names_the_instances_that_still_read,
]

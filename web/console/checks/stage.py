"""An ensemble, its service and a headless Chromium, all on loopback."""

import os
import random
import shutil
import socket
import subprocess
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import TypeVar

from selenium import webdriver
from selenium.common.exceptions import WebDriverException
from selenium.webdriver.common.by import By
from selenium.webdriver.common.keys import Keys
from selenium.webdriver.remote.webelement import WebElement

PATIENCE = 60
T = TypeVar("T")


def eventually(what: str, probe: Callable[[], T | None]) -> T:
    """Polls until `probe` gives something true. The page may redraw under it."""
    deadline = time.monotonic() + PATIENCE
    failure = None
    while time.monotonic() < deadline:
        try:
            if found := probe():
                return found
        except WebDriverException as error:
            failure = error.msg
        time.sleep(0.05)
    raise AssertionError(f"timed out waiting for {what} ({failure})")


def free_ports(count: int) -> int:
    """The first of `count` consecutive ports that are free for TCP and UDP."""
    for first in random.sample(range(10_000, 32_000), 100):
        try:
            for port in range(first, first + count):
                for kind in (socket.SOCK_STREAM, socket.SOCK_DGRAM):
                    with socket.socket(type=kind) as probe:
                        probe.bind(("127.0.0.1", port))
            return first
        except OSError:
            continue
    raise AssertionError("no free ports")


class Ensemble:
    """`zabra dev`, and commands aimed at it."""

    def __init__(self, stack: ExitStack, binary: Path, directory: Path) -> None:
        self.stack, self.binary, self.directory = stack, binary.resolve(), directory
        port = free_ports(3)
        self.env = {k: v for k, v in os.environ.items() if not k.startswith("ZABRA_")}
        self.env["ZABRA_SERVER"] = ",".join(f"127.0.0.1:{port + n}" for n in range(3))
        self.env["ZABRA_CONNECT_TIMEOUT"] = f"{PATIENCE}s"
        self.url = self.serve("dev", "--port", str(port), "--data", "data", "--http")
        self.env["ZABRA_CONFIG_KEY_FILE"] = "data/config.key"

    def serve(self, *arguments: str) -> str:
        """Starts a command whose last flag takes an address, and waits until it is ready."""
        address = f"127.0.0.1:{free_ports(1)}"
        output = self.start(*arguments, address).stdout
        assert output and output.readline(), "it did not start"
        return f"http://{address}"

    def start(self, *arguments: str) -> subprocess.Popen[bytes]:
        process = subprocess.Popen(
            [self.binary, *arguments], env=self.env, cwd=self.directory, stdout=subprocess.PIPE
        )
        self.stack.callback(process.wait)
        self.stack.callback(process.terminate)
        return process

    def run(self, *arguments: str) -> str:
        output = subprocess.check_output(
            [self.binary, *arguments], env=self.env, cwd=self.directory, timeout=PATIENCE
        )
        return output.decode()

    def publish(self, target: str, content: str, comment: str = "") -> None:
        (self.directory / "upload").write_bytes(content.encode())
        self.run("config", "publish", target, "upload", "--comment", comment)

    def token(self, *arguments: str) -> str:
        return self.run("config", "token", "create", *arguments).strip()


class Browser:
    """Finds things by the words that a user sees, within the open dialog if there is one."""

    def __init__(self, stack: ExitStack) -> None:
        options = webdriver.ChromeOptions()
        options.add_argument("--headless")
        options.add_argument("--disable-dev-shm-usage")
        options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
        if os.geteuid() == 0:
            options.add_argument("--no-sandbox")
        options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
        service = webdriver.ChromeService(shutil.which("chromedriver") or "chromedriver")
        self.driver = stack.enter_context(webdriver.Chrome(options, service))
        self.resize(1280, 800)

    def resize(self, width: int, height: int) -> None:
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)

    def go(self, address: str) -> None:
        self.driver.execute_script("location.hash = arguments[0]", address)

    def all(self, selector: str) -> list[WebElement]:
        return self.driver.find_elements(By.CSS_SELECTOR, selector)

    def text(self, selector: str = "body") -> str:
        script = "return [...document.querySelectorAll(arguments[0])].map((it) => it.innerText)"
        return "\n".join(self.driver.execute_script(script, selector))

    def sees(self, *texts: str, within: str = "body") -> None:
        """Waits until one element that `within` selects shows all of `texts`."""

        def is_shown() -> bool:
            return any(all(text in it.text for text in texts) for it in self.all(within))

        eventually(f"{texts} in {within}", is_shown)

    def act(self, xpath: str, action: Callable[[WebElement], None]) -> None:
        def attempt() -> bool:
            scope = "//dialog" if self.all("dialog[open]") else ""
            element = self.driver.find_element(By.XPATH, scope + xpath)
            if is_enabled := element.is_enabled():
                action(element)
            return is_enabled

        eventually(xpath, attempt)

    def click(self, words: str) -> None:
        clickable = "self::a or self::button or self::label or self::summary"
        has_words = f'normalize-space()="{words}" or *[normalize-space()="{words}"]'
        self.act(f"//*[{clickable}][{has_words}]", WebElement.click)

    def fill(self, label: str, text: str) -> None:
        """Replaces what a field holds, by typing."""
        keys = (Keys.CONTROL, "a", Keys.NULL, text)
        xpath = f'//*[@aria-label="{label}" or parent::label[normalize-space()="{label}"]]'
        self.act(xpath, lambda field: field.send_keys(*keys))

    def press(self, *keys: str) -> None:
        webdriver.ActionChains(self.driver).send_keys(*keys).perform()

    def tab_to(self, words: str) -> None:
        for _ in range(40):
            if self.driver.switch_to.active_element.text == words:
                return
            self.press(Keys.TAB)
        raise AssertionError(f"the Tab key does not reach {words!r}")

    def sign_in(self, token: str) -> None:
        self.fill("Token", token + Keys.ENTER)
        self.sees(f"Signed in as {token.split(':')[0]}")

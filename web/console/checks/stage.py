"""An ensemble, its service and a headless browser, all on loopback."""

import os
import random
import shutil
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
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


@contextmanager
def frozen(process: subprocess.Popen[bytes]) -> Iterator[None]:
    process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        process.send_signal(signal.SIGCONT)


def chromium() -> webdriver.Remote:
    options = webdriver.ChromeOptions()
    options.enable_bidi = True
    options.add_argument("--headless")
    options.add_argument("--disable-dev-shm-usage")
    options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
    if os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    return webdriver.Chrome(options, webdriver.ChromeService(program("chromedriver")))


def firefox() -> webdriver.Remote:
    options = webdriver.FirefoxOptions()
    options.enable_bidi = True
    options.binary_location = program("firefox-esr")
    options.add_argument("-headless")
    options.set_preference("network.dns.disabled", True)
    return webdriver.Firefox(options, webdriver.FirefoxService(program("geckodriver")))


def program(name: str) -> str:
    path = shutil.which(name)
    assert path, f"{name} is not installed"
    return path


class Ensemble:
    """Three servers on consecutive ports, and commands aimed at them."""

    def __init__(self, stack: ExitStack, binary: Path, directory: Path) -> None:
        self.stack, self.binary, self.directory = stack, binary.resolve(), directory
        self.port = port = free_ports(8)
        self.env = {k: v for k, v in os.environ.items() if not k.startswith("ZABRA_")}
        self.env["ZABRA_SERVER"] = ",".join(f"127.0.0.1:{port + n}" for n in range(3))
        self.env["ZABRA_CONNECT_TIMEOUT"] = f"{PATIENCE}s"

    def start_dev(self) -> None:
        self.url, self.servers = self.serve(
            "dev", "--port", str(self.port), "--data", "data", "--http"
        )
        self.service = self.servers
        self.env["ZABRA_CONFIG_KEY_FILE"] = "data/config.key"

    def serve(self, *arguments: str, port: int = 0) -> tuple[str, subprocess.Popen[bytes]]:
        """Starts a command whose last flag takes an address, and waits until it is ready."""
        address = f"127.0.0.1:{port or free_ports(1)}"
        process = self.start(*arguments, address)
        assert process.stdout and process.stdout.readline(), "it did not start"
        return f"http://{address}", process

    def lock(self) -> None:
        """Turns access control on, and goes on with a service in a process of its own."""
        self.env["ZABRA_LOGIN"] = self.token("root", "--admin")
        self.url, self.service = self.serve("config", "serve", "--listen")

    @contextmanager
    def service_stopped(self) -> Iterator[None]:
        self.service.kill()
        self.service.wait()
        yield
        port = int(self.url.rsplit(":", 1)[1])
        _, self.service = self.serve("config", "serve", "--listen", port=port)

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

    def shell(self, *lines: str) -> None:
        script = "".join(f"{line}\n" for line in lines).encode()
        subprocess.check_output(
            [self.binary, "shell"], env=self.env, input=script, timeout=PATIENCE
        )

    def publish(self, target: str, content: str, comment: str = "") -> None:
        (self.directory / "upload").write_bytes(content.encode())
        self.run("config", "publish", target, "upload", "--comment", comment)

    def token(self, *arguments: str) -> str:
        return self.run("config", "token", "create", *arguments).strip()


class Browser:
    """Finds things by the words that a user sees, within the open dialog if there is one."""

    def __init__(self, stack: ExitStack, name: str, width: int) -> None:
        self.driver = stack.enter_context({"chromium": chromium, "firefox": firefox}[name]())
        self.errors: list[object] = []
        self.driver.script.add_javascript_error_handler(self.errors.append)
        self.width = width
        self.resize(width)

    def resize(self, width: int) -> None:
        context, size = self.driver.current_window_handle, {"width": width, "height": 800}
        self.driver.browsing_context.set_viewport(context=context, viewport=size)

    def run(self, script: str, *arguments: object) -> object:
        return self.driver.execute_script(script, *arguments)

    def go(self, address: str) -> None:
        self.run("location.hash = arguments[0]", address)

    def editor_holds(self, text: str) -> None:
        script = "return document.querySelector('textarea')?.value"
        eventually(f"{text!r} in the editor", lambda: self.run(script) == text)

    def lacks(self, selector: str) -> None:
        eventually(f"{selector} to go", lambda: not self.all(selector))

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
            for element in self.driver.find_elements(By.XPATH, scope + xpath):
                if element.is_displayed() and element.is_enabled():
                    self.run("arguments[0].scrollIntoView({block: 'center'})", element)
                    action(element)
                    return True
            return False

        eventually(xpath, attempt)

    def click(self, words: str) -> None:
        clickable = "self::a or self::button or self::label or self::summary"
        has_words = f'normalize-space()="{words}" or *[normalize-space()="{words}"]'
        self.act(f"//*[{clickable}][{has_words}]", WebElement.click)

    def fill(self, label: str, text: str) -> None:
        """Replaces what a field holds, by typing."""
        xpath = f'//*[@aria-label="{label}" or parent::label[normalize-space()="{label}"]]'

        def retype(field: WebElement) -> None:
            field.send_keys(Keys.CONTROL, "a")
            field.send_keys(text)

        self.act(xpath, retype)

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
        script = "return document.querySelector('.account b')?.textContent"
        eventually("the sign-in", lambda: self.run(script) == token.split(":")[0])

    def become(self, token: str) -> None:
        self.click("Sign out")
        self.sign_in(token)

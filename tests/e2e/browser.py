"""Headless browsers, driven through Selenium. Not part of `harness`, which needs only the standard library."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from typing import TypeVar
from urllib.parse import urlsplit

from selenium import webdriver
from selenium.common.exceptions import StaleElementReferenceException, TimeoutException, WebDriverException
from selenium.webdriver.common.by import By
from selenium.webdriver.remote.webdriver import WebDriver
from selenium.webdriver.remote.webelement import WebElement
from selenium.webdriver.support.wait import WebDriverWait

from harness import CACHE, geckodriver
from harness.processes import require
from harness.providers import PASSWORD, OidcProvider, Provider

T = TypeVar("T")

FLAGS = [
    "--headless",
    "--window-size=1280,860",
    "--disable-gpu",
    "--disable-quic",
    "--disable-dev-shm-usage",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-popup-blocking",
]


class Driver(WebDriver):
    """What the tests do in any browser. Each has a new profile, with no logins and an empty cache."""

    def console(self) -> list[str]:
        return []

    def wait(self, condition: Callable[[], T], what: str) -> T:
        """Pages here redraw themselves, so an element that has gone stale only means "try again"."""
        waiting = WebDriverWait(self, 60, 0.2, ignored_exceptions=[StaleElementReferenceException])
        try:
            return waiting.until(lambda _: condition())
        except TimeoutException:
            seen = f"{self.current_url} shows {self.text()[:1000]!r}, and its console {self.console()[:10]}"
            raise AssertionError(f"waited in vain for {what}; {seen}") from None

    def text(self) -> str:
        try:
            return str(self.execute_script("return document.body ? document.body.innerText : ''"))
        except WebDriverException:
            return ""  # The page is on its way to another.

    def open_at_once(self, links: Iterable[str]) -> list[str]:
        """Gives the new tabs."""
        before = set(self.window_handles)
        links = list(links)
        self.execute_script("for (const link of arguments[0]) open(link, '_blank', 'noopener')", links)
        self.wait(lambda: len(self.window_handles) == len(before) + len(links), "the tabs")
        return [tab for tab in self.window_handles if tab not in before]

    def wait_for_text(self, *texts: str) -> None:
        self.wait(lambda: all(text in self.text() for text in texts), f"the page to show {texts}")

    def visible(self, selector: str) -> list[WebElement]:
        return [element for element in self.find_elements(By.CSS_SELECTOR, selector) if element.is_displayed()]

    def click(self, selector: str, text: str = "") -> None:
        def clicked() -> bool:
            for element in self.visible(selector):
                if text in element.text:
                    # Flink's UI animates, and a click by position would miss.
                    self.execute_script("arguments[0].click()", element)
                    return True
            return False

        self.wait(clicked, f"{selector} with the text {text!r}")

    def fill(self, name: str, text: str) -> None:
        self.wait(lambda: self.visible(f"input[name={name}]"), f"the field {name}")[0].send_keys(text)

    def sign_in_with_token(self, token: str) -> None:
        """On the sign-in page, to which the browser has been sent."""
        self.fill("token", token)
        self.click("#with-token button")
        self.wait(lambda: "/auth/" not in self.current_url, "the page that was asked for")

    def sign_in_at(self, provider: Provider, user: str) -> None:
        """On the provider's page, to which the browser has been sent."""
        self.fill(provider.user_field, user)
        self.fill("password", PASSWORD)
        self.click("[type=submit]")
        if isinstance(provider, OidcProvider):
            self.click("[type=submit]", "Continue")

        def is_back() -> bool:
            url = urlsplit(self.current_url)
            return "localhost" in url.netloc and "/auth/" not in url.path

        self.wait(is_back, "the way back")

    def sign_out(self) -> None:
        self.click("a", "Sign out")
        self.click("button", "Sign out")
        self.wait_for_text("You are signed out")

    def status_of(self, path: str) -> int:
        return int(self.execute_script("return fetch(arguments[0]).then(reply => reply.status)", path))


class Browser(webdriver.Chrome, Driver):
    """Chromium."""

    def __init__(self, *, third_party_cookies: bool = False) -> None:
        """Debian's build blocks other sites' cookies by default, and Chrome does not."""
        options = webdriver.ChromeOptions()
        options.add_experimental_option("prefs", {"profile.cookie_controls_mode": 0 if third_party_cookies else 1})
        options.binary_location = require("chromium")
        options.accept_insecure_certs = True
        for flag in FLAGS:
            options.add_argument(flag)
        if os.geteuid() == 0:
            options.add_argument("--no-sandbox")  # Chromium does not start as root without it.
        super().__init__(options=options, service=webdriver.ChromeService(require("chromedriver")))

    def console(self) -> list[str]:
        return [entry["message"] for entry in self.execute("getLog", {"type": "browser"})["value"]]

    def look_at(self, name: str) -> None:
        """Takes a screenshot wide, and one at a phone's width in dark mode, where nothing may stick out."""
        self.screenshot(name)
        phone = {"width": 390, "height": 760, "deviceScaleFactor": 1, "mobile": True}
        self.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", phone)
        assert self.execute_script("return document.documentElement.scrollWidth") <= 390
        self.screenshot(f"{name}-phone", "dark")
        self.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})

    def screenshot(self, name: str, scheme: str = "light") -> None:
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        self.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})
        (CACHE / "screenshots").mkdir(parents=True, exist_ok=True)
        self.save_screenshot(str(CACHE / "screenshots" / f"{name}.png"))


class Firefox(webdriver.Firefox, Driver):
    def __init__(self) -> None:
        options = webdriver.FirefoxOptions()
        options.binary_location = require("firefox-esr")
        options.accept_insecure_certs = True
        options.add_argument("--headless")
        # As users have it: a site's cookies are kept from other sites' requests.
        options.set_preference("network.cookie.cookieBehavior", 5)
        # Its viewer would hide the text of JSON from the tests.
        options.set_preference("devtools.jsonview.enabled", False)
        super().__init__(options=options, service=webdriver.FirefoxService(str(geckodriver.program())))

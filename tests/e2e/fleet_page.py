"""Chromium with what the tests of the fleet page ask of it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from selenium.webdriver import Keys

from browser import Browser


class FleetPage(Browser):
    def texts(self, selector: str) -> list[str]:
        script = "return [...document.querySelectorAll(arguments[0])].map(element => element.innerText)"
        return list(self.execute_script(script, selector))

    def box_of(self, selector: str) -> Any:
        script = "return document.querySelector(arguments[0]).getBoundingClientRect().toJSON()"
        return self.execute_script(script, selector)

    def wait_for_jobs(self, *names: str) -> None:
        self.wait(lambda: sorted(self.texts("#jobs a.opens")) == sorted(names), f"the jobs {names}")

    def cluster_names(self) -> list[str]:
        return self.texts("#clusters .name > a:first-child")

    def focused(self) -> str:
        return str(self.execute_script("return document.activeElement.innerText"))

    def scrolled(self) -> int:
        return int(self.execute_script("return scrollY"))

    def update(self) -> None:
        """Does at once what the page does every few seconds."""
        self.execute_script("return refresh()")

    def wait_after_updates(self, condition: Callable[[], object], what: str) -> None:
        def holds_after_one() -> object:
            self.update()
            return condition()

        self.wait(holds_after_one, what)

    def wait_for_texts(self, selector: str, texts: list[str]) -> None:
        if self.texts(selector) != texts:
            self.wait_after_updates(lambda: self.texts(selector) == texts, f"{selector} to be {texts}")

    def chart_end(self) -> str:
        return str(self.execute_script("return document.getElementById('chart-end')?.textContent ?? ''"))

    def clipboard(self) -> str:
        self.execute_script("document.body.append(document.createElement('textarea'))")
        (field,) = self.visible("textarea")
        field.send_keys(Keys.CONTROL, "v")
        return str(self.execute_script("arguments[0].remove(); return arguments[0].value", field))

    def resize(self, width: int, height: int = 860) -> None:
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": width < 500}
        self.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)

    def screenshots(self, name: str) -> None:
        """Wide and at a phone's width, light and dark. Nothing may reach past the edge."""
        for size, width in {"phone": 390, "wide": 1280}.items():
            self.resize(width)
            assert self.execute_script("return document.documentElement.scrollWidth") <= width
            for scheme in ("dark", "light"):
                self.screenshot(f"{name}-{size}-{scheme}", scheme)

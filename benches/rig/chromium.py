"""Headless Chromium, driven over plain WebDriver so that the benchmarks need no Python package."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from harness.http import Client
from harness.processes import Process, accepts, free_port

# Resolves when Flink's UI has drawn its overview.
_WHEN_DRAWN = """
const done = arguments[0];
const isDrawn = () => document.body.innerText.includes("Available Task Slots");
const check = () => isDrawn() ? done(performance.now()) : setTimeout(check, 2);
check();
"""


@contextmanager
def driver(folder: Path) -> Iterator[Client]:
    port = free_port()
    with Process(["chromedriver", f"--port={port}"], folder / "chromedriver.log") as process:
        process.wait_until(lambda: accepts("127.0.0.1", port), "ChromeDriver")
        yield Client(f"http://127.0.0.1:{port}")


@contextmanager
def browser(driver: Client) -> Iterator[Client]:
    """A new profile, with an empty cache."""
    flags = ["--headless", "--disable-gpu", "--disable-dev-shm-usage", "--disable-background-networking"]
    flags.append("--disable-component-update")
    if os.geteuid() == 0:
        flags.append("--no-sandbox")  # Chromium does not start as root without it.
    wanted = {"goog:chromeOptions": {"binary": shutil.which("chromium"), "args": flags}}
    started = driver.post("/session", {"capabilities": {"alwaysMatch": wanted}}).ok()
    session = driver.under(f"/session/{started['value']['sessionId']}")
    try:
        yield session
    finally:
        session.request("DELETE", "")


def open_ui(browser: Client, url: str) -> float:
    """The seconds until Flink's overview shows."""
    for page in ("about:blank", url):
        browser.post("/url", {"url": page}).ok()
    return float(browser.post("/execute/async", {"script": _WHEN_DRAWN, "args": []}).ok()["value"]) / 1000

"""Debian's Chromium under Playwright, and an application served on loopback for it."""

import shutil
import socket
import threading
from contextlib import contextmanager

import uvicorn
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import sync_playwright

from tests.support.prerequisites import skip_missing

PHONE = {"width": 375, "height": 812}
DESKTOP = {"width": 1280, "height": 860}
_OFFLINE_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-first-run",
    "--disable-quic",
]
_AXE_RULE_TAGS = ["wcag2a", "wcag2aa", "wcag21a", "wcag21aa", "wcag22aa", "best-practice"]


@contextmanager
def launch_chromium():
    path = shutil.which("chromium")
    if path is None:
        skip_missing("chromium on PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=_OFFLINE_FLAGS)
        try:
            yield browser
        finally:
            browser.close()


@contextmanager
def serve_in_thread(app):
    """Serve `app` on loopback in a thread, and yield its base URL."""
    server = uvicorn.Server(uvicorn.Config(app, log_level="warning", access_log=False))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()


def sign_in(page, url, key):
    page.goto(url)
    page.get_by_label("Your key").fill(key)
    page.get_by_role("button", name="Sign in").click()
    page.get_by_role("button", name="Sign out").wait_for()


def find_accessibility_violations(page):
    """Return the axe-core violations of `page`, and one more if it overflows horizontally."""
    options = {"resultTypes": ["violations"], "runOnly": _AXE_RULE_TAGS}
    messages = [
        f"{rule['id']}: {node['html'][:200]}"
        for rule in Axe().run(page, options=options).response["violations"]
        for node in rule["nodes"]
    ]
    if page.evaluate("document.documentElement.scrollWidth > window.innerWidth"):
        messages.append("the page scrolls sideways")
    return messages

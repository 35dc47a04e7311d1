"""The status page in headless Chromium."""

import contextlib
import signal
import subprocess

from playwright.sync_api import sync_playwright

from hack import tools

OFFLINE = ["--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"]


@contextlib.contextmanager
def served(stack):
    """The link that `troupe ui` prints."""
    with subprocess.Popen(
        [tools.program("troupe"), "ui", "--no-browser"], env=stack.user_env, stdout=subprocess.PIPE, text=True
    ) as ui:
        try:
            yield ui.stdout.readline().strip()
            ui.send_signal(signal.SIGINT)
            ui.wait(60)
        finally:
            ui.kill()


@contextlib.contextmanager
def opened(stack):
    """A page that has followed the link. It must raise no error and ask no other address for anything."""
    with served(stack) as link, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=tools.program("chromium"), args=OFFLINE)
        page, faults = browser.new_page(viewport={"width": 1280, "height": 800}), []
        page.set_default_timeout(60_000)
        page.on("pageerror", faults.append)
        page.on("request", lambda request: request.url.startswith(link.partition("?")[0]) or faults.append(request.url))
        page.goto(link)
        yield page
        assert faults == []

"""The page in a headless browser."""

import contextlib
import signal
import subprocess

from playwright.sync_api import expect, sync_playwright

from hack import tools

OFFLINE = ["--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"]
DESKTOP, PHONE = {"width": 1280, "height": 800}, {"width": 390, "height": 844}
expect.set_options(timeout=60_000)


@contextlib.contextmanager
def served(stack, *arguments):
    """`troupe ui`, with the link that it prints."""
    argv = [tools.program("troupe"), "ui", "--no-browser", *map(str, arguments)]
    with subprocess.Popen(argv, env=stack.user_env, stdout=subprocess.PIPE, text=True) as ui:
        try:
            ui.link = ui.stdout.readline().strip()
            yield ui
            ui.send_signal(signal.SIGINT)
            ui.wait(60)
        finally:
            ui.kill()


class Browsers:
    def __init__(self, playwright):
        self._playwright, self._running = playwright, {}

    @classmethod
    @contextlib.contextmanager
    def started(cls):
        with sync_playwright() as playwright:
            yield cls(playwright)

    def _browser(self, name):
        if name not in self._running:
            # The channel makes Playwright speak WebDriver BiDi, which a stock Firefox knows.
            options = {"args": OFFLINE} if name == "chromium" else {"channel": "moz-firefox"}
            program = tools.program(name if name == "chromium" else "firefox-esr")
            self._running[name] = getattr(self._playwright, name).launch(executable_path=program, **options)
        return self._running[name]

    @contextlib.contextmanager
    def page(self, link, name="chromium", viewport=DESKTOP):
        """With cookies of its own. It must raise no error, break no rule of its policy, and ask only loopback."""
        with contextlib.closing(self._browser(name).new_context(viewport=viewport)) as context:
            page, faults = context.new_page(), []
            page.set_default_timeout(60_000)
            page.on("pageerror", lambda error: faults.append(error.stack))
            page.on("console", lambda said: "Security Policy" in said.text and faults.append(said.text))
            own = ("http://127.0.0.1:", "http://localhost:", "blob:")
            page.on("request", lambda request: request.url.startswith(own) or faults.append(request.url))
            page.goto(link)
            yield page
            assert not faults, "\n".join(faults)


def visit(page, where=""):
    page.goto(f"{page.url.partition('#')[0]}#/{where}")


def confirm(page, verb):
    page.get_by_role("dialog").get_by_role("button", name=verb, exact=True).press("Enter")
    expect(page.get_by_role("dialog")).to_be_hidden()


def rows(page, table):
    return page.get_by_role("region", name=table, exact=True).locator("tbody tr")


def state(page):
    return page.locator(".title .pill")


def fits(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")

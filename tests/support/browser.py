"""Opens Troupe's web page in a headless browser with Playwright, and finds the parts of it that many tests need."""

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
    """Runs `troupe ui`, and yields its process, whose `link` is the one-time link that it has printed."""
    argv = [tools.program("troupe"), "ui", "--no-browser", *map(str, arguments)]
    env = stack.user_env | {"XDG_STATE_HOME": str(stack.folder / "user-state")}
    with subprocess.Popen(argv, env=env, stdout=subprocess.PIPE, text=True) as ui:
        try:
            ui.link = ui.stdout.readline().strip()
            yield ui
            ui.send_signal(signal.SIGINT)
            ui.wait(60)
        finally:
            ui.kill()


class Browsers:
    """Starts Chromium and Firefox on first use, and opens pages in them."""

    def __init__(self, playwright):
        self._playwright, self._running = playwright, {}

    @classmethod
    @contextlib.contextmanager
    def started(cls):
        with sync_playwright() as playwright:
            yield cls(playwright)

    def _browser(self, name):
        if name not in self._running:
            # This channel makes Playwright use WebDriver BiDi, so that it can drive an unpatched Firefox.
            options = {"args": OFFLINE} if name == "chromium" else {"channel": "moz-firefox"}
            program = tools.program(name if name == "chromium" else "firefox-esr")
            self._running[name] = getattr(self._playwright, name).launch(executable_path=program, **options)
        return self._running[name]

    @contextlib.contextmanager
    def page(self, link, name="chromium", viewport=DESKTOP):
        """Yields a page with its own cookies.

        The test fails if the page throws, violates its Content Security Policy, or requests anything but loopback.
        """
        with contextlib.closing(self._browser(name).new_context(viewport=viewport)) as context:
            page, problems = context.new_page(), []
            page.set_default_timeout(60_000)
            page.on("pageerror", lambda error: problems.append(error.stack))
            page.on("console", lambda message: "Security Policy" in message.text and problems.append(message.text))
            local_urls = ("http://127.0.0.1:", "http://localhost:", "blob:")
            page.on("request", lambda request: request.url.startswith(local_urls) or problems.append(request.url))
            page.goto(link)
            yield page
            assert not problems, "\n".join(problems)


@contextlib.contextmanager
def ui_page(stack):
    """Yields a page in Chromium that is signed in to a new `troupe ui`, and may use the clipboard."""
    with served(stack) as ui, Browsers.started() as browsers, browsers.page(ui.link) as page:
        page.context.grant_permissions(["clipboard-read", "clipboard-write"])
        yield page


def visit(page, where=""):
    """Opens a screen, such as `jobs?search=a`, without reloading the page."""
    page.goto(f"{page.url.partition('#')[0]}#/{where}")


def confirm(page, verb):
    """Presses a button in the open dialog, and waits until the dialog has closed."""
    page.get_by_role("dialog").get_by_role("button", name=verb, exact=True).press("Enter")
    expect(page.get_by_role("dialog")).to_be_hidden()


def rows(page, table):
    return page.get_by_role("region", name=table, exact=True).locator("tbody tr")


def state(page):
    """Locates the pill beside the screen's title, which shows the phase of a Job or Launch."""
    return page.locator(".title .pill")


def fits(page):
    """Tells whether the page fits the window without scrolling sideways."""
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")

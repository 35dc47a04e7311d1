"""The status page on a namespace that keeps 10,000 Jobs, and the command's own start."""

import subprocess

from hack import tools
from tests.bench.report import Result, in_turns, seconds_of
from tests.bench.start import run_job
from tests.support import browser
from tests.support.plays import printing

FRAMES = """async () => {
    const log = document.querySelector(".log"), times = [];
    for (let step = 0; step < 120; step++) {
        log.scrollTop = log.scrollHeight * step / 120;
        times.push(await new Promise(requestAnimationFrame));
    }
    return times.slice(1).map((time, place) => time - times[place]).sort((a, b) => a - b)[113];
}"""


def page_figures(stack):
    command = [tools.program("troupe"), "--help"]
    (took,) = in_turns(9, lambda: seconds_of(lambda: subprocess.run(command, stdout=subprocess.DEVNULL, check=True)))
    yield Result("troupe --help", "s", took, at_most=0.3)
    *_, name = run_job(stack, **printing(stack, 100_000))
    with browser.opened(stack) as page:
        page.get_by_text("of 10,0").wait_for()
        search = seconds_of(
            lambda: (
                page.get_by_label("Filter Jobs").fill(name),
                page.get_by_text("Succeeded 1", exact=True).wait_for(),
            )
        )
        yield Result("Page with 10,000 Jobs: a search", "s", search)
        load = seconds_of(
            lambda: (page.get_by_role("link", name=name).click(), page.get_by_text("PLAY RECAP").wait_for())
        )
        yield Result("Page with 100,000 lines: loading", "s", load)
        yield Result("Page with 100,000 lines: 95th percentile frame while scrolling", "ms", page.evaluate(FRAMES))

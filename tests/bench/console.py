"""Measures the web console with 10,000 Jobs, an output of 100,000 lines, 1,000 hosts by 100 tasks, and 50 viewers.

It also measures the Inventories screen and a form's host picker with 50,000 hosts, against the same with 500.
"""

import statistics
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

from hack import tools
from hack.console import VIEWING
from hack.processes import until
from tests.bench import console_inventories
from tests.bench.report import Result, in_turns, seconds_of
from tests.bench.scale import keep_copies
from tests.bench.start import SHIPPED_POLL, run_job
from tests.bench.usage import peak_memory
from tests.support import browser
from tests.support.console import Console
from tests.support.plays import playbook, printing, say
from tests.support.stack import Stack

VIEWERS, VIEWING_SECONDS = 50, 60
# This scrolls by `step` pixels per frame, and returns the 95th percentile of the frame times. A step of 40 is a fast
# scroll, and 0 measures an idle page.
SCROLL_SCRIPT = """async ([selector, step]) => {
    const scroller = document.querySelector(selector), times = [];
    scroller.dispatchEvent(new WheelEvent("wheel"));
    scroller.scrollTop = scroller.scrollHeight / 3;
    for (let frame = 0; frame < 320; frame++) {
        scroller.scrollBy(step / 10, step);
        times.push(await new Promise(requestAnimationFrame));
    }
    return times.slice(21).map((time, place) => time - times[place + 20]).sort((a, b) => a - b)[284];
}"""
# This adds the events of 99 more tasks to a Job that really ran one. Ansible would take minutes to run them.
MORE_TASKS = """
WITH own AS (SELECT id, last_event FROM job JOIN feed ON job_id = id WHERE name = %s),
added AS (
    INSERT INTO event (job_id, number, at, slice, attempt, kind, host, task, failed, changed, rescued, ignored, seconds, stdout)
    SELECT id, last_event + row_number() OVER (ORDER BY turn, host), now(), slice, attempt, 'runner_on_ok', host, 'task ' || turn,
        false, hashtext(host || turn) %% 9 = 0, false, false, 0.1, 'ok: [' || host || E']\\n'
    FROM own JOIN host_result ON job_id = id, generate_series(2, 100) AS turn RETURNING job_id, number
) UPDATE feed SET last_event = (SELECT max(number) FROM added) FROM own WHERE job_id = own.id
"""


def measure_in_browser(console, user, long, wide):
    """Time the page in a browser. `long` names the Job with much output, and `wide` the one with many hosts."""
    with browser.Browsers.started() as browsers, console.page(browsers, user) as page:
        page.get_by_text("of 10,0").wait_for(timeout=300_000)
        search = seconds_of(
            lambda: (
                page.get_by_label("Search the Jobs").fill(long),
                page.get_by_text("Succeeded 1", exact=True).wait_for(),
            )
        )
        yield Result("Console with 10,000 Jobs: a search", "s", search)
        for title, name, query, text, selector in (
            ("100,000 lines", long, "", "PLAY RECAP", ".log"),
            ("1,000 hosts by 100 tasks", wide, "?tab=matrix", "1,000 hosts by 100 tasks", ".matrix"),
        ):
            began = time.monotonic()
            browser.visit(page, f"jobs/{console.stack.namespace}/{name}{query}")
            page.get_by_text(text).wait_for()
            yield Result(f"Console with {title}: loading", "s", time.monotonic() - began)
            idle, scrolling = (page.evaluate(SCROLL_SCRIPT, [selector, step]) for step in (0, 40))
            yield Result(
                f"Console with {title}: 95th percentile frame while scrolling",
                "ms",
                scrolling,
                idle,
                "idle",
                at_most=2.1,
            )


def simulate_viewer(client, number, job):
    """Poll the console as an open page does, and return the seconds that each refresh took.

    Every second viewer first loads the whole output of the long Job. The others watch the list of Jobs.
    """
    where, times, page = f"jobs/{job['namespace']}/{job['name']}", [], {"next": 0, "last": number % 2}
    deadline = time.monotonic() + VIEWING_SECONDS
    while time.monotonic() < deadline or page["next"] < page["last"]:
        client.ask("pulse"), client.ask("me")
        if page["next"] < page["last"]:
            page = client.ask(f"{where}/events", uid=job["uid"], after=page["next"])
            continue
        times.append(seconds_of(lambda: client.ask(where if number % 2 else "jobs")))
        time.sleep(1.5)
    return times


def measure(servers):
    command = [tools.program("troupe"), "--help"]
    (took,) = in_turns(9, lambda: seconds_of(lambda: subprocess.run(command, stdout=subprocess.DEVNULL, check=True)))
    yield Result("troupe --help", "s", took, at_most=0.3)
    with Stack.open(servers) as stack:
        stack.start(operator=SHIPPED_POLL)
        *_, model = run_job(stack)
        stack.succeeded(long := stack.job(name="long-output", **printing(stack, 100_000)))
        fleet = {"inline": "host[0001:1000] ansible_connection=local"}
        stack.succeeded(wide := stack.job(playbook=playbook(say("hello", when=False)), inventory=fleet), 300)
        until(lambda: not stack.sql("SELECT 1 FROM event LIMIT 1"), "the output to be compressed")
        stack.sql(MORE_TASKS, wide)
        keep_copies(servers, stack, model, 10_000)
        console = Console(stack)
        console.grant("oidc:team", [VIEWING], "Group")
        users = [console.user(f"viewer-{number}", groups=["team"]) for number in range(VIEWERS)]
        yield from measure_in_browser(console, users[0], long, wide)
        yield from console_inventories.measure_console(console)
        with ThreadPoolExecutor(VIEWERS) as viewers:
            job = stack.get(long)["metadata"]
            times = viewers.map(simulate_viewer, map(console.client, users), range(VIEWERS), [job] * VIEWERS)
            median = statistics.median(one for some in times for one in some)
        yield Result(f"Console with {VIEWERS} viewers, of whom half load those lines: a refresh", "s", median)
        yield Result(
            f"Console with {VIEWERS} viewers: peak memory", "MiB", peak_memory(console.replicas[0].pid), at_most=300
        )

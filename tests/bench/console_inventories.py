"""Measures the Inventories screen and a form's host picker with 50,000 hosts, against the same with 500.

The `console` benchmark includes these measurements.
"""

from functools import partial

from hack.console import VIEWING
from tests.bench.report import Result, in_turns, seconds_of
from tests.support import browser
from tests.support.plays import playbook, say

LARGE, SMALL, GROUP_HOSTS = 50_000, 500, 250
PICKER = {"name": "targets", "type": "list", "as": "hosts", "choicesFrom": {"hosts": {}}}


def create_fleet(stack, size):
    """Create an Inventory with this many hosts, and a Template of the same name that offers them."""
    ranges = (
        f"[rack{first}]\nhost[{first:05}:{first + GROUP_HOSTS - 1:05}]\n" for first in range(0, size, GROUP_HOSTS)
    )
    stack.create("Inventory", name := f"fleet-{size}", spec={"inline": "".join(ranges)})
    job = {"playbook": playbook(say("hello")), "inventory": {"refs": [{"name": name}]}}
    stack.create("Template", name, spec={"job": job, "parameters": [PICKER]})
    stack.wait(name, "inventories", seconds=900, hostCount=size)
    return name


def time_opening(page, where):
    browser.visit(page, "runners")
    page.get_by_role("heading", name="Runners").wait_for()
    return seconds_of(lambda: (browser.visit(page, where), page.get_by_text("host00001", exact=True).wait_for()))


def time_search(page, where, label):
    time_opening(page, where)
    found = page.get_by_text("host00499", exact=True)
    return seconds_of(lambda: (page.get_by_label(label).fill("0499"), found.wait_for()))


def measure_console(console, large=LARGE):
    stack, user = console.stack, console.user("browser", [VIEWING])
    names = [create_fleet(stack, size) for size in (large, SMALL)]
    with browser.Browsers.started() as browsers, console.page(browsers, user) as page:
        for title, plural, label in (
            ("Inventory screen", "inventories", "Search the hosts"),
            ("Host picker", "templates", "Filter the choices"),
        ):
            places, title = [f"{plural}/{stack.namespace}/{name}" for name in names], f"{title} with {large:,} hosts"
            yield Result(f"{title}: first opening", "s", time_opening(page, places[0]))
            for action, timer in (("opening", time_opening), ("a search", partial(time_search, label=label))):
                took, peer = in_turns(5, *(partial(timer, page, where) for where in places))
                yield Result(f"{title}: {action}", "s", took, peer, f"{SMALL} hosts", at_most=2)

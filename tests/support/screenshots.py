"""Takes screenshots of every screen of the console: light, dark and on a phone.

Run it with `python -m tests.support.screenshots FOLDER`. It also updates the pictures in docs/.
"""

import shutil
import sys
from pathlib import Path

from hack.console import EDITING, VIEWING
from hack.kubernetes import ROOT
from tests.support import browser
from tests.support.console import Console
from tests.support.launching import Team
from tests.support.plays import BlockingTask, playbook, say, shell
from tests.support.stack import Stack, own_servers

HOSTS = {"inline": "[web]\nweb[1:8]\n[all:vars]\nansible_connection=local"}
DEPLOY = playbook(
    shell("true", name="Unpack the release"),
    say("up to date", name="Migrate the database", when="inventory_hostname == 'web1'"),
    {"name": "Check the service", "fail": {"msg": "/health answered 503"}, "when": "inventory_hostname == 'web2'"},
    say("{{ inventory_hostname }} is back in rotation", name="Return to the load balancer"),
    name="Deploy the shop",
)
IN_THE_MANUAL = {"launch-light": "launch", "approvals-light": "approvals", "job-dark": "job"}


def populate(stack):
    """Creates sample Jobs and Launches. Returns each screen's address, and a text that appears once it has loaded."""
    team, at = Team(stack, stack.user_env), stack.namespace
    stack.add_outbound("dmz")
    for example in ("help-desk", "approval", "workflow", "password", "scheduled"):
        stack.apply(f"launches/{example}.yaml")
    stack.apply("drift.yaml")
    stack.create("Inventory", "production", spec=HOSTS)
    for name in ("rotate-certificates", "nightly-report"):
        stack.succeeded(stack.job(shell("true"), name=name, inventory=HOSTS))
    stack.ended(stack.job(name="deploy-shop", playbook=DEPLOY, inventory=HOSTS))
    helpdesk = team.launcher("helpdesk@example.com")
    team.state("restart", "Ready")
    helpdesk.outcome(helpdesk.launch("restart", {"service": "nginx", "host": "web1"}, name="restart-4be1c0"))
    helpdesk.wait_for_approval_request(helpdesk.launch("tune", {"workers": 16}, name="tune-91d2aa"), "tune")
    helpdesk.wait_for_approval_request(helpdesk.launch("release", {"version": "1.4.2"}, name="release-7f3c21"), "go")
    team.approver("lead@example.com").decide("release-7f3c21", "go", comment="Staging looks good")
    (stack.folder / "marks").mkdir()
    gate = BlockingTask(stack.folder / "marks")
    waiting = gate.task | {"name": "Wait for the reboot", "when": "inventory_hostname == 'web3'"}
    stack.job(waiting, name="patch-web", inventory=HOSTS, slices={"size": 2}, locks=["web"])
    gate.reached()
    stack.wait(stack.job(name="restart-web", locks=["web"]), reason="WaitingForLock")
    stack.wait(stack.job(name="smoke-test", dependsOn=[{"name": "patch-web"}]), phase="Pending")
    job = f"jobs/{at}/deploy-shop"
    return {
        "templates": ("templates", "Take a version"),
        "form": (f"templates/{at}/restart", "restart-4be1c0"),
        "launches": ("launches", "tune-91d2aa"),
        "launch": (f"launches/{at}/release-7f3c21", "PLAY RECAP"),
        "approvals": ("approvals", "It will run on"),
        "jobs": ("jobs", "smoke-test"),
        "job": (f"{job}?line=26", "/health answered"),
        "job-hosts": (f"{job}?tab=hosts", "Output, line"),
        "job-tasks": (f"jobs/{at}/patch-web?tab=tasks", "Wait for the reboot"),
        "job-matrix": (f"{job}?tab=matrix", "by 4 tasks"),
        "job-runs": (f"jobs/{at}/patch-web?tab=runs", "host list"),
        "schedules": ("cronjobs", "Run now"),
        "timeline": ("timeline", "The next seven days"),
        "inventories": ("inventories", "Ready"),
        "inventory": (f"inventories/{at}/production", "web8"),
        "hosts": ("hosts", "web8"),
        "host": (f"hosts/{at}/web2", "/health answered"),
        "archive": ("archive", "deploy-shop"),
        "runners": ("runners", "asks to join"),
    }


def take_screenshots(console, email, screens, folder):
    looks = {"light": ("light", browser.DESKTOP), "dark": ("dark", browser.DESKTOP), "phone": ("light", browser.PHONE)}
    with browser.Browsers.started() as browsers, console.page(browsers, email) as page:
        for name, (where, text) in screens.items():
            browser.visit(page, where)
            page.locator("main").get_by_text(text).first.wait_for()
            for look, (scheme, size) in looks.items():
                page.emulate_media(color_scheme=scheme)
                page.set_viewport_size(size)
                page.screenshot(path=folder / f"{name}-{look}.png", full_page=True)
            page.set_viewport_size(browser.DESKTOP)


def main(folder):
    with own_servers() as servers, Stack.open(servers, "ops") as stack:
        screens = populate(stack.start(2, operator={"ALLOW_JOINING": 1}, RTE_STATE_DIR=""))
        console = Console(stack)
        take_screenshots(console, console.user("oncall", [VIEWING, EDITING], "troupe-approver"), screens, folder)
    for source, target in IN_THE_MANUAL.items():
        shutil.copy(folder / f"{source}.png", ROOT / f"docs/{target}.png")


if __name__ == "__main__":
    main(Path(sys.argv[1]))

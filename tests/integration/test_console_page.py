"""Browser tests of what a team does in the console: launching, approving, resuming, schedules, and outages."""

import re
import signal
import threading

import pytest
from playwright.sync_api import expect

from hack.balancer import Balancer
from hack.console import EDITING, VIEWING
from tests.support import browser
from tests.support.browser import confirm, rows, state, visit
from tests.support.console import Console, grant
from tests.support.launching import step
from tests.support.plays import BlockingTask, local_hosts, playbook, say, shell
from tests.support.stack import QUICK_LEASE

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def browsers():
    with browser.Browsers.started() as started:
        yield started


class StallingBalancer(Balancer):
    """While `flowing` is cleared, this imitates a server that hangs: it accepts connections and answers nothing."""

    def __init__(self, *arguments):
        self.flowing = threading.Event()
        self.flowing.set()
        super().__init__(*arguments)

    def passes(self, data, *, upstream):
        return self.flowing.wait()


def menu(page):
    return page.get_by_role("navigation").get_by_role("link")


@pytest.fixture(scope="module")
def console(pool):
    # The short idle time makes each test renew its sign-ins several times, with refresh tokens that work only once.
    return Console(pool, replicas=2, IDLE_SECONDS=60)


@pytest.mark.parametrize("name", [pytest.param("chromium", marks=pytest.mark.endurance), "firefox"])
def test_a_launcher_fills_in_a_form_and_only_the_approver_sees_the_diff(pool, team, console, browsers, name):
    fields = [
        {"name": "service", "title": "Service", "choices": ["nginx", "redis"]},
        {"name": "targets", "type": "list", "as": "hosts", "max": 2, "choicesFrom": {"hosts": {}}},
        {"name": "ticket", "pattern": r"T-\d+", "description": "<b>Why</b>"},
        {"name": "pin", "type": "secret"},
    ]
    write = {"copy": {"content": "{{ service }} {{ pin }}\n", "dest": "{{ playbook_dir }}/{{ inventory_hostname }}"}}
    hosts = {"inline": "web[1:9] ansible_connection=local ansible_python_interpreter={{ansible_playbook_python}}"}
    spec = {"description": "Restart a service", "parameters": fields, "approval": {"preview": True}}
    template = team.template(
        write, {"name": "Reload", "command": "true"}, name=f"restart-{name}", job={"inventory": hosts}, **spec
    )
    team.state(template, "Ready")
    help_desk, lead = console.user("help", "troupe-launcher"), console.user("lead", "troupe-approver")

    with console.page(browsers, help_desk, name=name) as page:
        expect(menu(page)).to_have_text(["Templates", "Launches", "Approvals", "Timeline"])
        page.get_by_label("Search the Templates").fill(f"service {name}")
        page.get_by_role("link", name=template).click()
        page.get_by_label("ticket").fill("none")
        page.get_by_role("button", name="Request approval").click()
        expect(page.get_by_text(r"It is not in the right form: it must match the pattern T-\d+")).to_be_visible()
        expect(page.get_by_label("Service")).to_be_focused()
        page.get_by_label("Service").select_option("redis")
        page.get_by_label("Filter the choices").fill("7")
        page.get_by_label("web7").check()
        page.get_by_label("ticket").fill("T-42")
        page.get_by_label("pin").fill("not to be kept")
        page.reload()
        expect(page.get_by_label("ticket")).to_have_value("T-42")
        expect(page.get_by_label("pin")).to_have_value("")
        page.get_by_label("web1").press("ArrowDown")
        expect(page.get_by_label("web2")).to_be_focused()
        page.get_by_label("pin").fill("a-secret-pin")
        page.get_by_label("pin").press("Enter")
        expect(state(page)).to_have_text("Needs approval")
        expect(page.get_by_role("button", name="Approve")).to_have_count(0)
        expect(page.locator(".preview")).to_contain_text(re.compile("would change web7.*Only those who may", re.S))
        expect(page.get_by_role("region", name="Output")).to_contain_text("changed: [web7]")
        assert "+redis" not in page.content()
        team.patch(template, "templates", description="Do something else")

        with console.page(browsers, lead, "approvals", name=name) as inbox:
            card = inbox.get_by_role("region", name=f"Approval of {template}")
            for text in (
                "Restart a service",
                help_desk,
                "T-42",
                "+redis ********",
                "may run: Reload.",
                "It will run on web7.",
            ):
                expect(card).to_contain_text(text)
            card.get_by_role("button", name="Approve").click()
            inbox.get_by_label("Comment").fill("go ahead")
            confirm(inbox, "Approve")
            expect(inbox.get_by_text("Nothing waits for you.")).to_be_visible()

        expect(state(page)).to_have_text("Succeeded")
        expect(page.get_by_role("list", name="Decisions")).to_have_text(f"{lead} approved: go ahead")
        expect(page.get_by_role("region", name="Output")).to_contain_text(
            re.compile(r"changed: \[web7].*PLAY RECAP", re.S)
        )
        page.get_by_label("Search the output").fill("recap")
        page.reload()
        expect(page.locator(".line.current")).to_contain_text("PLAY RECAP")
        page.get_by_role("link", name="Matrix").click()
        expect(page.get_by_role("gridcell", name="changed")).to_have_count(2)
        assert "a-secret-pin" not in page.content()
        browser.visit(page, "jobs")
        expect(page.get_by_role("heading")).to_have_text("You may not see this list")
        page.get_by_role("button", name="Sign out").click()
        expect(page.get_by_role("status")).to_have_text("You have signed out.")


def test_a_reload_during_a_renewal_keeps_the_sign_in(stack, browsers):
    console, has_spent_token, may_answer = Console(stack, IDLE_SECONDS=20), threading.Event(), threading.Event()

    def sign_late(claims):
        has_spent_token.set()
        may_answer.wait()
        return console.provider.signed(claims)

    with console.page(browsers, console.user("reloader", [VIEWING])) as page:
        console.provider.sign = sign_late
        assert has_spent_token.wait(60)
        with page.expect_response("**/api/me?"):
            page.reload()
        may_answer.set()
        expect(page.get_by_role("heading", level=1)).to_have_text("Jobs")


def test_a_workflow_is_rejected_and_resumed_on_a_phone(pool, team, console, browsers):
    build, deploy = team.template(say("built")), team.template(say("deployed"), parameters=[{"name": "env"}])
    last = step("deploy", deploy, "go", parameters={"env": "prod"})
    flow = team.template(steps=[step("build", build), step("go", None, "build"), last])
    team.state(flow, "Ready")
    lead = team.approver("boss")
    user, where = console.user("help", "troupe-launcher"), f"templates/{pool.namespace}/{flow}"
    with console.page(browsers, user, where, viewport=browser.PHONE) as page:
        page.get_by_role("button", name="Launch").click()
        steps, title = (
            page.get_by_role("region", name="Steps").get_by_role("link"),
            page.get_by_role("heading", level=1),
        )
        expect(steps).to_have_text([re.compile("build Succeeded"), "go Needs approval", "deploy Pending"])
        expect(page.get_by_role("region", name="Approval of")).to_contain_text("For this step alone: env: prod")
        assert browser.fits(page)
        lead.decide(first := title.inner_text(), "go", approve=False)
        page.get_by_role("link", name="Resume").click()
        page.get_by_role("button", name="Resume").click()
        expect(state(page)).to_have_text("Needs approval")
        lead.decide(title.inner_text(), "go")
        expect(page.get_by_role("region", name="Output")).to_contain_text("deployed")
        steps.first.click()
        expect(page.get_by_text(f"It ran in {first}.")).to_be_visible()


def test_a_schedule_finds_drift_on_an_ssh_host_and_the_archive_keeps_it(pool, sshd, console, browsers):
    pool.secret("ssh", sshd.login())
    inventory = {"inline": sshd.inventory()["inline"] + "gone ansible_host=127.0.0.1 ansible_port=1"}
    write = {"name": "Set the motd", "copy": {"content": "welcome\n", "dest": "~/motd"}}
    spec = {"playbook": playbook(write), "inventory": inventory, "check": True, "diff": True}
    spec["credentials"] = {"sshSecretRef": {"name": "ssh"}}
    for name, zone in (("drift", "UTC"), ("broken", "Mars/Base")):
        pool.create("CronJob", name, spec={"schedule": "@yearly", "timeZone": zone, "jobTemplate": {"spec": spec}})
    with console.page(browsers, console.user("ed", [VIEWING, EDITING]), "cronjobs") as page:
        broken, drift = rows(page, "Schedules").first, rows(page, "Schedules").last
        expect(broken).to_contain_text("'Mars/Base' is not in the time zone database")
        drift.get_by_role("button", name="Run now").click()
        confirm(page, "Run now")
        expect(state(page)).to_have_text("Failed")
        name = page.get_by_role("heading", level=1).inner_text()
        page.keyboard.press("2")
        expect(rows(page, "Hosts").first).to_contain_text(re.compile("goneunreachable.*Set the motd.*refused"))
        visit(page, "cronjobs")
        drift.get_by_role("button", name="Suspend").click()
        confirm(page, "Suspend")
        expect(drift).to_contain_text(re.compile("Failed.*Suspended"))

        pool.delete(name)
        visit(page, "hosts?only=drifted")
        expect(rows(page, "Hosts").get_by_role("link", name=name)).to_have_attribute("href", re.compile(r"\?uid="))
        rows(page, "Hosts").get_by_role("link", name="target").click()
        expect(page.get_by_role("region", name=name)).to_contain_text(
            re.compile(r"would change Set the motd.*\+welcome", re.S)
        )
        visit(page, "archive?failed=true")
        page.get_by_role("link", name=name).click()
        expect(page.get_by_role("region", name="Output")).to_contain_text("+welcome")


@pytest.mark.endurance
def test_the_page_reports_each_kind_of_outage_and_recovers(fragile, browsers, tmp_path):
    stack, first, second = (
        fragile.start(**QUICK_LEASE | {"RTE_LEASE_SECONDS": 8}),
        BlockingTask(tmp_path),
        BlockingTask(tmp_path, "second"),
    )
    api = stack.balancer(int(stack.api.address.rpartition(":")[2]), kind=StallingBalancer)
    console = Console(stack, IDLE_SECONDS=120, server=f"https://127.0.0.1:{api.port}")
    name = stack.job(first.task, say("after the outages"), second.task, inventory=local_hosts("a"))
    with console.page(browsers, user := console.user("ann", [VIEWING]), f"jobs/{stack.namespace}/{name}") as page:
        output, alert = page.get_by_role("region", name="Output"), page.locator("#outages")
        expect(output).to_contain_text("TASK [raw]")

        def expect_outage(text, begin, end):
            begin()
            expect(alert).to_contain_text(text, timeout=20_000)
            expect(alert).not_to_contain_text(re.compile("troupe ui|doctor|log in"))
            end()
            expect(alert).to_be_empty()

        (server,) = console.replicas
        expect_outage(
            "server does not answer", lambda: server.send(signal.SIGSTOP), lambda: server.send(signal.SIGCONT)
        )
        expect_outage("no answer from the cluster", api.flowing.clear, api.flowing.set)
        expect_outage("annot reach the operator", stack.operator.stop, stack.operator.start)
        expect_outage("cannot reach the database", stack.address.close, stack.address.listen)
        first.open()
        expect(output).to_contain_text("after the outages")
        assert output.inner_text().count("PLAY [all]") == 1
        second.reached()
        stack.rte.stop()
        expect(state(page)).to_have_text("Abandoned")

        del console.provider.users[user]
        expect(page.get_by_role("status")).to_contain_text("Your sign-in has ended")
        console.provider.add(user)
        page.get_by_role("link", name="Sign in").click()
        page.get_by_role("link", name=user).click()
        expect(output).to_contain_text("after the outages")


def test_troupe_ui_says_when_its_credentials_have_expired(stack, browsers):
    token = stack.api.account(stack.namespace, "ann")
    grant(stack.api, stack.namespace, f"system:serviceaccount:{stack.namespace}:ann", [VIEWING])
    kubeconfig = stack.api.write_kubeconfig(stack.folder / "ann", stack.namespace, token)
    name = stack.job(shell("true"))
    with browser.served(stack, "--kubeconfig", kubeconfig) as ui, browsers.page(ui.link) as page:
        page.get_by_role("link", name=name).click()
        expect(state(page)).to_have_text("Pending")
        expect(page.get_by_role("button", name="Abort")).to_have_count(0)
        stack.delete("ann", "serviceaccounts")
        expect(page.locator("#outages")).to_contain_text("does not accept your credentials; log in again")
        stack.api.write_kubeconfig(kubeconfig, stack.namespace, stack.api.account(stack.namespace, "ann"))
        expect(page.locator("#outages")).to_be_empty()
        stack.delete(name)
        expect(state(page)).to_have_text("Deleted")


def test_an_approver_starts_on_the_inbox_sees_parameter_titles_and_gets_a_confirmation(team, console, browsers):
    declared = [{"name": "nw", "title": "Number of workers", "type": "integer"}]
    template = team.template(
        say("a change", changed_when=True), parameters=declared, approval={"preview": True}, exclusive=True
    )
    team.wait_for_approval_request(first := team.launch(template, {"nw": 8}), template)
    team.wait(second := team.launch(template, {"nw": 9}), "launches", reason="WaitingForLock")
    team.patch(template, "templates", parameters=[declared[0] | {"title": "Renamed"}])

    with console.page(browsers, console.user("lead", "troupe-approver")) as page:
        card = page.get_by_role("region", name=f"Approval of {first}")
        expect(card.get_by_label("Parameters")).to_have_text("Number of workers8")

        visit(page, f"launches/{team.namespace}/{second}")
        expect(page.get_by_label("Parameters")).to_have_text("Number of workers9")
        expect(page.get_by_text(f"runs only one Launch at a time, so it waits for '{first}'")).to_be_visible()
        page.get_by_role("button", name="Abort").click()
        expect(page.get_by_role("dialog")).to_contain_text("Nothing has started yet")
        confirm(page, "Abort")

        visit(page, "launches")
        page.get_by_label("Search the Launches").fill("needs approval nw=8")
        expect(rows(page, "Launches")).to_have_count(1)
        expect(rows(page, "Launches")).to_contain_text(first)

        visit(page, "approvals")
        card.get_by_role("button", name="Reject").press("Enter")
        confirm(page, "Reject")
        expect(page.get_by_text("Nothing waits for you.")).to_be_visible()
        expect(page.get_by_text(f"You have rejected {first}.")).to_be_focused()

        visit(page, f"launches/{team.namespace}/{first}")
        expect(state(page)).to_have_text("Rejected")
        expect(page.get_by_text("(1 would change)")).to_be_visible()


def test_the_graph_shows_whole_names_and_why_a_step_was_skipped_and_a_resume_is_linked(team, console, browsers):
    eu, us = (f"deploy-the-whole-production-{region}" for region in ("eu", "us"))
    flow = team.template(steps=[step(eu, team.template({"fail": {}})), step(us, team.template(), eu)])
    team.outcome(first := team.launch(flow))

    with console.page(browsers, console.user("help", "troupe-launcher"), f"launches/{team.namespace}/{first}") as page:
        names = page.get_by_role("region", name="Steps").locator("strong")
        expect(names).to_have_text([eu, us])
        assert names.evaluate_all("all => all.every((one) => one.scrollWidth <= one.clientWidth)")
        names.last.click()
        expect(page.get_by_text(f"It runs only if '{eu}' succeeds", exact=True)).to_be_visible()

        expect(page.get_by_role("link", name="Resume", exact=True)).to_be_visible()
        second = team.launch(flow, resumes={"name": first})
        expect(page.get_by_role("link", name=second, exact=True)).to_be_visible()
        expect(page.get_by_role("link", name="Resume", exact=True)).to_have_count(0)

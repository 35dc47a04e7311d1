"""Tests Notifiers and webhooks on a running stack, with the manifests in examples/messages."""

import hashlib
import hmac
import json
from datetime import UTC, datetime, timedelta

import pytest

from hack.processes import fetch, free_port, until
from tests.support.inboxes import LOOPBACK, Alertmanager, Inbox, Mailbox
from tests.support.launching import Team, step
from tests.support.plays import playbook, say, shell
from tests.support.stack import QUICK_LEASE, Stack
from troupe_core.api.notifier import EventType
from troupe_core.kube.client import path

TOKEN = "a-token-for-a-webhook"


def state(stack, name, reason):
    status = stack.wait(name, "notifiers", conditions=lambda found: found and found[0]["reason"] == reason)
    return status["conditions"][0]["message"]


@pytest.fixture(scope="module")
def pool(servers):
    with Stack.open(servers) as stack:
        port = free_port()
        stack.hooks, stack.inbox = f"http://127.0.0.1:{port}/hooks/{stack.namespace}", Inbox(stack.cleanup)
        stack.start(operator=LOOPBACK | {"WEBHOOK_PORT": port})
        stack.notifier("all", f"{stack.inbox.url}/all", when=[*EventType])
        stack.secret("hook", {"token": f"{TOKEN}\n"}, use="webhook")
        stack.apply("messages/webhooks.yaml")
        yield stack


def test_one_secret_and_the_example_report_a_failure_in_mail_and_chat(pool):
    mailbox, before = Mailbox(pool.cleanup), pool.job(playbook={"inline": "not a playbook"})
    pool.ended(before)
    pool.apply("messages/notifier.yaml")
    assert "create secret generic chat --from-file=url=" in state(pool, "chat", "SecretMissing")
    pool.secret(
        "chat", {"url": f"\ufeff{mailbox.url}\r\nmmost://{pool.inbox.address}/chat/secret-word\r\n"}, use="notify"
    )
    tested = pool.troupe("notify", "test", "chat")
    assert (tested.returncode, tested.stdout) == (
        0,
        "ok    URL 1 (mail): delivered\nok    URL 2 (Mattermost): delivered\n",
    )

    pin = pool.secret("pin", {"pin": "masked-word"})
    name = pool.job(shell("echo @channel {{ pin }} >&2; exit 3", name="Restart"), varsFrom=[{"secretRef": pin}])
    until(lambda: len(mailbox.mails) == len(pool.inbox.taken("/chat")) == 2, "both messages")
    text = mailbox.mails[1].get_content()
    assert mailbox.mails[1]["Subject"] == f"Job {pool.namespace}/{name} failed" and "masked-word" not in text
    assert '• localhost failed at "Restart": ' in text and f"See: troupe logs -n {pool.namespace} {name}" in text

    pool.inbox.answers["/chat"] = lambda _: (404, {})
    failed = pool.job(source={"git": {"url": f"http://127.0.0.1:{free_port()}/none.git"}})
    assert pool.inbox.next(failed, "job.failed", "/all")["reason"] == "SourceError"
    assert state(pool, "chat", "DeliveryRefused") == "URL 2 (Mattermost): it answered 404 Not Found"
    until(
        lambda: pool.operator.metrics()[f'troupe_notifier_up{{namespace="{pool.namespace}",notifier="chat"}}'] == 0,
        "the metric",
    )
    tested = pool.troupe("notify", "test", "chat")
    assert tested.returncode == 1 and "FAIL  URL 2 (Mattermost): it answered 404" in tested.stdout
    assert "secret-word" not in json.dumps(
        [pool.get("chat", "notifiers"), pool.operator.output(), pool.sql("SELECT served FROM notice")]
    )
    pool.delete("chat", "notifiers")


def test_a_check_mode_cronjob_is_a_drift_alarm(pool):
    pool.apply("drift.yaml", ("gather_subset: min", "gather_facts: false"))
    pool.secret("alarm", {"url": f"mmost://{pool.inbox.address}/alarm/token"}, use="notify")
    pool.apply("messages/drift-alarm.yaml", ("{name: chat}", "{name: alarm}"))
    state(pool, "drift-alarm", "Ready")
    pool.troupe("trigger", "drift")
    text = until(lambda: pool.inbox.taken("/alarm"), "the alarm")[0].json["text"]
    assert "found drift on 1 host" in text and "Would change: web1" in text


@pytest.mark.long
def test_a_launch_is_reported_once_and_its_approval_message_says_how_to_decide(pool):
    team = Team(pool, pool.user_env)
    work = team.template(shell("exit {{ code }}", name="Deploy"), parameters=[{"name": "code"}])
    steps = [step("go", None, approval={"instructions": "Check the ticket."}), step("deploy", work, "go")]
    flow = team.template(steps=steps, parameters=[{"name": "code"}])
    approver = team.approver("oncall")
    for code, ending in (("1", "launch.failed"), ("0", "launch.changed")):
        name = team.launch(flow, {"code": code})
        asking = pool.inbox.next(name, "launch.approval_needed", "/all")
        assert (asking["step"], asking["by"], asking["parameters"]) == ("go", "owner", {"code": code})
        assert asking["approval"]["instructions"] == "Check the ticket."
        approver.troupe(*asking["command"].split()[1:])
        told = pool.inbox.next(name, ending, "/all")
        assert [one["type"] for one in pool.inbox.about(name, "/all")] == [
            "launch.approval_needed",
            "launch.started",
            ending,
        ]
        assert not pool.inbox.about(team.jobs_of(name)[0]["metadata"]["name"], "/all")
        failed = [(one["host"], one["step"], one["task"]) for one in told.get("failedHosts", [])]
        assert failed == [("localhost", "deploy", "Deploy")] * int(code)
    assert told["events"] == ["Changed", "Recovered", "Succeeded"]
    team.wait_for_approval_request(name := team.launch(flow, {"code": "0"}), "go")
    team.delete(name, "launches")
    assert pool.inbox.next(name, "launch.aborted", "/all")["message"] == "the Launch was deleted"


@pytest.mark.long
def test_a_schedule_that_cannot_run_is_reported_at_its_first_run_and_a_resume_recovers(pool):
    team, flag = Team(pool, pool.user_env), pool.folder / "fixed"
    template = team.template(shell(f"test -e {flag}"), job={"varsFrom": [{"secretRef": {"name": "late"}}]})
    launch, job = {"templateRef": {"name": template}}, {"playbook": playbook(say("hi")), "runnerRef": {"name": "gone"}}
    causes = {
        "bad-zone": ({"launch": launch, "timeZone": "Europe/Berln"}, "InvalidTimeZone", "'Europe/Berln'"),
        "no-secret": ({"launch": launch}, "SecretMissing", "cannot start: waiting for the Secret 'late'"),
        "no-runner": ({"jobTemplate": {"spec": job}}, "RunnerMissing", "cannot start: waiting for the Runner 'gone'"),
    }
    for name, (spec, _, _) in causes.items():
        pool.create("CronJob", name, spec={"schedule": "@yearly"} | spec)
        pool.wait(name, "cronjobs", observedGeneration=1)
        long_ago = {"status": {"lastScheduleTime": "2001-01-01T00:00:00Z"}}
        pool.api.call("PATCH", path("cronjobs", pool.namespace, name, "status"), long_ago)
    for name, (_, reason, words) in causes.items():
        assert words in pool.inbox.next(name, "cronjob.schedule_missed", "/all")["message"]
        pool.wait(name, "cronjobs", conditions=lambda found, reason=reason: found[0]["reason"] == reason)

    team.state(template, "SecretMissing")
    (first,) = pool.status("no-secret", "cronjobs")["active"]
    pool.secret("late", {"pin": "masked-word"})
    pool.inbox.next(first, "launch.failed", "/all")
    pool.wait("no-secret", "cronjobs", conditions=lambda found: found[0]["reason"] == "Scheduled")
    flag.touch()
    team.troupe("rerun", "--failed", f"launch/{first}")
    (resumed,) = (one["metadata"]["name"] for one in pool.list("launches") if "resumes" in one["spec"])
    assert "Recovered" in pool.inbox.next(resumed, "launch.changed", "/all")["events"]
    assert [len(pool.inbox.about(name, "/all")) for name in causes] == [1, 1, 1]


def post(url, body, headers):
    status, text = fetch(url, "POST", headers, body)
    return status, json.loads(text)


def test_a_push_launches_once_even_after_its_launch_is_deleted(pool):
    assert pool.wait("on-push", "templates", webhooks=bool)["webhooks"][0]["reason"] == "Ready"
    body = json.dumps({"ref": "refs/heads/main", "after": "a" * 40, "deleted": False}).encode()
    headers = {
        "X-GitHub-Event": "push",
        "X-Hub-Signature-256": "sha256=" + hmac.new(TOKEN.encode(), body, hashlib.sha256).hexdigest(),
    }
    status, answer = post(f"{pool.hooks}/on-push/github", body, headers)
    told = pool.inbox.next(answer["launch"], "launch.succeeded", "/all")
    assert (status, told["by"], told["parameters"]) == (201, "webhook:github", {"version": "a" * 40})
    pool.delete(answer["launch"], "launches")
    assert post(f"{pool.hooks}/on-push/github", body, headers)[0] == 200 and not pool.get(answer["launch"], "launches")


def test_a_machine_launches_with_a_token_and_asks_how_that_ended(pool):
    url, bearer = f"{pool.hooks}/first-boot/call", {"Authorization": f"Bearer {TOKEN}"}
    name = post(url, b"host=web2", bearer)[1]["launch"]
    ending = until(lambda: (told := json.loads(fetch(f"{url}/{name}", headers=bearer)[1]))["done"] and told, "its end")
    assert (ending["phase"], ending["outputs"]) == ("Succeeded", {"enrolled": "web2"})
    # A success for another machine does not count as a recovery.
    assert pool.inbox.next(post(url, b"host=web9", bearer)[1]["launch"], "launch.failed", "/all")["parameters"] == {
        "host": "web9"
    }
    assert pool.inbox.next(post(url, b"host=web1", bearer)[1]["launch"], "launch.succeeded", "/all")["events"] == [
        "Succeeded"
    ]
    assert [fetch(f"{url}/{name}")[0], fetch(f"{url}/another", headers=bearer)[0]] == [401, 404]


@pytest.mark.long
def test_alertmanager_launches_once_for_each_firing(pool):
    def count(result):
        labels = f'namespace="{pool.namespace}",result="{result}",template="free-disk"'
        return pool.operator.metrics().get(f"troupe_webhook_deliveries_total{{{labels}}}", 0)

    def targets():
        return sorted(
            one["spec"]["parameters"]["targets"]
            for one in pool.list("launches")
            if one["spec"]["by"] == "webhook:alerts"
        )

    manager = Alertmanager(pool, f"{pool.hooks}/free-disk/alerts", TOKEN)
    web1, web2, web3 = ({"alertname": "DiskFull", "host": f"web{number}"} for number in (1, 2, 3))
    manager.fire(web1)
    until(lambda: count("repeated") >= 2, "two repeats")
    manager.fire(web1, web2)
    until(lambda: count("launched") == 2, "the second alert")
    manager.fire(web3 | {"alertname": "Another"})
    manager.fire(web1, web2, endsAt=datetime.now(UTC).isoformat())
    seen = count("ignored")
    until(lambda: count("ignored") >= seen + 3, "deliveries that launch nothing")
    assert targets() == [["web1"], ["web2"]]
    manager.fire(web1)
    until(lambda: count("launched") == 3, "the next firing")
    assert targets() == [["web1"], ["web1"], ["web2"]]


@pytest.mark.long
def test_a_missed_tick_a_runner_that_is_down_and_an_ending_without_an_operator_are_reported_with_links(stack):
    inbox = Inbox(stack.cleanup)
    stack.start(operator=LOOPBACK | {"RUNNER_DOWN_SECONDS": 1, "CONSOLE_URL": "https://troupe.example/"}, **QUICK_LEASE)
    stack.notifier("all", inbox.url, when=[*EventType])
    stack.create("CronJob", "tick", spec={"schedule": "* * * * *", "launch": {"templateRef": {"name": "none"}}})
    stack.wait("tick", "cronjobs", nextScheduleTime=bool)
    name = stack.job(shell(f"until [ -e {stack.folder}/open ]; do sleep 0.1; done; exit 1"))
    inbox.next(name, "job.started")
    stack.operator.stop()
    (stack.folder / "open").touch()
    until(lambda: stack.sql("SELECT 1 FROM job WHERE finished_at IS NOT NULL"), "its end")
    past = (datetime.now(UTC) - timedelta(minutes=1)).strftime("%Y-%m-%dT%H:%M:00Z")
    stack.api.call("PATCH", path("cronjobs", stack.namespace, "tick", "status"), {"status": {"nextScheduleTime": past}})
    stack.rte.stop()
    stack.operator.start()
    link = f"https://troupe.example/#/jobs/{stack.namespace}/{name}?uid={stack.get(name)['metadata']['uid']}"
    assert inbox.next(name, "job.failed")["url"] == link
    assert inbox.next("localhost", "runner.down")["message"] == "no replica is taking runs"
    until(lambda: "the Template 'none' does not exist" in str(inbox.about("tick")), "the tick")

"""Tests what a Notifier sends, which addresses it refuses, and how it handles replies. All servers are on loopback."""

import asyncio
import contextlib
import logging
import re
import time
from datetime import UTC, datetime
from email.utils import formatdate
from ipaddress import ip_network

import pytest
from apprise.plugins import discord, pagerduty, slack
from hypothesis import given
from hypothesis import strategies as st
from standardwebhooks import Webhook

from hack.certificates import write_certificate
from hack.processes import free_port
from tests.support.database import resource
from tests.support.inboxes import Inbox, Mailbox
from troupe_core.api.cronjob import CronJob
from troupe_core.api.job import HostCounts
from troupe_core.api.notifier import Notifier
from troupe_core.runtime.errors import NotUsableError
from troupe_operator.cronjobs.schedule import find_missed_times
from troupe_operator.notifiers import apprise_services, destinations, failures, formatting, json_webhook
from troupe_operator.notifiers.addresses import AddressFilter
from troupe_operator.notifiers.failures import FailureKind, NotSentError
from troupe_operator.notifiers.payload import FailedHost, Payload

OPEN = AddressFilter((ip_network("127.0.0.1"),))
KEY = "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw"
HOSTILE = "@channel <!here> <at>all</at> [x](https://a.example) *b* _c_ `d` ~e~ #f &lt;\r\nBcc: a@b.example\n# g"
FAILURE = Payload(
    id="an-id", at=datetime.now(UTC), events=["Failed"], kind="Job", namespace="ops", name="nightly", uid="u", cron_job="patch",
    by="alice", playbook="site.yml", phase="Failed", reason="TaskFailed", message="it failed on web_1", command="troupe logs -n ops nightly",
    hosts=HostCounts(total=3, ok=2, changed=0, failed=1, unreachable=0),
    failed_hosts=[FailedHost(host="web_1", result="failed", task="Restart", message=HOSTILE)],
)  # fmt: skip


@pytest.fixture(scope="module")
def cleanup():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def inbox(cleanup):
    return Inbox(cleanup)


def send(url, payload=FAILURE, address_filter=OPEN, key=""):
    """Sends one message, and returns the error if there is one."""

    async def once():
        async with json_webhook.filtered_session(address_filter) as session:
            sender = destinations.parse("s", url, key, address_filter, session)[0].sender
            if isinstance(sender, json_webhook.JsonWebhook):
                return await sender.send(payload)
            await sender.send(formatting.format_message(payload, sender.service.quote), payload.id, payload.origin)

    try:
        return asyncio.run(once())
    except NotSentError as failure:
        return failure


@pytest.mark.parametrize(
    "host",
    "127.0.0.1 127.9.9.9 0.0.0.0 ::1 :: 169.254.169.254 fe80::1%eth0 ::ffff:127.0.0.1 ::ffff:a9fe:a9fe 64:ff9b::7f00:1 fd00:ec2::254 100.100.100.200 224.0.0.1".split(),  # noqa: SIM905
)
def test_an_address_of_the_machine_or_the_cloud_is_refused(host):
    assert "NOTIFY_ALLOWED_NETWORKS" in AddressFilter().refusal_reason(host, 443)


def test_the_servers_ports_are_refused_even_in_an_allowed_network():
    address_filter = asyncio.run(
        AddressFilter.for_servers([("10.96.0.1", 443), ("db", 6432)], [ip_network("0.0.0.0/0")])
    )
    for place in (
        ("10.96.0.1", 443),
        ("::ffff:10.96.0.1", 443),
        ("10.0.0.7", 6443),
        ("10.0.0.8", 6432),
        ("10.0.0.8", 5432),
    ):
        assert "API server or the database" in address_filter.refusal_reason(*place)
    assert [AddressFilter().refusal_reason(host, 443) for host in ("10.96.0.2", "192.0.2.1", "2001:db8::1")] == [
        None
    ] * 3
    assert address_filter.refusal_reason("127.0.0.1", 25) is None


@pytest.mark.parametrize("url", ["http://{}/a", "mmost://{}/token", "mailto://{}?from=a@example.com&to=b@example.com"])
def test_each_way_of_sending_checks_the_address_that_a_name_resolves_to(inbox, url):
    failure = send(url.format(inbox.address.replace("127.0.0.1", "localhost")), address_filter=AddressFilter())
    assert (failure.kind, inbox.requests) == (FailureKind.DESTINATION, []) and "loopback" in str(failure)


SERVICE_URLS = [
    "slack://T1/B2/C3",
    "workflows://a.example/flow/signature",
    "mmosts://a.example/token",
    "pagerduty://key@api",
    "discord://1/token",
    "gchat://workspace/key/token",
    "rockets://aaa/bbb@a.example",
    "tgram://123456789:abcdefg/12345",
    "ntfys://a.example/topic",
]


@pytest.mark.parametrize("url", SERVICE_URLS)
def test_every_http_service_connects_through_the_address_filter(inbox, url, monkeypatch):
    """The proxy makes every service connect to loopback, so nothing leaves the machine even if the filter fails."""
    monkeypatch.setenv("https_proxy", inbox.url)
    monkeypatch.setenv("no_proxy", "")
    assert "loopback" in str(send(url, address_filter=AddressFilter()))


def test_the_services_above_are_all_that_troupe_supports_besides_mail():
    names = {destinations.parse("s", url, "", OPEN, None)[0].sender.name for url in SERVICE_URLS}
    assert names | {"mail"} == {service.name for service in apprise_services.SERVICES}


def test_mail_over_tls_checks_the_address_and_the_certificate(cleanup, tmp_path):
    mailbox = Mailbox(cleanup, write_certificate(tmp_path, "tls"))
    assert "loopback" in str(send(mailbox.url, address_filter=AddressFilter()))
    assert "certificate is not trusted" in str(send(mailbox.url))
    assert send(mailbox.url + "&verify=no") is None and len(mailbox.mails) == 1


def test_a_plain_url_gets_json_that_the_standards_own_library_verifies(inbox):
    assert send(f"{inbox.url}/a%2Fb?sig=a%2Bb", key=KEY) is None
    (got,) = inbox.requests
    told = Webhook(KEY).verify(got.body, got.headers)
    assert (got.path, got.headers["webhook-id"], told["type"]) == ("/a%2Fb?sig=a%2Bb", "an-id", "job.failed")
    assert told["data"]["failedHosts"] == [{"host": "web_1", "result": "failed", "task": "Restart", "message": HOSTILE}]


def strings(value):
    if isinstance(value, dict | list):
        return "\n".join(map(strings, value.values() if isinstance(value, dict) else value))
    return value if isinstance(value, str) else ""


@pytest.mark.parametrize(
    "url",
    [
        "https://hooks.slack.com/services/T1/B2/C3",
        "slack://T1/B2/C3",
        "mmosts://{}/token?verify=no",
        "workflows://{}/flow/signature?verify=no",
        "rockets://aaa/bbb@{}?verify=no",
    ],
)
def test_a_chat_message_has_all_details_and_no_markup(url, cleanup, tmp_path, monkeypatch):
    inbox = Inbox(cleanup, None if "slack" in url else write_certificate(tmp_path, "tls"))
    monkeypatch.setattr(slack.NotifySlack, "webhook_url", inbox.url)
    assert send(url.format(inbox.address)) is None
    text = strings(inbox.requests[0].json)
    for words in (
        "Job ops/nightly failed",
        "site.yml",
        "By: alice",
        'web_1 failed at "Restart"',
        "See: troupe logs -n ops nightly",
    ):
        assert words in text
    assert not re.search(r"@\w|[<`*~]|\]\(|\b_c|#f|&lt;|https://a|^(Bcc|# g)", text, re.MULTILINE)


@given(st.text(st.sampled_from([*"@#<>*_`~[]()&;:/!\\ \n\r\u2028\u202e\u200b\x1bab"])))
def test_no_text_becomes_markup_or_a_line_of_its_own(text):
    line = formatting.as_chat_line(text, 200)
    assert not re.search(r"[@#](?!\u200b)|[<>*`~\\\u202e\x1b]|\][(\[]|://|&\w+;|(?<![ab])_|_(?![ab])", line)
    assert len(line.splitlines()) <= 1


def test_a_success_resolves_the_incident_that_a_failure_has_raised(inbox, monkeypatch):
    monkeypatch.setitem(pagerduty.PAGERDUTY_API_LOOKUP, pagerduty.PagerDutyRegion.US, inbox.url)
    many = FAILURE.model_copy(update={"failed_hosts": FAILURE.failed_hosts * 20})
    recovery = FAILURE.model_copy(update={"events": ["Recovered"], "phase": "Succeeded", "name": "next"})
    assert [send("pagerduty://key@api", payload) for payload in (many, recovery)] == [None, None]
    raised, resolved = (one.json for one in inbox.requests)
    assert (raised["event_action"], resolved["event_action"]) == ("trigger", "resolve")
    assert raised["dedup_key"] == resolved["dedup_key"] == "ops/cronjob/patch"
    assert len(summary := raised["payload"]["summary"]) <= 1024 and summary.endswith(
        "…\nSee: troupe logs -n ops nightly"
    )


def test_mail_is_plain_text_and_gains_no_header(cleanup):
    mailbox = Mailbox(cleanup)
    assert send(mailbox.url) is None
    (mail,) = mailbox.mails
    assert (mail["Subject"], mail["X-Troupe-Id"], mail["Bcc"]) == ("Job ops/nightly failed", "an-id", None)
    assert mail.get_content_type() == "text/plain" and " ".join(HOSTILE.split()) in mail.get_content()
    assert send(mailbox.url.replace("ops@example.com", "a@refused.example")).kind == FailureKind.DESTINATION
    for more in (",a@refused.example", "&cc=a@refused.example"):
        assert send(mailbox.url + more).kind == FailureKind.SOME_RECIPIENTS


def test_a_full_mailbox_is_tried_again_alone(cleanup):
    mailbox = Mailbox(cleanup)
    sender = destinations.parse("s", f"{mailbox.url},a@full.example", "", OPEN, None)[0].sender
    for _ in range(2):
        with pytest.raises(NotSentError, match="452") as failure:
            asyncio.run(sender.send(formatting.format_message(FAILURE, sender.service.quote), "an-id", "it"))
        assert failure.value.kind == FailureKind.MESSAGE and len(mailbox.mails) == 1


def test_a_selector_that_is_not_a_valid_label_is_named():
    notifier = resource(Notifier, "n", secretRef={"name": "s"}, selector={"matchLabels": {"a": "x\0"}})
    assert "'a' with its value is no label" in notifier.spec_error


@pytest.mark.parametrize("url", ["http://{}/a/secret-word", "mmost://{}/a/secret-word"])
def test_an_answer_says_whether_to_try_again_and_is_never_quoted(inbox, url, caplog):
    caplog.set_level(logging.DEBUG)

    def answered(status, **headers):
        inbox.answers["/a"] = lambda _: (status, {name.replace("_", "-"): value for name, value in headers.items()})
        return send(url.format(inbox.address))

    assert (busy := answered(429, Retry_After=120)).kind == FailureKind.TRANSIENT and busy.wait == 120
    assert answered(503, Retry_After=formatdate(time.time() + 1000, usegmt=True)).wait == pytest.approx(1000, abs=60)
    assert [answered(status).kind for status in (500, 404, 400)] == [
        FailureKind.TRANSIENT,
        FailureKind.DESTINATION,
        FailureKind.MESSAGE,
    ]
    assert "no redirect" in str(answered(307, Location="/elsewhere")) and not inbox.taken("/elsewhere")
    assert answered(500, Content_Length=2**40).kind == FailureKind.TRANSIENT
    assert str(send(url.format(f"127.0.0.1:{free_port()}"))) == "nothing listens there"
    assert "secret-word" not in caplog.text


def test_an_untrusted_certificate_is_a_permanent_refusal(cleanup, tmp_path):
    inbox = Inbox(cleanup, write_certificate(tmp_path, "tls"))
    for url in (inbox.url, f"mmosts://{inbox.address}/token"):
        assert "certificate is not trusted" in str(send(url))


@pytest.mark.parametrize("header", ["", "soon", "-5", "nan", "1e999", "9" * 400, "Wed, 21 Oct 2015 07:28:00 GMT"])
def test_no_retry_after_waits_longer_than_a_day(header):
    assert 0 <= failures.seconds_to_wait(header) <= 86400


@pytest.mark.parametrize(
    ("url", "words"),
    [
        ("", "missing or empty"),
        ("\n".join(f"https://a.example/{n}" for n in range(11)), "1 to 10 URLs"),
        ("syslog://", "its scheme is none of"),
        ("a.example/secret-word", "its scheme is none of"),
        ("slack://T1/B2/secret-word?template=/etc/passwd", "the option 'template'"),
        ("https://hooks.slack.com/services/T1/B2/C3?TEMPLATE=/etc/passwd", "the option 'template'"),
        ("https://discord.com/api/webhooks/1/secret-word?colour=red", "the option 'colour'"),
        ("ntfy://a.example/topic?attach=/etc/passwd", "the option 'attach'"),
        ("mailtos://u:p@a.example?pgpprv=/etc/passwd", "Troupe allows only"),
        ("mailtos://u:p@a.example?+Bcc=a@b.example", "Troupe allows only"),
        ("mailtos://u:p?secret-word=1@a.example", "URL 1"),
        ("mmost://a.example/secret-word?redirect=yes", "the option 'redirect'"),
        ("https://a.example\nmmost://a.example", "URL 2: it lacks a part of mmosts://HOST/TOKEN"),
        ("http://[secret-word", "URL 1"),
        ("https://a.example".encode("utf-16").decode(errors="replace"), "not UTF-8"),
    ],
)
def test_a_wrong_url_is_named_by_its_position_and_never_quoted(url, words):
    try:
        wrong = destinations.parse("s", url, "", OPEN, None)[-1]
        message = f"{wrong.label}: {wrong.problem}"
    except NotUsableError as refusal:
        message = str(refusal)
    assert words in message and "secret-word" not in message


@pytest.mark.parametrize("more", ["tenantId=t&environmentName=e", "tenantId=t&environmentId=e"])
def test_a_power_automate_address_is_accepted_unchanged(more):
    flow = "https://a.environment.api.powerplatform.com:443/powerautomate/automations/direct/workflows/flow"
    url = f"{flow}/triggers/manual/paths/invoke/?api-version=1&{more}&sp=%2Ftriggers%2Fmanual%2Frun&sv=1.0&sig=a-b_c"
    (found,) = destinations.parse("s", url, "", OPEN, None)
    assert (found.label, found.sender.plugin().signature) == ("URL 1 (Teams)", "a-b_c")


@pytest.mark.parametrize("start", ["discord.com/api", "canary.discord.com/api", "discordapp.com/api/v10"])
def test_a_discord_address_may_name_a_thread(inbox, monkeypatch, start):
    monkeypatch.setattr(discord.NotifyDiscord, "notify_url", inbox.url)
    assert send(f"https://{start}/webhooks/1/token?thread_id=42&wait=true") is None
    assert inbox.requests[0].path == "/1/token?thread_id=42" and "web_1 failed" in inbox.requests[0].json["content"]


def test_urls_are_read_as_people_list_them():
    text = "# the team\r\nslack://T1/B2/C3, mailto://a.example?to=a@b.example,c@b.example&from=t@b.example\r\n\r\n https://a.example/x"
    found = destinations.parse("s", text, "", OPEN, None)
    assert [one.label for one in found] == ["URL 1 (Slack)", "URL 2 (mail)", "URL 3 (webhook)"]
    with pytest.raises(NotUsableError, match="signing-key must be"):
        destinations.parse("s", text, "my own pass phrase, as it is", OPEN, None)


def test_a_tick_that_gets_no_job_is_missed_once():
    def at(hour):
        return datetime(2026, 1, 1, hour, tzinfo=UTC)

    def told(before, expected, due, now, **spec):
        cron_job = resource(CronJob, "c", schedule="@hourly", launch={"templateRef": {"name": "t"}}, **spec)
        condition = {
            "type": "Ready",
            "status": "True",
            "reason": before,
            "message": before,
            "lastTransitionTime": at(0),
        }
        cron_job.body["status"] = {
            "observedGeneration": 1,
            "conditions": [condition],
            "nextScheduleTime": expected and at(expected),
        }
        return [why for _, why in find_missed_times(cron_job, due and at(due), now, now)]

    assert told("Scheduled", 2, 2, "Scheduled") == told("Scheduled", 2, 2, "WaitingForJob") == []
    assert told("WaitingForJob", 3, 2, "Scheduled") == told("Scheduled", 3, 2, "TemplateMissing") == []
    assert told("Scheduled", 2, 2, "TickMissed") == ["TickMissed"] and told("TickMissed", 3, 2, "TickMissed") == []
    assert "has started nothing" in told("TemplateMissing", 2, 2, "TemplateMissing")[0]
    assert "until the next" in told("WaitingForJob", 3, 3, "WaitingForJob")[0]
    assert "no operator was" in told("Scheduled", 2, 4, "Scheduled")[0]
    assert told("Scheduled", 2, 4, "Suspended", suspend=True) == []
    assert "has started nothing" in told("Scheduled", None, 2, "TemplateMissing")[0]
    assert told("Scheduled", None, None, "InvalidTimeZone") == ["it starts nothing: InvalidTimeZone"]
    assert told("Scheduled", None, None, "InvalidSchedule", suspend=True) == []

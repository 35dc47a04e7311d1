"""Tests the webhook listener over real HTTP with a real database, and a MemoryCluster for its Launches."""

import asyncio
import contextlib
import hashlib
import hmac
import itertools
import json
import time
from datetime import UTC, datetime
from unittest import mock
from urllib.parse import urlencode

import aiohttp
import pytest
from aiohttp.test_utils import TestClient, TestServer
from hypothesis import given
from hypothesis import strategies as st
from standardwebhooks import Webhook

from tests.support.database import CIPHER, resource, with_database
from tests.support.memory_cluster import MemoryCluster
from tests.support.operator_context import operator_context
from troupe_core.api.launch import Launch
from troupe_core.api.template import Template
from troupe_core.kube.client import ApiError
from troupe_core.launching import validation
from troupe_core.runtime.errors import PermanentError
from troupe_core.security.secret_parameters import ParameterScope, TemplateKey
from troupe_operator.webhooks import matching
from troupe_operator.webhooks.listener import MAX_BODY_BYTES, WebhookListener

TOKEN = "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw"
BEARER = {"Authorization": f"Bearer {TOKEN}"}
PUSH = {"ref": "refs/heads/main", "after": "abc", "object_kind": "push"}
ON_MAIN = {"match": {"event": ["push"], "/ref": ["refs/heads/main"]}, "parameters": {"version": "/after"}}
API_SERVER_AWAY = {("POST", ""): ApiError(0, "away")}


def template(kind, declared=({"name": "version"},), **hook):
    hooks = [{"name": "it", "type": kind, "secretRef": {"name": "s"}} | hook]
    found = resource(Template, "t", parameters=[*declared], job={"playbook": {"inline": "[]"}}, webhooks=hooks)
    ready = {
        "type": "Ready",
        "status": "True",
        "reason": "Ready",
        "message": "",
        "lastTransitionTime": datetime.now(UTC),
    }
    found.body["status"] = {"observedGeneration": 1, "conditions": [ready]}
    return found


class Hook:
    """Sends deliveries to a listener, and reads what it has created in its MemoryCluster."""

    def __init__(self, client, cluster):
        self._client, self.cluster, self.headers = client, cluster, None

    async def post(self, body, headers=BEARER, where="/hooks/a/t/it"):
        data = json.dumps(body).encode() if isinstance(body, dict | list) else body
        answer = await self._client.post(where, data=data, headers=headers(data) if callable(headers) else headers)
        self.headers = answer.headers
        return answer.status, await answer.json()

    @property
    def launches(self):
        return self.cluster.stored(Launch)

    @property
    def created(self):
        """The parameters of each Launch that has been created."""
        return [body["spec"].get("parameters") for body in self.cluster.created]


@contextlib.asynccontextmanager
async def listening(db_harness, served):
    context = operator_context(db=db_harness.db, cipher=CIPHER, kube=(cluster := MemoryCluster()))
    store = context.stores[Template]
    store.remember(served)
    store.is_listed = True
    listener = WebhookListener(context, tokens=mock.Mock(of=mock.AsyncMock(return_value=TOKEN)))
    async with TestClient(TestServer(listener.application())) as client:
        yield Hook(client, cluster)


def signed(kind, event="push", token=TOKEN, **more):
    def headers(body):
        digest = hmac.new(token.encode(), body, hashlib.sha256).hexdigest()
        now = datetime.fromtimestamp(time.time() - more.get("age", 0), UTC)
        return {
            "GitHub": {
                "X-Hub-Signature-256": f"sha256={digest}",
                "X-GitHub-Event": event,
                "X-GitHub-Delivery": str(time.time()),
            },
            "Gitea": {"X-Gitea-Signature": digest, "X-Gitea-Event": event},
            "GitLab": {"X-Gitlab-Token": token, "X-Gitlab-Event": "Push Hook"},
            "GitLab, signing": {
                "webhook-id": "1",
                "webhook-timestamp": str(int(now.timestamp())),
                "webhook-signature": "v1,AAAA " + Webhook(token).sign("1", now, body.decode()),
            },
        }[kind] | more.get("also", {})

    return headers


@with_database
async def test_a_push_launches_once_and_only_with_a_valid_signature(db_harness):
    for number, kind in enumerate(("GitHub", "Gitea", "GitLab", "GitLab, signing")):
        push = PUSH | {"after": str(number)}
        async with listening(db_harness, template(kind.partition(",")[0], **ON_MAIN)) as hook:
            unknown = await hook.post(push, signed(kind), "/hooks/a/t/other")
            wrongs = [
                signed(kind, token=TOKEN[:-1] + "x"),
                {},
                BEARER,
                signed("GitLab, signing", age=600),
                {"X-Gitlab-Token": "é"},
            ]
            assert unknown[0] == 401 and [await hook.post(push, wrong) for wrong in wrongs] == [unknown] * 5
            assert await hook.post(b"{not json", {}) == await hook.post(push, signed(kind), "/hooks/b/t/it") == unknown
            assert await hook.post(push | {"ref": "x"}, signed(kind)) == (
                200,
                {"message": "nothing ran: /ref is not refs/heads/main"},
            )

            answers = await asyncio.gather(*(hook.post(push, signed(kind)) for _ in range(4)))
            (launch,) = hook.launches
            name = launch.name
            assert sorted(status for status, _ in answers) == [200, 200, 200, 201] and {
                one["launch"] for _, one in answers
            } == {name}
            assert launch.spec.by == "webhook:it" and hook.created == [{"version": str(number)}]
            await hook.cluster.delete(launch.body)
            assert (await hook.post(push, signed(kind)))[1]["launch"] == name and not hook.launches


@with_database
async def test_githubs_ping_its_forms_and_bodies_that_are_wrong(db_harness):
    async with listening(db_harness, template("GitHub", **ON_MAIN)) as hook:
        assert "ping" in (await hook.post({"zen": ""}, signed("GitHub", "ping")))[1]["message"]
        assert "the event is not push" in (await hook.post(PUSH, signed("GitHub", "issues")))[1]["message"]
        for wrong in (b"{not json", b"[" * 100_000, b'{"after": "\\ud800"}'):
            assert (await hook.post(wrong, signed("GitHub")))[0] == 400
        for after, words in ((None, "nothing at /after"), ({"a": 1}, "must be text"), ("a\0b", "binary data")):
            status, answer = await hook.post(PUSH | {"after": after}, signed("GitHub"))
            assert status == 422 and words in answer["message"]

        async def without_end():
            while True:
                yield bytes(2**16)

        assert [(await hook.post(body, {}))[0] for body in (without_end(), bytes(MAX_BODY_BYTES + 1))] == [413, 413]
        assert not hook.launches
        form = signed("GitHub", also={"Content-Type": "application/x-www-form-urlencoded"})
        assert (await hook.post(urlencode({"payload": json.dumps(PUSH)}).encode(), form))[0] == 201


@with_database
async def test_a_delivery_that_found_the_api_server_away_launches_when_it_is_sent_again(db_harness):
    async with listening(db_harness, template("GitHub", **ON_MAIN)) as hook:
        hook.cluster.answers = API_SERVER_AWAY
        assert (await hook.post(PUSH, signed("GitHub")))[0] == 503
        hook.cluster.answers = {}
        assert [(await hook.post(PUSH, signed("GitHub")))[0] for _ in range(2)] == [201, 200]


def group(*hosts, status="firing", since="1"):
    labels = [{"host": host[:-1], "disk": host[-1]} for host in hosts]
    return {
        "status": status,
        "commonLabels": {},
        "alerts": [{"status": status, "labels": one, "startsAt": since} for one in labels],
    }


@with_database
async def test_each_firing_of_an_alert_launches_once_however_it_is_grouped(db_harness):
    declared = [
        {"name": "targets", "type": "list", "as": "hosts", "optional": True},
        {"name": "disk", "type": "integer"},
    ]
    taken = {"targets": "/commonLabels/host", "disk": "/alerts/0/labels/disk"}
    async with listening(db_harness, template("Alertmanager", declared, parameters=taken)) as hook:
        deliveries = [
            group("a1"),
            group("a1"),
            group("a1", "b1", "c1", "c2"),
            group("c1", "a1"),
            group("a1", status="resolved"),
        ]
        assert [(await hook.post(one))[0] for one in [*deliveries, group("a1", since="2")]] == [
            201,
            200,
            201,
            200,
            200,
            201,
        ]
        assert [(one["targets"], one["disk"]) for one in hook.created] == [
            (["a"], 1),
            (["b", "c"], 1),
            (["c"], 2),
            (["a"], 1),
        ]
        no_host = {"alerts": [{"status": "firing", "labels": {"disk": "1"}, "startsAt": "1"}]}
        assert [(await hook.post(one))[0] for one in (no_host, {"alerts": [1]}, [])] == [422, 400, 400]


@with_database
async def test_no_alert_is_lost_to_a_limit_or_to_a_delivery_that_failed(db_harness):
    declared = [{"name": "targets", "type": "list", "as": "hosts", "max": 2}]
    async with listening(
        db_harness, template("Alertmanager", declared, parameters={"targets": "/commonLabels/host"})
    ) as hook:
        hook.cluster.answers = API_SERVER_AWAY
        assert (await hook.post(group("x1", "y1")))[0] == 503
        hook.cluster.answers = {}
        for delivery in (group("x1"), group("x1", "y1"), group("a1", "b1", "c1")):
            assert (await hook.post(delivery))[0] == 201
        assert [one["targets"] for one in hook.created] == [["x"], ["y"], ["a"], ["b", "c"]]


@with_database
async def test_a_token_takes_json_a_form_or_nothing_and_keeps_a_secret_encrypted(db_harness):
    declared = [{"name": "ticket", "default": "none"}, {"name": "pin", "type": "secret", "optional": True}]
    async with listening(
        db_harness, template("Token", declared, parameters={"ticket": "/a~1b", "pin": "/pin"})
    ) as hook:
        as_curl = BEARER | {"Content-Type": "application/x-www-form-urlencoded"}
        basic = {"Authorization": aiohttp.encode_basic_auth("anyone", TOKEN)}
        for body, headers in (
            (b"", basic),
            (b"", BEARER),
            (b"a%2Fb=x+y", as_curl),
            (b'\xef\xbb\xbf{"a/b": 42}\r\n', as_curl),
        ):
            assert (await hook.post(body, headers))[0] == 201
        assert hook.created == [None, None, {"ticket": "x y"}, {"ticket": "42"}]
        keyed = BEARER | {"Idempotency-Key": "one"}
        (_, first), again = (
            await hook.post({"pin": "secret-word"}, keyed),
            await hook.post({"pin": "secret-word"}, keyed),
        )
        assert again[0] == 200 and hook.headers["Location"] == f"/hooks/a/t/it/{first['launch']}"
        place = ParameterScope("a", first["launch"], "webhook:it", "pin")
        assert TemplateKey(CIPHER, "a", "t").decrypt(hook.created[-1]["pin"], place) == "secret-word"


@with_database
async def test_past_its_rate_a_hook_answers_429_and_loses_no_delivery(db_harness):
    async with listening(db_harness, template("GitHub", launchesPerMinute=3, **ON_MAIN)) as hook:
        pushes = [PUSH | {"after": str(number)} for number in range(5)]
        assert [(await hook.post(one, signed("GitHub")))[0] for one in [*pushes, pushes[0], pushes[4]]] == [201] * 3 + [
            429,
            429,
            200,
            429,
        ]
        assert 0 < int(hook.headers["Retry-After"]) <= 60
        await db_harness.db.rows("UPDATE delivery SET at = at - interval '1 minute'")
        assert (await hook.post(pushes[4], signed("GitHub")))[0] == 201


@given(st.lists(st.tuples(*[st.lists(st.sampled_from("abc"), min_size=1, max_size=2)] * 3), max_size=8))
def test_joined_alerts_run_exactly_the_combinations_that_were_asked_for(alerts):
    def combinations(launches):
        return {one for values in launches for one in itertools.product(*values.values())}

    found = {str(key): dict(zip("xyz", lists, strict=True)) for key, lists in enumerate(alerts)}
    groups = matching.group_for_launches(found)
    assert sorted(itertools.chain(*groups)) == sorted(found)
    assert combinations(matching.merge_values(found[key] for key in keys) for keys in groups) == combinations(
        found.values()
    )


@with_database
async def test_alerts_are_joined_only_if_they_differ_in_one_parameter_and_are_retried_past_the_rate(db_harness):
    declared = [{"name": "hosts", "type": "list", "as": "hosts"}, {"name": "disks", "type": "list"}]
    taken = {"hosts": "/commonLabels/host", "disks": "/commonLabels/disk"}
    async with listening(db_harness, template("Alertmanager", declared, parameters=taken, launchesPerMinute=3)) as hook:
        assert (await hook.post(group("a1", "b2", "c1", "d3", "d4")))[0] == 201
        assert [(one["hosts"], one["disks"]) for one in hook.created] == [
            (["a", "c"], ["1"]),
            (["b"], ["2"]),
            (["d"], ["3", "4"]),
        ]
        assert (await hook.post(group("e5")))[0] == 503 and "Retry-After" in hook.headers


@with_database
async def test_a_push_that_deletes_launches_only_if_that_is_asked_for(db_harness):
    for kind, zeros in (("GitHub", "0" * 40), ("GitLab", "0" * 40), ("Gitea", "0" * 64)):
        push = PUSH | {"after": zeros, "by": kind} | ({"deleted": True} if kind == "GitHub" else {})
        for number, (match, launches) in enumerate(
            (({}, False), ({"/after": ["*"]}, False), ({"/deleted": [True]}, True), ({"/after": [zeros]}, True))
        ):
            async with listening(db_harness, template(kind, **ON_MAIN | {"match": match})) as hook:
                _, answer = await hook.post(push | {"number": number}, signed(kind))
                assert (bool(hook.created), "deletes a branch" in answer["message"]) == (launches, not launches)


@with_database
async def test_match_takes_patterns_and_numbers_as_they_are_written(db_harness):
    for allowed, taken, passed_over in (
        (
            "refs/tags/v*",
            ['"refs/tags/v1.2"', '"refs/tags/v1/rc"'],
            ['"refs/heads/refs/tags/v1"', '"refs/tags/V1"', "{}"],
        ),
        ("v[0-9].?", ['"v1.2"'], ['"va.2"', '"v1.23"']),
        ("dependabot[bot]", ['"dependabot[bot]"'], ['"dependabotb"']),
        ("v[12]", ['"v1"'], ['"v3"']),
        ("1.10", ["1.10", '"1.10"'], ["1.1"]),
        (0.5, ["0.5", "0.50", '"0.5"'], ["5"]),
        (1, ["1", "1.0", '"1"'], ["true"]),
    ):
        async with listening(db_harness, template("Token", [], match={"/it": [allowed]})) as hook:
            statuses = [(await hook.post(b'{"it": %s}' % text.encode()))[0] for text in (*taken, *passed_over)]
            assert statuses == [201] * len(taken) + [200] * len(passed_over), allowed


@with_database
async def test_an_idempotency_key_with_another_body_is_an_error(db_harness):
    async with listening(db_harness, template("Token", match={"/go": [True]}, parameters={"version": "/v"})) as hook:
        keyed = BEARER | {"Idempotency-Key": "one"}
        assert (await hook.post(b'{"go": true, "v": 1.10}', keyed))[0] == 201
        assert (await hook.post(b'{"v":1.10,"go":true}', keyed))[0] == 200
        for other in ({"go": True, "v": 1.1}, {"go": True}, {"go": False}):
            status, answer = await hook.post(other, keyed)
            assert status == 422 and "used before with another body" in answer["message"]
        assert hook.created == [{"version": "1.10"}]

        keyed = BEARER | {"Idempotency-Key": "raced"}
        statuses = [one[0] for one in await asyncio.gather(*(hook.post({"go": True, "v": n}, keyed) for n in range(4)))]
        assert sorted(statuses) == [201, 422, 422, 422] and hook.created[1:] == [{"version": str(statuses.index(201))}]
        await db_harness.db.rows("UPDATE delivery SET body_digest = NULL")  # The last release stored no digest.
        assert (await hook.post({"go": True, "v": statuses.index(201)}, keyed))[0] == 200


@with_database
async def test_gitea_signs_the_json_inside_its_form(db_harness):
    payload = json.dumps(PUSH | {"after": "a+b =é%41 "}, ensure_ascii=False, indent=2).encode()
    headers, form = signed("Gitea")(payload), urlencode({"payload": payload}).encode()
    async with listening(db_harness, template("Gitea", **ON_MAIN)) as hook:
        as_form = headers | {"Content-Type": "application/x-www-form-urlencoded"}
        sent = ((form, as_form), (payload, headers), (form.replace(b"+", b"%20"), as_form), (form + b"&a=b", as_form))
        assert [(await hook.post(*one))[0] for one in sent] == [201, 200, 200, 401]
        assert hook.created == [{"version": "a+b =é%41 "}]


@with_database
async def test_gitlab_gets_200_for_a_refusal_which_becomes_an_event(db_harness):
    async with listening(db_harness, template("GitLab", launchesPerMinute=1, **ON_MAIN)) as hook:
        assert (await hook.post(PUSH, signed("GitLab")))[0] == 201
        refused = {"not JSON": b"{", "nothing at /after": PUSH | {"after": None}, "this minute": PUSH | {"after": "b"}}
        for words, body in refused.items():
            status, answer = await hook.post(body, signed("GitLab"))
            assert status == 200 and words in answer["message"] and words in hook.cluster.events[-1]["message"]
        assert len(hook.created) == 1


@with_database
async def test_a_template_that_lacks_a_secret_is_launched_and_its_parameters_are_still_checked(db_harness):
    served = template("Token", [{"name": "version", "choices": ["a"]}], parameters={"version": "/v"})
    served.body["status"]["conditions"][0] |= {"status": "False", "reason": "SecretMissing"}
    async with listening(db_harness, served) as hook:
        assert [(await hook.post({"v": version}))[0] for version in "ab"] == [201, 422]


@pytest.mark.parametrize(
    ("hook", "words"),
    [
        ({}, "gives no value to the parameter 'version'"),
        ({"parameters": {"version": "after"}}, "no JSON Pointer"),
        ({"parameters": {"version": "/after", "other": "/x"}}, "no such parameter"),
        (ON_MAIN | {"match": {"ref": ["main"]}}, "no JSON Pointer"),
        (ON_MAIN | {"match": {"/ref": []}}, "must list"),
    ],
)
def test_a_wrong_webhook_is_named_before_any_delivery(hook, words):
    with pytest.raises(PermanentError, match=words):
        validation.check(template("GitHub", **hook), {})

"""Serves AWX's launch API in the test's own process, from a MemoryCluster in which the test plays the operator."""

import asyncio
import copy
import json
from collections import Counter
from types import SimpleNamespace

from aiohttp import DummyCookieJar, web
from aiohttp.test_utils import TestClient, TestServer
from joserfc import jwt
from joserfc.jwk import ECKey

from tests.support.database import resource
from tests.support.memory_cluster import LOG, LONG_AGO, MemoryCluster, state
from tests.support.templates import JOB
from troupe_core.api.history import History
from troupe_core.api.launch import Launch, LaunchStatus
from troupe_core.api.template import Template
from troupe_core.kube.client import ApiError, path, path_of
from troupe_web.app import MAX_BODY_BYTES
from troupe_web.cluster_cache import ClusterCache
from troupe_web.console.awx_api.backend import Backend
from troupe_web.console.awx_api.server import AwxApi

SIGNING_KEY = ECKey.generate_key()
CONFIG_MAP = path("configmaps", "a", "console")


def event(stdout, kind="verbose", **fields):
    """Returns one of the operator's events, less its number."""
    return {
        "at": LONG_AGO,
        "kind": kind,
        "host": None,
        "task": None,
        "failed": False,
        "changed": False,
        "stdout": stdout,
    } | fields


def ran(name, phase="Succeeded", **more):
    """Returns the status of a step whose Job has the step's name as its uid."""
    job = {"job": name, "uid": name, "log": LOG, "startTime": LONG_AGO}
    return {"name": name, "template": f"template-of-{name}", "phase": phase, "reason": phase} | job | more


def waiting(name, **more):
    """Returns the status of a step that waits for approval."""
    return {
        "name": name,
        "reason": "WaitingForApproval",
        "approval": {"count": 1, "openTime": LONG_AGO, "deadline": LONG_AGO},
    } | more


class ApiCluster(MemoryCluster):
    """Adds what the API needs: tokens, RBAC for each account, watches of whole kinds, conflicts and the archive."""

    def __init__(self):
        super().__init__()
        self.accounts, self.rights, self.calls = {}, {}, Counter()
        self.archive, self.outputs, self.unfinished_outputs = {}, {}, set()
        self.events_per_page, self.watches = 2000, []
        metadata = {"namespace": "a", "name": "console", "resourceVersion": "1"}
        self.objects[CONFIG_MAP] = {"kind": "ConfigMap", "metadata": metadata}
        self.put(History, "default", {"log": LOG})

    def token(self, name, *templates, verb="launch", namespace="a", launches=("get", "patch", "create")):
        """Returns a token with the rights that `troupe token create` gives."""
        user = f"system:serviceaccount:{namespace}:{name}"
        self.rights[user] = {(namespace, one, "launches", "") for one in launches}
        self.rights[user] |= {
            (namespace, one, "templates", template) for one in ("get", verb) for template in templates
        }
        self.accounts[token := jwt.encode({"alg": "ES256"}, {"sub": user}, SIGNING_KEY)] = user
        return token

    def template(self, name, *parameters, namespace="a", annotations=None, status=None, **spec):
        spec = ({} if "steps" in spec else {"job": JOB | spec.pop("job", {})}) | spec
        annotations = {f"awx.troupe.run/{key}": str(value) for key, value in (annotations or {}).items()}
        made = resource(Template, name, namespace, annotations, parameters=list(parameters), **spec)
        return self.add(made, state() | (status or {})).body

    def launch_of(self, job):
        return next(body for key, body in self.objects.items() if key.endswith(f"/launches/awx.{job['id']}"))

    def advance(self, job, phase, *steps, **status):
        times = {"startTime": LONG_AGO} | (
            {} if phase in ("Pending", "Running") else {"completionTime": "2026-01-01T00:00:09Z"}
        )
        self.launch_of(job)["status"] = {"phase": phase, "steps": list(steps)} | times | status

    def move_to_archive(self, job):
        body = self.objects.pop(path_of(self.launch_of(job)))
        status = LaunchStatus.model_validate(body["status"]).as_archived().wire()
        self.archive[body["metadata"]["name"]] = body | {"status": status}

    async def call(self, method, url_path, /, body=None, *, query=None, **options):
        *_, owner, last = url_path.split("/")
        self.calls[last] += 1
        await asyncio.sleep(0)
        if any(url_path.endswith(ending) for expected, ending in self.answers if expected == method):
            return await super().call(method, url_path, body, query=query)
        if last == "tokenreviews":
            user = self.accounts.get(body["spec"]["token"])
            return {"status": {"authenticated": True, "user": {"username": user}} if user else {}}
        if last == "subjectaccessreviews":
            asked = (body["spec"]["resourceAttributes"][key] for key in ("namespace", "verb", "resource", "name"))
            return {"status": {"allowed": tuple(asked) in self.rights.get(body["spec"]["user"], ())}}
        if last == "jwks":
            return {"keys": [SIGNING_KEY.as_dict(private=False)]}
        if "/proxy/" in url_path and last in ("events", "launches") and not self.is_operator_down:
            return (
                self._read_events(owner, int(query["after"]))
                if last == "events"
                else {"found": self.archive.get(query["name"])}
            )
        if (method, url_path) == ("PATCH", CONFIG_MAP):
            if (version := body["metadata"]["resourceVersion"]) != self.objects[url_path]["metadata"][
                "resourceVersion"
            ]:
                raise ApiError(409, "conflict")
            body["metadata"]["resourceVersion"] = f"{version}1"
        answer = await super().call(method, url_path, body, query=query, **options)
        if "items" in answer:
            answer["metadata"]["resourceVersion"] = json.dumps([path_of(one) for one in answer["items"]])
        return answer

    def _read_events(self, uid, after):
        everything = self.outputs.get(uid, [])
        page = [
            one | {"number": number}
            for number, one in enumerate(everything[after : after + self.events_per_page], after + 1)
        ]
        return {
            "events": page,
            "next": after + len(page),
            "last": len(everything),
            "final": uid not in self.unfinished_outputs,
        }

    async def watch(self, url_path, query):
        """Reports every object again each time that `Replica.catch_up` wakes it."""
        self.watches.append(woken := asyncio.Event())
        known = {key: self.objects.get(key) for key in json.loads(query["resourceVersion"])}
        while True:
            await woken.wait()
            woken.clear()
            listed = await super().call("GET", url_path, query=query)
            before, known = known, {path_of(body): body for body in listed["items"]}
            for change, bodies in (
                ("DELETED", [before[key] for key in before.keys() - known.keys()]),
                ("MODIFIED", known.values()),
            ):
                for body in bodies:
                    yield {"type": change, "object": copy.deepcopy(body)}


class Replica:
    """One replica of the API, and a client for it. Its mirrors catch up before each call, unless `lags` is set."""

    def __init__(self, cluster, runner, scopes=("a", "b"), proxies=()):
        self.cluster, self.run, self.lags, self.token = cluster, runner.run, False, None
        self.run(self._start(list(scopes), list(proxies)))

    async def _start(self, scopes, proxies):
        first_watch = len(self.cluster.watches)
        self._cache = ClusterCache(self.cluster, scopes, str)
        self.backend = Backend(self._cache, "console", proxies)
        AwxApi(self._cache, self.backend).attach(app := web.Application(client_max_size=MAX_BODY_BYTES))
        self.client = TestClient(TestServer(app), cookie_jar=DummyCookieJar())
        await self.client.start_server()
        await self.backend.wait_until_ready()
        self._watches = self.cluster.watches[first_watch:]

    def close(self):
        for close in (self.client.close, self.backend.close, self._cache.close):
            self.run(close())

    async def catch_up(self):
        for woken in [] if self.lags else self._watches:
            woken.set()
        await asyncio.sleep(0)

    async def send(self, method, where, body=None, *, token=None, headers=None, **options):
        await self.catch_up()
        token = self.token if token is None else token
        headers = ({"Authorization": f"Bearer {token}"} if token else {}) | (headers or {})
        url = where if str(where).startswith("/") else f"/api/v2/{where}"
        async with self.client.request(method, url, json=body, headers=headers, **options) as response:
            text = (await response.read()).decode()
        parsed = json.loads(text) if text and response.content_type == "application/json" else None
        return SimpleNamespace(status=response.status, text=text, json=parsed, headers=response.headers)

    def call(self, *arguments, **options):
        return self.run(self.send(*arguments, **options))

    def get(self, where, **options):
        answer = self.call("GET", where, **options)
        assert answer.status == 200, answer.text
        return answer.text if answer.json is None else answer.json

    def names(self, where, **options):
        return [one["name"] for one in self.get(where, **options)["results"]]

    def try_launch(self, name, token=None, **body):
        (template,) = self.get(f"unified_job_templates/?name={name}", token=token)["results"]
        return self.call("POST", template["related"]["launch"], body, token=token)

    def launch(self, name, token=None, **body):
        answer = self.try_launch(name, token, **body)
        assert answer.status == 201, answer.text
        return answer.json

    def refusal(self, name, **body):
        """Returns the reason why a launch is refused, which must not have created a Launch."""
        before, answer = len(self.cluster.stored(Launch)), self.try_launch(name, **body)
        assert (answer.status, len(self.cluster.stored(Launch))) == (400, before), answer.text
        return answer.json["detail"]

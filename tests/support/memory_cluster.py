"""Stands in for the API server, and for the operator's log port behind it, in tests that start no server."""

import copy
import re
from uuid import uuid4

from tests.support.database import resource
from troupe_core import API_VERSION
from troupe_core.kube.client import ApiError, Kube, path, path_of, plural_of
from troupe_core.kube.policy import ANSWER

LOG = {"service": "troupe", "namespace": "ops", "key": "k"}
LONG_AGO = "2026-01-01T00:00:00Z"
RESOURCE_PATH = re.compile(r"/apis?/(?:[^/]+/)?v1\w*(?:/namespaces/([^/]+))?/(\w+)(?:/([^/]+))?(?:/status)?")


def state(reason="Ready", message="fine", condition="Ready", **status):
    """Returns the status of a resource that the operator has seen."""
    shown = {"type": condition, "status": "True", "reason": reason, "message": message, "lastTransitionTime": LONG_AGO}
    return {"observedGeneration": 1, "conditions": [shown], **status}


def host_list(hosts, groups=None, **more):
    """Returns the log port's answer about the hosts of an Inventory or a Template."""
    listed = {"hosts": hosts, "groups": groups or {}, "version": "1", "refresh_time": LONG_AGO}
    return listed | {"refreshing": False, "error": None} | more


def _merge(body, change):
    """Applies a JSON merge patch in place."""
    for key, value in change.items():
        if value is None:
            body.pop(key, None)
        elif isinstance(value, dict):
            _merge(body.setdefault(key, {}), value)
        else:
            body[key] = value


class MemoryCluster(Kube):
    """The real client, whose requests go to a dict. It has the namespace `a`, and the admission policy."""

    def __init__(self, user="sam"):
        self.server, self.namespace, self.user = "https://cluster.example", "a", user
        self.objects = {path("namespaces", None, "a"): {"metadata": {"creationTimestamp": "2025-01-01T00:00:00Z"}}}
        self.events, self.created, self.patches = [], [], []
        self.has_policy, self.is_operator_down = True, False
        self.allows = lambda verb, plural, name: True
        self.named_in_roles = []
        self.refuses = lambda method, body: False
        self.answers = {}
        """What a request gets, by its method and the end of its path: a body, an error, or a function of its body."""
        # With these three, a test plays the operator. A watch reports its object with each of the `updates` in turn.
        self.read_log_port, self.after_patch, self.updates = None, lambda body: None, []

    def add(self, one, status=None, **metadata):
        """Stores a resource with these additions to its status and metadata. The result's `body` is the stored one."""
        body = one.body | {"apiVersion": API_VERSION, "kind": one.kind, "metadata": one.body["metadata"] | metadata}
        body = copy.deepcopy(body | {"status": body.get("status", {}) | (status or {})})
        self.objects[path_of(body)] = body
        return type(one)(body)

    def put(self, kind, name, status=None, metadata=None, **spec):
        """Builds and stores a resource, and returns the stored body."""
        return self.add(resource(kind, name, **spec), status, **metadata or {}).body

    def stored(self, kind):
        return [kind(copy.deepcopy(body)) for body in self.objects.values() if body.get("kind") == kind.kind]

    def deny(self, *rights):
        """Allows everything but these rights, each written like `create jobs`."""
        self.allows = lambda verb, plural, name: f"{verb} {plural}" not in rights

    async def close(self):
        pass

    async def call(self, method, url_path, /, body=None, *, query=None, **_):
        for (expected, ending), answer in self.answers.items():
            if method == expected and url_path.endswith(ending):
                if isinstance(answer, ApiError):
                    raise answer
                return answer(body) if callable(answer) else answer
        last = url_path.rpartition("/")[2]
        if last.startswith("selfsubject"):
            return {"status": self._review(last, body)}
        if "/proxy/" in url_path:
            return self._call_log_port(last, query)
        if query == {"dryRun": "All"}:
            if self.has_policy:
                raise ApiError(422, ANSWER)
            return body
        if self.refuses(method, body):
            raise ApiError(413, "too large")
        if not (found := RESOURCE_PATH.fullmatch(url_path)):
            raise ApiError(404, "not found")
        namespace, plural, name = found.groups("")
        verb = {"GET": "get" if name else "list", "POST": "create"}.get(method, method.lower())
        if not self.allows(verb, plural, name):
            raise ApiError(403, "forbidden")
        if verb == "create":
            return self._create(namespace, body, is_dry_run="dryRun" in (query or {}))
        if verb == "list":
            return {"metadata": {}, "items": self._list(namespace, plural, query.get("labelSelector"))}
        return self._call_object(method, url_path.removesuffix("/status"), body)

    async def watch(self, url_path, query):
        body = self.objects[f"{url_path}/{query['fieldSelector'].removeprefix('metadata.name=')}"]
        while self.updates:
            yield {"type": "MODIFIED", "object": body | self.updates.pop(0)}
        # Nothing more will happen, so the caller's wait runs out at once.
        raise TimeoutError

    def _review(self, plural, body):
        if plural == "selfsubjectreviews":
            return {"userInfo": {"username": self.user}}
        if plural == "selfsubjectrulesreviews":
            rule = {"apiGroups": ["*"], "resources": ["*"], "verbs": ["get"], "resourceNames": self.named_in_roles}
            return {"resourceRules": [rule]}
        asked = body["spec"]["resourceAttributes"]
        return {"allowed": self.allows(asked["verb"], asked["resource"], asked["name"])}

    def _call_log_port(self, part, query):
        if self.is_operator_down:
            raise ApiError(503, "no endpoints")
        return {"token": str(uuid4()), "namespace": "ops"} if part == "token" else self.read_log_port(part, query)

    def _list(self, namespace, plural, selector):
        found = []
        for key, body in self.objects.items():
            its_namespace, its_plural, _ = RESOURCE_PATH.fullmatch(key).groups("")
            labels = [f"{name}={value}" for name, value in body["metadata"].get("labels", {}).items()]
            if its_plural == plural and namespace in ("", its_namespace) and selector in (None, *labels):
                found.append(body)
        return copy.deepcopy(found)

    def _call_object(self, method, key, body):
        if (stored := self.objects.get(key)) is None:
            raise ApiError(404, "not found")
        if method == "DELETE":
            return self.objects.pop(key)
        if method == "PUT":
            stored["status"] = body["status"]
        if method == "PATCH":
            _merge(stored, body)
            if "spec" in body:
                self.patches.append(body["spec"])
                stored["metadata"]["generation"] += 1
            self.after_patch(stored)
        return copy.deepcopy(stored)

    def _create(self, namespace, body, *, is_dry_run):
        if plural_of(body) == "events":
            self.events.append(body)
            return body
        name = body["metadata"].get("name") or f"{body['metadata']['generateName']}{len(self.created) + 1}"
        added = {"namespace": namespace, "name": name, "uid": str(uuid4()), "generation": 1, "resourceVersion": "1"}
        body = body | {"metadata": body["metadata"] | added | {"creationTimestamp": LONG_AGO}}
        if path_of(body) in self.objects:
            raise ApiError(409, "already exists")
        if not is_dry_run:
            self.objects[path_of(body)] = body
            self.created.append(body)
        return copy.deepcopy(body)

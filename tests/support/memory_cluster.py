"""Stands in for the API server, for tests that run one of the operator's controllers in their own process."""

import copy
from uuid import uuid4

from troupe_core import API_VERSION
from troupe_core.kube.client import ApiError, Kube, path, path_of, plural_of
from troupe_core.kube.policy import ANSWER


def _merged(old, change):
    if not isinstance(change, dict):
        return change
    old = old or {}
    return {key: _merged(old.get(key), value) for key, value in change.items() if value is not None} | {
        key: value for key, value in old.items() if key not in change
    }


class MemoryCluster(Kube):
    """The real client, whose requests go to a dict. It has the namespace `a`, and the admission policy."""

    def __init__(self):
        self.objects = {path("namespaces", None, "a"): {"metadata": {"creationTimestamp": "2025-01-01T00:00:00Z"}}}
        self.events, self.has_policy = [], True
        self.refuses = lambda _method, _body: False

    def add(self, one, status=None, **metadata):
        """Stores a resource, with this status and these further fields of its metadata, and returns it."""
        body = one.body | {"apiVersion": API_VERSION, "kind": one.kind, "metadata": one.body["metadata"] | metadata}
        body["status"] = status or body["status"]
        self.objects[path_of(body)] = copy.deepcopy(body)
        return type(one)(body)

    def stored(self, kind):
        return [kind(copy.deepcopy(body)) for body in self.objects.values() if body.get("kind") == kind.kind]

    async def list_items(self, url_path, selector=None):
        for key, body in list(self.objects.items()):
            labels = [f"{name}={value}" for name, value in body["metadata"].get("labels", {}).items()]
            if key.startswith(f"{url_path}/") and selector in (None, *labels):
                yield copy.deepcopy(body)

    async def call(self, method, url_path, /, body=None, *, query=None, **_):
        if query == {"dryRun": "All"}:
            if self.has_policy:
                raise ApiError(422, ANSWER)
            return body
        if self.refuses(method, body):
            raise ApiError(413, "too large")
        if method == "POST":
            return self._create(body)
        key = url_path.removesuffix("/status")
        if key not in self.objects:
            raise ApiError(404, "not found")
        if method == "DELETE":
            return self.objects.pop(key)
        if method == "PUT":
            self.objects[key]["status"] = body["status"]
        if method == "PATCH":
            self.objects[key] = _merged(self.objects[key], body)
        return copy.deepcopy(self.objects[key])

    def _create(self, body):
        if plural_of(body) == "events":
            self.events.append(body)
            return body
        if path_of(body) in self.objects:
            raise ApiError(409, "already exists")
        added = {"uid": str(uuid4()), "generation": 1, "resourceVersion": "1"}
        added["creationTimestamp"] = "2026-01-01T00:00:00Z"
        self.objects[path_of(body)] = body | {"metadata": body["metadata"] | added}
        return copy.deepcopy(self.objects[path_of(body)])

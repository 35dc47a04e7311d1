"""Runs the `troupe` command against objects in memory, in place of the API server and the operator's log port."""

import copy
import io
import logging
import re

from click.testing import CliRunner

from troupe_cli.main import troupe
from troupe_core import API_VERSION
from troupe_core.client import log_port
from troupe_core.client.log_tokens import LogTokens
from troupe_core.kube.client import ApiError, Kube, path, path_of

LOG = {"service": "logs", "namespace": "troupe", "key": ""}


class Keyboard(io.BytesIO):
    def isatty(self):
        return True


def rows(text):
    """Returns the cells of each line of a table."""
    return [re.split(r" {3,}", line) for line in text.splitlines()]


class CannedCluster(Kube):
    """Holds the namespace `a`, as the user `kim` sees it."""

    def __init__(self, monkeypatch):
        self.namespace, self.user, self.objects, self.patches = "a", "kim", {}, []
        self.may = lambda verb, name: True
        self.roles_name = []
        self.read_log_port = None
        # The test plays the operator: `on_patch` may change the patched body, and `updates` is what a watch reports.
        self.on_patch, self.updates = lambda body: None, []

        async def connect(*_):
            return self

        async def get_token(*_, **__):
            return "token"

        async def call_log_port(kube, access, subpath, query, headers):
            return self.read_log_port(subpath, query)

        monkeypatch.setattr(Kube, "connect", connect)
        monkeypatch.setattr(LogTokens, "_get_token", get_token)
        monkeypatch.setattr(log_port, "call", call_log_port)
        # The command turns logging off for the whole process, and other tests need it.
        monkeypatch.setattr(logging, "disable", lambda level: None)

    def add(self, one, **status):
        """Stores a resource with these additions to its status, and returns the stored body."""
        body = one.body | {"apiVersion": API_VERSION, "kind": one.kind, "status": one.body["status"] | status}
        self.objects[path_of(body)] = body
        return body

    def run(self, *arguments, typed=None):
        """Runs the command. With `typed`, its input is a terminal on which the user types that."""
        keyboard = None if typed is None else Keyboard(typed.encode())
        return CliRunner().invoke(troupe, arguments, input=keyboard, catch_exceptions=False)

    def refusal(self, *arguments, typed=None):
        """Runs a command that must fail without a change to any object, and returns what it has said."""
        result = self.run(*arguments, typed=typed)
        assert result.exit_code and not self.patches, result.output
        return result.stderr

    async def close(self):
        pass

    async def call(self, method, url_path, /, body=None, **_):
        match url_path.rpartition("/")[2]:
            case "selfsubjectreviews":
                return {"status": {"userInfo": {"username": self.user}}}
            case "selfsubjectaccessreviews":
                asked = body["spec"]["resourceAttributes"]
                return {"status": {"allowed": self.may(asked["verb"], asked["name"])}}
            case "selfsubjectrulesreviews":
                rule = {"apiGroups": ["*"], "resources": ["*"], "verbs": ["get"], "resourceNames": self.roles_name}
                return {"status": {"resourceRules": [rule]}}
            case "templates" | "launches" as plural:
                if not self.may("list", ""):
                    raise ApiError(403, "forbidden")
                items = [one for key, one in self.objects.items() if key.startswith(path(plural, "a"))]
                return {"metadata": {}, "items": copy.deepcopy(items)}
            case name if not self.may(method.lower(), name):
                raise ApiError(403, "forbidden")
        if url_path not in self.objects:
            raise ApiError(404, "not found")
        if method == "DELETE":
            return self.objects.pop(url_path)
        stored = self.objects[url_path]
        if method == "PATCH":
            self.patches.append(body["spec"])
            stored["spec"] |= body["spec"]
            stored["metadata"]["generation"] += 1
            self.on_patch(stored)
        return copy.deepcopy(stored)

    async def watch(self, url_path, query):
        while self.updates:
            yield {"type": "MODIFIED", "object": self.updates.pop(0)}
        # Nothing more will happen, so the command's wait runs out at once.
        raise TimeoutError

"""Lets all users of a local cluster create LogRequests, as the chart does. Reading a Launch's output needs that."""

from hack.console import bind_role
from hack.kubernetes import Api
from troupe_core import GROUP
from troupe_core.api.log_request import LogRequest


def allow(api: Api, namespace: str) -> None:
    rule = {"apiGroups": [GROUP], "resources": [LogRequest.plural], "verbs": ["create"]}
    bind_role(api, namespace, {"kind": "Group", "name": "system:authenticated"}, [rule])

"""Gives a local cluster the right that the chart binds in the operator's namespace."""

from hack.console import bind
from hack.kubernetes import Api
from troupe_core import GROUP
from troupe_core.api.log_request import LogRequest


def allow(api: Api, namespace: str) -> None:
    rule = {"apiGroups": [GROUP], "resources": [LogRequest.plural], "verbs": ["create"]}
    bind(api, namespace, {"kind": "Group", "name": "system:authenticated"}, [rule])

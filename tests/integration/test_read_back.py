"""The API server must store the CRDs and the chart's objects as they are written.

Otherwise Helm 4 conflicts with kubectl over the same manifest, and GitOps tools report a difference for ever.
"""

import json

import pytest
import yaml

from hack.kubernetes import collection_of
from tests.support.release import CHART, output
from troupe_core.api import crds

EVERYTHING = {
    "runners": {
        "out": {"mode": "outbound", "sourcesFrom": "default", "autoscaling": {"maxReplicas": 2}},
        "in": {"mode": "inbound", "env": [{"name": "NOTE", "value": "a"}]},
        "team": {"namespace": "default"},
    },
    "webhooks": {"enabled": True, "ingress": {"host": "hooks.example", "tlsSecret": "tls"}},
    "console": {
        "enabled": True,
        "url": "https://troupe.example",
        "oidc": {"issuer": "https://id.example", "clientId": "troupe", "secretName": "oidc", "caSecret": "ca"},
        "ingress": {"enabled": True},
    },
    "networkPolicy": {"extraIngress": {part: [{"ports": [{"port": 4191}]}] for part in ("operator", "rte")}},
    "monitoring": {"dashboard": True},
}


def differences(written, stored, managed, where):
    """`managed` is from managedFields. It has no entries below a value that server-side apply compares as a whole."""
    if not managed.keys() - {"."}:
        if written != stored and not (written == {} and isinstance(stored, dict)):
            yield f"{where}: {written!r} is stored as {stored!r}"
    elif isinstance(written, dict):
        for name in written.keys() - {"apiVersion", "kind"}:
            yield from differences(written[name], stored.get(name), managed.get(f"f:{name}", {}), f"{where}.{name}")
    else:
        keys = {entry: json.loads(entry[2:]) for entry in managed if entry.startswith("k:")}
        for number, (one, other) in enumerate(zip(written, stored, strict=True)):
            entry = next((entry for entry, key in keys.items() if key.items() <= other.items()), None)
            yield from differences(one, other, managed.get(entry, {}), f"{where}[{number}]")


@pytest.mark.parametrize("definition", crds.definitions(), ids=lambda one: one["spec"]["names"]["kind"])
def test_a_crd_is_stored_as_it_is_written(servers, definition):
    stored = servers.api.get(f"{collection_of(definition)}/{definition['metadata']['name']}")
    assert stored["spec"]["versions"] == definition["spec"]["versions"]
    assert stored["spec"]["names"].items() >= definition["spec"]["names"].items()


@pytest.mark.parametrize(
    "values",
    [
        pytest.param({"watchNamespaces": "*"}, id="all namespaces", marks=pytest.mark.endurance),
        pytest.param(EVERYTHING, id="every part", marks=pytest.mark.long),
    ],
)
def test_each_object_of_the_chart_is_stored_as_it_is_written(stack, values):
    text = output("helm", "template", "troupe", CHART, "-n", stack.namespace, "-f", "-", input=json.dumps(values))
    found = []
    for written in filter(None, yaml.safe_load_all(text)):
        stored = stack.api.apply(written, "gitops", dryRun="All", force="true")
        (managed,) = (one["fieldsV1"] for one in stored["metadata"]["managedFields"] if one["manager"] == "gitops")
        found += differences(written, stored, managed, f"{written['kind']}/{written['metadata']['name']}")
    assert not found, "\n".join(found)

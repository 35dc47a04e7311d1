"""Tests what the Helm chart renders, and the alert rules."""

import functools
import json
import re
import subprocess

import pytest
import yaml

from hack import tools
from hack.kubernetes import ROOT
from tests.support.release import CHART, output
from troupe_core.api import crds
from troupe_web.console.settings import ConsoleSettings


# Helm takes over a second to start where it runs under qemu, so the tests share what it renders.
@functools.cache
def render(*values, release="troupe", namespace="ops"):
    text = output("helm", "template", release, CHART, "-n", namespace, *(f"--set={value}" for value in values))
    return {
        (item["kind"], item["metadata"]["name"], item["metadata"].get("namespace")): item
        for item in yaml.load_all(text, yaml.CSafeLoader)
        if item
    }


def pod(rendered, name):
    return rendered["Deployment", name, "ops"]["spec"]["template"]["spec"]


def tcp(port):
    return {"port": port, "protocol": "TCP"}


def env(rendered, name):
    return {
        variable["name"]: variable.get("value") or variable["valueFrom"]["secretKeyRef"]
        for variable in pod(rendered, name)["containers"][0]["env"]
    }


def test_the_defaults_render_the_same_every_time_and_hold_no_secret():
    rendered = render()
    assert rendered == render.__wrapped__() and "Secret" not in {kind for kind, _, _ in rendered}
    assert rendered["Deployment", "troupe-rte-default", "ops"]["spec"]["replicas"] == 2
    assert env(rendered, "troupe-operator")["LEDGER_SIZE"] == "7.000Gi"
    rte = pod(rendered, "troupe-rte-default")
    assert rte["automountServiceAccountToken"] is False and rte["terminationGracePeriodSeconds"] > 6 * 3600
    rules = [
        rule
        for (kind, name, _), role in rendered.items()
        if kind.endswith("Role") and "operator" in name
        for rule in role["rules"]
    ]
    assert [rule["verbs"] for rule in rules if "secrets" in rule["resources"]] == [["get"]]
    asking = {"apiGroups": ["troupe.run"], "resources": ["logrequests"], "verbs": ["create"]}
    assert asking in rendered["Role", "troupe-logs", "ops"]["rules"]


def test_pools_namespaces_an_external_database_and_monitoring():
    rendered = render(
        "runners.default=null,runners.big.image=registry.example/ee:2,runners.big.maxJobs=0,runners.big.nodeSelector.size=big",
        "runners.idle.replicas=0,runners.idle.serviceAccount.name=mine,runners.auto.autoscaling.maxReplicas=4",
        "watchNamespaces={a,b},externalDatabase.secretName=db,existingSecret=mine,operator.queueMinutes=0.5",
        "monitoring.podMonitor=true,monitoring.prometheusRule=true,monitoring.dashboard=true",
    )
    assert {name for kind, name, _ in rendered if kind == "Runner"} == {"big", "idle", "auto"}
    assert {namespace for _, name, namespace in rendered if name == "ops:troupe-operator"} == {"a", "b", "ops"}
    assert {kind for kind, _, _ in rendered} & {"StatefulSet", "PodMonitor", "PrometheusRule"} == {
        "PodMonitor",
        "PrometheusRule",
    }
    big = pod(rendered, "troupe-rte-big")
    assert (big["containers"][0]["image"], big["nodeSelector"]) == ("registry.example/ee:2", {"size": "big"})
    assert env(rendered, "troupe-rte-big")["RTE_MAX_JOBS"] == "0"
    assert env(rendered, "troupe-rte-big")["RTE_TOKEN"] == {"name": "mine", "key": "RTE_TOKEN"}
    assert env(rendered, "troupe-operator")["DATABASE_URL"] == {"name": "db", "key": "DATABASE_URL"}
    assert "LEDGER_SIZE" not in env(rendered, "troupe-operator")
    assert env(rendered, "troupe-operator")["RTE_QUEUE_MINUTES"] == "0.5"
    assert rendered["Deployment", "troupe-rte-idle", "ops"]["spec"]["replicas"] == 0
    assert pod(rendered, "troupe-rte-idle")["serviceAccountName"] == "mine"
    assert "replicas" not in rendered["Deployment", "troupe-rte-auto", "ops"]["spec"]
    assert json.loads(rendered["ConfigMap", "troupe-dashboard", "ops"]["data"]["troupe.json"])["panels"]
    assert ("ClusterRoleBinding", "ops:troupe-operator", None) in render("watchNamespaces=*")


def test_the_console_has_an_account_of_its_own_and_no_key_of_the_database():
    given = (
        "console.enabled=true,console.oidc.issuer=https://id.example,console.oidc.clientId=troupe,watchNamespaces={a}"
    )
    rendered = render(
        given, "console.url=https://ops.example:8443/troupe/,console.oidc.secretName=oidc,console.ingress.enabled=true"
    )
    settings = env(rendered, "troupe-console")
    assert settings["OIDC_CLIENT_SECRET"] == {"name": "oidc", "key": "client-secret"} and "troupe-keys" not in str(
        settings
    )
    assert {name.lower() for name in settings} - ConsoleSettings.model_fields.keys() == {"troupe_url"}
    (rule,) = rendered["Ingress", "troupe-console", "ops"]["spec"]["rules"]
    assert (rule["host"], rule["http"]["paths"][0]["path"]) == ("ops.example", "/troupe")
    assert {place for kind, name, place in rendered if (kind, name) == ("RoleBinding", "ops:troupe-console")} == {
        "a",
        "ops",
    }
    with pytest.raises(AssertionError, match="must start with https"):
        render(given, "console.url=http://ops.example")


def test_awxs_launch_api_needs_no_provider_and_is_at_the_root_of_the_host():
    rendered = render(
        "console.api.enabled=true,console.api.trustedProxies={10.0.0.0/8,fd00::/8}",
        "console.url=https://ops.example/troupe,console.ingress.enabled=true",
    )
    settings = {name.lower(): value for name, value in env(rendered, "troupe-console").items() if name != "TROUPE_URL"}
    assert not ConsoleSettings(**settings).serves_page and settings["api_trusted_proxies"] == "10.0.0.0/8,fd00::/8"
    assert "tokenreviews" in str(rendered["ClusterRole", "ops:troupe-console-reviews", None]["rules"])
    assert ("Service", "troupe-console", "ops") in rendered and not any("sign-ins" in name for _, name, _ in rendered)
    (rule,) = rendered["Ingress", "troupe-console", "ops"]["spec"]["rules"]
    assert [one["path"] for one in rule["http"]["paths"]] == ["/troupe", "/api"]


def test_an_rte_alone_gets_no_database_and_no_cluster_rights():
    rendered = render("operator.enabled=false,runners.dmz.mode=outbound,remote.appUrl=https://troupe.example:8443")
    lasting = {
        kind for (kind, _, _), item in rendered.items() if "helm.sh/hook" not in item["metadata"].get("annotations", {})
    }
    assert lasting == {"Deployment", "Service", "ServiceAccount", "PodDisruptionBudget", "NetworkPolicy"}
    assert not {"DATABASE_URL", "ENCRYPTION_SECRET"} & env(rendered, "troupe-rte-dmz").keys()


def test_a_teams_pool_is_in_its_namespace_and_holds_no_key_of_the_database():
    rendered = render(
        "runners.b.namespace=team-b,runnerDefaults.allowedNamespaces={ops},existingSecret=mine",
        "runners.b-dmz.namespace=team-b,runners.b-dmz.default=false,runners.b-dmz.sourcesFrom=b",
        "runners.b-dmz.autoscaling.maxReplicas=3",
    )
    assert rendered["Runner", "b", "team-b"]["spec"] == {
        "mode": "Outbound",
        "tokenSecretRef": {"name": "troupe-rte-b", "key": "token"},
        "default": True,
        "unavailablePolicy": "Wait",
    }
    zone = rendered["Runner", "b-dmz", "team-b"]["spec"]
    assert (zone["default"], zone["pooled"], zone["sourcesFrom"]) == (False, True, {"name": "b", "namespace": "team-b"})
    assert not re.search("ENCRYPTION|DATABASE|mine", str(rendered["Deployment", "troupe-rte-b", "team-b"]))
    assert env(rendered, "troupe-operator")["WATCH_NAMESPACES"] == "ops,team-b"
    assert rendered["Role", "troupe-autoscaler", "team-b"]["rules"][0]["resourceNames"] == ["troupe-rte-b-dmz"]
    assert ("NetworkPolicy", "troupe-rte", "team-b") in rendered


def test_an_execution_environment_gets_what_is_meant_for_playbooks_and_no_secret():
    rendered = render(
        "runnerDefaults.executionEnvironment.image=registry.example/ee:4,runnerDefaults.resources.limits.memory=5Gi",
        "runnerDefaults.env[0].name=PATH,runnerDefaults.env[0].value=/own",
        "runnerDefaults.env[1].name=RTE_JOIN_TOKEN,runnerDefaults.env[1].value=private",
        "runnerDefaults.env[2].name=KEY,runnerDefaults.env[2].valueFrom.secretKeyRef.name=private",
        "runnerDefaults.volumes[0].name=data,runnerDefaults.volumeMounts[0].name=data",
        "runners.outbound.mode=outbound,runners.inbound.mode=inbound,runners.plain.executionEnvironment.image=",
        "runners.own.executionEnvironment.python=/usr/bin/python3.12,runners.own.podSecurityContext.runAsUser=7",
        "runners.own.executionEnvironment.imagePullPolicy=Always",
    )
    for name in ("default", "outbound", "inbound"):
        spec = pod(rendered, f"troupe-rte-{name}")
        (install, engine), (rte,) = spec["initContainers"], spec["containers"]
        assert (engine["image"], engine["restartPolicy"]) == ("registry.example/ee:4", "Always")
        assert install["image"] == rte["image"] == "localhost/troupe:dev" and "command" not in engine
        assert install["securityContext"] == engine["securityContext"] == rte["securityContext"]
        assert (spec["securityContext"]["runAsUser"], spec["automountServiceAccountToken"]) == (1000, False)
        assert [one["resources"]["limits"]["memory"] for one in (engine, rte)] == ["5Gi", "1Gi"]
        assert engine["env"] == [{"name": "PATH", "value": "/own"}] and "env" not in install
        assert env(rendered, f"troupe-rte-{name}").keys() & {"PATH", "KEY"} == {"KEY"}
        volumes = {volume["name"]: volume for volume in spec["volumes"]}
        mounted = [volumes[mount["name"]] for mount in engine["volumeMounts"]]
        assert [volume for volume in mounted if "emptyDir" not in volume] == [{"name": "data"}]
        assert all(mount["name"] in volumes for mount in install["volumeMounts"] + rte["volumeMounts"])
        template = rendered["Deployment", f"troupe-rte-{name}", "ops"]["spec"]["template"]
        (evictable,) = template["metadata"]["annotations"].values()
        assert evictable.split(",") == [name for name, volume in volumes.items() if "emptyDir" in volume]
    own = pod(rendered, "troupe-rte-own")
    engine = own["initContainers"][1]
    assert (engine["args"][-1], engine["imagePullPolicy"]) == ("/usr/bin/python3.12", "Always")
    assert own["securityContext"]["runAsUser"] == 7
    plain = pod(rendered, "troupe-rte-plain")
    assert "initContainers" not in plain and "runAsUser" not in plain["securityContext"]


def test_null_empties_a_value_so_that_openshift_can_assign_the_ids():
    values = yaml.safe_load((CHART / "values.yaml").read_text())
    emptied = [
        f"{part}.{key}=null"
        for part in ("operator", "bootstrap", "runnerDefaults", "postgresql", "networkPolicy", "monitoring")
        for key, value in values[part].items()
        if isinstance(value, dict | list) and key not in ("image", "storage", "service", "serviceAccount")
    ]
    emptied.remove("runnerDefaults.executionEnvironment=null")
    environment = "runnerDefaults.executionEnvironment.runAsUser=null,runners.default.executionEnvironment.image=ee"
    rendered = render(*emptied, environment, "watchNamespaces=null,monitoring.podMonitor=true")
    database = rendered["StatefulSet", "troupe-postgresql", "ops"]["spec"]["template"]["spec"]
    for spec in (database, pod(rendered, "troupe-rte-default")):
        assert spec["securityContext"] == {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}


def test_a_mesh_reaches_each_pod_from_its_peers_alone_and_leaves_the_hook_out():
    rendered = render(
        r"runners.dmz.mode=outbound,operator.podAnnotations.linkerd\.io/inject=enabled,operator.podLabels.team=ops",
        *(f"networkPolicy.extraIngress.{part}[0].ports[0].port=4191" for part in ("operator", "rte", "postgresql")),
    )

    def admitted(part, port):
        rules = rendered["NetworkPolicy", f"troupe-{part}", "ops"]["spec"]["ingress"]
        return [peer for rule in rules if tcp(port) in rule["ports"] for peer in rule.get("from", ["anyone"])]

    probes = {"ipBlock": {"cidr": "169.254.7.127/32"}}
    for tunnel in (15008, 4143):
        assert admitted("postgresql", tunnel) == admitted("postgresql", 5432)
        assert [*admitted("rte", tunnel), probes] == admitted("rte", 8000)
        scraper, outbound = admitted("operator", tunnel)
        assert [scraper, probes] == admitted("operator", 8000) and "outbound" in str(outbound)
    assert [admitted(part, 4191) for part in ("operator", "rte", "postgresql")] == [["anyone"]] * 3
    (hook,) = (item["spec"]["template"]["metadata"] for (kind, _, _), item in rendered.items() if kind == "Job")
    assert hook["annotations"] == {"linkerd.io/inject": "disabled"}
    assert (hook["labels"]["sidecar.istio.io/inject"], hook["labels"]["team"]) == ("false", "ops")
    operator = rendered["Deployment", "troupe-operator", "ops"]["spec"]["template"]["metadata"]
    assert operator["annotations"] == {"linkerd.io/inject": "enabled"}


@pytest.mark.parametrize("marks", [True, False])
def test_idle_pods_may_be_evicted_only_where_busy_ones_are_marked(marks):
    rendered = render(f"runners.default.mode=inbound,operator.markBusyPods={marks}")
    rules = rendered.get(("Role", "troupe-autoscaler", "ops"), {}).get("rules", [])
    assert [(rule["resources"], rule["verbs"]) for rule in rules] == [(["pods"], ["get", "patch"])] * marks
    template = rendered["Deployment", "troupe-rte-default", "ops"]["spec"]["template"]
    scratch = ",".join(volume["name"] for volume in template["spec"]["volumes"] if "emptyDir" in volume)
    assert list(template["metadata"].get("annotations", {}).values()) == [scratch] * marks


@pytest.mark.parametrize(
    ("value", "words"),
    [
        ("runners.dmz.mode=outbound,runners.dmz.replicas=26", "runners.dmz may have 25 replicas"),
        ("runners.dmz.sourcesFrom=defualt", "this release has no pool defualt"),
        ("runners.b.namespace=b,runners.b.sourcesFrom=default", "must name a pool that takes the Jobs of b"),
        ("runners.b.namespace=b,runners.b.mode=database", "runners.b.namespace makes a private outbound pool"),
        ("runners.b.namespace=b,runners.b.allowedNamespaces={ops}", "no allowedNamespaces"),
        ("runners.b.namespace=b,runners.c.namespace=b", "runners.c.default are both true"),
        (
            "operator.enabled=false,runners.default.mode=inbound,runners.default.sourcesFrom=x",
            "set sourcesFrom on the Runner",
        ),
        ("runners.default.autoscaling.minReplicas=11", "runners.default.autoscaling.minReplicas"),
        ("runners.other.default=true", "runners.other.default are both true"),
        ("runners.default.allowedNamespaces={team}", "which watchNamespaces lacks"),
        ("runners.default.env[0].name=RTE_MAX_JOBS", "runners.default.env must not set RTE_MAX_JOBS"),
        (
            "runners.default.executionEnvironment.python=python3",
            "runners.default.executionEnvironment.image is required",
        ),
        ("postgresql.enabled=false", "externalDatabase.secretName"),
        ("operator.enabled=false", "runners.NAME.mode"),
    ],
)
def test_a_bad_value_is_named(value, words):
    result = output("helm", "template", CHART, f"--set={value}", check=False)
    assert result.returncode and words in result.stderr


def test_each_value_that_the_schema_refuses_is_named():
    expected = {
        "runners.default.replicas=-1": "runners/default/replicas",
        "runners.default.maxJob=3": "maxJob",
        "runners.default.mode=sideways": "runners/default/mode",
        "runners.default.executionEnvironment.imagePullPolicy=Often": "executionEnvironment/imagePullPolicy",
        "runners.other.executionEnvironment=ee:4": "runners/other/executionEnvironment",
        "runners.Big_One.replicas=1": "Big_One",
        "postgresql.storage=null": "missing property 'storage'",
    }
    result = output("helm", "template", CHART, f"--set={','.join(expected)}", check=False)
    assert result.returncode and [words for words in expected.values() if words not in result.stderr] == []


def test_the_alerts_fire_when_they_should():
    assert "SUCCESS" in output("promtool", "test", "rules", ROOT / "tests/fixtures/alerts.yaml")


@pytest.mark.parametrize(
    ("status", "health"),
    [
        ("{observedGeneration = -1}", "Progressing"),
        ('{observedGeneration = 1, conditions = {{type = "Reconciling", status = "True"}}}', "Progressing"),
        ('{observedGeneration = 1, hold = {}, conditions = {{type = "Reconciling", status = "True"}}}', "Suspended"),
        ('{observedGeneration = 1, conditions = {{type = "Reconciling", status = "False"}}}', "Healthy"),
        ('{observedGeneration = 1, conditions = {{type = "Complete", status = "True"}}}', "Healthy"),
        (
            '{observedGeneration = 1, conditions = {{type = "Failed", status = "True"}, {type = "Stalled", status = "True"}}}',
            "Degraded",
        ),
    ],
)
def test_argo_cds_health_check(status, health):
    (check,) = set(yaml.safe_load((ROOT / "examples/gitops/argocd-health.yaml").read_text())["data"].values())
    script = f"obj = {{metadata = {{generation = 1}}, spec = {{}}, status = {status}}}\nprint((function() {check} end)().status)"
    assert subprocess.check_output([tools.program("lua5.1"), "-"], input=script, text=True) == f"{health}\n"


def test_older_crds_are_detected_from_the_servers_openapi_schema(servers):
    served = servers.api.get("/openapi/v3/apis/troupe.run/v1alpha1")
    assert crds.find_missing_fields(served) == []
    del served["components"]["schemas"]["run.troupe.v1alpha1.Job"]["properties"]["spec"]["properties"]["locks"]
    message = crds.explain_outdated(crds.find_missing_fields(served))
    assert "Job.spec.locks" in message and "helm show crds charts/troupe | kubectl apply --server-side" in message
    shown = [item for item in yaml.safe_load_all(output("helm", "show", "crds", CHART)) if item]
    assert sorted(shown, key=str) == sorted(crds.definitions(), key=str)


@pytest.mark.long
def test_the_policy_holds_for_the_namespaces_that_the_release_serves():
    def bindings(*values):
        return [
            item["spec"] for (kind, _, _), item in render(*values).items() if kind == "ValidatingAdmissionPolicyBinding"
        ]

    usual = render()
    for binding in bindings("watchNamespaces={a}"):
        (served,) = binding["matchResources"]["namespaceSelector"]["matchExpressions"]
        assert sorted(served["values"]) == ["a", "ops"]
        assert ("ValidatingAdmissionPolicy", binding["policyName"], None) in usual
    everywhere = bindings("watchNamespaces=*")
    written = [item for path in CHART.glob("files/*-policy.yaml") for item in yaml.safe_load_all(path.read_text())]
    assert ["matchResources" in binding for binding in everywhere] == [False] * (len(written) // 2)
    assert bindings("rbac.aggregate=false") == []


def test_releases_render_the_shared_roles_alike_and_none_owns_them():
    ours, theirs = render(), render(release="other", namespace="elsewhere")
    shared = ours.keys() & theirs.keys()
    assert {name for _, name, _ in shared} >= {"troupe-launcher", "troupe-approver"}
    for key in shared:
        notes = ours[key]["metadata"]["annotations"]
        assert ours[key] == theirs[key] and notes["helm.sh/hook"] == "pre-install,pre-upgrade"
        assert (notes["helm.sh/hook-delete-policy"], notes["helm.sh/resource-policy"]) == (
            "before-hook-creation",
            "keep",
        )
    # Under `helm template` and Argo CD the `lookup` function finds nothing, so they would render something else than Helm installs.
    assert not [path.name for path in CHART.glob("templates/*") if re.search(r"{{[^}]*\blookup\b", path.read_text())]


@pytest.mark.parametrize(
    ("values", "size"),
    [
        ("postgresql.storage.size=1024Mi", "0.750Gi"),
        ("externalDatabase.secretName=db,operator.ledgerSize=50Gi", "50Gi"),
    ],
)
def test_the_database_limit_is_the_volume_minus_space_for_the_write_ahead_log(values, size):
    assert env(render(values), "troupe-operator").get("LEDGER_SIZE") == size


def test_webhooks_add_a_service_and_with_a_host_an_ingress():
    assert not [name for _, name, _ in render() if "webhooks" in name]
    rendered = render("webhooks.enabled=true,webhooks.ingress.host=hooks.example,console.url=https://troupe.example")
    assert rendered["Service", "troupe-webhooks", "ops"]["spec"]["ports"][0]["port"] == 80
    (rule,) = rendered["Ingress", "troupe-webhooks", "ops"]["spec"]["rules"]
    assert (rule["host"], rule["http"]["paths"][0]["backend"]["service"]["name"]) == (
        "hooks.example",
        "troupe-webhooks",
    )
    assert (
        env(rendered, "troupe-operator").items()
        >= {"WEBHOOK_PORT": "8002", "CONSOLE_URL": "https://troupe.example"}.items()
    )
    assert {"ports": [tcp(8002)]} in rendered["NetworkPolicy", "troupe-operator", "ops"]["spec"]["ingress"]

"""Tests how references are resolved, which commits a Launch pins, and the parameters that choose hosts."""

import itertools
import json

import pytest
from ansible.inventory.manager import InventoryManager, split_host_pattern
from ansible.parsing.dataloader import DataLoader

from tests.support.database import resource
from tests.support.templates import FROM_GIT, JOB, template
from troupe_core.api.inventory import Inventory
from troupe_core.api.job import JobStatus
from troupe_core.api.job_spec import JobSpec
from troupe_core.database.launches import _digest_scope
from troupe_core.launching import validation
from troupe_core.launching.definitions import Definitions, with_commits
from troupe_core.launching.plan import Plan, draft_plan, resolve_draft
from troupe_core.runtime.errors import PermanentError
from troupe_core.values import host_patterns
from troupe_operator.launches.flow import Flow
from troupe_operator.launches.flow_state import JobKey, ObservedJob

CMDB = {"git": {"url": "https://git.example/cmdb", "secretRef": {"name": "git"}}, "directory": "hosts"}
BY_NAME = JOB | {"projectRef": {"name": "ops"}, "inventory": {"refs": [{"name": "prod"}]}}
CHOOSER = {"name": "site", "as": "inventory", "choices": ["prod", "test"]}


def definitions():
    found = Definitions(projects={"ops": FROM_GIT["source"], "cmdb": CMDB, "folder": {"local": {"path": "a"}}})
    logins = [{"hosts": "db", "sshSecretRef": {"name": "key"}, "becomeSecretRef": {"name": "sudo"}}]
    spec = {"projectRef": {"name": "cmdb", "ref": "v1"}, "paths": ["a"], "credentials": logins, "refreshSeconds": 60}
    found.add_inventory(resource(Inventory, "prod", **spec, envFrom=[{"secretRef": {"name": "cloud"}}]))
    return found


def test_a_resolved_spec_has_the_sources_and_secrets_of_its_project_and_inventories():
    resolved = definitions().resolve(BY_NAME | {"projectRef": {"name": "ops", "directory": "web"}})
    spec = JobSpec.model_validate(resolved)
    assert (spec.project_ref, spec.inventory.refs, spec.source.directory) == (None, None, "web")
    assert (spec.inventories[0].git.ref, spec.inventories[0].source.directory) == ("v1", "hosts")
    assert (
        spec.secret_names(with_git=True)
        == spec.secret_names(with_git=False) | {"git"}
        == {"git", "key", "sudo", "cloud"}
    )
    pinned = JobSpec.model_validate(with_commits(resolved, "a" * 40, {"prod": "b" * 40}))
    assert [source.git.ref for source in pinned.sources] == ["a" * 40, "b" * 40]


def test_a_ref_is_refused_for_a_project_that_is_not_in_git():
    with pytest.raises(PermanentError, match="'folder' is not a git repository"):
        definitions().resolve(JOB | {"projectRef": {"name": "folder", "ref": "main"}})


def test_steps_share_an_inventorys_commit_until_one_refreshes_it():
    def step(name, *after, **more):
        return {"name": name, "templateRef": {"name": "run"}, "after": [{"step": one} for one in after], **more}

    steps = [step("a"), step("beside"), step("sync", "a", refresh=True), step("last", "sync")]
    draft = draft_plan(template(steps=steps), {"run": template("run", job=BY_NAME)}, {})
    resolve_draft(draft, definitions())
    plan, observed = Plan(by="sam", template="it", records_inputs=True, steps=draft.planned), {}

    def advance(name=None, commit=None):
        if name:
            found = {"revision": "0" * 40, "inventories": [{"name": "prod", "revision": commit * 40}]}
            observed[JobKey(name)] = ObservedJob(JobStatus(phase="Succeeded", **found), name, name)
        Flow(plan, draft.steps, observed, [], True, None, template().metadata.creation_timestamp).advance()
        return {one.name: (one.inventories[0].revision or "?")[0] for one in draft.steps if one.start_time}

    assert advance() == {"a": "?"}
    assert advance("a", "1") == {"a": "1", "beside": "1", "sync": "?"}
    assert advance("sync", "2") == {"a": "1", "beside": "1", "sync": "2", "last": "2"}


def launch(parameter, value, **job):
    validation.check(one := template(parameters=[{"name": "site"} | parameter], job=JOB | job), {})
    return draft_plan(one, {}, {"site": value}).specs[0]


@pytest.mark.parametrize(
    ("parameter", "value", "fields"),
    [
        ({"as": "limit"}, "db:!db1", {"hostPattern": "db:!db1"}),
        ({"as": "limit", "type": "list"}, ["a", "!b"], {"hostPattern": "a,!b"}),
        (CHOOSER, "test", {"inventory": {"refs": [{"name": "test"}]}}),
        ({"as": "skipTags"}, "slow", {"skipTags": ["slow"]}),
        ({"as": "verbosity", "type": "integer"}, 3, {"verbosity": 3}),
        ({"as": "diff", "type": "boolean"}, True, {"diff": True}),
    ],
)
def test_a_parameter_sets_its_field_and_never_the_limit(parameter, value, fields):
    assert launch(parameter, value, limit="web") == JOB | {"limit": "web"} | fields


@pytest.mark.parametrize(
    ("parameter", "value", "problem"),
    [
        ({"as": "limit"}, "web, @/etc/passwd", "must not name a file"),
        ({"as": "limit"}, ",:", "must name a host or a group"),
        ({"as": "verbosity", "type": "integer"}, 7, "must be 0 to 6"),
        (CHOOSER, "other", "must be one of prod, test"),
        ({"as": "inventory"}, "prod", "needs choices"),
        (CHOOSER | {"choices": ["../a"]}, "../a", "must be the name of an Inventory"),
    ],
)
def test_a_value_or_declaration_that_its_field_cannot_take_is_refused(parameter, value, problem):
    with pytest.raises(PermanentError, match=problem):
        launch(parameter, value)


def test_a_limit_parameter_cannot_replace_the_templates_own_host_pattern():
    with pytest.raises(PermanentError, match="would replace the job's hostPattern"):
        launch({"as": "limit"}, "all", hostPattern="web")


def test_a_list_of_patterns_has_the_same_terms_as_in_ansible():
    patterns = ["web", "!db:!dmz", "a b", "web[0:2]:&eu", "c,d", "fe80::1", "e:22", "~w.*"]
    for items in map(list, itertools.permutations(patterns, 2)):
        joined = launch({"as": "limit", "type": "list"}, items)["hostPattern"]
        assert split_host_pattern(joined) == split_host_pattern(items), items


def test_a_launch_that_skips_tags_is_no_recovery_from_one_that_ran_them():
    specs = JOB, launch({"as": "skipTags"}, "slow"), launch({"as": "tags"}, "slow")
    assert len({_digest_scope([json.dumps(spec)]) for spec in specs}) == 3


def test_plain_patterns_match_the_same_hosts_as_in_ansible():
    groups = {"web": ["web1", "web2", "both"], "db": ["db1", "both", "a.b"], "both": ["db1"], "a.b": ["web1"]}
    hosts = ["web1", "web2", "db1", "both", "a.b", "alone"]
    inventory = InventoryManager(DataLoader(), parse=False)
    for host in hosts:
        inventory.add_host(host)
    for group, members in groups.items():
        inventory.add_group(group)
        for host in members:
            inventory.add_host(host, group)
    inventory.reconcile_inventory()
    terms = [
        sign + name for sign in ("", "&", "!") for name in (*groups, "all", "ungrouped", "web?", "*b*", "a*", "no")
    ]
    for pattern in map(":".join, itertools.product(terms, repeat=2)):
        assert host_patterns.is_plain(pattern)
        assert host_patterns.match(pattern, hosts, groups) == {one.name for one in inventory.get_hosts(pattern)}, (
            pattern
        )
    assert not any(map(host_patterns.is_plain, ("web[0]", "~web", "@file", "web:22", "fe80::a", "a b,c")))

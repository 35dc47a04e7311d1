"""A Job reads each of its Inventories as `-i` on a checkout of that Inventory's own source would."""

import asyncio
import json
import time
from dataclasses import replace

import pytest

from tests.support.database import CIPHER, TOKEN, resource
from tests.support.galaxy import collection_files
from tests.support.generated import MARK, take_marks
from tests.support.inventories import entry, git_server, inputs_with, resolved
from tests.support.job_harness import JobHarness, plain
from tests.support.marked import RETRY, mark, play
from tests.support.remotes import GIT_PASSWORD, write_files
from tests.support.vault import encrypt_vault, vault_variable
from troupe_core.api.runner import Runner
from troupe_core.database import jobs, listings, runners
from troupe_core.database.replicas import DatabaseLink, SocketLimits
from troupe_core.protocol.inputs import InputRecord, StepRequirements
from troupe_core.security.encryption import RunCipher, fingerprint
from troupe_rte.prepare.cache import Cache
from troupe_rte.prepare.relay import RelayClient
from troupe_rte.replica.fetch_requests import SourceFetcher

LIST_HOSTS = {"listHosts": True, "playbook": {"inline": "- hosts: all"}}
SCRIPT = """#!/bin/sh
echo '{"cloud": ["vm1", "vm2"], "_meta": {"hostvars": {"vm1": {"zone": "'$REGION'", "token": "'$CLOUD_TOKEN'"}}}}'
"""
PLUGIN = """
import os
from ansible.plugins.inventory import BaseInventoryPlugin
DOCUMENTATION = "name: rack\\noptions: {}"
class InventoryModule(BaseInventoryPlugin):
    NAME = "team.tools.rack"
    def parse(self, inventory, loader, path, cache=True):
        inventory.add_host("rack-" + os.environ["REGION"], inventory.add_group("racks"))
"""
CMDB = {
    "production/1-hosts": "[web]\nweb1 layer=ini\nweb2\n[db]\ndb1\n[linux:children]\nweb\ndb\n",
    "production/2-cloud.sh": SCRIPT,
    "production/3-rack.yml": "plugin: team.tools.rack\n",
    "production/4-constructed.yml": "plugin: constructed\nkeyed_groups: [{key: zone, prefix: zone}]\ncompose: {short: 'inventory_hostname[:2]'}\n",
    "production/group_vars/all.yml": "layer: all\nansible_connection: local\nshared: from the inventory\n",
    "production/group_vars/web/main.yml": "layer: web\nurl: 'https://{{ inventory_hostname }}'\n",
    "production/group_vars/web/vault.yml": encrypt_vault("web_secret: a-vaulted-file"),
    "production/host_vars/db1.yml": vault_variable("db_secret", "a-vaulted-value"),
    "production/group_vars/zone_eu.yml": "layer: zone\n",
    "collections/ansible_collections/team/tools/plugins/inventory/rack.py": PLUGIN,
}
SHOWN = ["layer", "shared", "url", "web_secret", "db_secret", "zone", "token", "short", "group_names", "extra"]
DUMP = mark("dump", {name: f"{{{{ {name} | default(none) }}}}" for name in SHOWN} | {"groups": "{{ groups }}"})


@pytest.fixture(scope="module")
def git(harness):
    yield from git_server(harness)


def git_source(git, repository, secret="git", **more):
    return {"git": {"url": f"{git.url}/{repository}", "secretRef": {"name": secret}}, **more}


def playbook_files(*plays):
    return {"site.yml": json.dumps(plays), "action_plugins/mark.py": MARK}


def git_job(git, repository, folder, *inventories, **own):
    spec = {"source": git_source(git, repository), "playbook": {"path": "site.yml"}, "vars": {"marks": str(folder)}}
    return spec | resolved(*inventories, **own)


def view_of(harness, job):
    return harness.loop.run(jobs.load_view(harness.db_harness.db, job.uid))


def listing_of(harness, job):
    return harness.loop.run(listings.load(harness.db_harness.db, job.uid))


def test_an_inventory_in_another_repository_gives_the_hosts_and_variables_of_plain_ansible(harness, git, tmp_path):
    write_files(git.root / "cmdb", {"production/2-cloud.sh": SCRIPT})
    (git.root / "cmdb/production/2-cloud.sh").chmod(0o755)
    cmdb = git.commit("cmdb", CMDB)
    own = {"group_vars/db.yml": "shared: from the playbook\n", "more": "[web]\nweb2 extra=1\nweb3\n"}
    shown = {"debug": {"msg": "{{ token | default('') }} {{ db_secret | default('') }}"}}
    ops = git.commit("ops", playbook_files(play("all", DUMP, {"meta": "refresh_inventory"}, DUMP, shown)) | own)
    inventory = {"name": "production", "source": git_source(git, "cmdb", "cmdb"), "paths": ["production"]}
    inventory |= {"env": [{"name": "REGION", "value": "eu"}], "envFrom": [{"secretRef": {"name": "cloud"}}]}
    inventory |= {"vaultSecretRefs": [{"name": "vault"}]}
    secrets = {"git": git.login, "cmdb": git.login, "cloud": {"CLOUD_TOKEN": "the-cloud-token"}}
    secrets["vault"] = {"password": "vault-password"}

    job = harness.run(git_job(git, "ops", tmp_path, inventory, paths=["more"]), inputs_with(secrets))
    assert job.phase == "Succeeded", (job.message, job.log)
    assert "the-cloud-token" not in job.log and "a-vaulted-value" not in job.log and "****" in job.log
    view, ours = view_of(harness, job), take_marks(tmp_path)
    assert (view.revision, view.inventory_revisions) == (ops, {"production": cmdb})

    (tmp_path / "password").write_text("vault-password")
    env = {"REGION": "eu", "CLOUD_TOKEN": "the-cloud-token", "ANSIBLE_COLLECTIONS_PATH": f"{git.root}/cmdb/collections"}
    arguments = "-i", "../cmdb/production", "-i", "more", "--vault-password-file", tmp_path / "password"
    code, output = plain(git.root / "ops", *arguments, "-e", f"marks={tmp_path}", "site.yml", env=env)
    assert code == 0, output
    assert sorted(ours, key=lambda one: one.host) == sorted(take_marks(tmp_path), key=lambda one: one.host)
    values = {one.host: one.value for one in ours}
    assert values.keys() == {"web1", "web2", "web3", "db1", "vm1", "vm2", "rack-eu"}
    assert (values["vm1"]["layer"], values["db1"]["db_secret"]) == ("zone", "a-vaulted-value")


def test_the_forms_of_inventories_are_read_in_order_each_with_its_own_environment_and_limit(playbook_runner):
    first = {"name": "first", "configMapRef": {"name": "hosts"}, "inline": "[web]\nb layer=inline\nz\n"}
    first |= {"paths": ["$(TROUPE_FILES)/scripts/cloud"], "filesFrom": [{"configMapRef": {"name": "scripts"}}]}
    first |= {"env": [{"name": "REGION", "value": "eu"}], "varsFrom": [{"secretRef": {"name": "theirs"}}]}
    second = {
        "name": "second",
        "inline": "\ufeff[web]\r\nc layer=second\r\nz\r\nx\r\n[other-name]\r\ny",
        "limit": "c,y",
    }
    second["env"] = [{"name": "ANSIBLE_TRANSFORM_INVALID_GROUP_CHARS", "value": "silently"}]
    config_maps = {"hosts": {"hosts": "[web]\na\nb layer=map\nc", "group_vars__web.yml": "layer: group"}}
    config_maps["scripts"] = {"cloud": SCRIPT}
    secrets = {"theirs": {"one": "{{ 1 + 1 }}", "two": "theirs"}, "own": {"two": "the Job's"}}
    about = (
        "{{ groups.all | sort | join }} {{ groups.other_name[0] }} {{ lookup('env', 'REGION') }} {{ one }} {{ two }}"
    )
    job = playbook_runner.run(
        play("a", mark("before", about), {"meta": "refresh_inventory"}, mark("after", about)),
        play("a,b,c,vm1", mark("layer", "{{ layer | default(zone | default('')) }}"), serial=1),
        inputs=inputs_with(secrets, config_maps),
        env=[{"name": "REGION", "value": "us"}],
        varsFrom=[{"secretRef": {"name": "own"}}],
        **resolved(first, second, inline="a layer=own\n[all:vars]\nansible_connection=local"),
    )
    assert job.phase == "Succeeded", (job.message, job.log)
    seen = "abcvm1vm2yz y us {{ 1 + 1 }} the Job's"
    layers = ["a layer own", "b layer inline", "c layer second", "vm1 layer eu"]
    assert playbook_runner.marks() == [f"a before {seen}", f"a after {seen}", *layers]


def test_slices_and_retries_keep_the_commits_and_one_repository_is_fetched_once(harness, git, tmp_path):
    files = playbook_files(play("all", mark("say", "{{ word }} {{ other }}", transient="b")))
    hosts = "a\nb\n[all:vars]\nansible_connection=local\nword="
    shared = git.commit("shared", files | {"inventory/hosts": hosts + "old"})
    apart = git.commit("apart", {"hosts": "[all:vars]\nother=old"})
    inventories = (
        {"name": "same", "source": git_source(git, "shared", directory="inventory"), "paths": ["hosts"]},
        {"name": "apart", "source": git_source(git, "apart"), "paths": ["hosts"]},
    )
    (outage := tmp_path / "outage").touch()

    def push(results):
        git.commit("shared", {"inventory/hosts": f"{hosts}new{time.time_ns()}"})
        git.commit("apart", {"hosts": f"[all:vars]\nother=new{time.time_ns()}"})
        if results.get("b") == "failed":
            outage.unlink()

    spec = git_job(git, "shared", tmp_path, *inventories) | RETRY | {"slices": {"size": 1}}
    job = harness.run(spec, inputs_with({"git": git.login}), after_run=push)
    assert (job.phase, job.attempts) == ("Succeeded", 2), (job.message, job.log)
    assert [(one.host, one.value) for one in take_marks(tmp_path)] == [(host, "old old") for host in "abb"]
    assert view_of(harness, job).inventory_revisions == {"same": shared, "apart": apart}
    looks = [path for path, body in git.requests if b"command=ls-refs" in body and path.startswith("/shared/")]
    assert (
        git.fetches("shared") == 1 and len(looks) <= 2
    )  # One look resolves the ref, and `git fetch` may take another.


def test_a_listing_has_hosts_groups_and_unmatched_patterns_and_a_project_its_playbooks(harness, git):
    inventory = {"name": "it", "inline": "alone\n[web]\nw1\n[all_web:children]\nweb"}
    inventory["credentials"] = [entry(hosts, become="sudo") for hosts in ("web", "w1", "windows", "web:&alone")]
    job = harness.run(LIST_HOSTS | resolved(inventory), inputs_with({"sudo": {"password": "sudo-password"}}))
    listing = listing_of(harness, job)
    assert listing.hosts == {"alone": [], "w1": ["all_web", "web"]}
    assert listing.unmatched_patterns == ["windows", "web:&alone"]

    files = {"site.yml": "- import_playbook: plays/web.yaml", "plays/web.yaml": "\ufeff- name: x\r\n  hosts: web"}
    files |= {"vars.yml": "hosts: [a]", "broken.yml": "- hosts: [", "roles/r/tests/test.yml": "- hosts: all"}
    commit = git.commit("listed", files | {"tasks.yml": "- debug: {msg: hosts}"})
    spec = LIST_HOSTS | {"listPlaybooks": True, "source": git_source(git, "listed")}
    job = harness.run(spec, inputs_with({"git": git.login}))
    assert (job.phase, view_of(harness, job).revision) == ("Succeeded", commit)
    assert listing_of(harness, job).playbooks == ["plays/web.yaml", "site.yml"]


@pytest.mark.endurance
def test_a_listing_of_50000_hosts_is_complete(harness):
    inventory = {
        "name": "it",
        "inline": "".join(f"[g{n}]\nh{n}-[1:1000]\n" for n in range(100)),
        "limit": "~g[1-4]?\\d$",
    }
    inventory["credentials"] = [entry("all", become="sudo")]
    job = harness.run(LIST_HOSTS | resolved(inventory), inputs_with({"sudo": {"password": "sudo-password"}}))
    hosts = listing_of(harness, job).hosts
    assert (len(hosts), hosts["h49-1000"]) == (50_000, ["g49"])


def test_a_broken_inventory_is_named_with_its_cause(harness, git):
    git.commit("broken", {"aws.yml": "plugin: no.such.plugin\n"})
    good = {"source": git_source(git, "broken"), "paths": ["aws.yml"]}
    for change, reason, words in (
        ({"source": git_source(git, "nowhere")}, "SourceError", "the Inventory 'it': cannot read https://"),
        ({"paths": ["gone"]}, "InventoryError", "the Inventory 'it': the source has no inventory 'gone'"),
        ({"paths": ["../../project"]}, "SourceError", "leaves the source"),
        ({"paths": ["$(TROUPE_FILES)/../masks"]}, "SourceError", "leaves the folder of filesFrom"),
        ({"paths": ["$(TROUPE_FILES)/a/b"]}, "InventoryError", "filesFrom has no file 'a/b'"),
        ({}, "InventoryError", "it/aws.yml"),
        ({"paths": None, "inline": "a", "limit": "~("}, "InventoryError", "cannot use the host pattern '~('"),
    ):
        job = harness.run(LIST_HOSTS | resolved({"name": "it"} | good | change), inputs_with({"git": git.login}))
        assert job.reason == reason and words in job.message and str(harness.folder) not in job.message, job.message


def test_an_approval_covers_which_secrets_a_host_gets_and_a_local_inventory_but_no_password(harness, tmp_path):
    order = tmp_path / "order"
    order.write_text('"a", "b"')
    write_files(harness.projects / "local", {"hosts": f'#!/bin/sh\necho "{{\\"web\\": [$(cat {order})]}}"\n'})
    (harness.projects / "local/hosts").chmod(0o755)
    inventory = {"name": "it", "source": {"local": {"path": "local"}}, "paths": ["hosts"]}
    inventory["credentials"] = [entry("web[0]", become="one"), entry("web", become="two")]
    spec = LIST_HOSTS | resolved(inventory)

    def run(password, **step):
        secrets = {name: {"password": password + name} for name in ("one", "two")}
        return harness.run(spec, inputs_with(secrets, step=StepRequirements(**step)))

    recording = run("old-password", record=InputRecord())
    (row,) = harness.sql("SELECT namespace, recorded_inputs FROM job WHERE uid = :uid", uid=recording.uid)
    record = InputRecord.model_validate_json(RunCipher(CIPHER.key_for(row[0])).decrypt(row[1], 2**20))
    assert run("new-password", approved=record).phase == "Succeeded"
    order.write_text('"b", "a"')
    job = run("old-password", approved=record)
    assert job.reason == "PreviewOutdated" and "the connection variables of the host 'a'" in job.message
    write_files(harness.projects / "local", {"group_vars/web.yml": "new: 1"})
    job = run("old-password", approved=record)
    assert job.reason == "PreviewOutdated" and "the Inventory 'it'" in job.message and "source.local" in job.message


async def fetch_for_others(harness, seen):
    """Acts as the replica of the Runner `fetcher`, and notes the Secrets that each request comes with."""
    db, token = harness.db_harness.db, "fetcher" + TOKEN
    await runners.declare(db, CIPHER, resource(Runner, "fetcher", mode="Outbound"), token=token)
    limits = SocketLimits((await runners.find_by_name(db, "a", "fetcher")).id, 600, 2**30)
    replica = await harness.db_harness.replica(
        "fetcher", link=DatabaseLink(db, CIPHER, fingerprint(token), limits=limits)
    )

    class Fetcher(SourceFetcher):
        async def _fetch(self, request, stack):
            seen.add((request.wanted, request.run.spec.source.git.url.rpartition("/")[2], *request.run.inputs.secrets))
            return await super()._fetch(request, stack)

    resources = replace(
        harness.resources, cache=Cache(harness.resources.machine.cache, 2**30, 2**30), link=replica.link
    )
    fetcher = Fetcher(resources, RelayClient(replica.link, replica.incarnation))

    async def serve():
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(fetcher.serve())
            while True:  # A real replica learns of requests from its heartbeats.
                fetcher.poll_now.set()
                await asyncio.sleep(0.05)

    return asyncio.create_task(serve())


@pytest.mark.long
def test_a_socket_pool_gets_inventories_and_their_collections_from_another_runner(
    postgres_url, git, tmp_path, monkeypatch
):
    monkeypatch.setattr("troupe_rte.prepare.relay.POLL_SECONDS", 0.05)
    collection = {f"tools/{name}": text for name, text in collection_files("1.0.0", "x").items()}
    collection |= {"tools/plugins/inventory/rack.py": PLUGIN, "rack.yml": "plugin: team.tools.rack"}
    collection |= {"tools/galaxy.yml": "{namespace: team, name: tools, version: 1.0.0, readme: R, authors: [a]}"}
    del collection["tools/MANIFEST.json"], collection["tools/FILES.json"]
    far = git.commit("far", collection | {"requirements.yml": "collections: [{name: ./tools, type: dir}]"})
    near = git.commit("near", playbook_files(play("all", mark("ran"), connection="local")) | {"hosts": "a"})
    inventories = (
        {"name": "near", "source": git_source(git, "near"), "paths": ["hosts"]},
        {"name": "far", "source": git_source(git, "far", "far-git"), "paths": ["rack.yml"]},
    )
    inventories[1].update(env=[{"name": "REGION", "value": "eu"}], credentials=[entry("all", become="sudo")])
    secrets = {"git": git.login, "far-git": git.login | {"username": "builder\n"}, "sudo": {"password": "for-sudo"}}
    with JobHarness.open(postgres_url) as zone:
        serving = zone.loop.run(fetch_for_others(zone, seen := set()))
        link = zone.loop.run(zone.db_harness.socket(pooled=True, sourcesFrom={"name": "fetcher"}))
        zone.db_harness.link, zone.resources = link, replace(zone.resources, link=link)
        zone.replica = zone.loop.run(zone.db_harness.replica("zone", link=link))
        claimed = []
        job = zone.run(
            git_job(git, "near", tmp_path, *inventories),
            inputs_with(secrets),
            abort_when=lambda: claimed.extend(zone.replica.held.values()),
        )
        serving.cancel()
        assert job.results == {"a": "ok", "rack-eu": "ok"}, (job.message, job.log)
        assert view_of(zone, job).inventory_revisions == {"near": near, "far": far}
    assert claimed[0].inputs.secrets.keys() == {"sudo"} and GIT_PASSWORD not in repr(claimed[0])
    near_requests = {(wanted, "near", "git") for wanted in ("commit", "source")}
    assert seen == near_requests | {(wanted, "far", "far-git") for wanted in ("commit", "source", "requirements")}

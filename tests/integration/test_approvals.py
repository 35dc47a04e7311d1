"""Tests that what was approved is what runs, whatever changes between the request for approval and the start."""

import json
from collections.abc import Callable
from typing import NamedTuple, get_args

import pytest
from pydantic import BaseModel

from tests.support.launching import step
from tests.support.plays import playbook, say, shell
from tests.support.remotes import write_files
from troupe_core.api.job_spec import JobSpec

# These fields hold their own value, or name something inside the source. A Launch copies them when it begins.
SELF_CONTAINED = """
source.directory playbook.inline playbook.path playbook.paths inventory.inline vars varsYaml defaultsYaml templateVars
parameters env.name env.value startAtTask tags skipTags check diff listHosts verbosity forks accelerate allowNoHosts
timeoutSeconds priority memory disk locks slices.size slices.parallel retry.maxRetries retry.when retry.backoffSeconds
suspend abort ttlSecondsAfterFinished listPlaybooks startAt startingDeadlineSeconds overrideWindows continueRollout
slices.first slices.pauseAfterFirst slices.intervalSeconds slices.maxFailedHosts
"""
# A Launch replaces these references with copies when it begins, as test_projects_and_inventories.py shows.
RESOLVED_AT_THE_START = "projectRef.name projectRef.ref projectRef.directory inventory.refs.name"
# These fields name a finished Job by its uid, so nothing can take its place.
FIXED_BY_UID = (
    "resumes.name resumes.uid resumes.hosts changesFrom.name changesFrom.uid inheritsFrom.name inheritsFrom.uid"
)


class Case(NamedTuple):
    """A Job's spec, a change to something that it refers to, and the result that this change must have."""

    job: dict
    change: Callable[[], object]
    outdated: str | None = None
    """The input that PreviewOutdated must name. If this is None, the Launch must succeed."""
    word: str = "before"
    """What the output or the message of a successful Launch must contain."""


def fields_of(model, prefix=""):
    def models_in(annotation):
        is_model = isinstance(annotation, type) and issubclass(annotation, BaseModel)
        return [annotation] if is_model else [one for part in get_args(annotation) for one in models_in(part)]

    for field in model.model_fields.values():
        if nested := models_in(field.annotation):
            yield from fields_of(nested[0], f"{prefix}{field.alias}.")
        else:
            yield prefix + field.alias


class Changes:
    """Each public method creates one kind of thing that a Job's spec can refer to, and returns the case for it."""

    def __init__(self, pool, team, git, folder):
        self.pool, self.team, self.git, self.folder = pool, team, git, folder

    def _patch(self, plural, name, **data):
        change = {"stringData" if plural == "secrets" else "data": data}
        return lambda: self.team.api.call("PATCH", f"/api/v1/namespaces/{self.team.namespace}/{plural}/{name}", change)

    def branch(self):
        self.git.commit("moves", {"site.yml": playbook(say("before"))["inline"]})
        job = {
            "source": self.git.source("moves", ref="main"),
            "playbook": {"path": "site.yml"},
            "inventory": {"inline": "a"},
        }
        return Case(job, lambda: self.git.commit("moves", {"site.yml": playbook(say("after"))["inline"]}))

    def git_login(self):
        self.git.commit("stays", {"README": ""})
        source = {"git": {"url": f"{self.git.url}/stays", "secretRef": self.team.secret("login", self.git.login)}}
        rotate = self._patch("secrets", "login", password=self.git.login["password"].strip())
        return Case({"source": source, "inventory": {"inline": "a"}}, rotate)

    def config_map_source(self):
        job = {"source": {"configMapRef": self.team.config_map("code", {"a": "1"})}, "inventory": {"inline": "a"}}
        return Case(job, self._patch("configmaps", "code", b="2"), "the ConfigMap 'code'")

    def local_source(self):
        write_files(folder := self.pool.playbooks / "approved", {"vars/a.yml": "a: 1"})
        job = {"source": {"local": {"path": "approved"}}, "inventory": {"inline": "a"}}
        return Case(job, lambda: write_files(folder, {"vars/a.yml": "a: 2"}), "the files of source.local")

    def _dynamic(self, name, after, outdated=None, **job):
        (outside := self.folder / name).write_text(json.dumps({"web": ["a"], "db": ["b"], "_meta": {"hostvars": {}}}))
        source = {"configMapRef": self.team.config_map(name, {"hosts.sh": f"#!/bin/sh\ncat {outside}\n"})}
        job |= {"source": source, "inventory": {"paths": ["hosts.sh"]}}
        return Case(job, lambda: outside.write_text(json.dumps({"_meta": {"hostvars": {}}} | after)), outdated)

    def inventory(self):
        return self._dynamic("swapped", {"web": ["b"], "db": ["a"]}, "the groups of the host 'a'")

    def limit(self):
        case = self._dynamic("grown", {"web": ["a", "new"], "db": ["b"]}, limit="web")
        return case._replace(word="left out, because the approval does not cover them: new")

    def hosts(self):
        return self._dynamic("shrunk", {"db": ["b"]}, "the host 'a' (removed)", hosts=["a", "b"])

    def supplied(self, field, reference):
        name, is_secret = f"{field}-{reference}".lower(), reference == "secretRef"
        made = (self.team.secret if is_secret else self.team.config_map)(name, {"key": "one value"})
        change = self._patch("secrets" if is_secret else "configmaps", name, key="another value")
        return Case({field: [{reference: made}]}, change, f"the {'Secret' if is_secret else 'ConfigMap'} '{name}'")

    def credential(self, field):
        made = self.team.secret(field.lower(), {"password": "the old one"})
        rotate = self._patch("secrets", made["name"], password="the new one")
        return Case({"credentials": {field: [made] if field.endswith("s") else made}}, rotate)

    def _in_inventory(self, name, change, outdated=None, **spec):
        self.team.create("Inventory", name, spec={"inline": "a word=before"} | spec)
        return Case(
            {"inventory": {"refs": [{"name": name}]}, "playbook": playbook(say("{{ word }}"))}, change, outdated
        )

    def inventory_branch(self):
        def commit(word):
            self.git.commit("cmdb", {"hosts": f"b word={word}"})

        commit("before")
        spec = {"source": self.git.source("cmdb"), "paths": ["hosts"], "inline": "[none]"}
        return self._in_inventory("cmdb", lambda: commit("after"), **spec)

    def inventory_folder(self):
        write_files(folder := self.pool.playbooks / "cmdb", {"hosts": "b word=before"})
        spec = {"source": {"local": {"path": "cmdb"}}, "paths": ["hosts"]}
        return self._in_inventory("folder", lambda: write_files(folder, {"hosts": "b word=after"}), "'folder'", **spec)

    def inventory_config_map(self):
        reference, change = (
            self.team.config_map("listed", {"hosts": "a"}),
            self._patch("configmaps", "listed", more="a"),
        )
        return self._in_inventory("listed", change, "the ConfigMap 'listed'", configMapRef=reference)

    def inventory_secret(self):
        reference, change = (
            self.team.secret("cloud", {"KEY": "one value"}),
            self._patch("secrets", "cloud", KEY="another"),
        )
        return self._in_inventory("cloud", change, "the Secret 'cloud'", envFrom=[{"secretRef": reference}])

    def inventory_login(self):
        entry = {"hosts": "all", "becomeSecretRef": self.team.secret("sudo", {"password": "the old one"})}
        return self._in_inventory("login", self._patch("secrets", "sudo", password="the new one"), credentials=[entry])

    def runner(self):
        job = {"runnerRef": {"name": "localhost", "namespace": self.team.namespace}}
        return Case(job, lambda: self.team.patch("localhost", "runners", {"labels": {"moved": "yes"}}))

    def fact_cache(self):
        def store(word):
            self.pool.output({"set_fact": {"word": word, "cacheable": True}}, factCache="facts")

        store("before")
        return Case(
            {"factCache": "facts", "playbook": playbook(say("{{ word }}"))}, lambda: store("after"), word="after"
        )

    def dependency(self):
        def make(word):
            self.pool.succeeded(self.pool.job({"set_stats": {"data": {"word": word}}}, name="needed"))

        make("before")
        return Case(
            {"dependsOn": [{"name": "needed"}]}, lambda: (self.pool.delete("needed"), make("after")), "depends on"
        )


# For each field that refers to something outside the spec, this names the method of `Changes` and its arguments.
EXTERNAL_REFERENCES = {
    **{
        " ".join(f"inventory.resolved.{field}" for field in fields.split()): [method]
        for method, fields in {
            "inventory_branch": "name paths inline limit env.name env.value source.directory source.git.url source.git.ref",
            "inventory_folder": "source.local.path",
            "inventory_config_map": "configMapRef.name source.configMapRef.name varsFrom.configMapRef.name"
            " envFrom.configMapRef.name filesFrom.configMapRef.name",
            "inventory_secret": "varsFrom.secretRef.name envFrom.secretRef.name filesFrom.secretRef.name",
            "inventory_login": "credentials.hosts credentials.sshSecretRef.name credentials.becomeSecretRef.name"
            " vaultSecretRefs.name source.git.secretRef.name",
        }.items()
    },
    "source.git.url source.git.ref": ["branch"],
    "source.git.secretRef.name": ["git_login"],
    "source.configMapRef.name": ["config_map_source"],
    "source.local.path": ["local_source"],
    "inventory.paths": ["inventory"],
    "limit hostPattern": ["limit"],
    "hosts": ["hosts"],
    "runnerRef.name runnerRef.namespace": ["runner"],
    "factCache": ["fact_cache"],
    "dependsOn.name": ["dependency"],
    **{
        f"{field}.{reference}.name": ["supplied", field, reference]
        for field in ("varsFrom", "envFrom", "filesFrom")
        for reference in ("secretRef", "configMapRef")
    },
    **{
        f"credentials.{one}.name": ["credential", one] for one in ("sshSecretRef", "becomeSecretRef", "vaultSecretRefs")
    },
}


def test_every_field_of_a_job_is_listed_as_self_contained_or_has_a_case():
    listed = " ".join([SELF_CONTAINED, RESOLVED_AT_THE_START, FIXED_BY_UID, *EXTERNAL_REFERENCES])
    assert sorted(listed.split()) == sorted(fields_of(JobSpec))


@pytest.mark.long
@pytest.mark.timeout(600)
def test_a_change_during_the_approval_either_fails_the_step_or_is_harmless(pool, team, git, tmp_path):
    changes, kim, launches = Changes(pool, team, git, tmp_path), team.approver("kim"), {}
    cases = {
        fields: getattr(changes, method)(*arguments) for fields, (method, *arguments) in EXTERNAL_REFERENCES.items()
    }
    # All three kinds of approval use the same check, so each case needs only one of them.
    for number, (fields, case) in enumerate(cases.items()):
        approval = [{"approval": {}}, {"approval": {"preview": True}}, {}][number % 3]
        asking = template = team.template(say("before"), job=case.job, **approval)
        if not approval:
            asking, template = "go", team.template(steps=[step("go", None), step("work", template, "go")])
        launches[fields] = team.launch(template), asking
    for fields, (name, asking) in launches.items():
        team.wait_for_approval_request(name, asking)
        cases[fields].change()
        kim.decide(name, asking)
    for fields, (name, _) in launches.items():
        case, status = cases[fields], team.outcome(name)
        log = pool.log(status["steps"][-1]["job"])
        if case.outdated:
            assert status["reason"] == "PreviewOutdated" and case.outdated in status["message"], (fields, status)
            assert "TASK" not in log, fields
        else:
            assert status["phase"] == "Succeeded" and case.word in log + status["message"], (fields, status, log)


@pytest.mark.long
def test_the_approver_sees_what_will_run_and_a_step_with_refresh_finds_a_new_commit(pool, team, git):
    kim, from_git = team.approver("kim"), {"source": git.source("pushed"), "inventory": {"inline": "a"}}
    first = git.commit("pushed", {"word": "first"})
    version = {"name": "version", "default": "latest"}
    reads = team.template(say("{{ lookup('file', 'word') }} {{ version }}"), job=from_git, parameters=[version])
    steps = [
        step("build", team.template({"set_stats": {"data": {"version": "1.10"}}})),
        step("go", None, "build"),
        step("pinned", reads, "go"),
        step("fresh", reads, "pinned", refresh=True),
    ]
    team.wait_for_approval_request(
        name := team.launch(flow := team.template(steps=steps, description="As it was")), "go"
    )
    team.patch(flow, "templates", description="As it is now")
    second = git.commit("pushed", {"word": "second"})
    shown = kim.troupe("approve", f"launch/{name}")
    assert "As it was" in shown and "As it is now" not in shown and 'version = "1.10"' in shown and first in shown
    assert "fresh: Its commit, requirements and hosts are not known yet" in shown
    pinned, fresh = team.outcome(name)["steps"][2:]
    assert (pinned["revision"], fresh["revision"]) == (first, second)
    assert "first 1.10" in pool.log(pinned["job"]) and "second 1.10" in pool.log(fresh["job"])


@pytest.mark.long
def test_nothing_of_a_commit_that_the_launcher_chose_runs_before_the_approval(team, git, tmp_path):
    git.commit("chosen", {"hosts.sh": "#!/bin/sh\necho {}\n"})
    (git.root / "chosen/hosts.sh").chmod(0o755)
    chosen = git.commit("chosen", {"hosts.sh": f'#!/bin/sh\ntouch {tmp_path}/ran\necho \'{{"all": ["a"]}}\'\n'})
    job = {"source": git.source("chosen"), "inventory": {"paths": ["hosts.sh"]}}
    ref = {"name": "ref", "as": "ref", "pattern": ".*", "default": "main"}
    template = team.template(job=job, parameters=[ref], approval={})
    name = team.launch(template, {"ref": chosen})
    assert team.wait_for_approval_request(name, template)["inputs"]["partial"]
    assert not (tmp_path / "ran").exists()
    team.approver("kim").decide(name, template)
    assert team.outcome(name)["phase"] == "Succeeded" and (tmp_path / "ran").exists()


@pytest.mark.long
def test_rerun_failed_asks_for_approval_and_runs_only_the_hosts_that_failed(team, tmp_path):
    kim, broken = team.approver("kim"), tmp_path / "broken"
    note = shell(f"echo {{{{ inventory_hostname }}}}/{{{{ ansible_play_hosts_all | length }}}} >>{tmp_path}/ran")
    tasks = (
        note,
        {"set_stats": {"data": {"done": 1}}},
        shell(f"[ {{{{ inventory_hostname }}}} != h2 -o ! -e {broken} ]"),
    )
    patch = team.template(*tasks, job={"inventory": {"inline": "h[1:3] ansible_connection=local"}}, approval={})
    tell = team.template(shell(f"echo done={{{{ done }}}} >>{tmp_path}/ran"))
    broken.touch()
    team.wait_for_approval_request(
        name := team.launch(team.template(steps=[step("patch", patch), step("tell", tell, "patch Changed")])), "patch"
    )
    kim.decide(name, "patch")
    assert team.outcome(name)["reason"] == "TaskFailed"
    broken.unlink()

    def rerun(earlier):
        later = team.result("rerun", "--failed", f"launch/{earlier}", "--detach").stdout.strip().partition("/")[2]
        team.wait_for_approval_request(later, "patch")
        return later

    kim.decide(rejected := rerun(name), "patch", approve=False)
    team.troupe("wait", f"launch/{rejected}", code=7)
    last = rerun(rejected)
    assert "only on the 1 host that it did not finish" in kim.troupe("approve", f"launch/{last}")
    assert team.outcome(last)["phase"] == "Succeeded"
    assert sorted((tmp_path / "ran").read_text().split()) == ["done=3", "h1/3", "h2/3", "h2/3", "h3/3"]


@pytest.mark.long
def test_a_template_is_not_ready_while_a_secret_of_one_of_its_steps_is_missing(team):
    inner = team.template(job={"credentials": {"vaultSecretRefs": [{"name": "vualt"}]}})
    flow = team.template(steps=[step("a", inner)])
    assert all("the Secret 'vualt'" in team.state(one, "SecretMissing") for one in (inner, flow))
    team.secret("vualt", {"password": "it has come"})
    team.state(flow, "Ready")

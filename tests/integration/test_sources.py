"""A Job gets its project from git, a ConfigMap or a local folder, together with the project's Galaxy requirements."""

import time
from pathlib import Path

import pytest
import yaml

from hack.processes import until
from tests.support.plays import BlockingTask, playbook, say, shell
from tests.support.remotes import GIT_PASSWORD, write_files
from tests.support.stack import Stack
from tests.support.zone import add_zone

SITE = {"path": "site.yml"}
SHOW_FILE = playbook(say("{{ lookup('file', 'word') }}"))["inline"]


@pytest.fixture(scope="module", params=["direct", pytest.param("relayed", marks=pytest.mark.endurance)])
def pool(servers, request):
    """An operator with RTEs. When "relayed", the Jobs' runner cannot reach git, and another runner downloads for it.

    Every test must give the same result both ways.
    """
    settings = {"RTE_MAX_JOBS": 0, "RTE_SOURCE_SIZE": "2Mi", "RTE_CACHE_SIZE": "3Mi"}
    with Stack.open(servers) as opened:
        if request.param == "relayed":
            add_zone(opened, **settings)
            opened.start(0).await_replicas(1, "zone")
            opened.add_rte(**settings)
            opened.await_replicas(1)
        else:
            opened.start(**settings)
        yield opened


def test_a_ref_can_be_a_branch_a_tag_or_a_commit_and_a_moved_branch_is_followed(pool, git):
    first = git.commit("refs", {"site.yml": SHOW_FILE, "word": "first"})
    git.git("refs", "tag", "-a", "-m", "One", "v1")
    assert pool.succeeded(pool.job(source=git.source("refs"), playbook=SITE))["revision"] == first
    second = git.commit("refs", {"word": "second"})
    for ref, commit, word in (
        (None, second, "second"),
        ("main", second, "second"),
        ("v1", first, "first"),
        (first, first, "first"),
        (first[:8], first, "first"),
    ):
        status, log = pool.run(source=git.source("refs", **{"ref": ref} if ref else {}), playbook=SITE)
        assert (status["revision"], f'"{word}"' in log) == (commit, True)


def test_submodules_are_fetched_over_https_and_ssh(pool, git, sshd):
    inner = git.commit("inner", {"word": "from the submodule"})
    git.commit("inner", {"word": "too new"})
    git.commit(
        "outer",
        {
            "site.yml": SHOW_FILE,
            "word": Path("lib/word"),
            ".gitmodules": '[submodule "lib"]\npath = lib\nurl = ../inner\n',
        },
    )
    git.git("outer", "update-index", "--add", "--cacheinfo", f"160000,{inner},lib")
    git.git("outer", "commit", "-q", "-m", "Add")
    over_ssh = {
        "url": f"ssh://{sshd.user}@127.0.0.1:{sshd.port}{git.root}/outer",
        "secretRef": pool.secret("deploy-key", sshd.login()),
    }
    by_secret = over_ssh | {"url": over_ssh["url"].replace(f"{sshd.user}@", "")}
    for source in (git.source("outer"), {"git": over_ssh}, {"git": by_secret}):
        assert "from the submodule" in pool.output(source=source, playbook=SITE)
    status, _ = pool.run(
        source={"git": over_ssh | {"secretRef": pool.secret("no-hosts", sshd.login(known_hosts=None))}}, playbook=SITE
    )
    assert "Host key verification failed" in status["message"]


def test_overlapping_jobs_each_see_their_own_commit(pool, git, tmp_path):
    gate = BlockingTask(tmp_path)
    site = playbook(shell("echo spoilt >other"), gate.task, {"include_tasks": "late.yml"})["inline"]
    commits = {
        branch: git.commit("two", {"site.yml": site, "late.yml": yaml.dump([say(f"on {branch}")])}, branch)
        for branch in ("left", "right")
    }
    names = {branch: pool.job(source=git.source("two", ref=branch), playbook=SITE) for branch in commits}
    gate.reached(2)
    gate.open()
    for branch, name in names.items():
        assert pool.succeeded(name)["revision"] == commits[branch] and f"on {branch}" in pool.log(name)
    assert '"False"' in pool.output(say("{{ 'other' is exists | string }}"), source=git.source("two", ref="left"))


@pytest.mark.endurance
@pytest.mark.parametrize("pool", ["direct"], indirect=True)
def test_fifty_jobs_run_together_from_one_fetch(pool, git, tmp_path):
    # A slow poll, or fifty waiting shells would starve the rest.
    gate = BlockingTask(tmp_path, pause=2)
    commit = git.commit(
        "popular",
        {"site.yml": playbook(gate.task)["inline"], "ansible.cfg": "[defaults]\ninternal_poll_interval = 0.5\n"},
    )
    names = [pool.job(source=git.source("popular", ref=commit), playbook=SITE) for _ in range(50)]
    gate.reached(50)
    gate.open()
    for name in names:
        pool.succeeded(name)
    assert git.fetches("popular") == 1


def test_the_cache_is_limited_in_size_and_serves_only_the_same_credential(pool, git):
    for number in range(3):
        commit = git.commit(f"big{number}", {"filler": bytes(1_500_000), "site.yml": playbook(say("x"))["inline"]})
        pool.output(source=git.source(f"big{number}", ref=commit), playbook=SITE)
    assert sum(path.stat().st_size for path in pool.state.glob("*/cache/**/*") if path.is_file()) <= 3 * 2**20
    wrong = pool.secret("wrong", git.login | {"password": "not-the-password"})
    status, log = pool.run(source=git.source("big2", ref=commit, secretRef=wrong), playbook=SITE)
    assert status["reason"] == "SourceError" and "Authentication failed" in status["message"]
    assert "not-the-password" not in status["message"] + log


def test_git_settings_from_a_file_share_the_cache_while_the_file_is_unchanged(pool, git):
    commit = git.commit("configured", {"site.yml": SHOW_FILE, "word": "it"})
    spec = {"source": git.source("configured", ref=commit), "playbook": SITE}
    spec["env"] = [{"name": "GIT_CONFIG_SYSTEM", "value": "$(TROUPE_FILES)/settings/git"}]
    spec["filesFrom"] = [{"configMapRef": {"name": "settings"}}]
    pool.create("ConfigMap", "settings", "v1", data={"git": "[http]\nuserAgent = one"})
    pool.output(**spec), pool.output(**spec)
    assert git.fetches("configured") == 1
    pool.delete("settings", "configmaps")
    pool.create("ConfigMap", "settings", "v1", data={"git": "[http]\nproxy = http://127.0.0.1:1"})
    assert pool.run(**spec)[0]["reason"] == "SourceError"


@pytest.fixture(scope="module")
def bad_sources(pool, git):
    git.commit("plain", {"site.yml": SHOW_FILE})
    git.commit("escapes", {"site.yml": SHOW_FILE, "word": Path("../../../lock")})
    git.commit("huge", {"site.yml": SHOW_FILE, "filler": bytes(3 * 2**20)})
    write_files(
        pool.playbooks, {"leaky/site.yml": SHOW_FILE, "leaky/word": Path("/etc/hostname"), "away": Path("/etc")}
    )


@pytest.mark.parametrize(
    ("source", "more", "words"),
    [
        (("plain", {"ref": "nope"}), {}, "has no branch or tag 'nope'"),
        (("plain", {"ref": "1" * 40}), {}, f"cannot fetch commit {'1' * 40}"),
        (("plain", {"url": "--upload-pack=touch"}), {}, "is not a git URL"),
        (("plain", {"url": "ext::true"}), {}, "not allowed"),
        (("absent", {}), {}, "not found"),
        (("escapes", {}), {}, "word"),
        (("huge", {}), {}, "exceed 2Mi (RTE_SOURCE_SIZE)"),
        (("plain", {}), {"playbook": {"path": "../vars-1.yml"}}, "leaves the source"),
        (("plain", {}), {"playbook": {"path": "other.yml"}}, "has no playbook 'other.yml'"),
        (("plain", {}), {"inventory": {"paths": ["/etc/hosts"]}}, "leaves the source"),
        ({"local": {"path": "leaky"}}, {}, "word"),
        ({"local": {"path": "away"}}, {}, "leaves the source"),
        ({"local": {"path": "nowhere"}}, {}, "no folder 'nowhere' under ANSIBLE_PATH"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_source_fails_with_its_cause(pool, git, bad_sources, source, more, words):
    source = source if isinstance(source, dict) else git.source(source[0], **source[1])
    status, _ = pool.run(**{"source": source, "playbook": SITE} | more)
    assert status["phase"] == "Failed" and words in status["message"], status["message"]


def test_a_fetch_that_swaps_its_tree_for_a_symlink_gets_nothing(pool, git, tmp_path):
    git.commit("swapped", {"site.yml": SHOW_FILE, "word": "own"})
    write_files(tmp_path, {"other/site.yml": SHOW_FILE, "other/word": "a neighbour's", "other/.git/HEAD": "0" * 40})
    (hook := tmp_path / "post-checkout").write_text(f"#!/bin/sh\ncd .. && mv tree old && ln -s {tmp_path}/other tree")
    hook.chmod(0o755)
    settings = {"GIT_CONFIG_COUNT": "1", "GIT_CONFIG_KEY_0": "core.hooksPath", "GIT_CONFIG_VALUE_0": str(tmp_path)}
    env = [{"name": name, "value": value} for name, value in settings.items()]
    status, _ = pool.run(source=git.source("swapped"), playbook=SITE, env=env)
    assert (status["reason"], status["message"]) == ("SourceError", "the download was replaced by a symlink")
    assert (tmp_path / "other/word").exists()


def test_a_config_map_and_a_folder_work_with_windows_line_ends(pool):
    site = "\ufeff" + playbook({"include_role": {"name": "greet"}}, hosts="web")["inline"].replace("\n", "\r\n").strip()
    files = {
        "site.yml": site,
        "hosts": "[web]\r\none ansible_connection=local",
        "roles/greet/tasks/main.yml": yaml.dump([say("from the role")]),
    }
    write_files(pool.playbooks / "folder", files)
    flat = pool.config_map("project", {name.replace("/", "__"): text for name, text in files.items()})
    for source in ({"configMapRef": flat}, {"local": {"path": "folder"}}):
        assert "from the role" in pool.output(source=source, playbook=SITE, inventory={"paths": ["hosts"]})
    inline = {"playbook": {"inline": site}, "inventory": {"inline": "\ufeff" + files["hosts"]}}
    assert "from the role" in pool.output(source={"configMapRef": flat}, **inline)


def test_requirements_install_with_the_git_credential_and_are_cached(pool, git, tmp_path):
    role = git.commit("role", {"tasks/main.yml": yaml.dump([say("from a role")]), "meta/main.yml": "dependencies: []"})
    galaxy = {"namespace": "team", "name": "tools", "version": "1.0.0", "readme": "README.md", "authors": ["Tests"]}
    shout = "class FilterModule:\n    def filters(self):\n        return {'shout': str.upper}\n"
    git.commit("collection", {"galaxy.yml": yaml.dump(galaxy), "README.md": "", "plugins/filter/loud.py": shout})
    spoil = shell("for folder in $(echo $ANSIBLE_ROLES_PATH | cut -d: -f1)/*; do ! touch $folder/x || exit 1; done")
    snoop = shell(f"grep -rs -e builder: $HOME/.. >{tmp_path}/found; true")
    files = {
        "site.yml": playbook(say("{{ 'quiet' | team.tools.shout }}"), spoil, snoop, roles=["fetched"])["inline"],
        "ansible.cfg": "[defaults]\nroles_path = ./own\ncollections_path = ./own\n",
        "roles/requirements.yml": yaml.dump([{"src": f"git+{git.url}/role", "name": "fetched", "version": role}]),
        "collections/requirements.yml": yaml.dump({"collections": [{"name": f"{git.url}/collection", "type": "git"}]}),
    }
    git.commit("needy", files)
    # Requirements that are not pinned are refreshed at each full hour, so both Jobs must start within one hour.
    until(lambda: time.time() % 3600 < 3540, "the next hour", 90)
    first, second = (pool.output(source=git.source("needy"), playbook=SITE) for _ in range(2))
    assert "from a role" in first and "QUIET" in first and "QUIET" in second
    assert "not all versions are pinned, so they are refreshed every 3600 seconds" in first
    assert "Installing" not in second and git.fetches("role") == git.fetches("collection") == 1
    assert ".git-credentials" not in (tmp_path / "found").read_text()

    git.commit(
        "needy", {"requirements.yml": yaml.dump([{"src": f"git+{git.url}/absent".replace("//", "//me:in-the-url@")}])}
    )
    status, log = pool.run(source=git.source("needy"), playbook=SITE)
    assert (
        status["reason"] == "RequirementsError"
        and "absent" in status["message"]
        and GIT_PASSWORD not in status["message"] + log
        and "in-the-url" not in status["message"] + log
    )


@pytest.mark.long
def test_lfs_files_are_fetched_with_the_credential_and_within_the_size_limit(pool, git):
    site = playbook(say("size {{ lookup('file', 'app.bin') | length }} and {{ lookup('file', 'lib/part.bin') }}"))[
        "inline"
    ]
    tracked = {".gitattributes": "*.bin filter=lfs diff=lfs merge=lfs -text\n"}
    inner = git.commit("lfs-inner", tracked | {"part.bin": git.large_file(b"from the submodule")})
    modules = '[submodule "lib"]\npath = lib\nurl = ../lfs-inner\n'
    git.commit("lfs", tracked | {"site.yml": site, ".gitmodules": modules, "app.bin": git.large_file(b"x" * 1_500_000)})
    git.git("lfs", "update-index", "--add", "--cacheinfo", f"160000,{inner},lib")
    git.git("lfs", "commit", "-q", "-m", "Add")
    assert "size 1500000 and from the submodule" in pool.output(source=git.source("lfs"), playbook=SITE)

    git.commit("lfs", {"app.bin": git.large_file(b"y" * 3 * 2**20)})
    asked = len([where for where, _ in git.requests if "/large/" in where])
    assert pool.run(source=git.source("lfs"), playbook=SITE)[0]["reason"] == "SourceTooLarge"
    assert len([where for where, _ in git.requests if "/large/" in where]) == asked

    git.commit("lfs", {"app.bin": git.large_file(b"gone")})
    git.large_files.clear()
    assert "cannot fetch the Git LFS files" in pool.run(source=git.source("lfs"), playbook=SITE)[0]["message"]

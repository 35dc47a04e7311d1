"""Tests the Job that `troupe run` builds from its flags and local files, and what it refuses to send.

All use `--dry-run`, which needs no cluster. tests/integration/test_cli.py runs such Jobs.
"""

import pytest
import yaml
from click.testing import CliRunner

from hack.kubernetes import ROOT
from tests.support.plays import playbook, say
from tests.support.remotes import write_files
from troupe_cli.main import troupe

SITE = {"site.yml": playbook(say("hello"))["inline"]}


@pytest.fixture
def dry_run(tmp_path, monkeypatch):
    """Return a function that calls `troupe run --dry-run` in `tmp_path`, with no kubeconfig."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "absent"))
    return lambda *arguments: CliRunner().invoke(
        troupe, ["run", *map(str, arguments), "--dry-run"], catch_exceptions=False
    )


def test_flags_are_applied_on_top_of_a_manifest(dry_run, tmp_path):
    write_files(tmp_path, SITE)
    (tmp_path / "job.yaml").write_text(dry_run("site.yml", "-e", "a={{ 1 }} b='x y'", "--limit", "web").stdout)
    spec = yaml.safe_load(dry_run("-f", "job.yaml", "-e", "b=z", "-l", "db", "--ttl", "1d").stdout)["spec"]
    assert (spec["vars"], spec["limit"], spec["ttlSecondsAfterFinished"]) == ({"a": "{{ 1 }}", "b": "z"}, "db", 86400)


def test_directory_becomes_part_of_a_git_source(dry_run):
    job = yaml.safe_load(dry_run("one.yml", "--git", "https://git.example/x", "--directory", "ops").stdout)
    assert job["spec"]["source"]["directory"] == "ops"


def test_a_project_is_refused_while_it_has_a_credential_and_hidden_files_are_left_out(dry_run, tmp_path):
    credentials = {"key": "-----BEGIN OPENSSH PRIVATE KEY-----", "pass.txt": "x"}
    settings = {"ansible.cfg": "[defaults]\nvault_password_file = pass.txt\n"}
    write_files(tmp_path, SITE | credentials | settings | {"files/.profile": ""})
    for name in credentials:
        assert "is a credential" in dry_run("site.yml", "--project", ".").stderr
        (tmp_path / name).unlink()
    sent = dry_run("site.yml", "--project", ".")
    assert sent.exit_code == 0 and "hidden: files/.profile" in sent.stderr and ".profile" not in sent.stdout


def test_a_single_playbook_is_refused_if_it_needs_other_local_files(dry_run, tmp_path, monkeypatch):
    site = playbook({"template": "src=motd.j2 dest=/x", "with_fileglob": "*.conf"})["inline"]
    write_files(tmp_path, {"site.yml": site, "templates/motd.j2": "", "group_vars/all.yml": "", "files/a.conf": ""})
    error = dry_run("site.yml").stderr
    assert all(name in error for name in ("group_vars", "templates/motd.j2", "files/a.conf"))

    monkeypatch.chdir(ROOT / "examples/project")
    refused = dry_run("site.yml")
    assert refused.exit_code == 1 and "needs ansible.cfg, roles/greet, which would not be sent" in refused.stderr


def test_a_credential_flag_of_ansible_playbook_names_the_flag_to_use_instead(dry_run):
    assert "use --ssh-secret" in dry_run("site.yml", "--private-key", "key").stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("-f", ROOT / "examples/hello.yaml", "--limit", ""), "--limit is empty"),
        (("bad.yml", "-i", ","), "lists no host"),
        ((ROOT / "examples/hello.yaml",), "use: troupe run -f"),
        (("absent.yml",), "cannot read absent.yml"),
        (("utf16.yml",), "not UTF-8"),
        (("bad.yml",), "bad.yml, line 2"),
        (("-f", ROOT / "examples/pipeline.yaml"), "exactly one Job"),
    ],
)
def test_bad_input_gives_an_error_of_one_line(dry_run, tmp_path, arguments, message):
    write_files(tmp_path, {"utf16.yml": "- hosts: all".encode("utf-16"), "bad.yml": "- hosts: [\n"})
    result = dry_run(*arguments)
    assert (result.exit_code, result.stderr.count("\n"), message in result.stderr) == (1, 1, True), result.stderr


@pytest.mark.parametrize(
    ("flags", "inventory"),
    [
        ("-i production", {"refs": [{"name": "production"}]}),
        ("-i hosts", {"inline": "web1\n"}),
        ("-i tinv/hosts -i a,b", {"refs": [{"name": "hosts"}], "inline": "a\nb\n"}),
        ("-i production --git https://git.example/x", {"paths": ["production"]}),
        (
            "-i tinv/eu -i inventory/eu --git https://git.example/x",
            {"refs": [{"name": "eu"}], "paths": ["inventory/eu"]},
        ),
        ("-i hosts -i ./hosts --project-ref ops", {"refs": [{"name": "hosts"}], "paths": ["./hosts"]}),
    ],
)
def test_a_word_names_an_inventory_only_if_it_cannot_be_a_file(dry_run, tmp_path, flags, inventory):
    write_files(tmp_path, SITE | {"hosts": "web1\n"})
    assert yaml.safe_load(dry_run("site.yml", *flags.split()).stdout)["spec"]["inventory"] == inventory


def test_an_inventory_after_a_file_is_refused_since_the_job_would_reverse_them(dry_run):
    assert "give Inventories before files" in dry_run("site.yml", "-i", "a,b", "-i", "production").stderr

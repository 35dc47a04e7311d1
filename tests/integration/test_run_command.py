"""What `troupe run` offers a pipeline."""

import signal
import subprocess

import pytest
import yaml

from hack import tools
from tests.support.plays import LATE, Gate, playbook, say
from tests.support.remotes import write_files


def test_a_subfolder_several_playbooks_and_the_flags_for_secrets(pool, tmp_path):
    seen = say(
        "{{ lookup('env', 'PLAIN') }} {{ lookup('env', 'token') | length }} {{ lookup('file', lookup('env', 'TROUPE_FILES') ~ '/pipeline/token') | length }} {{ raw }}",
        name="start",
    )
    files = {"ops/one.yml": playbook(say("never"), seen)["inline"], "ops/two.yml": playbook(say("second"))["inline"]}
    write_files(
        tmp_path,
        files
        | {
            "ops/ansible.cfg": "[defaults]\ninventory = hosts",
            "ops/hosts": "web1",
            "raw.yml": "raw: !unsafe '{{ x }}'",
        },
    )
    pool.secret("pipeline", {"token": "twelve chars"})
    flags = [
        "--start-at-task",
        "start",
        "--env",
        "PLAIN=a=b",
        "--env-secret",
        "pipeline",
        "--files-secret",
        "pipeline",
        "-e",
        "@raw.yml",
        "--template-vars",
    ]
    for where in (
        ["one.yml", "ops/two.yml", "--project", ".", "--directory", "ops"],
        ["ops/one.yml", "ops/two.yml", "-i", "web1,"],
    ):
        result = pool.troupe("run", *where, *flags, cwd=tmp_path)
        assert "a=b 12 12 {{ x }}" in result.stdout and "second" in result.stdout and "never" not in result.stdout, (
            result.stderr
        )
        assert result.returncode == 0 and "ConfigMap" not in result.stderr
    assert "kubectl" not in str(pool.list("events"))
    manifest = yaml.safe_load(
        pool.troupe("run", "one.yml", "--git", "https://git.example/x", "--directory", "ops", "--dry-run").stdout
    )
    assert manifest["spec"]["source"]["directory"] == "ops"


def test_filters_find_results_that_the_callback_does_not_print(pool, tmp_path):
    site = playbook(say("fine"), {"name": "check", "fail": {"msg": "the disk is full"}}, hosts="localhost")["inline"]
    write_files(
        tmp_path,
        {"site.yml": site, "callback_plugins/late.py": LATE, "ansible.cfg": "[defaults]\nstdout_callback = late"},
    )
    assert pool.troupe("run", "site.yml", "--project", ".", "--name", "late", cwd=tmp_path).returncode == 3
    failure = "TASK [check]\nfailed: [localhost]: the disk is full\n"
    assert pool.troupe("logs", "late", "--failed").stdout == failure
    assert pool.troupe("logs", "late", "--host", "localhost").stdout == "TASK [debug]\nok: [localhost]\n" + failure


@pytest.mark.parametrize(
    ("number", "flags", "phase"),
    [
        (signal.SIGTERM, [], "Succeeded"),
        (signal.SIGTERM, ["--abort-on-exit"], "Aborted"),
        (signal.SIGINT, ["--abort-on-exit"], "Aborted"),
    ],
)
def test_a_cancelled_pipeline_is_told_what_becomes_of_its_job(pool, tmp_path, number, flags, phase):
    gate, name = Gate(tmp_path), f"cancelled-{number.value}-{phase.lower()}"
    write_files(tmp_path, {"site.yml": playbook(gate.task)["inline"]})
    argv = [tools.program("troupe"), "run", "site.yml", "--name", name, *flags]
    with subprocess.Popen(
        argv, cwd=tmp_path, env=pool.user_env, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    ) as command:
        gate.reached()
        command.send_signal(number)
        assert ("is being aborted" if flags else "the Job goes on") in command.communicate()[1]
    if not flags:
        gate.open()
    assert (command.returncode, pool.ended(name)["phase"]) == (128 + number, phase)

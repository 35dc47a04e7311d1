"""Tests the `troupe` command as a subprocess, against a real API server, operator and Ansible.

What `troupe run` does before it connects is tested in tests/unit/test_run_dry_run.py.
"""

import json
import os
import pty
import signal
import subprocess

import pytest
import yaml
from click.testing import CliRunner

from hack import tools
from hack.kubernetes import ROOT
from hack.processes import free_port
from tests.support.plays import LATE, BlockingTask, local_hosts, playbook, say, shell
from tests.support.remotes import write_files
from troupe_cli.main import troupe
from troupe_core import VERSION


def site(folder, *tasks, **play):
    """Write a site.yml with these tasks, and return its path."""
    write_files(folder, {"site.yml": playbook(*tasks, **play)["inline"]})
    return folder / "site.yml"


def start(stack, *arguments, **options):
    """Start the command without waiting for it, so that a test can read its output or send it a signal."""
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options
    return subprocess.Popen([tools.program("troupe"), *map(str, arguments)], env=stack.user_env, **streams)


def test_run_accepts_ansibles_flags_and_prints_the_outputs_as_json(pool, tmp_path):
    seen = "{{ inventory_hostname }} {{ ansible_check_mode }} {{ a }} {{ b }} {{ c }} {{ d }}"
    site(tmp_path, say("working"), {"set_stats": {"data": {"seen": seen}}})
    write_files(tmp_path, {"hosts": "\ufeff[web]\r\nw1\r\n[db]\r\nd1", "more.yml": "\ufeffd: 2026-01-02\r\n"})
    variables = "-e", "a={{ 1 }} b='x y'", "-e", '{"c": [1]}', "-e", "@more.yml"
    flags = "-i", "hosts", "--limit", "web", "--check", "-f", 2, "-o", "json"
    result = pool.troupe("run", "site.yml", *variables, *flags, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert "working" in result.stderr and "Succeeded" in result.stderr and "\x1b" not in result.stderr
    assert json.loads(result.stdout)["status"]["outputs"] == {"seen": "w1 True {{ 1 }} x y [1] 2026-01-02"}


def test_the_manifest_of_a_dry_run_runs_from_git_with_extra_vars_as_in_ansible(pool, git, tmp_path, monkeypatch):
    more = "ver: 2.0\nrules: {z: 1, a: 2}\nports: {80: http}\ndays: {2026-01-02: x}\nnothing: null"
    write_files(tmp_path, {"more.yml": more})
    seen = "SEEN {{ ver }} {{ rules | list }} {{ ports[80] }} {{ days | list | first }} {{ nothing is none }} {{ m }} {{ v }} {{ w }}"
    path = site(tmp_path, say(seen))
    git.commit("project", {"site.yml": path.read_text()})
    flags = ["site.yml", "-i", "a,", "-e", "@more.yml", "-e", 'm={"a":1}', "-e", r"""v="say \"hi\"" w='a=b c'"""]
    env = pool.user_env | {"HOME": str(tmp_path)}
    plain = subprocess.run(
        ["ansible-playbook", *flags], cwd=tmp_path, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    (expected,) = (line for line in plain.stdout.splitlines() if "SEEN 2.0" in line)

    path.unlink()  # Only the repository has the playbook now.
    monkeypatch.chdir(tmp_path)
    source = "--git", f"{git.url}/project", "--git-secret", "git"
    manifest = CliRunner().invoke(troupe, ["run", *flags, *source, "--dry-run"]).stdout
    assert expected in pool.troupe("run", "-f", "-", input=manifest).stdout


def test_a_project_is_sent_in_a_config_map_that_its_reruns_also_own(pool):
    result = pool.troupe("run", "site.yml", "--project", ".", "--name", "sent", cwd=ROOT / "examples/project")
    assert "Hello, web2" in result.stdout
    copy = pool.troupe("rerun", "sent", "--detach").stdout.strip()
    project = pool.get(pool.get(copy)["spec"]["source"]["configMapRef"]["name"], "configmaps")
    assert [owner["name"] for owner in project["metadata"]["ownerReferences"]] == ["sent", copy]


def test_run_takes_several_playbooks_a_subfolder_and_the_flags_for_secrets(pool, tmp_path):
    seen = "{{ lookup('env', 'PLAIN') }} {{ lookup('env', 'token') | length }} {{ lookup('file', lookup('env', 'TROUPE_FILES') ~ '/pipeline/token') | length }} {{ raw }}"
    files = {
        "ops/one.yml": playbook(say("never"), say(seen, name="start"))["inline"],
        "ops/two.yml": playbook(say("second"))["inline"],
        "ops/ansible.cfg": "[defaults]\ninventory = hosts",
        "ops/hosts": "web1",
        "raw.yml": "raw: !unsafe '{{ x }}'",
    }
    write_files(tmp_path, files)
    pool.secret("pipeline", {"token": "twelve chars"})
    flags = ["--start-at-task", "start", "--env", "PLAIN=a=b", "-e", "@raw.yml", "--template-vars"]
    flags += ["--env-secret", "pipeline", "--files-secret", "pipeline"]
    sources = {
        "in-project": ["one.yml", "ops/two.yml", "--project", ".", "--directory", "ops"],
        "on-their-own": ["ops/one.yml", "ops/two.yml", "-i", "web1,"],
    }
    for name, source in sources.items():
        result = pool.troupe("run", *source, *flags, "--name", name, cwd=tmp_path)
        assert result.returncode == 0 and "ConfigMap" not in result.stderr, result.stderr
        assert "a=b 12 12 {{ x }}" in result.stdout and "second" in result.stdout and "never" not in result.stdout
    # The Job exists a moment before its ConfigMap. No Event may advise creating that with kubectl.
    assert "kubectl" not in str([one for one in pool.list("events") if one["involvedObject"]["name"] in sources])


def test_log_filters_show_results_that_the_stdout_callback_did_not_print(pool, tmp_path):
    site = playbook(say("fine"), {"name": "check", "fail": {"msg": "the disk is full"}}, hosts="localhost")["inline"]
    write_files(
        tmp_path,
        {"site.yml": site, "callback_plugins/late.py": LATE, "ansible.cfg": "[defaults]\nstdout_callback = late"},
    )
    assert pool.troupe("run", "site.yml", "--project", ".", "--name", "late", cwd=tmp_path).returncode == 3
    failure = "TASK [check]\nfailed: [localhost]: the disk is full\n"
    assert pool.troupe("logs", "late", "--failed").stdout == failure
    assert pool.troupe("logs", "late", "--host", "localhost").stdout == "TASK [debug]\nok: [localhost]\n" + failure


# Both signals cancel the same task, so each is paired with one mode. Ctrl-C without the flag is tested below.
@pytest.mark.parametrize(
    ("number", "flags", "phase"),
    [
        (signal.SIGTERM, [], "Succeeded"),
        (signal.SIGINT, ["--abort-on-exit"], "Aborted"),
    ],
)
def test_a_signal_leaves_the_job_running_unless_abort_on_exit_is_given(pool, tmp_path, number, flags, phase):
    gate, name = BlockingTask(tmp_path), f"cancelled-{number.value}-{phase.lower()}"
    with start(pool, "run", site(tmp_path, gate.task), "--name", name, *flags, stdout=subprocess.DEVNULL) as command:
        gate.reached()
        command.send_signal(number)
        assert ("is being aborted" if flags else "the Job goes on") in command.communicate()[1]
    if not flags:
        gate.open()
    assert (command.returncode, pool.ended(name)["phase"]) == (128 + number, phase)


def test_run_says_what_it_waits_for_and_ctrl_c_detaches(pool, tmp_path):
    gate = BlockingTask(tmp_path)
    with start(pool, "run", site(tmp_path, gate.task), "--name", "patient", "--vars-secret", "later") as running:
        assert running.stderr.readline() == "created the Job patient\n"
        assert "waiting for the Secret 'later'" in running.stderr.readline()
        pool.secret("later", {})
        assert "PLAY [all]" in running.stdout.readline() + running.stdout.readline()
        running.send_signal(signal.SIGINT)
        assert f"troupe abort -n {pool.namespace} patient" in running.stderr.read() and running.wait() == 130
    assert pool.troupe("wait", "patient", "--timeout", "1s").returncode == 6
    assert pool.troupe("abort", "job.troupe.run/patient").returncode == 0
    waited = pool.troupe("wait", "patient")
    assert waited.returncode == 4 and "Aborted" in waited.stdout


@pytest.mark.long
def test_logs_filters_the_output_and_get_describes_a_failed_job(pool):
    name = pool.job(
        say("one"),
        {"fail": {"msg": "broken"}, "when": "inventory_hostname == 'b'"},
        inventory=local_hosts("a", "b"),
        metadata={"labels": {"team": "x"}},
    )
    assert pool.troupe("wait", "-l", "team=x").returncode == 3
    whole = pool.troupe("logs", name).stdout
    assert whole == pool.log(name)
    for lines in (0, 1, 7, 1000):
        assert pool.troupe("logs", name, "--tail", lines).stdout == "".join(whole.splitlines(True)[::-1][:lines][::-1])
    failed = pool.troupe("logs", name, "--failed").stdout
    assert "broken" in failed and '"one"' not in failed.partition("fatal")[2] and "RECAP" not in failed
    events = [json.loads(line) for line in pool.troupe("logs", name, "--host", "a", "-o", "json").stdout.splitlines()]
    assert [(event["host"], event["kind"]) for event in events] == [("a", "runner_on_ok"), ("a", "runner_on_skipped")]

    described = [line.split() for line in pool.troupe("get", name).stdout.splitlines()]
    assert ["Phase:", "Failed"] in described and ["b", "failed", "1", "0", "1", "0", "0", "0", "0"] in described
    header, row = pool.troupe("get", "-l", "team=x").stdout.splitlines()
    assert header.startswith("NAME ") and row.split()[:4] == [name, "Failed", "localhost", "1/2"]
    assert yaml.safe_load(pool.troupe("get", name, "-o", "yaml").stdout)["status"]["failedHosts"] == ["b"]
    assert pool.namespace in pool.troupe("get", "-A", "-l", "team=x").stdout


@pytest.mark.long
def test_rerun_failed_keeps_the_commit_and_covers_slices_that_never_started(pool, git, tmp_path):
    tasks = (
        shell(f"echo {{{{ inventory_hostname }}}} >>{tmp_path}/ran"),
        shell(f"! mkdir {tmp_path}/once", when="inventory_hostname == 'c'"),
    )
    git.commit("moves", {"site.yml": playbook(*tasks)["inline"]})
    name = pool.job(
        source=git.source("moves"), playbook={"path": "site.yml"}, inventory=local_hosts(*"abcde"), slices={"size": 2}
    )
    pool.wait(name, phase="Failed")
    assert "[##########....................] 1/3" in pool.troupe("get", name).stdout
    git.commit("moves", {"site.yml": "broken"})
    result = pool.troupe("rerun", name, "--failed", "-o", "json")
    assert result.returncode == 0 and sorted((tmp_path / "ran").read_text().split()) == [*"abccde"]
    copy = json.loads(result.stdout)["metadata"]["name"]
    assert "every host" in pool.troupe("rerun", copy, "--failed").stderr
    assert "limit" not in yaml.safe_load(pool.troupe("rerun", name, "--dry-run").stdout)["spec"]


@pytest.mark.long
def test_a_triggered_job_waits_while_its_runner_is_suspended(pool):
    pool.create(
        "CronJob",
        "yearly",
        spec={"schedule": "@yearly", "jobTemplate": {"spec": {"playbook": playbook(say("out of turn"))}}},
    )
    assert (
        pool.troupe("suspend", "runner/localhost", "cronjob/yearly").stdout
        == "runner/localhost suspended\ncronjob/yearly suspended\n"
    )
    pool.wait("localhost", "runners", conditions=lambda conditions: conditions[0]["reason"] == "Suspended")
    with start(pool, "trigger", "yearly") as triggered:
        assert "which is suspended" in triggered.stderr.readline() + triggered.stderr.readline()
        _, row = pool.troupe("runners").stdout.splitlines()
        assert all(
            word in row for word in ("localhost (default)", "Suspended", str(pool.rte.port), VERSION, "0/10", "m ago")
        )
        pool.troupe("resume", "runner/localhost")
        assert "out of turn" in triggered.stdout.read() and triggered.wait() == 0


def test_no_escape_sequence_but_colour_reaches_a_terminal(pool):
    name = pool.job(say("x", name="title\x1b]0;owned\x07 clear\x1b[2J \x9b31m back\rspace"))
    pool.succeeded(name)

    def on_terminal(**env):
        reader, terminal = pty.openpty()
        subprocess.run(
            [tools.program("troupe"), "logs", name],
            env=pool.user_env | {"TERM": "xterm"} | env,
            stdout=terminal,
            check=True,
        )
        text = os.read(reader, 65536).decode().replace("\r\n", "\n")
        os.close(reader)
        os.close(terminal)
        return text

    coloured = on_terminal(NO_COLOR="")
    assert "\x1b[0;32m" in coloured and "title␛]0;owned␇ clear␛[2J \ufffd31m back␍space" in coloured
    assert "\x1b" not in on_terminal(NO_COLOR="1")


@pytest.mark.long
def test_each_cluster_problem_gives_an_error_of_one_line(pool, tmp_path):
    def kubeconfig(name, **access):
        return pool.api.write_kubeconfig(tmp_path / name, pool.namespace, **access)

    write_files(tmp_path, {"garbled": "{["})
    for arguments, words in (
        (("get", "--kubeconfig", "/no/such/file"), "no cluster"),
        (("get", "--kubeconfig", tmp_path / "garbled"), "no cluster"),
        (("get", "--context", "absent"), "absent"),
        (
            ("ui", "--kubeconfig", kubeconfig("away", server=f"https://127.0.0.1:{free_port()}")),
            "cannot reach the cluster",
        ),
        (("runners", "--kubeconfig", kubeconfig("unknown", token="wrong")), "does not accept your credentials"),
        (
            ("logs", "x", "--kubeconfig", kubeconfig("powerless", token=pool.api.account(pool.namespace, "powerless"))),
            "forbidden",
        ),
        (("logs", "absent"), f"there is no Job 'absent' in the namespace '{pool.namespace}'"),
        (("abort", "runner/localhost"), "takes a job"),
    ):
        result = pool.troupe(*arguments)
        assert (result.returncode, result.stderr.count("\n"), words in result.stderr) == (1, 1, True), result.stderr
    rights = pool.troupe("doctor", "--kubeconfig", tmp_path / "powerless")
    assert rights.returncode == 1 and "create rolebinding" in rights.stdout


@pytest.mark.long
def test_the_kubectl_plugin_and_completion_work_and_help_imports_no_slow_library(pool):
    name = pool.job(name="completes")
    assert name in subprocess.check_output(["kubectl", "troupe", "get"], env=pool.user_env, text=True)
    script = 'eval "$(troupe completion bash)"; COMP_WORDS=(troupe logs compl); COMP_CWORD=2; _troupe_completion troupe; echo "${COMPREPLY[@]}"'
    assert subprocess.check_output(["bash", "-c", script], env=pool.user_env, text=True) == f"{name}\n"
    imported = pool.troupe("--help", env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert "troupe_cli" in imported and not [
        name for name in ("aiohttp", "kubernetes", "pydantic", "yaml") if name in imported
    ]


@pytest.mark.endurance
def test_doctor_finds_each_broken_part(stack, tmp_path):
    def findings():
        result = stack.troupe("doctor")
        return result.returncode, {
            line.split()[1]: line for line in result.stdout.splitlines() if line.startswith("FAIL")
        }

    stack.start()
    assert findings() == (0, {})
    gate = BlockingTask(tmp_path)
    with start(stack, "run", site(tmp_path, gate.task)) as running:
        gate.reached()
        stack.rte.send(signal.SIGINT)
        stack.await_replicas(0)
        stack.rte.send(signal.SIGINT)  # A second signal ends the RTE without waiting for its runs.
        assert "Abandoned" in running.stderr.read() and running.wait() == 5
    assert "describe pods" in findings()[1]["runner"]
    stack.refuse_connections()
    assert "cannot reach the database" in findings()[1]["database"]
    stack.operator.stop()
    assert findings()[1].keys() == {"operator", "runner"}


@pytest.mark.endurance
@pytest.mark.timeout(600)
def test_an_install_from_a_git_url_runs_a_job(stack, tmp_path):
    uv, programs = [tools.program("uv"), "--quiet", "--system-certs"], tmp_path / "venv/bin"
    subprocess.run([*uv, "venv", "--python", tools.program("python"), programs.parent], check=True)
    subprocess.run([*uv, "pip", "install", "--python", programs / "python", f"git+file://{ROOT}"], check=True)
    stack.start_installed(programs)
    run = [programs / "kubectl-troupe", "run", site(tmp_path, say("installed"))]
    assert "installed" in subprocess.check_output(run, env=stack.user_env, cwd=tmp_path, text=True)
    assert list(programs.parent.glob("lib/*/site-packages/troupe_web/static/index.html"))

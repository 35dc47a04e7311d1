"""The troupe command, against the real stack."""

import json
import os
import pty
import signal
import subprocess

import pytest
import yaml

from hack import tools
from hack.kubernetes import ROOT
from hack.processes import free_port
from tests.support.plays import Gate, local_hosts, playbook, say, shell
from tests.support.remotes import write_files
from troupe_core import VERSION


def site(folder, *tasks, **play):
    write_files(folder, {"site.yml": playbook(*tasks, **play)["inline"]})
    return folder / "site.yml"


def start(stack, *arguments, **options):
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options
    return subprocess.Popen([tools.program("troupe"), *map(str, arguments)], env=stack.user_env, **streams)


def test_run_takes_ansibles_flags_and_gives_a_pipeline_the_outputs(pool, tmp_path):
    stats = {
        "set_stats": {
            "data": {"seen": "{{ inventory_hostname }} {{ ansible_check_mode }} {{ a }} {{ b }} {{ c }} {{ d }}"}
        }
    }
    site(tmp_path, say("working"), stats)
    write_files(tmp_path, {"hosts": "\ufeff[web]\r\nw1\r\n[db]\r\nd1", "more.yml": "\ufeffd: 2026-01-02\r\n"})
    flags = [
        "-i",
        "hosts",
        "-e",
        "a={{ 1 }} b='x y'",
        "-e",
        '{"c": [1]}',
        "-e",
        "@more.yml",
        "--limit",
        "web",
        "--check",
        "-f",
        2,
    ]
    result = pool.troupe("run", "site.yml", *flags, "-o", "json", cwd=tmp_path)
    assert (
        result.returncode == 0
        and "working" in result.stderr
        and "Succeeded" in result.stderr
        and "\x1b" not in result.stderr
    )
    assert json.loads(result.stdout)["status"]["outputs"] == {"seen": "w1 True {{ 1 }} x y [1] 2026-01-02"}

    (tmp_path / "job.yaml").write_text(
        pool.troupe("run", "site.yml", *flags, "--dry-run", cwd=tmp_path, env={"KUBECONFIG": "/none"}).stdout
    )
    assert len(pool.list()) == 1 and "working" in pool.troupe("run", "-f", tmp_path / "job.yaml").stdout
    launched = yaml.safe_load(
        pool.troupe("run", "-f", tmp_path / "job.yaml", "-e", "b=z", "-l", "db", "--ttl", "1d", "--dry-run").stdout
    )["spec"]
    assert (launched["vars"]["a"], launched["vars"]["b"], launched["limit"], launched["ttlSecondsAfterFinished"]) == (
        "{{ 1 }}",
        "z",
        "db",
        86400,
    )


def test_extra_vars_mean_what_they_mean_to_ansible(pool, tmp_path):
    write_files(
        tmp_path, {"more.yml": "ver: 2.0\nrules: {z: 1, a: 2}\nports: {80: http}\ndays: {2026-01-02: x}\nnothing: null"}
    )
    site(
        tmp_path,
        say(
            "SEEN {{ ver }} {{ rules | list }} {{ ports[80] }} {{ days | list | first }} {{ nothing is none }} {{ m }} {{ v }} {{ w }}"
        ),
        hosts="localhost",
    )
    flags = ["site.yml", "-e", "@more.yml", "-e", 'm={"a":1}', "-e", r"""v="say \"hi\"" w='a=b c'"""]
    env = pool.user_env | {"HOME": str(tmp_path)}
    plain = subprocess.run(
        ["ansible-playbook", *flags], cwd=tmp_path, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    (expected,) = (line for line in plain.stdout.splitlines() if "SEEN 2.0" in line)
    assert expected in pool.troupe("run", *flags, cwd=tmp_path).stdout


def test_a_project_goes_without_credentials_and_stays_for_its_reruns(pool, tmp_path):
    site(tmp_path, say("x"), hosts="localhost")
    write_files(
        tmp_path,
        {
            "ansible.cfg": "[defaults]\nvault_password_file = pass.txt\n",
            "pass.txt": "x",
            "key": "-----BEGIN OPENSSH PRIVATE KEY-----",
            "files/.profile": "",
        },
    )
    for credential in ("key", "pass.txt"):
        assert "is a credential" in pool.troupe("run", "site.yml", "--project", ".", cwd=tmp_path).stderr
        (tmp_path / credential).unlink()
    (tmp_path / "ansible.cfg").unlink()
    assert (
        "hidden: files/.profile"
        in pool.troupe("run", "site.yml", "--project", ".", "--name", "sent", cwd=tmp_path).stderr
    )
    copy = pool.troupe("rerun", "sent", "--detach").stdout.strip()
    project = pool.get(pool.get(copy)["spec"]["source"]["configMapRef"]["name"], "configmaps")
    assert [owner["name"] for owner in project["metadata"]["ownerReferences"]] == ["sent", copy]


def test_run_says_what_was_not_sent_and_can_send_a_project_or_use_git(pool, git, tmp_path):
    refused = pool.troupe("run", "site.yml", cwd=ROOT / "examples/project")
    assert refused.returncode == 1 and "needs ansible.cfg, roles/greet, which would not be sent" in refused.stderr
    assert "Hello, web2" in pool.troupe("run", "site.yml", "--project", ".", cwd=ROOT / "examples/project").stdout
    write_files(tmp_path, {"templates/motd.j2": "", "group_vars/all.yml": "", "files/a.conf": ""})
    needy = pool.troupe(
        "run", site(tmp_path, {"template": "src=motd.j2 dest=/x", "with_fileglob": "*.conf"}), "--dry-run"
    ).stderr
    assert all(name in needy for name in ("group_vars", "templates/motd.j2", "files/a.conf"))
    git.commit("project", {"site.yml": playbook(say("from git"))["inline"]})
    assert (
        "from git"
        in pool.troupe("run", "site.yml", "--git", f"{git.url}/project", "--git-secret", "git", "-i", "a,").stdout
    )
    assert "use --ssh-secret" in pool.troupe("run", "site.yml", "--private-key", "key").stderr


def test_run_says_what_it_waits_for_and_ctrl_c_detaches(pool, tmp_path):
    gate = Gate(tmp_path)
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
def test_logs_filters_and_get(pool):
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
def test_suspend_resume_trigger_and_runners(pool):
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


def test_only_colour_reaches_a_terminal(pool):
    name = pool.job(say("x", name="title\x1b]0;owned\x07 clear\x1b[2J \x9b31m back\rspace"))
    pool.succeeded(name)

    def on_terminal(**env):
        ours, theirs = pty.openpty()
        subprocess.run(
            [tools.program("troupe"), "logs", name],
            env=pool.user_env | {"TERM": "xterm"} | env,
            stdout=theirs,
            check=True,
        )
        text = os.read(ours, 65536).decode().replace("\r\n", "\n")
        os.close(ours)
        os.close(theirs)
        return text

    coloured = on_terminal(NO_COLOR="")
    assert "\x1b[0;32m" in coloured and "title␛]0;owned␇ clear␛[2J \ufffd31m back␍space" in coloured
    assert "\x1b" not in on_terminal(NO_COLOR="1")


@pytest.mark.long
def test_each_trouble_gets_one_helpful_line(pool, tmp_path):
    def kubeconfig(name, **access):
        return pool.api.write_kubeconfig(tmp_path / name, pool.namespace, **access)

    write_files(tmp_path, {"garbled": "{[", "utf16.yml": "- hosts: all".encode("utf-16"), "bad.yml": "- hosts: [\n"})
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
        (("run", "-f", ROOT / "examples/hello.yaml", "--limit", ""), "--limit is empty"),
        (("run", tmp_path / "bad.yml", "-i", ","), "lists no host"),
        (("run", ROOT / "examples/hello.yaml"), "use: troupe run -f"),
        (("abort", "runner/localhost"), "takes a job"),
        (("run", "absent.yml"), "cannot read absent.yml"),
        (("run", tmp_path / "utf16.yml"), "not UTF-8"),
        (("run", tmp_path / "bad.yml"), "bad.yml, line 2"),
        (("run", "-f", ROOT / "examples/pipeline.yaml"), "exactly one Job"),
    ):
        result = pool.troupe(*arguments)
        assert (result.returncode, result.stderr.count("\n"), words in result.stderr) == (1, 1, True), result.stderr
    rights = pool.troupe("doctor", "--kubeconfig", tmp_path / "powerless")
    assert rights.returncode == 1 and "create rolebinding" in rights.stdout


@pytest.mark.long
def test_it_is_a_kubectl_plugin_with_completion_and_a_light_help(pool):
    name = pool.job(name="completes")
    assert name in subprocess.check_output(["kubectl", "troupe", "get"], env=pool.user_env, text=True)
    script = 'eval "$(troupe completion bash)"; COMP_WORDS=(troupe logs compl); COMP_CWORD=2; _troupe_completion troupe; echo "${COMPREPLY[@]}"'
    assert subprocess.check_output(["bash", "-c", script], env=pool.user_env, text=True) == f"{name}\n"
    imported = pool.troupe("--help", env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert "troupe_cli" in imported and not [
        name for name in ("aiohttp", "kubernetes", "pydantic", "yaml") if name in imported
    ]


@pytest.mark.long
def test_doctor_finds_each_broken_part(stack, tmp_path):
    def findings():
        result = stack.troupe("doctor")
        return result.returncode, {
            line.split()[1]: line for line in result.stdout.splitlines() if line.startswith("FAIL")
        }

    stack.start()
    assert findings() == (0, {})
    gate = Gate(tmp_path)
    with start(stack, "run", site(tmp_path, gate.task)) as running:
        gate.reached()
        stack.rte.send(signal.SIGINT)
        stack.await_replicas(0)
        stack.rte.send(signal.SIGINT)  # The second one cuts the drain short.
        assert "Abandoned" in running.stderr.read() and running.wait() == 5
    assert "describe pods" in findings()[1]["runner"]
    stack.refuse_connections()
    assert "cannot reach the database" in findings()[1]["database"]
    stack.operator.stop()
    assert findings()[1].keys() == {"operator", "runner"}


@pytest.mark.timeout(600)
@pytest.mark.long
def test_an_install_from_a_git_url_runs_a_job(stack, tmp_path):
    uv, programs = [tools.program("uv"), "--quiet", "--system-certs"], tmp_path / "venv/bin"
    subprocess.run([*uv, "venv", "--python", tools.program("python"), programs.parent], check=True)
    subprocess.run([*uv, "pip", "install", "--python", programs / "python", f"git+file://{ROOT}"], check=True)
    stack.start_installed(programs)
    run = [programs / "kubectl-troupe", "run", site(tmp_path, say("installed"))]
    assert "installed" in subprocess.check_output(run, env=stack.user_env, cwd=tmp_path, text=True)
    assert list(programs.parent.glob("lib/*/site-packages/troupe_web/static/index.html"))

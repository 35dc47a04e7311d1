"""Troupe runs a patched, preloaded Ansible. These tests check that it behaves like plain ansible-playbook.

They cover a varied sample project, the module payloads, and what a project's plugins do when the process exits.
"""

import re
import shutil
import sys
import zlib

import pytest

from tests.support.ansible_python import ANSIBLE_PROGRAMS
from tests.support.differential import PROJECT, SPEC, compare_payloads, run_sample_plainly, summarize
from tests.support.job_harness import plain
from tests.support.marked import play
from tests.support.plays import playbook, say
from tests.support.remotes import Sshd, write_files
from troupe_core.protocol.inputs import Inputs

# This plugin code leaves work for the process's exit in every way that Python allows.
REPORTER = """
import atexit, gzip, logging, logging.handlers, os, tempfile, threading, weakref, zipfile

def note(folder, text, open=open):
    with open(f"{folder}/order", "a") as file:
        file.write(f"{text} ")

class Reporter:
    def __init__(self):
        self.folder = folder = os.environ["REPORTS"]
        self.packed = gzip.open(f"{folder}/packed.gz", "wt")
        self.packed.write("packed")
        self.archive = zipfile.ZipFile(f"{folder}/archive.zip", "w")
        self.archive.writestr(zipfile.ZipInfo("entry"), "entry")
        self.unflushed = open(f"{folder}/unflushed", "w")
        self.scratch = tempfile.NamedTemporaryFile(dir=folder)
        handler = logging.handlers.MemoryHandler(99, 99, logging.FileHandler(f"{folder}/log"))
        logging.getLogger("report").addHandler(handler)
        logging.getLogger("report").warning("logged")
        atexit.register(note, folder, "atexit")
        threading.Thread(target=lambda: (threading.main_thread().join(), note(folder, "thread"))).start()

    def __del__(self, note=note):
        self.unflushed.write("written by __del__")
        note(self.folder, "__del__")
        print("said at exit")
"""
CALLBACK = """
from ansible.plugins.callback import CallbackBase
class CallbackModule(CallbackBase):
    CALLBACK_VERSION, CALLBACK_TYPE, CALLBACK_NAME = 2.0, "aggregate", "report"
    def v2_playbook_on_start(self, playbook):
        self.reporter = Reporter()
"""
VARS = """
from ansible.plugins.vars import BaseVarsPlugin
reporter = Reporter()
class VarsModule(BaseVarsPlugin):
    def get_vars(self, loader, path, entities):
        return {}
"""
IN_COLLECTION = "collections/ansible_collections/team/tools/plugins/callback/report.py"


def take_reports(folder):
    """Returns the files that the plugin has left in the folder, and removes them."""
    found = {path.name: path.read_bytes() for path in folder.iterdir()}
    unpacker = zlib.decompressobj(wbits=31)
    found["packed.gz"] = unpacker.decompress(found["packed.gz"]), unpacker.eof
    shutil.rmtree(folder)
    return found


@pytest.mark.parametrize(
    ("path", "plugin", "env"),
    [
        ("callback_plugins/report.py", CALLBACK, {}),
        pytest.param("callback_plugins/report.py", CALLBACK, {"PYTHONHASHSEED": "1"}, marks=pytest.mark.long),
        pytest.param("vars_plugins/report.py", VARS, {}, marks=pytest.mark.long),
        pytest.param(
            IN_COLLECTION, CALLBACK, {"ANSIBLE_CALLBACKS_ENABLED": "team.tools.report"}, marks=pytest.mark.long
        ),
    ],
    ids=["callback", "cold", "global", "collection"],
)
def test_a_plugin_finishes_its_files_at_exit_as_it_does_in_plain_ansible(harness, tmp_path, path, plugin, env):
    reports = tmp_path / "reports"
    env = env | {"REPORTS": str(reports)}
    files = {"site.yml": playbook(say("hello"))["inline"], "hosts": "one ansible_connection=local"}
    spec = harness.project(tmp_path.name, files | {path: REPORTER + plugin})
    reports.mkdir()
    job = harness.run(spec | {"env": [{"name": name, "value": value} for name, value in env.items()]})
    ours = take_reports(reports)
    reports.mkdir()
    code, output = plain(harness.projects / tmp_path.name, "-i", "hosts", "site.yml", env=env)
    theirs = take_reports(reports)

    assert (job.phase, code) == ("Succeeded", 0) and "said at exit" in job.log and "said at exit" in output, job.log
    assert ours == theirs and ours["log"] == b"logged\n"
    assert sorted(ours["order"].split()) == [b"__del__", b"atexit", b"thread"]


def test_a_run_with_only_builtin_plugins_skips_teardown_and_loses_no_output(harness, tmp_path):
    env = {"ANSIBLE_CALLBACKS_ENABLED": "junit", "JUNIT_OUTPUT_DIR": tmp_path, "ANSIBLE_LOG_PATH": tmp_path / "log"}
    # With PYTHONVERBOSE, Python prints "# cleanup" for each module that it tears down at exit.
    env = [{"name": name, "value": str(value)} for name, value in (env | {"PYTHONVERBOSE": 1}).items()]
    job = harness.run({"playbook": playbook(say("hello")), "env": env})
    assert job.phase == "Succeeded" and "# code object from" in job.log and "# cleanup" not in job.log
    assert "PLAY RECAP" in (tmp_path / "log").read_text()
    assert next(tmp_path.glob("*.xml")).read_text().rstrip().endswith("</testsuites>")


def failed_hosts(job):
    return [host for host, result in job.results.items() if result in ("failed", "unreachable")]


def test_cold_and_warm_runs_of_the_sample_project_match_plain_ansible(harness, tmp_path):
    shutil.copytree(PROJECT, harness.projects / "project")
    expected = run_sample_plainly(ANSIBLE_PROGRAMS, tmp_path)
    # A PYTHON* variable forces a fresh interpreter. The warm run comes second, to meet whatever that has left in caches.
    for env in ([{"name": "PYTHONHASHSEED", "value": "1"}], []):
        job = harness.run(SPEC | {"env": env})
        assert failed_hosts(job) == ["web2"] and summarize(job.log) == expected


@pytest.mark.long
def test_accelerated_runs_match_plain_ansible_locally_and_over_ssh(harness, tmp_path):
    sshd = Sshd(harness)
    shutil.copytree(PROJECT, harness.projects / "local")
    job = harness.run(SPEC | {"source": {"local": {"path": "local"}}, "accelerate": True})
    expected = run_sample_plainly(ANSIBLE_PROGRAMS, tmp_path / "local")
    assert failed_hosts(job) == ["web2"] and summarize(job.log) == expected

    shutil.copytree(PROJECT, project := harness.projects / "remote")
    # The remote tasks and a local lookup must see the same folder.
    for path in project.glob("site_roles/web/*/main.yml"):
        path.write_text(path.read_text().replace("~/", f"{sshd.folder}/shared/"))
    (site := project / "site.yml").write_text(
        site.read_text().replace("register: inner", "register: inner, delegate_to: localhost")
    )
    host = sshd.inventory(f"ansible_remote_tmp={sshd.folder}/shared ansible_async_dir={sshd.folder}/shared")[
        "inline"
    ].split()[1:]
    write_files(project, {"inventory/static.ini": "\n".join(["[db]", "db1", "[all:vars]", *host])})
    write_files(project, {"inventory/host_vars/localhost": "ansible_connection: local"})
    write_files(tmp_path, {"known_hosts": sshd.known_hosts})
    login = f"--user={sshd.user}", f"--private-key={sshd.folder}/key"
    options = f"--ssh-common-args=-o UserKnownHostsFile={tmp_path}/known_hosts -o ControlPath=none"

    def empty_shared_folder():
        shutil.rmtree(shared := sshd.folder / "shared", ignore_errors=True)
        shared.mkdir()
        shared.chmod(0o777)

    empty_shared_folder()
    expected = run_sample_plainly(ANSIBLE_PROGRAMS, tmp_path / "remote", *login, options, project=project)
    empty_shared_folder()
    spec = {"source": {"local": {"path": "remote"}}, "credentials": {"sshSecretRef": {"name": "ssh"}}}
    inputs = Inputs(secrets={"ssh": {key: text.encode() for key, text in sshd.login().items()}})
    job = harness.run(SPEC | spec | {"accelerate": True}, inputs)
    assert failed_hosts(job) == ["web2"] and summarize(job.log) == expected
    assert re.findall("accelerate: (.*), so", job.log) == ["async is not supported"]


PROBE = """
import sys
class FilterModule:
    def filters(self):
        return {"probe": lambda _: f"{sys.orig_argv[3]} {'/extra' in sys.path}"}
"""


def test_a_run_gets_a_fresh_interpreter_if_it_sets_a_variable_that_python_reads_at_start(playbook_runner):
    site, files = play("localhost", say("{{ 0 | probe }}")), {"filter_plugins/probe.py": PROBE}
    assert "process.server False" in playbook_runner.run(site, files=files).log
    assert (
        "process.launch True"
        in playbook_runner.run(site, files=files, env=[{"name": "PYTHONPATH", "value": "/extra"}]).log
    )


def test_a_stdout_callback_that_the_jobs_environment_names_is_used(harness):
    job = harness.run(
        {"playbook": playbook(say("terse")), "env": [{"name": "ANSIBLE_STDOUT_CALLBACK", "value": "minimal"}]}
    )
    assert job.phase == "Succeeded" and "localhost | SUCCESS" in job.log and "PLAY RECAP" not in job.log


@pytest.mark.long
@pytest.mark.parametrize("project", ["plain", "own.py", "errors.py"])
def test_the_payload_cache_packs_the_same_files_as_ansible(tmp_path, project):
    compare_payloads(sys.executable, tmp_path, project)

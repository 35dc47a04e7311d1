"""A project's own plugins end as they do in plain Ansible."""

import shutil
import zlib

import pytest

from tests.support.plays import playbook, say
from tests.support.workshop import plain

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
def test_a_plugin_leaves_the_files_that_it_leaves_in_plain_ansible(shop, tmp_path, path, plugin, env):
    reports = tmp_path / "reports"
    env = env | {"REPORTS": str(reports)}
    files = {"site.yml": playbook(say("hello"))["inline"], "hosts": "one ansible_connection=local"}
    spec = shop.project(tmp_path.name, files | {path: REPORTER + plugin})
    reports.mkdir()
    job = shop.run(spec | {"env": [{"name": name, "value": value} for name, value in env.items()]})
    ours = take_reports(reports)
    reports.mkdir()
    code, output = plain(shop.projects / tmp_path.name, "-i", "hosts", "site.yml", env=env)
    theirs = take_reports(reports)

    assert (job.phase, code) == ("Succeeded", 0) and "said at exit" in job.log and "said at exit" in output, job.log
    assert ours == theirs and ours["order"] == b"thread atexit __del__ " and ours["log"] == b"logged\n"


def test_a_run_with_only_ansibles_own_plugins_exits_quickly_and_loses_nothing(shop, tmp_path):
    env = {"ANSIBLE_CALLBACKS_ENABLED": "junit", "JUNIT_OUTPUT_DIR": tmp_path, "ANSIBLE_LOG_PATH": tmp_path / "log"}
    # Python names each module that it clears at exit when it is verbose.
    env = [{"name": name, "value": str(value)} for name, value in (env | {"PYTHONVERBOSE": 1}).items()]
    job = shop.run({"playbook": playbook(say("hello")), "env": env})
    assert job.phase == "Succeeded" and "# code object from" in job.log and "# cleanup" not in job.log
    assert "PLAY RECAP" in (tmp_path / "log").read_text()
    assert next(tmp_path.glob("*.xml")).read_text().rstrip().endswith("</testsuites>")

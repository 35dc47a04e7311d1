"""Builds small inline playbooks for tests. They use `raw` and `debug`, which cost Ansible the least."""

import contextlib
import subprocess
from pathlib import Path

import psutil
import yaml

from hack import tools
from hack.processes import until
from tests.support.remotes import write_files


def playbook(*tasks, hosts="all", **play):
    return {
        "inline": yaml.safe_dump([{"hosts": hosts, "gather_facts": False, **play, "tasks": list(tasks)}], width=10**6)
    }


def shell(script, **task):
    return {"raw": script, **task}


def say(message, **task):
    return {"debug": {"msg": message}, **task}


def local_hosts(*names):
    return {"inline": "".join(f"{name} ansible_connection=local\n" for name in names)}


class BlockingTask:
    """A task that notes its start in a file outside Troupe, and then waits until the test lets it go on."""

    def __init__(self, folder: Path, name="gate", pause=0.1):
        self.starts, self.key = folder / f"{name}.starts", folder / f"{name}.open"
        self.task = shell(f"echo $$ >>{self.starts}; until [ -e {self.key} ]; do sleep {pause}; done")

    @property
    def entries(self):
        return len(self.starts.read_text().splitlines()) if self.starts.exists() else 0

    def reached(self, times=1):
        """Waits until the task has started this many times."""
        until(lambda: self.entries >= times, f"{self.starts.name} to be reached {times} times")

    def open(self):
        self.key.touch()

    def waiting(self):
        return processes_naming(str(self.key))


def processes_naming(text):
    """Returns the processes whose command line contains the text."""
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            found += [process] if text in " ".join(process.cmdline()) else []
    return found


# This callback plugin prints many lines, which costs Ansible far less than a task that returns as much.
PRINTER = """
from ansible.plugins.callback import CallbackBase
class CallbackModule(CallbackBase):
    CALLBACK_VERSION = 2.0
    def v2_playbook_on_play_start(self, play):
        for start in range(0, int(play.vars["lines"]), 10):
            self._display.display("\\n".join(f"line {number} " + "." * 110 for number in range(start, start + 10)))
"""


def printing(pool, lines, *tasks):
    """Returns the spec of a Job that prints this many numbered lines before its tasks."""
    write_files(pool.playbooks, {"printer/callback_plugins/printer.py": PRINTER})
    return {
        "source": {"local": {"path": "printer"}},
        "playbook": playbook(*tasks, say("the end"), vars={"lines": lines}),
    }


# Like the stdout callbacks of some collections, this one prints only at the end, and its methods take other arguments.
LATE = """
from ansible.plugins.callback import CallbackBase
class CallbackModule(CallbackBase):
    CALLBACK_VERSION, CALLBACK_TYPE, CALLBACK_NAME, seen = 2.0, "stdout", "late", []
    def v2_runner_on_failed(self, result, **more):
        self.seen.append((result.result if hasattr(result, "result") else result._result)["msg"])
    def v2_playbook_on_stats(self, stats):
        print(self.seen)
"""


def vaulted(folder, text, label="default"):
    (folder / "password").write_text("vault-password")
    argv = [tools.program("ansible-vault"), "encrypt", f"--vault-id={label}@{folder}/password", "--output=-"]
    return subprocess.run(argv, input=text, text=True, capture_output=True, check=True).stdout

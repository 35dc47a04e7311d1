"""Helpers for hand-written playbooks whose tasks leave marks, so that a test sees which task ran on which host.

`generated` has the `mark` plugin and explains its arguments. The inventory has a, b and c in `web`, and c and d in `db`.
"""

import json

from tests.support.generated import INVENTORY, MARK, reset_hosts, take_marks
from tests.support.job_harness import plain

RETRY = {"retry": {"maxRetries": 1, "backoffSeconds": 0}}


def mark(name, value=None, *, transient=(), permanent=(), **task):
    return {"name": name, "mark": {"value": value, "transient": list(transient), "permanent": list(permanent)}, **task}


def change(name, ensures=None, *, transient=(), permanent=(), **task):
    """Returns an idempotent task, which changes each host once."""
    arguments = {"ensures": ensures or name, "transient": transient, "permanent": permanent}
    return {"name": name, "mark": arguments, **task}


def play(hosts, *tasks, **more):
    return {"hosts": hosts, "gather_facts": False, **more, "tasks": list(tasks)}


def add_web(**task):
    """Returns a task that adds the hosts of `web` to the group `targets`."""
    return {"add_host": {"name": "{{ item }}", "groups": "targets"}, "loop": "{{ groups.web }}", **task}


class MarkedPlaybookRunner:
    """Runs such playbooks as Jobs, and with plain ansible-playbook for comparison."""

    def __init__(self, harness, folder):
        self.harness, self.folder = harness, folder

    def spec(self, *plays, files=None, **more):
        project = {"site.yml": json.dumps(plays), "hosts": INVENTORY, "action_plugins/mark.py": MARK} | (files or {})
        spec = self.harness.project(self.folder.name, project)
        (self.harness.projects / self.folder.name / "hosts").chmod(
            0o755 if project["hosts"].startswith("#!") else 0o644
        )
        return spec | {"vars": {"marks": str(self.folder)}} | more

    def run(self, *plays, inputs=None, abort_at=None, fixed_after=1, **more):
        """Transient failures last for the Job's first `fixed_after` runs. `abort_at` names a host and task, as "a-wait"."""
        (outage := self.folder / "outage").touch()
        runs = []

        def after_run(results):
            runs.append(results)
            if len(runs) == fixed_after:
                outage.unlink()

        if abort_at:
            (self.folder / f"stop-{abort_at}").touch()
        job = self.harness.run(
            self.spec(*plays, **more), inputs, abort_at and (self.folder / "stopped").exists, after_run
        )
        (self.folder / f"stop-{abort_at}").unlink(missing_ok=True)
        return job

    def marks(self):
        return [f"{one.host} {one.task}" + f" {one.value}" * bool(one.value) for one in take_marks(self.folder)]

    def plain(self, *arguments):
        """Runs the latest playbook with plain Ansible on fresh hosts, and returns its exit code and marks."""
        reset_hosts(self.folder)
        project = self.harness.projects / self.folder.name
        arguments = "-i", "hosts", "-e", f"marks={self.folder}", *arguments, "site.yml"
        return plain(project, *arguments, python=self.harness.python)[0], self.marks()

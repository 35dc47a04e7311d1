"""Written playbooks whose tasks leave marks, and the ways to finish them."""

import json

from tests.support.generated import INVENTORY, MARK, reset_hosts, take_marks
from tests.support.workshop import plain

RETRY = {"retry": {"maxRetries": 1, "backoffSeconds": 0}}


def mark(name, value=None, *, passing=(), lasting=(), **task):
    return {"name": name, "mark": {"value": value, "passing": list(passing), "lasting": list(lasting)}, **task}


def change(name, ensures=None, *, passing=(), lasting=(), **task):
    """An idempotent task: it changes each host once."""
    arguments = {"ensures": ensures or name, "passing": passing, "lasting": lasting}
    return {"name": name, "mark": arguments, **task}


def play(hosts, *tasks, **more):
    return {"hosts": hosts, "gather_facts": False, **more, "tasks": list(tasks)}


def add_web(**task):
    return {"add_host": {"name": "{{ item }}", "groups": "targets"}, "loop": "{{ groups.web }}", **task}


class Bench:
    """Passing failures hold during a Job's first run."""

    def __init__(self, shop, folder):
        self.shop, self.folder = shop, folder

    def spec(self, *plays, files=None, **more):
        project = {"site.yml": json.dumps(plays), "hosts": INVENTORY, "action_plugins/mark.py": MARK} | (files or {})
        spec = self.shop.project(self.folder.name, project)
        (self.shop.projects / self.folder.name / "hosts").chmod(0o755 if project["hosts"].startswith("#!") else 0o644)
        return spec | {"vars": {"marks": str(self.folder)}} | more

    def run(self, *plays, inputs=None, abort_at=None, mended_after=1, **more):
        (trouble := self.folder / "trouble").touch()
        runs = []

        def after_run(results):
            runs.append(results)
            if len(runs) == mended_after:
                trouble.unlink()

        if abort_at:
            (self.folder / f"stop-{abort_at}").touch()
        job = self.shop.run(self.spec(*plays, **more), inputs, abort_at and (self.folder / "stopped").exists, after_run)
        (self.folder / f"stop-{abort_at}").unlink(missing_ok=True)
        return job

    def marks(self):
        return [f"{one.host} {one.task}" + f" {one.value}" * bool(one.value) for one in take_marks(self.folder)]

    def plain(self, *arguments):
        reset_hosts(self.folder)
        project = self.shop.projects / self.folder.name
        return plain(project, "-i", "hosts", "-e", f"marks={self.folder}", *arguments, "site.yml")[0], self.marks()

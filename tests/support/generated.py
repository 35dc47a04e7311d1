"""Generates small random playbooks, for comparing Troupe's runs with plain ansible-playbook.

Their tasks use the action plugin `mark`, which appends a line to a file outside Troupe. These marks show which task really
ran on which host, and with which value.
"""

import json
import random
import shutil
from dataclasses import dataclass

import yaml

HOSTS = "abcd"
INVENTORY = "[web]\na\nb\nc\n[db]\nc\nd\n[all:vars]\nansible_connection=local\n"
# The `mark` plugin runs in Ansible's own worker, at a tenth of a module's cost. Its arguments are:
# - value: what to write into the mark
# - ensures: a name for the change, which is then reported only the first time on each host
# - permanent: the hosts on which the task always fails
# - transient: the hosts on which it fails while the file `outage` exists
# - unreachable: a failure counts as an unreachable host
# The task hangs if a file `stop-HOST-TASK` exists, so that a test can abort the run there.
MARK = """
import json, os, time
from ansible.plugins.action import ActionBase
class ActionModule(ActionBase):
    def run(self, tmp=None, task_vars=None):
        args, host, folder = self._task.args, task_vars["inventory_hostname"], task_vars["marks"]
        fails = host in args.get("permanent", ()) or (host in args.get("transient", ()) and os.path.exists(folder + "/outage"))
        changed = True
        if args.get("ensures"):
            os.makedirs(folder + "/state", exist_ok=True)
            changed = not os.path.exists(state := f"{folder}/state/{host}-{args['ensures']}")
            open(state, "w").close()
        with open(folder + "/marks", "a") as file:
            file.write(json.dumps([host, self._task.name, args.get("value"), fails]) + "\\n")
        if any(os.path.exists(f"{folder}/stop-{host}-{name}") for name in (self._task.name, args.get("ensures"))):
            open(folder + "/stopped", "w").close()
            time.sleep(600)
        if fails and args.get("unreachable"):
            return {"unreachable": True, "msg": "no route"}
        return {"failed": fails, "changed": changed, "msg": "broken" if fails else "", "token": self._task.name, "made": changed}
"""


@dataclass(frozen=True)
class Mark:
    """One run of a `mark` task on one host."""

    host: str
    task: str
    value: str | None
    failed: bool

    @property
    def is_once(self):
        return self.task.startswith("once")

    @property
    def work(self):
        """Identifies what was done. The host is left out for a run_once task, since any host of the batch may run it."""
        return "*" if self.is_once else self.host, self.task


def take_marks(folder):
    """Returns the marks that were written since the last call."""
    path = folder / "marks"
    lines = path.read_text().splitlines() if path.exists() else []
    path.unlink(missing_ok=True)
    return [Mark(*json.loads(line)) for line in lines]


def reset_hosts(folder):
    """Undoes what tasks with `ensures` have changed."""
    shutil.rmtree(folder / "state", ignore_errors=True)


class PlaybookGenerator:
    """The same seed always gives the same playbook."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        # Changes have a generator of their own, so that they leave the rest of a seed's playbook as it is.
        self.change_random = random.Random(f"changes {seed}")
        self.changes = []
        self.number = 0
        self.groups = []
        self.facts = []
        self.failures_left = self.random.choice([0, 1, 1, 2])
        # Half of the playbooks avoid what slices must refuse, or few would ever run in slices.
        self.is_slice_friendly = self.random.random() < 0.5

    def name(self, kind):
        self.number += 1
        return f"{kind}{self.number}"

    def sometimes(self, share):
        return self.random.random() < share

    def on_some(self):
        return f"inventory_hostname in {self.random.sample(HOSTS, 2)}"

    def value(self):
        host, name = self.random.choice(self.facts) if self.facts else (None, "nothing")
        if host is None and not self.is_slice_friendly and self.sometimes(0.5):
            host = self.random.choice(HOSTS)
        return "{{ " + (f"hostvars['{host}'].{name}" if host else name) + ".token | default('none') }}"

    def mark(self, kind="task", **arguments):
        return {"name": self.name(kind), "mark": {"value": self.value(), **arguments}}

    def task(self, play, depth=0):
        is_local, is_linear = play["hosts"] == "localhost", "strategy" not in play
        kinds = ["mark"] * 3 + ["fact", "register", "notify", "group_by", "end_host", "flush"]
        kinds += ["fail"] * 4 * bool(self.failures_left) + ["block"] * 2 * (depth < 1)
        kinds += ["add_host"] * 5 * is_local + ["once"] * 3 * (is_linear and not self.is_slice_friendly)
        kinds += ["end_play", "add_host"] * (is_linear and not self.is_slice_friendly)
        owner = "localhost" if is_local else None
        match self.random.choice(kinds):
            case "fail":
                self.failures_left -= 1
                hosts = ["localhost"] if is_local else self.random.sample([*HOSTS, "new"], 2)
                how = "permanent" if self.sometimes(0.25) else "transient"
                return self.mark(**{how: hosts}, unreachable=self.sometimes(0.2))
            case "fact":
                self.facts.append((owner, name := self.name("fact")))
                return {"set_fact": {name: {"token": name}}}
            case "register" | "once" as kind:
                task = self.mark("once" if kind == "once" else "task") | {"run_once": kind == "once"}
                self.facts.append((owner, name := self.name("result")))
                return task | {"register": name}
            case "notify":
                play.setdefault("handlers", []).append(handler := self.mark("handler"))
                return self.mark() | {"notify": handler["name"]}
            case "group_by" if not is_local:
                self.groups.append(group := self.name("grouped"))
                return {"group_by": {"key": group}, "when": self.on_some()}
            case "add_host":
                self.groups.append(group := self.name("added"))
                hosts = self.random.sample([*HOSTS, "new"], 2)
                return {"add_host": {"name": "{{ item }}", "groups": group}, "loop": hosts}
            case "end_host":
                return {"meta": "end_host", "when": self.on_some()}
            case "end_play":
                return {"meta": "end_play", "when": self.sometimes(0.5)}
            case "flush":
                return {"meta": "flush_handlers"}
            case "block" if self.sometimes(0.5):
                return {
                    "block": [self.mark(permanent=self.random.sample(HOSTS, 1)), self.mark()],
                    "rescue": [self.mark()],
                }
            case "block":
                return {"block": [self.task(play, depth + 1) for _ in range(2)], "always": [self.mark()]}
        return self.mark() | ({"when": self.on_some()} if self.sometimes(0.2) else {})

    def add_change(self, play):
        """Adds an idempotent task, with handlers and tasks that must run if it has changed a host."""
        choose, handlers = self.change_random.choice, play.setdefault("handlers", [])
        task = {"name": (name := self.name("change")), "mark": {"ensures": name}, "register": name}
        handler = {"name": self.name("restart"), "mark": {}}
        task["notify"] = handler["name"]
        handlers.append(handler)
        match choose(["plain", "loop", "listen", "chain", "force"]):
            case "loop":
                task |= {"mark": {"ensures": name + "-{{ item }}"}, "loop": [1, 2]}
            case "listen":
                task["notify"] = handler["listen"] = f"{name} is made"
                handlers.append({"name": self.name("restart"), "mark": {}, "listen": handler["listen"]})
            case "chain":
                handlers.append({"name": self.name("restart"), "mark": {}})
                handler["notify"] = handlers[-1]["name"]
            case "force":
                play["force_handlers"] = True
        play.setdefault(choose(["pre_tasks", "tasks", "tasks"]), []).insert(0, task)
        self.changes.append(name)
        condition = f"{choose(self.changes)} | default({{}}) is changed"
        play["tasks"].append({"name": self.name("follow"), "mark": {}, "when": condition})

    def play(self, number):
        patterns = ["all", "all", "web", "db", "web:!db", "web[0]", "{{ 'db' }}"]
        patterns += ["localhost"] * (5 if number == 0 else 2) + self.groups[-2:] * 4
        patterns += [f"all:!{group}" for group in self.groups[-1:]]
        play = {"hosts": self.random.choice(patterns), "gather_facts": False}
        if self.sometimes(0.3):
            play["serial"] = self.random.choice([1, 2, "50%", [1, 3]])
        if self.sometimes(0.15) and play["hosts"] != "localhost":
            play["strategy"] = "free"
        elif self.sometimes(0.25) and not self.is_slice_friendly:
            play |= self.random.choice([{"any_errors_fatal": True}, {"max_fail_percentage": 30}])
        play["tasks"] = [self.task(play) for _ in range(self.random.randint(1, 3))] + [self.mark()]
        if self.change_random.random() < 0.75:
            self.add_change(play)
        return play

    def project(self):
        plays = [self.play(number) for number in range(self.random.randint(1, 4))]
        playbook = yaml.safe_dump(plays, sort_keys=False, default_flow_style=None, width=200)
        return {"site.yml": playbook, "hosts": INVENTORY, "action_plugins/mark.py": MARK}

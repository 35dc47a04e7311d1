"""A workflow becomes a Template whose steps behave as its nodes do in AWX.

Each node that runs a job template gets a Template of its own: AWX hands every variable of a workflow to every node, and
lets a node set fields that no parameter can.
"""

import re
from dataclasses import replace

from troupe_cli.awx.catalog import LAUNCHABLE, is_absent
from troupe_cli.awx.edges import Edges, after
from troupe_cli.awx.items import Item, Notes, quoted
from troupe_cli.awx.order import Order
from troupe_cli.awx.outcome import to_fill
from troupe_cli.awx.surveys import AS_PARAMETERS, Survey, asked_fields
from troupe_cli.awx.syncs import Reads, refreshing
from troupe_cli.awx.templates import Templates, Variables
from troupe_cli.awx.wiring import Wiring
from troupe_core.api.common import INT32, UID
from troupe_core.api.resource import Body

OF_NODES = {"identifier", "workflow_job_template", "workflow", "labels"}
LOST = "it names nothing to run: an approval that an old `awx export` has lost, or a template that was deleted"
# What each does, for people, and its task.
HELPERS = {
    "sync": ("Stands for a sync, which the steps after it do themselves", "debug: {msg: Nothing to sync}"),
    "refused": ("Fails a workflow whose approval was not given", "fail: {msg: An approval was not given}"),
}


class Workflow:
    """One conversion: of the workflow itself, or as a schedule runs it."""

    def __init__(self, templates: Templates, item: Item, schedule: Item | None = None) -> None:
        self._templates, self._out, self._item, self._schedule = templates, templates.out, item, schedule
        self._namespace, self._notes = self._out.namespace_of(item), (schedule or item).notes
        self._name = templates.name_for(item, schedule)
        self._survey = Survey.of(item, self._out.hider)
        self._specs: dict[str, tuple[Item, Body]] = {}
        self._prompts: dict[str, Body] = {}
        self._reads: dict[str, Reads] = {}
        self._syncs: dict[str, Item] = {}

    def convert(self) -> str:
        item, schedule, survey = self._item, self._schedule, self._survey
        nodes = self._nodes()
        targets = {name: self._target(node) for name, node in nodes.items()}
        jobs = [one for one in targets.values() if one and one.kind == "job_template"]
        own = self._templates.own_variables(item, self._namespace, survey)
        if schedule:
            self._templates.fix_answers(schedule, item, self._namespace, survey, own)
        else:
            if item.flag("ask_variables_on_launch"):
                survey.add_variables(item.mapping("extra_vars"), self._out.hider, self._notes)
            taken = {name for job in jobs for name in self._templates.prompts_of(job)}
            self._prompts = survey.add_prompts(
                [one for one in asked_fields(item) if one in taken or one not in AS_PARAMETERS], self._notes
            )
        if not jobs:
            survey.parameters.clear()
        if not nodes:
            self._notes.block("it has no nodes")
        names = {key: self._step_name(node, targets[key]) for key, node in nodes.items()}
        steps = {
            key: {"name": names[key]} | self._runs(node, names[key], targets[key], own) for key, node in nodes.items()
        }
        listed = self._connected(nodes, steps)
        for node in nodes.values():
            if not node.faults:
                node.note_unread(OF_NODES)
            self._notes.obstacles |= {f"{node.title}: {fault}": None for fault in node.faults}
            self._notes.take(node.notes, f"{node.title}: ")
        # A launcher's choice of hosts or tags is only handed on here.
        survey.parameters = {
            name: {key: one[key] for key in one if key != "as"} for name, one in survey.parameters.items()
        }
        runs = {"exclusive": not item.flag("allow_simultaneous"), "steps": listed}
        self._add_steps(Notes(obstacles=dict(self._notes.obstacles)))
        return self._templates.finish(
            item, schedule, survey, runs, {name: spec for name, (_, spec) in self._specs.items()}
        )

    def _nodes(self) -> dict[str, Item]:
        nodes: dict[str, Item] = {}
        for node in self._item.parts("node", "workflow_nodes", "simplified_workflow_nodes", "schema"):
            if not is_absent(node) and nodes.setdefault(node.name, node) is not node:
                self._notes.block(f"two of its nodes have the identifier {quoted(node.name)}")
        return nodes

    def _add_steps(self, notes: Notes) -> None:
        for name, (origin, spec) in self._specs.items():
            self._out.add("Template", self._namespace, name, origin, notes if origin.fields else Notes(), spec=spec)
        self._notes.obstacles |= notes.obstacles
        if self._specs:
            self._notes.say(f"the Templates of its steps: {', '.join(map(quoted, self._specs))}")

    def _target(self, node: Item) -> Item | None:
        """None for an approval, and for a node with a fault."""
        ref = node.ref("unified_job_template")
        if node.raw("create_approval_template", "approval_node") or (ref and ref.kind == "workflow_approval"):
            return None
        if not ref or ref.kind == "workflow_approval_template":
            node.fault(LOST)
            return None
        organization = node.ref("lookup_organization")
        found = self._out.catalog.find(
            LAUNCHABLE, ref._replace(organization=ref.organization or (organization and organization.name)), self._item
        )
        if isinstance(found, str) and ref.kind in ("project", "inventory_source"):
            return Item(ref.kind, ref.name, None, {})  # It is enough to know that it is a sync.
        if isinstance(found, str) or found.kind == "workflow_job_template":
            node.fault(
                found if isinstance(found, str) else f"it runs {found.title}, and a step cannot have steps of its own"
            )
            return None
        return found

    def _step_name(self, node: Item, target: Item | None) -> str:
        approval = node.mapping("create_approval_template", "approval_node")
        wanted = node.name
        if re.fullmatch(UID, node.name) or not node.name:
            wanted = target.name if target else str(approval.get("name") or "approval")
        return self._out.name("step", f"{self._namespace}/{self._name}", node.name, wanted)

    def _runs(self, node: Item, step: str, target: Item | None, own: Variables) -> Body:
        if node.faults:
            return {"templateRef": {"name": to_fill("a Template, or an approval in place of this")}}
        if target is None:
            given = node.mapping("create_approval_template", "approval_node") or node.mapping("unified_job_template")
            if given.get("description"):
                node.notes.differ("its approver does not see its description")
            seconds = Item("approval", "", None, given, faults=node.faults).number("timeout")
            return {"approval": {"timeoutSeconds": min(seconds, INT32) if seconds > 0 else INT32}}
        if target.kind != "job_template":
            self._syncs[node.name] = target
            self._notes.differ(
                f"{node.title} only succeeds: the steps that use {target.title} read it, and fail if they cannot"
            )
            return self._helper("sync")
        name = self._out.name("Template", self._namespace, (self._name, node.name), f"{self._name} {step}")
        self._specs[name] = target, self._step_spec(node, step, target, own)
        return {"templateRef": {"name": name}}

    def _helper(self, purpose: str) -> Body:
        description, task = HELPERS[purpose]
        name = self._out.name("Template", self._namespace, purpose, f"awx {purpose}")
        playbook = f"- hosts: localhost\n  gather_facts: false\n  tasks:\n    - ansible.builtin.{task}\n"
        self._specs[name] = (
            Item("helper", purpose, None, {}),
            {"description": description, "job": {"playbook": {"inline": playbook}}},
        )
        return {"templateRef": {"name": name}}

    def _step_spec(self, node: Item, step: str, target: Item, own: Variables) -> Body:
        """From the weakest: the job template's variables, the node's, the outputs of earlier steps, the workflow's."""
        survey, notes, wiring = Survey.of(target, self._out.hider), Notes(), Wiring()
        theirs = self._templates.own_variables(target, self._namespace, survey)
        # The name makes the node's Secret its own, whatever other workflows call their nodes.
        layer = replace(node, name=f"{self._item.name} {step}", organization=self._item.organization)
        answers = self._templates.answers(layer, target, self._namespace, survey, notes)
        for part in (theirs, answers, own):
            wiring.add(part.wiring)
        layers = [layer, self._item, *([self._schedule] if self._schedule else [])]
        declared = self._survey.parameters
        variables = {name: value for name, value in own.values.items() if "default" not in declared.get(name, {})}
        defaults = theirs.values | answers.values
        order = Order(target, self._namespace, notes, layers, self._item)
        job = self._templates.jobs.spec(order, wiring, variables, defaults)
        self._reads[node.name] = Reads.of(order, job["source"]["git"], self._out.catalog)
        for name, one in survey.parameters.items():
            if not one.get("optional") and name not in (*defaults, *variables, *declared):
                notes.differ(f"it runs even if no earlier step sets {quoted(name)}, which its survey requires")
        told = [self._templates.notifications.labels(one, self._namespace, Notes()) for one in (target, self._item)]
        if told[0].keys() - told[1].keys():
            notes.differ("its job template's own notifications are not sent; the workflow's speak for it")
        if self._out.namespace_of(target) != self._namespace and job.get("locks"):
            notes.differ("its job template is in another namespace, so their lock does not keep the two apart")
        notes.obstacles = {
            text: None for text in notes.obstacles if not text.startswith((layer.title, self._item.title))
        }
        self._notes.take(notes, f"{node.title}: ", target.notes)
        asked = self._templates.prompts_of(target)
        unasked = {one["name"] for field, one in self._prompts.items() if field not in asked}
        taken = [
            {key: value for key, value in one.items() if key in ("name", "type", "as", "pattern", "choices")}
            | {"optional": True}
            for name, one in declared.items()
            if name not in unasked
        ]
        description = self._out.hider.scrubbed(f"The step {step} of {self._item.name}")[:2000]
        return {"description": description} | ({"parameters": taken} if taken else {}) | {"job": job}

    def _connected(self, nodes: dict[str, Item], steps: dict[str, Body]) -> list[Body]:
        if (order := (edges := Edges(nodes, steps)).order()) is None:
            self._notes.block("its nodes form a cycle")
            return [*steps.values()]
        for key, reason in refreshing(edges.ancestors(order), self._reads, self._syncs).items():
            steps[key]["refresh"] = True
            self._notes.say(f"`refresh` on the step {quoted(steps[key]['name'])}, since {reason}")
        listed = [steps[key] for key in order]
        for key in order:
            # A refusal would skip the other branches too, which go on in AWX. So a step of its own fails the workflow.
            if "approval" in (gate := steps[key]) and "continueOnFailure" not in gate and edges.may_outlast(key, order):
                gate["continueOnFailure"] = True
                name = self._out.name("step", f"{self._namespace}/{self._name}", (key,), f"{gate['name']} refused")
                listed.append({"name": name, **self._helper("refused"), "after": [after(gate, "Failed")]})
        return listed

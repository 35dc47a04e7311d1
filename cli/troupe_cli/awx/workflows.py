"""Converts an AWX workflow into a Template whose steps behave as the workflow's nodes do.

Each node that runs a job template gets a Template of its own, and does not use that job template's. AWX passes every
variable of a workflow to every node, and lets a node override fields, and parameters can express neither. For the same
reason, each node that runs another workflow gets its own copy of that one.
"""

import re
from collections.abc import Iterable
from dataclasses import replace

from troupe_cli.awx.catalog import LAUNCHABLE, is_absent
from troupe_cli.awx.job_inputs import JobInputs
from troupe_cli.awx.objects import AwxObject, ReportNotes, quoted
from troupe_cli.awx.output import drop_empty, placeholder
from troupe_cli.awx.surveys import PROMPT_PARAMETERS, Survey, prompted_fields
from troupe_cli.awx.template_use import TemplateUse
from troupe_cli.awx.templates import JobVariables, TemplateConverter
from troupe_cli.awx.workflow_graph import WorkflowGraph, after
from troupe_cli.awx.workflow_nesting import OuterNode, WorkflowParts, flatten
from troupe_cli.awx.workflow_refresh import NodeSources, find_refresh_nodes
from troupe_core.api.awx import NAME_ANNOTATION
from troupe_core.api.common import INT32, UID
from troupe_core.api.resource import Body
from troupe_core.api.template import MAX_DEPTH, MAX_TOTAL_STEPS

# The report does not list these fields of a node as unused.
IGNORED_NODE_FIELDS = {"identifier", "workflow_job_template", "workflow", "labels"}
NO_TARGET = "it names nothing to run: an approval that an old `awx export` has lost, or a template that was deleted"
# These small Templates stand in for behaviour of AWX's that has no step of its own. Each has a description and a task.
HELPERS = {
    "sync": ("Replaces a sync in AWX; the steps after it fetch for themselves", "debug: {msg: Nothing to sync}"),
    "refused": ("Fails a workflow whose approval was not given", "fail: {msg: An approval was not given}"),
}
# A step's Template gets these parts of its workflow's parameters.
PASSED_ON = ("name", "type", "pattern", "choices")
Connected = tuple[list[Body], dict[str, set[str]]]
"""A workflow's steps, and for the path of each node within it, the paths of the nodes before that one."""


class WorkflowConverter:
    """Converts one workflow: for itself, as the copy for one of its schedules, or as the copy for an `outer` node."""

    def __init__(
        self,
        templates: TemplateConverter,
        item: AwxObject,
        schedule: AwxObject | None = None,
        outer: OuterNode | None = None,
    ) -> None:
        self._templates, self._out, self._item, self._schedule = templates, templates.out, item, schedule
        self._survey = Survey.of(item, self._out.detector)
        self._outer = outer = outer and outer.accepted_by(item, self._survey)
        self._namespace = outer.namespace if outer else self._out.namespace_of(item)
        self._notes = (outer or schedule or item).notes
        self._name = outer.template_name if outer else templates.name_for(item, schedule)
        self._parts, self._prefix = (outer.parts, f"{outer.path}/") if outer else (WorkflowParts(), "")
        self._workflows = [*outer.workflows, item] if outer else [item]
        self._overrides = [item, *(outer.overrides if outer else [schedule] if schedule else [])]
        self._prompts: dict[str, Body] = {}
        """The parameters that stand for the workflow's prompts, by AWX's field."""
        self._inner_ancestors: dict[str, dict[str, set[str]]] = {}

    def convert(self) -> str:
        """Add the workflow's Template and those of its steps, and return the name of the workflow's."""
        steps, ancestors = self._convert_nodes()
        for path, reason in find_refresh_nodes(ancestors, self._parts.sources, self._parts.syncs).items():
            self._parts.steps[path]["refresh"] = True
            self._notes.add_result(f"`refresh` on the step {quoted(self._parts.steps[path]['name'])}, since {reason}")
        body = {"exclusive": not self._item.flag("allow_simultaneous"), "steps": steps}
        self._add_step_templates(ReportNotes(blockers=dict(self._notes.blockers)))
        specs = {name: spec for name, (_, spec) in self._parts.specs.items()}
        return self._templates.finish(self._item, self._schedule, self._survey, body, specs)

    def _convert_nodes(self) -> Connected:
        survey, nodes = self._survey, self._read_nodes()
        targets = {name: self._find_target(node) for name, node in nodes.items()}
        own = self._templates.own_variables(self._item, self._namespace, survey)
        if self._outer:
            self._take_from_outer(self._outer, own)
        else:
            self._set_parameters([*filter(None, targets.values())], own)
        if not nodes:
            self._notes.add_blocker("it has no nodes")
        steps = {key: {"name": self._step_name(node, targets[key])} for key, node in nodes.items()}
        self._parts.steps |= {self._prefix + key: step for key, step in steps.items()}
        for key, node in nodes.items():
            steps[key] |= self._step_action(node, steps[key]["name"], targets[key], own)
        connected = self._connect_steps(nodes, steps)
        for node in nodes.values():
            if not node.errors:
                node.report_unused(IGNORED_NODE_FIELDS)
            self._notes.blockers |= {f"{node.title}: {error}": None for error in node.errors}
            self._notes.merge(node.notes, f"{node.title}: ")
        self._keep_used_parameters(steps.values())
        return connected

    def _set_parameters(self, targets: list[AwxObject], own: JobVariables) -> None:
        """Complete the workflow's parameters. A prompt becomes one only if one of the nodes' templates has it too."""
        accepted = {name for target in targets for name in self._templates.prompts_of(target)}
        fields = [one for one in prompted_fields(self._item) if one in accepted or one not in PROMPT_PARAMETERS]
        self._prompts = self._templates.set_parameters(self._item, self._schedule, self._survey, own, fields)

    def _take_from_outer(self, outer: OuterNode, own: JobVariables) -> None:
        """Give an inner workflow its node's answers and, above those, the variables and parameters of the outer one."""
        node, item = outer.overrides[0], self._item
        for part in (
            self._templates.accepted_answers(node, item, self._namespace, self._survey, self._notes),
            outer.variables,
        ):
            own.values.update(part.values)
            own.inputs.add(part.inputs)
        for name, one in self._survey.parameters.items():
            if not one.get("optional") and name not in (*own.values, *outer.parameters):
                self._notes.warn(f"it runs even if no earlier step sets {quoted(name)}, which its survey requires")
        if own.values or outer.parameters:
            self._notes.warn("its variables override the artifacts of the nodes before it, where in AWX those win")
        if not item.flag("allow_simultaneous"):
            self._notes.warn("it has a Template of its own, so it does not wait for other Launches of the workflow")
        self._warn_of_notifications(item, self._notes)
        self._notes.blockers |= item.errors
        self._survey.parameters, self._prompts = outer.parameters, outer.prompts

    def _keep_used_parameters(self, steps: Iterable[Body]) -> None:
        """Drop the parameters that no step takes, which Troupe would refuse."""
        specs = (self._parts.specs.get(step["templateRef"]["name"]) for step in steps if "templateRef" in step)
        used = {one["name"] for _, spec in filter(None, specs) for one in spec.get("parameters", [])}
        # The workflow only passes a choice of hosts or tags on. `as` belongs on the steps' Templates, which apply it.
        self._survey.parameters = {
            name: {key: one[key] for key in one if key != "as"}
            for name, one in self._survey.parameters.items()
            if name in used
        }

    def _read_nodes(self) -> dict[str, AwxObject]:
        nodes: dict[str, AwxObject] = {}
        for node in self._item.nested_objects("node", "workflow_nodes", "simplified_workflow_nodes", "schema"):
            if not is_absent(node) and nodes.setdefault(node.name, node) is not node:
                self._notes.add_blocker(f"two of its nodes have the identifier {quoted(node.name)}")
        return nodes

    def _add_step_templates(self, notes: ReportNotes) -> None:
        """Add the manifests of the steps' Templates. They are drafts if the workflow is, except the shared helpers."""
        for name, (origin, spec) in self._parts.specs.items():
            its_notes = ReportNotes() if origin.kind == "helper" else notes
            # Clients of AWX's API look a template up by its name, so a step's must differ from its job template's.
            annotations = {NAME_ANNOTATION: name}
            self._out.add("Template", self._namespace, name, origin, its_notes, annotations=annotations, spec=spec)
        self._notes.blockers |= notes.blockers
        if self._parts.specs:
            self._notes.add_result(f"the Templates of its steps: {', '.join(map(quoted, self._parts.specs))}")

    def _find_target(self, node: AwxObject) -> AwxObject | None:
        """Return what a node runs or syncs. Return None for an approval, and for a node that gets an error here."""
        ref = node.ref("unified_job_template")
        if node.raw("create_approval_template", "approval_node") or (ref and ref.kind == "workflow_approval"):
            return None
        if not ref or ref.kind == "workflow_approval_template":
            node.add_error(NO_TARGET)
            return None
        organization = node.ref("lookup_organization")
        ref = ref._replace(organization=ref.organization or (organization and organization.name))
        found = self._out.catalog.find(LAUNCHABLE, ref, self._item)
        if isinstance(found, str) and ref.kind in ("project", "inventory_source"):
            # A sync's step does nothing, so its object need not be in the files.
            return AwxObject(ref.kind, ref.name, None, {})
        if isinstance(found, str):
            node.add_error(found)
            return None
        return found

    def _step_name(self, node: AwxObject, target: AwxObject | None) -> str:
        """Name a step after its node's identifier.

        If that is just a UUID, AWX's default, name it after what it runs.
        """
        approval = node.mapping("create_approval_template", "approval_node")
        wanted = node.name
        if re.fullmatch(UID, node.name) or not node.name:
            wanted = target.name if target else str(approval.get("name") or "approval")
        return self._out.name("step", f"{self._namespace}/{self._name}", node.name, wanted)

    def _step_action(self, node: AwxObject, step: str, target: AwxObject | None, own: JobVariables) -> Body:
        """Return the step's `templateRef` or `approval`."""
        if target and target.kind == "workflow_job_template":
            self._check_nesting(node, target)
        if node.errors:
            return {"templateRef": {"name": placeholder("a Template, or an approval in place of this")}}
        if target is None:
            given = node.mapping("create_approval_template", "approval_node") or node.mapping("unified_job_template")
            approval = AwxObject("approval", "", None, given, errors=node.errors)
            seconds, text = approval.number("timeout"), self._out.detector.mask(approval.free_text("description"))
            if self._outer:
                self._notes.warn(f"whoever approves {node.title} must also be an approver of the workflows around it")
            # In AWX, a timeout of 0 means no limit.
            timeout = min(seconds, INT32) if seconds > 0 else INT32
            return {"approval": drop_empty({"timeoutSeconds": timeout, "instructions": text[:2000]})}
        if target.kind not in ("job_template", "workflow_job_template"):
            self._parts.syncs[self._prefix + node.name] = target
            self._notes.warn(f"{node.title} always succeeds: the steps that use {target.title} fetch it themselves")
            return self._use_helper("sync")
        name = self._out.name("Template", self._namespace, (self._name, node.name), f"{self._name} {step}")
        # The node's Secret is named after the node. Add the workflow's name, since others may have a node of this name.
        override = replace(node, name=f"{self._item.name} {step}", organization=self._item.organization)
        if target.kind == "job_template":
            spec = self._job_spec(node, override, target, own)
        else:
            spec = self._inner_spec(node, override, target, own, name)
        description = self._out.detector.mask(f"The step {step} of {self._item.name}")[:2000]
        self._parts.specs[name] = target, {"description": description} | {key: one for key, one in spec.items() if one}
        return {"templateRef": {"name": name}}

    def _check_nesting(self, node: AwxObject, inner: AwxObject) -> None:
        if inner in self._workflows:
            node.add_error(f"it runs {inner.title}, so that workflow contains itself")
        elif len(self._workflows) >= MAX_DEPTH:
            node.add_error(f"it runs {inner.title}, but workflows can be only {MAX_DEPTH} deep")
        elif len(self._parts.steps) > MAX_TOTAL_STEPS:
            # Stopping here matters, since a few small workflows could multiply into millions of nodes.
            node.add_error(f"a workflow and those within it can have only {MAX_TOTAL_STEPS} steps in all")

    def _inner_spec(self, node: AwxObject, override: AwxObject, inner: AwxObject, own: JobVariables, name: str) -> Body:
        """Return the spec of the Template `name`, for a node that runs the workflow `inner`."""
        path, notes, overrides = self._prefix + node.name, ReportNotes(), [override, *self._overrides]
        offered = own, self._survey.parameters, self._prompts
        outer = OuterNode(path, name, self._namespace, notes, self._parts, self._workflows, overrides, *offered)
        converter = WorkflowConverter(self._templates, inner, outer=outer)
        steps, self._inner_ancestors[path] = converter._convert_nodes()
        self._notes.merge(notes, f"{node.title}: ", inner.notes)
        parameters = [
            {key: value for key, value in one.items() if key in PASSED_ON} | {"optional": True}
            for one in converter._survey.parameters.values()
        ]
        if self._out.namespace_of(inner) == self._namespace:
            self._templates.copies[inner].append(name)
        elif any("approval" in step for step in steps):
            node.notes.add_todo(f"the right to approve the Template `{name}`, for the approvers of {inner.title}")
        return {"parameters": parameters, "exclusive": not inner.flag("allow_simultaneous"), "steps": steps}

    def _warn_of_notifications(self, target: AwxObject, notes: ReportNotes) -> None:
        notifications = self._templates.notifications
        labels = [notifications.labels(one, self._namespace, ReportNotes()) for one in (target, self._workflows[0])]
        if labels[0].keys() - labels[1].keys():
            kind = "job template" if target.kind == "job_template" else "inner workflow"
            notes.warn(f"only the workflow's notifications are sent, not those of its {kind}")

    def _use_helper(self, purpose: str) -> Body:
        """Return the `templateRef` of one of the HELPERS, and see that its Template is added."""
        description, task = HELPERS[purpose]
        name = self._out.name("Template", self._namespace, purpose, f"awx {purpose}")
        playbook = f"- hosts: localhost\n  gather_facts: false\n  tasks:\n    - ansible.builtin.{task}\n"
        spec = {"description": description, "job": {"playbook": {"inline": playbook}}}
        self._parts.specs[name] = AwxObject("helper", purpose, None, {}), spec
        return {"templateRef": {"name": name}}

    def _job_spec(self, node: AwxObject, override: AwxObject, target: AwxObject, own: JobVariables) -> Body:
        """Return the spec of the Template for a node that runs the job template `target`.

        As in AWX, variables rank from weakest to strongest: the job template's, the node's, the outputs of earlier
        steps, and the workflow's, which are `own`.
        """
        survey, notes, inputs = Survey.of(target, self._out.detector), ReportNotes(), JobInputs()
        of_target = self._templates.own_variables(target, self._namespace, survey)
        answers = self._templates.accepted_answers(override, target, self._namespace, survey, notes)
        for part in (of_target, answers, own):
            inputs.add(part.inputs)
        declared = self._survey.parameters
        variables = {name: value for name, value in own.values.items() if "default" not in declared.get(name, {})}
        defaults = of_target.values | answers.values
        prompted = self._templates.prompts_of(target)
        choice = self._prompts.get("inventory") if "inventory" in prompted else None
        use = TemplateUse(target, self._namespace, notes, [override, *self._overrides], self._item, bool(choice))
        job = self._templates.jobs.build(use, inputs, variables, defaults)
        if choice and "inventory" not in job:
            choice.pop("optional", None)
        self._parts.sources[self._prefix + node.name] = NodeSources.of(use, job["projectRef"], self._out.catalog)
        for name, one in survey.parameters.items():
            if not one.get("optional") and name not in (*defaults, *variables, *declared):
                notes.warn(f"it runs even if no earlier step sets {quoted(name)}, which its survey requires")
        self._warn_of_notifications(target, notes)
        if self._out.namespace_of(target) != self._namespace and job.get("locks"):
            notes.warn("its job template is in another namespace, so this step does not share its lock")
        # The errors of the node and of the workflow are reported elsewhere, so they are not repeated here.
        reported = override.title, self._item.title
        notes.blockers = {text: None for text in notes.blockers if not text.startswith(reported)}
        self._notes.merge(notes, f"{node.title}: ", target.notes)
        # The step accepts all the workflow's parameters, except prompts that its job template does not have.
        unprompted = {one["name"] for field, one in self._prompts.items() if field not in prompted}
        parameters = [
            {key: value for key, value in one.items() if key in (*PASSED_ON, "as")}
            | {"optional": one is not choice or "inventory" in job}
            for name, one in declared.items()
            if name not in unprompted
        ]
        return {"parameters": parameters, "job": job}

    def _connect_steps(self, nodes: dict[str, AwxObject], steps: dict[str, Body]) -> Connected:
        """Add the edges to the steps, and list each step after its parents."""
        if (order := (graph := WorkflowGraph(nodes, steps)).sort_nodes()) is None:
            self._notes.add_blocker("its nodes form a cycle")
            return [*steps.values()], {}
        listed = [steps[key] for key in order]
        for key in order:
            # In Troupe a rejection skips all remaining steps, while in AWX the other branches go on. So let the
            # approval fail without ending the workflow, and add a step that then fails it.
            step = steps[key]
            is_fatal = "approval" in step and "continueOnFailure" not in step
            if is_fatal and (self._outer or graph.has_independent_steps(key, order)):
                step["continueOnFailure"] = True
                name = self._out.name("step", f"{self._namespace}/{self._name}", (key,), f"{step['name']} refused")
                listed.append({"name": name, **self._use_helper("refused"), "after": [after(step, "Failed")]})
        prefix = self._prefix
        ancestors = {prefix + key: {prefix + one for one in before} for key, before in graph.ancestors(order).items()}
        return listed, flatten(ancestors, self._inner_ancestors)

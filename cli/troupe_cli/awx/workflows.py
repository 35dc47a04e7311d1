"""Converts an AWX workflow into a Template whose steps behave as the workflow's nodes do.

Each node that runs a job template gets a Template of its own, and does not use that job template's. AWX passes every
variable of a workflow to every node, and lets a node override fields, and parameters can express neither.
"""

import re
from dataclasses import replace

from troupe_cli.awx.catalog import LAUNCHABLE, is_absent
from troupe_cli.awx.job_inputs import JobInputs
from troupe_cli.awx.objects import AwxObject, ReportNotes, quoted
from troupe_cli.awx.output import placeholder
from troupe_cli.awx.surveys import PROMPT_PARAMETERS, Survey, prompted_fields
from troupe_cli.awx.template_use import TemplateUse
from troupe_cli.awx.templates import JobVariables, TemplateConverter
from troupe_cli.awx.workflow_graph import WorkflowGraph, after
from troupe_cli.awx.workflow_refresh import NodeSources, find_refresh_nodes
from troupe_core.api.awx import NAME_ANNOTATION
from troupe_core.api.common import INT32, UID
from troupe_core.api.resource import Body

# The report does not list these fields of a node as unused.
IGNORED_NODE_FIELDS = {"identifier", "workflow_job_template", "workflow", "labels"}
NO_TARGET = "it names nothing to run: an approval that an old `awx export` has lost, or a template that was deleted"
# These small Templates stand in for behaviour of AWX's that has no step of its own. Each has a description and a task.
HELPERS = {
    "sync": ("Replaces a sync in AWX; the steps after it fetch for themselves", "debug: {msg: Nothing to sync}"),
    "refused": ("Fails a workflow whose approval was not given", "fail: {msg: An approval was not given}"),
}


class WorkflowConverter:
    """Converts one workflow, either for itself or as the copy for one of its schedules."""

    def __init__(self, templates: TemplateConverter, item: AwxObject, schedule: AwxObject | None = None) -> None:
        self._templates, self._out, self._item, self._schedule = templates, templates.out, item, schedule
        self._namespace, self._notes = self._out.namespace_of(item), (schedule or item).notes
        self._name = templates.name_for(item, schedule)
        self._survey = Survey.of(item, self._out.detector)
        self._specs: dict[str, tuple[AwxObject, Body]] = {}
        """The Templates that the steps run, by name: the object that each comes from, and its spec."""
        self._prompts: dict[str, Body] = {}
        """The parameters that stand for the workflow's prompts, by AWX's field."""
        self._sources: dict[str, NodeSources] = {}
        self._syncs: dict[str, AwxObject] = {}
        """The project or inventory source that each sync node updates."""

    def convert(self) -> str:
        """Add the workflow's Template and those of its steps, and return the name of the workflow's."""
        item, survey, nodes = self._item, self._survey, self._read_nodes()
        targets = {name: self._find_target(node) for name, node in nodes.items()}
        own = self._templates.own_variables(item, self._namespace, survey)
        self._set_parameters([one for one in targets.values() if one and one.kind == "job_template"], own)
        if not nodes:
            self._notes.add_blocker("it has no nodes")
        names = {key: self._step_name(node, targets[key]) for key, node in nodes.items()}
        steps = {
            key: {"name": names[key]} | self._step_action(node, names[key], targets[key], own)
            for key, node in nodes.items()
        }
        ordered = self._connect_steps(nodes, steps)
        for node in nodes.values():
            if not node.errors:
                node.report_unused(IGNORED_NODE_FIELDS)
            self._notes.blockers |= {f"{node.title}: {error}": None for error in node.errors}
            self._notes.merge(node.notes, f"{node.title}: ")
        # The workflow only passes a choice of hosts or tags on. `as` belongs on the steps' Templates, which apply it.
        survey.parameters = {
            name: {key: one[key] for key in one if key != "as"} for name, one in survey.parameters.items()
        }
        body = {"exclusive": not item.flag("allow_simultaneous"), "steps": ordered}
        self._add_step_templates(ReportNotes(blockers=dict(self._notes.blockers)))
        specs = {name: spec for name, (_, spec) in self._specs.items()}
        return self._templates.finish(item, self._schedule, survey, body, specs)

    def _set_parameters(self, jobs: list[AwxObject], own: JobVariables) -> None:
        """Complete the workflow's parameters. A prompt becomes one only if one of the job templates has it too."""
        accepted = {name for job in jobs for name in self._templates.prompts_of(job)}
        fields = [one for one in prompted_fields(self._item) if one in accepted or one not in PROMPT_PARAMETERS]
        self._prompts = self._templates.set_parameters(self._item, self._schedule, self._survey, own, fields)
        if not jobs:
            self._survey.parameters.clear()

    def _read_nodes(self) -> dict[str, AwxObject]:
        nodes: dict[str, AwxObject] = {}
        for node in self._item.nested_objects("node", "workflow_nodes", "simplified_workflow_nodes", "schema"):
            if not is_absent(node) and nodes.setdefault(node.name, node) is not node:
                self._notes.add_blocker(f"two of its nodes have the identifier {quoted(node.name)}")
        return nodes

    def _add_step_templates(self, notes: ReportNotes) -> None:
        """Add the manifests of the steps' Templates. They are drafts if the workflow is, except the shared helpers."""
        for name, (origin, spec) in self._specs.items():
            its_notes = ReportNotes() if origin.kind == "helper" else notes
            # Clients of AWX's API look a template up by its name, so a step's must differ from its job template's.
            annotations = {NAME_ANNOTATION: name}
            self._out.add("Template", self._namespace, name, origin, its_notes, annotations=annotations, spec=spec)
        self._notes.blockers |= notes.blockers
        if self._specs:
            self._notes.add_result(f"the Templates of its steps: {', '.join(map(quoted, self._specs))}")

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
        if isinstance(found, str) or found.kind == "workflow_job_template":
            node.add_error(found if isinstance(found, str) else f"it runs {found.title}, but a step cannot have steps")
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
        if node.errors:
            return {"templateRef": {"name": placeholder("a Template, or an approval in place of this")}}
        if target is None:
            given = node.mapping("create_approval_template", "approval_node") or node.mapping("unified_job_template")
            if given.get("description"):
                node.notes.warn("its approver does not see its description")
            seconds = AwxObject("approval", "", None, given, errors=node.errors).number("timeout")
            # In AWX, a timeout of 0 means no limit.
            return {"approval": {"timeoutSeconds": min(seconds, INT32) if seconds > 0 else INT32}}
        if target.kind != "job_template":
            self._syncs[node.name] = target
            self._notes.warn(f"{node.title} always succeeds: the steps that use {target.title} fetch it themselves")
            return self._use_helper("sync")
        name = self._out.name("Template", self._namespace, (self._name, node.name), f"{self._name} {step}")
        self._specs[name] = target, self._step_spec(node, step, target, own)
        return {"templateRef": {"name": name}}

    def _use_helper(self, purpose: str) -> Body:
        """Return the `templateRef` of one of the HELPERS, and see that its Template is added."""
        description, task = HELPERS[purpose]
        name = self._out.name("Template", self._namespace, purpose, f"awx {purpose}")
        playbook = f"- hosts: localhost\n  gather_facts: false\n  tasks:\n    - ansible.builtin.{task}\n"
        spec = {"description": description, "job": {"playbook": {"inline": playbook}}}
        self._specs[name] = AwxObject("helper", purpose, None, {}), spec
        return {"templateRef": {"name": name}}

    def _step_spec(self, node: AwxObject, step: str, target: AwxObject, own: JobVariables) -> Body:
        """Return the spec of the Template for a node that runs the job template `target`.

        As in AWX, variables rank from weakest to strongest: the job template's, the node's, the outputs of earlier
        steps, and the workflow's, which are `own`.
        """
        survey, notes, inputs = Survey.of(target, self._out.detector), ReportNotes(), JobInputs()
        of_target = self._templates.own_variables(target, self._namespace, survey)
        # The node's Secret is named after the node. Add the workflow's name, since others may have a node of this name.
        override = replace(node, name=f"{self._item.name} {step}", organization=self._item.organization)
        answers = self._templates.accepted_answers(override, target, self._namespace, survey, notes)
        for part in (of_target, answers, own):
            inputs.add(part.inputs)
        overrides = [override, self._item, *([self._schedule] if self._schedule else [])]
        declared = self._survey.parameters
        variables = {name: value for name, value in own.values.items() if "default" not in declared.get(name, {})}
        defaults = of_target.values | answers.values
        prompted = self._templates.prompts_of(target)
        choice = self._prompts.get("inventory") if "inventory" in prompted else None
        use = TemplateUse(target, self._namespace, notes, overrides, self._item, bool(choice))
        job = self._templates.jobs.build(use, inputs, variables, defaults)
        if choice and "inventory" not in job:
            choice.pop("optional", None)
        self._sources[node.name] = NodeSources.of(use, job["projectRef"], self._out.catalog)
        for name, one in survey.parameters.items():
            if not one.get("optional") and name not in (*defaults, *variables, *declared):
                notes.warn(f"it runs even if no earlier step sets {quoted(name)}, which its survey requires")
        notifications = self._templates.notifications
        labels = [notifications.labels(one, self._namespace, ReportNotes()) for one in (target, self._item)]
        if labels[0].keys() - labels[1].keys():
            notes.warn("only the workflow's notifications are sent, not those of its job template")
        if self._out.namespace_of(target) != self._namespace and job.get("locks"):
            notes.warn("its job template is in another namespace, so this step does not share its lock")
        # The errors of the node and of the workflow are reported elsewhere, so they are not repeated here.
        reported = override.title, self._item.title
        notes.blockers = {text: None for text in notes.blockers if not text.startswith(reported)}
        self._notes.merge(notes, f"{node.title}: ", target.notes)
        # The step accepts all the workflow's parameters, except prompts that its job template does not have.
        unprompted = {one["name"] for field, one in self._prompts.items() if field not in prompted}
        parameters = [
            {key: value for key, value in one.items() if key in ("name", "type", "as", "pattern", "choices")}
            | {"optional": one is not choice or "inventory" in job}
            for name, one in declared.items()
            if name not in unprompted
        ]
        description = self._out.detector.mask(f"The step {step} of {self._item.name}")[:2000]
        return {"description": description} | ({"parameters": parameters} if parameters else {}) | {"job": job}

    def _connect_steps(self, nodes: dict[str, AwxObject], steps: dict[str, Body]) -> list[Body]:
        """Add the edges and `refresh` to the steps, and return the steps with each one after its parents."""
        if (order := (graph := WorkflowGraph(nodes, steps)).sort_nodes()) is None:
            self._notes.add_blocker("its nodes form a cycle")
            return [*steps.values()]
        for key, reason in find_refresh_nodes(graph.ancestors(order), self._sources, self._syncs).items():
            steps[key]["refresh"] = True
            self._notes.add_result(f"`refresh` on the step {quoted(steps[key]['name'])}, since {reason}")
        listed = [steps[key] for key in order]
        for key in order:
            # In Troupe a rejection skips all remaining steps, while in AWX the other branches go on. So let the
            # approval fail without ending the workflow, and add a step that then fails it.
            step = steps[key]
            if "approval" in step and "continueOnFailure" not in step and graph.has_independent_steps(key, order):
                step["continueOnFailure"] = True
                name = self._out.name("step", f"{self._namespace}/{self._name}", (key,), f"{step['name']} refused")
                listed.append({"name": name, **self._use_helper("refused"), "after": [after(step, "Failed")]})
        return listed

"""Decides what an AWX workflow passes to a workflow that one of its nodes runs.

A job template gets every variable of its workflow. An inner workflow gets only the variables and fields that its survey
or its prompts ask for.
"""

from dataclasses import dataclass, field, replace

from troupe_cli.awx.objects import AwxObject, ReportNotes
from troupe_cli.awx.surveys import PROMPT_FIELDS, Survey, prompted_fields
from troupe_cli.awx.templates import JobVariables
from troupe_cli.awx.workflow_refresh import NodeSources
from troupe_core.api.resource import Body


@dataclass
class WorkflowParts:
    """What the conversion of a workflow, and of all workflows within it, has produced.

    A node's path is its identifier, after those of the nodes that contain it, as in `patch/reboot`.
    """

    specs: dict[str, tuple[AwxObject, Body]] = field(default_factory=dict)
    """The Templates that the steps run, by name: the object that each comes from, and its spec."""
    steps: dict[str, Body] = field(default_factory=dict)
    """The step of each node, by the node's path."""
    sources: dict[str, NodeSources] = field(default_factory=dict)
    """What each job reads, by its node's path."""
    syncs: dict[str, AwxObject] = field(default_factory=dict)
    """The project or inventory source that each sync node updates, by the node's path."""


@dataclass
class OuterNode:
    """A node that runs a workflow, and what the workflows around it offer to that one."""

    path: str
    template_name: str
    """The name of the Template that the inner workflow gets for this node."""
    namespace: str
    notes: ReportNotes
    parts: WorkflowParts
    workflows: list[AwxObject]
    """The workflows around the node, the outermost first."""
    overrides: list[AwxObject]
    """The node itself, and then the workflows, nodes and schedule around it. A later one wins over an earlier one."""
    variables: JobVariables
    parameters: dict[str, Body]
    prompts: dict[str, Body]
    """Those of the parameters that stand for prompts, by AWX's field."""

    def accepted_by(self, inner: AwxObject, survey: Survey) -> "OuterNode":
        """Return a copy without what the inner workflow does not ask for."""
        prompted, accepts_any = prompted_fields(inner), inner.flag("ask_variables_on_launch")
        refused = {*PROMPT_FIELDS, "credential", "vault_credential"} - {*prompted}
        prompts = {name: one for name, one in self.prompts.items() if name in prompted}
        variable_names = {*self.variables.values, *(name for name, one in self.parameters.items() if "as" not in one)}
        accepted = variable_names if accepts_any else variable_names & survey.parameters.keys()
        values = {name: value for name, value in self.variables.values.items() if name in accepted}
        return replace(
            self,
            overrides=[
                replace(one, fields={name: value for name, value in one.fields.items() if name not in refused})
                for one in self.overrides
            ],
            variables=JobVariables(values, self.variables.inputs),
            parameters={
                name: one
                for name, one in self.parameters.items()
                if (one in prompts.values() if "as" in one else name in accepted)
            },
            prompts=prompts,
        )


def flatten(ancestors: dict[str, set[str]], inner: dict[str, dict[str, set[str]]]) -> dict[str, set[str]]:
    """Map each node to all the nodes before it, with the nodes of an inner workflow in place of the one that runs it.

    `inner` has the result of this function for each node that runs a workflow.
    """
    found: dict[str, set[str]] = {}
    for path, before in ancestors.items():
        earlier = {part for one in before for part in inner.get(one, [one])}
        found |= {part: earlier | within for part, within in inner.get(path, {path: set[str]()}).items()}
    return found

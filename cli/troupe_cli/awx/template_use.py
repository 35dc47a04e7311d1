"""Decides whose settings apply when an AWX job template is run by itself, by a workflow's node or by a schedule.

In AWX, a node, a workflow or a schedule can override a field of the job template only if the template has "prompt on
launch" set for that field.
"""

from dataclasses import dataclass, field

from troupe_cli.awx.objects import AwxObject, ReportNotes, quoted
from troupe_cli.awx.surveys import PROMPT_FIELDS, prompted_fields


@dataclass
class TemplateUse:
    """One use of a job template. `notes` collects what the report says about this use."""

    template: AwxObject
    namespace: str
    notes: ReportNotes
    overrides: list[AwxObject] = field(default_factory=list)
    """The node, workflow and schedule that may override the template's fields. A later one wins over an earlier one."""
    workflow: AwxObject | None = None
    has_inventory_parameter: bool = False
    """A parameter lets the launcher choose the Inventory."""

    def __post_init__(self) -> None:
        self._prompted = prompted_fields(self.template)
        for override in self.overrides:
            ignored = [name for name in PROMPT_FIELDS if name not in (*self._prompted, "labels") and override.raw(name)]
            # A workflow passes its settings to all nodes, so it is normal that some templates ignore them.
            is_from_workflow = self.workflow is not None and override.kind != "node"
            if ignored and not is_from_workflow:
                names = ", ".join(map(quoted, ignored))
                self.notes.warn(f"as in AWX, {names} has no effect: the template has no such prompt")

    def owner_of(self, name: str) -> AwxObject:
        """Return the object whose value of the field `name` applies: the last valid override, or else the template."""
        for item in (self.template, *self.overrides):
            item.used_fields.add(name)
        overriding = [one for one in self.overrides if name in self._prompted and one.overrides_field(name)]
        return overriding[-1] if overriding else self.template

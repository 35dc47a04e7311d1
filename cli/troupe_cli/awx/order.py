"""One use of a job template, and whose settings count in it."""

from dataclasses import dataclass, field

from troupe_cli.awx.items import Item, Notes, quoted
from troupe_cli.awx.surveys import PROMPTS, asked_fields


@dataclass
class Order:
    template: Item
    namespace: str
    notes: Notes
    layers: list[Item] = field(default_factory=list)
    """A node, a workflow or a schedule, the weakest first. Each may set what the template prompts for."""
    workflow: Item | None = None

    def __post_init__(self) -> None:
        self._asked = asked_fields(self.template)
        for layer in self.layers:
            ignored = [name for name in PROMPTS.values() if name not in (*self._asked, "labels") and layer.raw(name)]
            # A workflow offers its settings to every node, and those that do not ask pass them over.
            is_offered = self.workflow is not None and layer.kind != "node"
            if ignored and not is_offered:
                self.notes.differ(
                    f"as in AWX, {', '.join(map(quoted, ignored))} has no effect: the template has no such prompt"
                )

    def setter(self, name: str) -> Item:
        """The one whose value counts."""
        for item in (self.template, *self.layers):
            item.read.add(name)
        setting = [layer for layer in self.layers if name in self._asked and layer.sets(name)]
        return setting[-1] if setting else self.template

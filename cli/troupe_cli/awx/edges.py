"""A workflow's edges become what its steps wait for."""

import graphlib

from troupe_cli.awx.items import Item, quoted
from troupe_core.api.resource import Body

WHEN = {"success_nodes": "Succeeded", "failure_nodes": "Failed", "always_nodes": "Always"}


def after(parent: Body, when: str) -> Body:
    return {"step": parent["name"]} | ({} if when == "Succeeded" else {"when": when})


class Edges:
    """Adds them to the steps, which have the keys of their nodes."""

    def __init__(self, nodes: dict[str, Item], steps: dict[str, Body]) -> None:
        self._steps = steps
        self._parents: dict[str, dict[str, str]] = {key: {} for key in nodes}
        for key, node in nodes.items():
            for field in node.fields:
                if field not in WHEN and str(field).endswith("_nodes") and node.raw(field):
                    node.fault(f"nothing stands for its edges {quoted(field)}")
            for field, when in WHEN.items():
                for child in node.refs(field):
                    if (known := self._parents.get(child.name)) is None:
                        node.fault(f"it leads to {quoted(child.name)}, which is no node")
                        continue
                    known[key] = when if known.get(key, when) == when else "Always"
                    # AWX takes a failure for handled as soon as an edge leaves it.
                    if when != "Succeeded":
                        steps[key]["continueOnFailure"] = True
        for key, parents in self._parents.items():
            if parents:
                steps[key]["after"] = [after(steps[parent], when) for parent, when in parents.items()]
            if not nodes[key].flag("all_parents_must_converge") and len(parents) > 1:
                steps[key]["join"] = "Any"

    def order(self) -> list[str] | None:
        """None for a cycle."""
        try:
            return [*graphlib.TopologicalSorter(self._parents).static_order()]
        except graphlib.CycleError:
            return None

    def ancestors(self, order: list[str]) -> dict[str, set[str]]:
        found: dict[str, set[str]] = {}
        for key in order:
            found[key] = {one for parent in self._parents[key] for one in (parent, *found[parent])}
        return found

    def may_outlast(self, gate: str, order: list[str]) -> bool:
        """Whether some step can still start after the gate has been refused."""
        before, doomed = {gate}, {gate}
        for key in reversed(order):
            if key in before:
                before |= self._parents[key].keys()
        for key in order:
            lost = [parent in doomed for parent in self._parents[key]]
            if any(lost) and (all(lost) or "join" not in self._steps[key]):
                doomed.add(key)
        return any(key not in before and key not in doomed for key in order)

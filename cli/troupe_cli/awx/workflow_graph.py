"""Converts the edges of an AWX workflow into the fields `after`, `join` and `continueOnFailure` of the steps."""

import graphlib

from troupe_cli.awx.objects import AwxObject, quoted
from troupe_core.api.resource import Body

WHEN = {"success_nodes": "Succeeded", "failure_nodes": "Failed", "always_nodes": "Always"}


def after(parent: Body, when: str) -> Body:
    """Return the entry of `after` that waits for the step `parent`. "Succeeded" is the default, so it is left out."""
    return {"step": parent["name"]} | ({} if when == "Succeeded" else {"when": when})


class WorkflowGraph:
    """The graph of a workflow's nodes.

    `nodes` and `steps` are both keyed by the node's identifier. Creating the graph writes its edges into `steps`.
    """

    def __init__(self, nodes: dict[str, AwxObject], steps: dict[str, Body]) -> None:
        self._steps = steps
        self._parents: dict[str, dict[str, str]] = {key: {} for key in nodes}
        """For each node, its parents, and the result of each that lets the node run."""
        for key, node in nodes.items():
            for field in node.fields:
                if field not in WHEN and str(field).endswith("_nodes") and node.raw(field):
                    node.add_error(f"Troupe has no equivalent of its edges {quoted(field)}")
            for field, when in WHEN.items():
                for child in node.refs(field):
                    if (known := self._parents.get(child.name)) is None:
                        node.add_error(f"it leads to {quoted(child.name)}, which is not a node")
                        continue
                    # Two different edges between the same nodes cover both results.
                    known[key] = when if known.get(key, when) == when else "Always"
                    # In AWX, a node's failure does not fail the workflow if the node has a failure or always edge.
                    if when != "Succeeded":
                        steps[key]["continueOnFailure"] = True
        for key, parents in self._parents.items():
            if parents:
                steps[key]["after"] = [after(steps[parent], when) for parent, when in parents.items()]
            # In AWX, any one parent starts a node by default. In Troupe, a step waits for all by default.
            if not nodes[key].flag("all_parents_must_converge") and len(parents) > 1:
                steps[key]["join"] = "Any"

    def sort_nodes(self) -> list[str] | None:
        """Return the nodes with each one after its parents, or None if they form a cycle."""
        try:
            return [*graphlib.TopologicalSorter(self._parents).static_order()]
        except graphlib.CycleError:
            return None

    def ancestors(self, order: list[str]) -> dict[str, set[str]]:
        """Map each node to all the nodes that lead to it. `order` is the result of `sort_nodes`."""
        found: dict[str, set[str]] = {}
        for key in order:
            found[key] = {one for parent in self._parents[key] for one in (parent, *found[parent])}
        return found

    def has_independent_steps(self, approval: str, order: list[str]) -> bool:
        """Return whether some step can still start after this approval step has been rejected.

        That is any step that neither comes before the approval nor is skipped because of it.
        """
        before, skipped = {approval}, {approval}
        for key in reversed(order):
            if key in before:
                before |= self._parents[key].keys()
        for key in order:
            parents_skipped = [parent in skipped for parent in self._parents[key]]
            if any(parents_skipped) and (all(parents_skipped) or "join" not in self._steps[key]):
                skipped.add(key)
        return any(key not in before and key not in skipped for key in order)

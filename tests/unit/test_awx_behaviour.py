"""Tests that imported workflows behave as they do in AWX, also on random cases.

A workflow is run through Troupe's own step logic, and compared with a small model of AWX's rules.
"""

import random

import pytest
import yaml

from tests.support.awx import Import, export, key, node, question, template, workflow
from tests.support.templates import SimulatedLaunch


def model_awx_workflow(nodes, edges, succeeds):
    """Model AWX: return the nodes that run, and whether the workflow fails.

    `nodes` lists each node after its parents, and maps it to whether all its parents must converge.
    """
    ran = []
    for name, needs_all in nodes.items():
        met = [
            parent in ran and kind in ("always", "success" if succeeds[parent] else "failure")
            for (parent, child), kind in edges.items()
            if child == name
        ]
        ran += [name] * (not met or (all if needs_all else any)(met))
    handled = {parent for (parent, _), kind in edges.items() if kind != "success"}
    return {*ran}, any(not succeeds[name] and name not in handled for name in ran)


def test_each_random_workflow_runs_the_same_nodes_and_ends_as_in_awx(tmp_path):
    rng, cases, flows = random.Random(1), [], []
    for number in range(60):
        nodes = {f"{rng.choice(['job', 'job', 'approval'])}{place}": rng.random() < 0.3 for place in range(6)}
        pairs = [(one, other) for one in nodes for other in nodes if one[-1] < other[-1] and rng.random() < 0.35]
        edges = {pair: rng.choice(["success", "success", "failure", "always"]) for pair in pairs}
        listed = [
            node(
                name,
                **{"approval": 0} if name.startswith("approval") else {"runs": "Deploy"},
                **{
                    kind: [child for (parent, child), its in edges.items() if (parent, its) == (name, kind)]
                    for kind in ("success", "failure", "always")
                },
                all_parents_must_converge=needs_all,
            )
            for name, needs_all in nodes.items()
        ]
        cases.append((nodes, edges))
        flows.append(workflow(f"flow{number}", *listed))
    made = Import(tmp_path, export(template(), *flows)).named("Template")
    for number, (nodes, edges) in enumerate(cases):
        steps = [
            step | ({"templateRef": {"name": "plain"}} if "templateRef" in step else {})
            for step in made[f"flow{number}"]["spec"]["steps"]
        ]
        for _ in range(5):
            succeeds, flow, ran = {name: rng.random() < 0.6 for name in nodes}, SimulatedLaunch(*steps), set()
            while due := [step.name for step in flow.steps if step.awaits_approval] + [
                part.step for part in flow.running_jobs
            ]:
                ran.add(name := rng.choice(due))
                if name in nodes and name.startswith("approval"):
                    flow.decide(name, approve=succeeds[name])
                else:
                    flow.end(name, "Succeeded" if succeeds.get(name) else "Failed")
            assert (ran & nodes.keys(), flow.phase_and_reason[0] == "Failed") == model_awx_workflow(
                nodes, edges, succeeds
            ), (
                edges,
                succeeds,
            )


def inner(identifier, name, **fields):
    return node(identifier, key("workflow_job_template", name), **fields)


def test_an_inner_workflow_gets_only_the_variables_and_fields_that_it_asks_for(tmp_path):
    job = template(ask_limit_on_launch=True, extra_vars="size: 1")
    survey = [question("word", default="own"), question("colour", default="own"), question("shape", default="own")]
    asking = workflow("Asking", node("run", "Deploy"), survey=survey, ask_limit_on_launch=True, limit="own")
    deaf = workflow("Deaf", node("run", "Deploy"), extra_vars="colour: own", limit="own")
    answers = {"extra_data": {"colour": "node", "shape": "node"}, "limit": "node"}
    outer = workflow(
        "Outer",
        inner("a", "Asking", success=["b"], **answers),
        inner("b", "Deaf", **answers),
        survey=[question("word"), question("unheard")],
        extra_vars="colour: outer\nsize: 2",
        ask_limit_on_launch=True,
    )
    imported = Import(tmp_path, export(job, outer, asking, deaf))
    assert "0 drafts" in imported.printed

    def received(name):
        spec = imported.spec(name)
        variables = yaml.safe_load(spec["job"]["defaultsYaml"]) | yaml.safe_load(spec["job"]["varsYaml"])
        given = {key: value for key, value in variables.items() if not key.startswith(("awx_", "tower_"))}
        return given, spec["job"]["limit"], [one["name"] for one in spec.get("parameters", [])]

    assert [one["name"] for one in imported.spec("outer")["parameters"]] == ["word", "limit"]
    asked = {"size": 1, "word": "own", "colour": "outer", "shape": "node"}
    assert received("outer-a-run") == (asked, "node", ["word", "limit"])
    assert received("outer-b-run") == ({"size": 1, "colour": "own"}, "own", [])


def test_a_sync_and_a_refusal_within_an_inner_workflow_act_as_in_awx(tmp_path):
    sync = node("sync", key("project", "Playbooks"), success=["gate"])
    gated = workflow("Gated", sync, node("gate", approval=0, success=["run"]), node("run", "Deploy"))
    nodes = node("push", "Deploy", success=["in"]), inner("in", "Gated", failure=["undo"]), node("undo", "Deploy")
    imported = Import(tmp_path, export(template(), gated, workflow("Outer", *nodes)))
    assert [step["name"] for step in imported.spec("outer-in")["steps"] if step.get("refresh")] == ["run"]
    assert not any(step.get("refresh") for step in imported.spec("gated")["steps"])

    specs = {name: one["spec"] for name, one in imported.named("Template").items()}
    launch = SimulatedLaunch(*specs["outer"]["steps"], nested=specs).end("push").grant("in")
    launch.end("in.sync").decide("in.gate", approve=False).end("in.gate-refused", "Failed").end("undo")
    assert launch.phase_and_reason[0] == "Succeeded" and "in.run" not in launch.ran


@pytest.mark.parametrize(("depth", "width", "problem"), [(5, 1, None), (6, 1, "only 5 deep"), (4, 12, "127 steps")])
def test_a_nest_of_workflows_past_the_limits_stays_a_draft(tmp_path, depth, width, problem):
    flows = [workflow(f"w{one}", *(inner(f"n{n}", f"w{one + 1}") for n in range(width))) for one in range(1, depth)]
    imported = Import(tmp_path, export(template(), *flows, workflow(f"w{depth}", node("run", "Deploy"))))
    assert ("w1" in imported.named("Template")) is (problem is None)
    assert (problem or "") in imported.entry("w1")

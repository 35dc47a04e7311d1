"""Tests workflows within workflows: their validation, their plan, and how a Launch runs and resumes them."""

import asyncio
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.launching import step
from tests.support.templates import JOB, STEP_TEMPLATES, SimulatedLaunch, template
from tests.unit.test_flow import workflows
from troupe_core.api.states import FINAL_PHASES
from troupe_core.launching import nesting, validation
from troupe_core.launching.plan import draft_plan
from troupe_core.launching.step_graph import ancestors_of
from troupe_core.runtime.errors import ErrorWithReason
from troupe_operator.launches.coverage import compute_coverage

REGION = {"steps": [step("a", "git"), step("b", "git", "a"), step("back", "plain", "b Failed")]}
RELEASE = step("build", "plain"), step("eu", "region", "build"), step("done", "plain", "eu")
DRY = {"name": "dry", "type": "boolean", "default": False}


def templates(**specs):
    return STEP_TEMPLATES | {name: template(name, **spec) for name, spec in specs.items()}


def chain(depth, width=1):
    """Returns workflows w1, w2 and so on, in which each runs the next `width` times."""
    runs = [*(f"w{level}" for level in range(2, depth + 1)), "plain"]
    return {f"w{n}": {"steps": [step(f"s{i}", name) for i in range(width)]} for n, name in enumerate(runs, 1)}


@pytest.mark.parametrize(
    ("specs", "message"),
    [
        ({"w1": {"steps": [step("a", "w1")]}}, "in a cycle: w1 -> w1"),
        (chain(6) | {"w6": {"steps": [step("a", "w1")]}}, "cycle: w1 -> w2 -> w3 -> w4 -> w5 -> w6 -> w1"),
        (chain(6), "nested more than 5 deep: w1 -> w2 -> w3 -> w4 -> w5 -> w6"),
        (chain(5, width=100), "it has more than 127 steps"),
        (chain(2) | {"w2": {"steps": [step("a", "absent")]}}, "'w2', in which the step 'a' runs the Template 'absent'"),
        (chain(2) | {"w1": {"steps": [step("a", "w2"), step("a.s0", "plain")]}}, "two steps would be named 'a.s0'"),
        (chain(2, width=7) | {"w2": {"steps": [step("a", None, approval={"count": 10})]}}, "more than 64 approvals"),
        (
            {
                "w1": {"steps": [step("a", "dry"), step("b", "w2")], "parameters": [DRY]},
                "w2": {"steps": [step("a", "reads"), step("b", "plain")], "parameters": [DRY]},
                "dry": {"parameters": [DRY | {"as": "check"}]},
                "reads": {"parameters": [DRY]},
            },
            "asks for check mode, and the step 'b.b' would ignore it",
        ),
    ],
)
def test_a_mistake_in_the_nesting_is_named(specs, message):
    with pytest.raises(ErrorWithReason, match=re.escape(message)):
        validation.check((known := templates(**specs))["w1"], known)


def test_reading_the_templates_stops_at_a_cycle_and_at_the_limit():
    async def endless(name):
        return template(name, steps=[step(f"s{n}", f"{name}-{n}") for n in range(20)])

    async def circular(name):
        return template(name, steps=[step("a", "it"), step("b", "other")])

    async def load(find):
        return await nesting.load_step_templates(await find("it"), find)

    assert [*asyncio.run(load(circular))] == ["it", "other"]
    with pytest.raises(ErrorWithReason, match="more than 127 steps"):
        asyncio.run(load(endless))


def test_five_levels_run_and_each_step_knows_its_templates():
    flow = SimulatedLaunch(step("s0", "w2"), nested=chain(5))
    assert flow.ran == ["s0.s0.s0.s0.s0"] and flow.steps[-1].within == ["w2", "w3", "w4", "w5"]
    assert [one["troupe.run/template"] for one in flow.plan.steps[-1].labels] == ["it", "w2", "w3", "w4", "w5", "plain"]
    assert [one.phase for one in flow.end(flow.ran[0]).steps] == ["Succeeded"] * 5


def test_values_pass_through_each_level_and_an_output_must_satisfy_all_that_declare_it():
    size, site, hosts = {"name": "size", "type": "integer"}, {"name": "site"}, {"name": "hosts", "optional": True}
    known = templates(
        top={
            "steps": [step("build", "plain"), step("eu", "mid", "build", parameters={"site": "eu"})],
            "parameters": [size | {"default": 1, "max": 9}, hosts],
        },
        mid={
            "steps": [step("run", "leaf")],
            "parameters": [size | {"max": 5}, site, hosts, {"name": "tier", "default": "web"}],
            "approval": {},
        },
        leaf={"parameters": [size, site, {"name": "tier"}, hosts | {"as": "hosts"}]},
    )
    validation.check(known["top"], known)
    draft = draft_plan(known["top"], known, {})
    assert [one.name for one in draft.steps] == ["build", "eu", "eu.mid", "eu.run"]
    assert draft.specs[-1] == JOB | {"parameters": {"size": 1, "site": "eu", "tier": "web"}}
    assert draft.steps[-1].parameters == {"site": "eu", "tier": "web"}
    assert [one.declared.max for one in draft.planned[-1].replaceable if one.declared.name == "size"] == [None, 5, 9]
    assert "site" not in {one.declared.name for one in draft.planned[-1].replaceable}
    assert validation.host_parameters(known["top"], [*known.values()]) == ["hosts"]
    with pytest.raises(ErrorWithReason, match="for the step 'eu', the parameter 'size' must be at most 5"):
        draft_plan(known["top"], known, {"size": 7})


@pytest.mark.parametrize(("changed", "then"), [(0, ["done"]), (1, ["done", "reload"])])
def test_a_nested_workflow_succeeds_although_its_rollback_is_skipped(changed, then):
    flow = SimulatedLaunch(*RELEASE, step("reload", "plain", "eu Changed"), nested={"region": REGION})
    assert flow.end("build").end("eu.a", changed=changed).end("eu.b").ran == ["build", "eu.a", "eu.b", *then]
    assert (flow["eu"].phase, flow["eu"].message) == ("Succeeded", "of 3 steps, 2 succeeded, 1 skipped")
    assert [one.name for one in ancestors_of(flow["done"], flow.steps)] == ["build", "eu", "eu.a", "eu.b", "eu.back"]
    assert [one.name for one in ancestors_of(flow["eu.b"], flow.steps)] == ["build", "eu.a"]


@pytest.mark.parametrize(("is_tolerated", "result"), [(False, "Failed"), (True, "Succeeded")])
def test_a_failure_is_handled_inside_first_and_then_outside(is_tolerated, result):
    steps = step("eu", "region", continueOnFailure=is_tolerated), step("page", "plain", "eu Failed")
    flow = SimulatedLaunch(*steps, nested={"region": REGION}).end("eu.a").end("eu.b", "Failed")
    assert flow.ran[-1] == "eu.back" and flow["eu"].phase == "Running"
    assert flow.end("eu.back").end("page").phase_and_reason[0] == result
    assert flow["eu"].message == "step 'eu.b': Failed"
    assert [one.name for one in flow.steps if one.follows_failure] == ["eu.back", "page"]


def test_the_steps_of_a_skipped_or_aborted_workflow_do_not_run():
    flow = SimulatedLaunch(*RELEASE, nested={"region": REGION}).end("build", "Failed")
    assert flow.ran == ["build"] and {one.phase for one in flow.steps[1:]} == {"Skipped"}
    (flow := SimulatedLaunch(*RELEASE, nested={"region": REGION}).end("build")).is_aborted = True
    assert flow.advance()["eu"].phase == "Running"
    assert flow.end("eu.a", "Aborted").phase_and_reason == ("Aborted", "Aborted") and flow["eu"].phase == "Aborted"


def test_a_nested_workflows_own_approval_covers_its_steps_and_a_rejection_leaves_nothing_to_roll_back():
    nested = {"region": REGION | {"approval": {"instructions": "Check the dashboard."}}}
    steps = *RELEASE, step("page", "plain", "eu Failed"), step("slow", "plain"), step("later", "plain", "slow")
    flow = SimulatedLaunch(*steps, nested=nested).end("build")
    gate = flow["eu.region"]
    assert (gate.awaits_approval, gate.within, gate.approval.instructions) == (True, ["region"], "Check the dashboard.")
    assert flow["eu.b"].inputs and flow["done"].inputs and not flow["later"].inputs
    assert flow.decide("eu.region", approve=False).end("slow").phase_and_reason == ("Failed", "Rejected")
    assert flow.ran == ["build", "slow"]


def test_refresh_on_a_nested_workflow_gives_its_steps_and_the_later_ones_a_new_commit():
    steps = step("push", "git"), step("eu", "region", "push", refresh=True), step("done", "git", "eu")
    flow = SimulatedLaunch(*steps, nested={"region": REGION}).end("push").end("eu.a", revision="b" * 40).end("eu.b")
    assert [flow[name].revision[0] for name in ("push", "eu.a", "eu.b", "done")] == ["a", "b", "b", "b"]


def test_a_resume_continues_inside_a_failed_workflow_and_starts_a_rollback_workflow_over():
    steps, nested = (*RELEASE, step("undo", "region", "eu Failed")), {"region": REGION}
    first = SimulatedLaunch(*steps, nested=nested).end("build").end("eu.a").end("eu.b", "Failed").end("eu.back")
    second = SimulatedLaunch(*steps, nested=nested, resumes=first.end("undo.a").end("undo.b"))
    assert second.end("eu.b", "Failed").end("eu.back").ran == ["eu.b", "eu.back", "undo.a"]
    third = SimulatedLaunch(*steps, nested=nested, resumes=second.end("undo.a").end("undo.b"))
    assert third.end("eu.b").end("done").ran == ["eu.b", "done"] and third.phase_and_reason[0] == "Succeeded"


def test_the_approval_of_a_kept_step_moves_into_and_out_of_a_nested_workflow():
    steps, nested = (step("build", "gated"), *RELEASE[1:]), {"region": REGION}
    first = SimulatedLaunch(*steps, nested=nested).decide("build").end("build").end("eu.a").end("eu.b", "Failed")
    second = SimulatedLaunch(*steps, nested=nested, resumes=first.end("eu.back"))
    assert second.ran == [] and second["eu.b"].awaits_approval

    nested = {"region": {"steps": [step("a", "gated"), step("reload", "plain", "a Changed")]}}
    first = SimulatedLaunch(*RELEASE, nested=nested).end("build").decide("eu.a").end("eu.a").end("done", "Failed")
    second = SimulatedLaunch(*RELEASE, nested=nested, resumes=first)
    assert second.ran == [] and second["done"].awaits_approval


def test_a_resume_with_latest_asks_for_approval_of_the_new_commit_and_a_further_resume_keeps_that():
    steps = step("use", "git", "go"), step("old", "git"), step("go", None), step("last", "git", "use")
    first = SimulatedLaunch(*steps).decide("go").end("old").end("use", "Failed")
    second = SimulatedLaunch(*steps, resumes=first, latest=True, records_at_once=False)
    second.end("use", revision="b" * 40).end("last", revision="c" * 40)
    assert second["go"].awaits_approval and second.ran == []
    assert [second[name].revision[0] for name in ("old", "use", "last")] == ["a", "b", "b"]
    assert SimulatedLaunch(*steps, resumes=second.decide("go").end("use", "Failed"))["use"].revision == "b" * 40


def test_a_resume_asks_for_approval_although_the_step_that_took_it_over_is_skipped():
    steps = (
        step("patch", "gated"),
        step("reload", "git", "patch Changed"),
        step("verify", "git", "patch", "reload", join="Any"),
    )
    first = SimulatedLaunch(*steps).decide("patch").end("patch").end("verify", "Failed")
    second = SimulatedLaunch(*steps, resumes=first, latest=True)
    assert second.ran == [] and second["verify"].awaits_approval


def test_a_resume_asks_for_approval_of_a_step_that_handles_a_kept_failure():
    steps = step("try", "gated", continueOnFailure=True), step("repair", "git", "try Failed")
    first = SimulatedLaunch(*steps).decide("try").end("try", "Failed").end("repair", "Failed")
    second = SimulatedLaunch(*steps, resumes=first, latest=True)
    assert second.ran == [] and second["repair"].awaits_approval


def test_no_rollback_runs_a_newer_commit_that_was_rejected_in_a_nested_workflow():
    steps, nested = (step("eu", "region"), step("undo", "git", "eu Failed")), {"region": REGION | {"approval": {}}}
    first = SimulatedLaunch(*steps, nested=nested).decide("eu.region").end("eu.a").end("eu.b", "Failed")
    second = SimulatedLaunch(*steps, nested=nested, resumes=first.end("eu.back").end("undo"), latest=True)
    assert second.decide("eu.region", approve=False).ran == [] and second.phase_and_reason == ("Failed", "Rejected")


def test_turns_are_taken_from_the_outside_in_and_before_an_approval():
    nested = {
        "region": {"steps": [step("a", "alone")], "maxConcurrent": 2},
        "alone": {"exclusive": True, "approval": {}},
    }
    flow = SimulatedLaunch(*RELEASE, nested=nested)
    assert not flow["eu"].turn.queue_time
    assert flow.end("build").phase_and_reason == ("Running", "WaitingForLock") and not flow["eu.a"].turn.queue_time
    assert "'alone' runs only one Launch at a time" in flow.grant("eu")["eu.a"].message
    assert flow.grant("eu.a").decide("eu.a").ran == ["build", "eu.a"]


@st.composite
def nested_workflows(draw):
    outer = [
        one | {"templateRef": {"name": "inner"}} if "templateRef" in one and draw(st.booleans()) else one
        for one in draw(workflows())[:4]
    ]
    return outer, {"inner": {"steps": draw(workflows())[:3]} | draw(st.sampled_from([{}, {"approval": {}}]))}


def run_randomly(flow, choose):
    while flow.phase_and_reason[0] not in FINAL_PHASES:
        before, waiting = set(flow.ran), [one.name for one in flow.steps if one.awaits_approval]
        if flow.turn and not flow.turn.grant_time and not (waiting or flow.running_jobs):
            flow.advance(100)
        elif choose(range(30)) == 29:
            flow.is_aborted = True
            flow.advance()
        elif (name := choose([key.step for key in flow.running_jobs] + waiting)) in waiting:
            flow.decide(name, approve=choose([True, True, True, False]))
        else:
            flow.end(name, choose(["Succeeded", "Succeeded", "Succeeded", "Failed"]), choose([0, 1]))
        for one in (flow[name] for name in set(flow.ran) - before):
            assert not flow.is_aborted and not (flow.turn and not flow.turn.grant_time)
            assert all(earlier.has_ended for earlier in ancestors_of(one, flow.steps))
            gates = [one] * (one.template in ("gated", "previewed"))
            gates += [gate for gate in flow.steps if gate.name == f"{one.parent}.inner"]
            assert all(gate.approval.approved_by for gate in gates)
            covered = compute_coverage(flow.plan, flow.steps).get(one.name)
            if covered and any(flow[asking].approval for asking in covered.approvals):
                assert one.inputs.phase == "Succeeded"
    assert all(one.has_ended for one in flow.steps)


@settings(max_examples=60)
@given(nested_workflows(), st.sampled_from([None, (100, 1000)]), st.data())
def test_any_nested_workflow_ends_and_starts_no_step_early_or_unapproved(drawn, starts_in, data):
    def choose(among):
        assert among, "it waits for nothing, and has not ended"
        return data.draw(st.sampled_from(among))

    options = {"nested": drawn[1], "records_at_once": False, "starts_in": starts_in}
    run_randomly(first := SimulatedLaunch(*drawn[0], **options), choose)
    if first.phase_and_reason[0] != "Succeeded":
        run_randomly(SimulatedLaunch(*drawn[0], resumes=first, **options), choose)

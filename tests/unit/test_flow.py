"""Tests the state machine of a Launch: which steps start, wait for approval, are skipped, or repeat after a resume."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.launching import step
from tests.support.templates import STEP_TEMPLATES, SimulatedLaunch
from troupe_cli.launches import step_table
from troupe_cli.launches import steps as cli_steps
from troupe_core.api.states import FINAL_PHASES
from troupe_core.database.recovery import merge_launch_progress
from troupe_operator.launches.coverage import compute_coverage
from troupe_web.rows import status_fields

DAY = 86400
CONDITIONS = ("Succeeded", "Failed", "Changed", "Always")


@pytest.mark.parametrize(
    ("phase", "changed", "then"),
    [
        ("Succeeded", 0, ["succeeded", "always"]),
        ("Succeeded", 1, ["succeeded", "changed", "always"]),
        ("Failed", 1, ["failed", "always"]),
        ("Abandoned", 0, ["failed", "always"]),
        ("Aborted", 0, ["failed", "always"]),
    ],
)
def test_each_final_phase_starts_the_matching_steps_and_a_handled_failure_still_fails_the_launch(phase, changed, then):
    flow = SimulatedLaunch(step("a", "plain"), *(step(when.lower(), "plain", f"a {when}") for when in CONDITIONS))
    assert flow.end("a", phase, changed).ran == ["a", *then]
    for name in then:
        flow.end(name)
    assert flow.phase_and_reason[0] == phase


def test_continue_on_failure_changes_only_the_launchs_final_phase():
    flow = SimulatedLaunch(
        step("a", "plain", continueOnFailure=True), step("b", "plain", "a"), step("c", "plain", "a Always")
    )
    assert flow.end("a", "Failed").end("c").ran == ["a", "c"] and flow.phase_and_reason[0] == "Succeeded"


def test_a_rollback_waits_for_the_region_that_is_still_deploying():
    flow = SimulatedLaunch(
        step("eu", "plain"), step("us", "plain"), step("back", "plain", "eu Failed", "us Failed", join="Any")
    )
    assert flow.end("eu", "Failed").ran == ["eu", "us"]
    assert flow.end("us").ran == ["eu", "us", "back"]


def test_an_approval_step_counts_approvals_until_its_deadline():
    def approved_once():
        return SimulatedLaunch(step("go", None, approval={"count": 2}), step("b", "plain", "go")).decide("go")

    assert approved_once().ran == [] and approved_once().phase_and_reason == ("Pending", "WaitingForApproval")
    assert approved_once().decide("go", "lee", after_seconds=DAY).ran == ["b"]
    assert approved_once().decide("go", "lee", after_seconds=DAY + 1).phase_and_reason == ("Failed", "ApprovalTimedOut")
    assert approved_once().decide("go", "lee", approve=False).phase_and_reason == ("Failed", "Rejected")
    (without_policy := approved_once()).has_policy = False
    assert without_policy.decide("go", "lee").phase_and_reason == ("Failed", "PolicyMissing")
    (aborted := approved_once()).is_aborted = True
    assert aborted.decide("go", "lee").phase_and_reason == ("Aborted", "Aborted") and aborted.ran == []


def test_the_page_leaves_out_the_approve_command_unless_an_earlier_release_wrote_the_status():
    flow = SimulatedLaunch(step("go", None), step("b", "plain", "go"))
    assert status_fields(flow.launch)["message"] == "step 'go': waiting for 1 approval"
    del (earlier := flow.launch).body["status"]["approvalMessage"]
    assert status_fields(earlier)["message"].startswith("step 'go': waiting for 1 approval: troupe approve -n ")
    assert status_fields(flow.decide("go", approve=False).launch)["message"] == "step 'go': rejected by kim"


@pytest.mark.parametrize(("reason", "shown"), [("SecretMissing", "Pending"), ("WaitingForSlot", None)])
def test_the_command_reports_a_preview_that_is_held_up(reason, shown):
    flow = SimulatedLaunch(step("a", "previewed")).end("a", "Pending", reason=reason)
    assert cli_steps._describe_progress(flow.launch, flow["a"]) == shown


def test_the_command_shows_a_steps_commit_also_if_an_earlier_release_wrote_the_status():
    shown = SimulatedLaunch(step("a", "git")).end("a")["a"]
    assert step_table._describe_playbook(shown) == f"inline from https://git.example/ops at {'a' * 40}"
    shown.repository_url = None
    assert step_table._describe_playbook(shown) == f"inline from https://git.example/ops at HEAD, commit {'a' * 40}"


def test_a_step_that_its_own_approval_held_back_is_not_rolled_back():
    flow = SimulatedLaunch(step("a", "gated"), step("back", "plain", "a Failed"))
    assert flow.decide("a", approve=False).ran == [] and flow.phase_and_reason == ("Failed", "Rejected")
    flow = SimulatedLaunch(step("a", "previewed"), step("back", "plain", "a Failed"))
    assert flow.end("a", "Failed").ran == [] and flow.phase_and_reason == ("Failed", "PreviewFailed")


def test_steps_on_one_branch_run_the_commit_that_the_first_has_found():
    flow = SimulatedLaunch(step("a", "git"), step("b", "git"), step("c", "previewed", "a"))
    assert flow.ran == ["a"]
    flow.end("a", revision="b" * 40).end("c", revision="c" * 40)
    assert flow.ran == ["a", "b"] and {one.revision for one in flow.steps} == {"b" * 40}


def test_an_approval_is_requested_once_the_inputs_of_all_steps_behind_it_are_recorded():
    steps = step("go", None), step("a", "git", "go"), step("b", "git", "a"), step("sorry", "plain", "go Failed")
    flow = SimulatedLaunch(*steps, records_at_once=False)
    assert flow.phase_and_reason == ("Pending", "RecordingInputs") and [
        job_key.step for job_key in flow.running_jobs
    ] == ["a"]
    assert not flow.end("a", revision="b" * 40)["go"].awaits_approval
    assert flow.end("b")["go"].awaits_approval and flow["b"].revision == "b" * 40 and not flow["sorry"].inputs

    flow = SimulatedLaunch(*steps[:3], records_at_once=False).end("a", "Failed", reason="NoHostsMatched")
    assert (
        flow.phase_and_reason == ("Failed", "PreviewFailed")
        and "refresh: true" in flow["go"].message
        and flow.ran == []
    )
    (flow := SimulatedLaunch(*steps, records_at_once=False)).is_aborted = True
    assert flow.advance().end("a", "Aborted").phase_and_reason == ("Aborted", "Aborted")


def test_a_step_with_refresh_finds_a_new_commit_for_itself_and_the_steps_after_it():
    steps = (
        step("go", None),
        step("push", "git", "go"),
        step("sync", "git", "push", refresh=True),
        step("use", "git", "sync"),
    )
    flow = SimulatedLaunch(*steps)
    assert [(one.inputs.partial, one.revision) for one in flow.steps[1:]] == [
        (None, "a" * 40),
        (True, None),
        (True, None),
    ]
    flow.decide("go").end("push").end("sync", "Failed", revision="b" * 40)
    assert SimulatedLaunch(*steps, resumes=flow)["sync"].revision == "b" * 40
    failed_early = SimulatedLaunch(*steps).decide("go").end("push", "Failed")
    resumed = SimulatedLaunch(*steps, resumes=failed_early).decide("go").end("push").end("sync", revision="c" * 40)
    assert [one.revision for one in resumed.steps[1:]] == ["a" * 40, "c" * 40, "c" * 40]


def test_recording_ends_when_the_approvals_time_is_up():
    flow = SimulatedLaunch(step("a", "gated"), records_at_once=False)
    assert flow.advance(DAY).phase_and_reason == ("Pending", "RecordingInputs")
    assert flow.advance(1).phase_and_reason == ("Failed", "PreviewFailed")


def test_a_resume_asks_again_for_the_steps_after_an_approved_step_whose_result_it_keeps():
    steps = step("a", "gated"), step("b", "plain", "a"), step("c", "plain", "b"), step("back", "plain", "c Failed")
    first = SimulatedLaunch(*steps).decide("a").end("a").end("b", "Failed", hosts=0, reason="PreviewOutdated")
    second = SimulatedLaunch(*steps, resumes=first)
    assert second.ran == [] and second["b"].awaits_approval and second["c"].inputs
    assert second.decide("b").end("b").end("c", "Failed").ran == ["b", "c", "back"]


def test_a_rollback_that_can_run_before_the_second_approval_is_recorded_before_the_first():
    line = step("first", None), step("sync", "git", "first", refresh=True), step("second", None, "sync")
    flow = SimulatedLaunch(
        *line, step("use", "git", "second"), step("back", "git", "sync Failed", "use Failed", join="Any")
    )
    assert flow["back"].inputs.partial and not flow["use"].inputs


def test_an_approval_after_a_refresh_covers_the_new_commit():
    flow = SimulatedLaunch(step("sync", "git", refresh=True), step("go", None, "sync"), step("use", "git", "go"))
    flow.end("sync", revision="b" * 40)
    assert (flow["use"].inputs.partial, flow["use"].revision) == (None, "b" * 40)


@pytest.mark.parametrize(("hosts", "ran"), [(0, ["a"]), (1, ["a", "back"])])
def test_an_outdated_step_is_rolled_back_only_if_it_has_touched_a_host(hosts, ran):
    flow = SimulatedLaunch(step("a", "gated"), step("back", "plain", "a Failed")).decide("a")
    assert flow.end("a", "Failed", hosts=hosts, reason="PreviewOutdated").ran == ran


def test_what_a_step_changed_before_it_failed_counts_after_a_resume():
    steps = step("a", "plain"), step("reload", "plain", "a Changed")
    first = SimulatedLaunch(*steps).end("a", "Failed", changed=1)
    second = SimulatedLaunch(*steps, resumes=first)
    assert second["a"].continues.uid == first["a"].uid
    assert SimulatedLaunch(*steps, resumes=second.end("a", "Failed")).end("a").ran == ["a", "reload"]


def test_resuming_asks_for_approval_again_and_keeps_results_and_commits():
    steps = (
        step("a", "git"),
        step("go", None, "a"),
        step("b", "plain", "go"),
        step("c", "git", "b"),
        step("back", "plain", "c Failed"),
    )
    first = SimulatedLaunch(*steps).end("a", revision="b" * 40).decide("go").end("b").end("c", "Failed").end("back")
    second = SimulatedLaunch(*steps, resumes=first)
    assert second.ran == [] and second["go"].awaits_approval
    assert second.decide("go").ran == ["c"] and second["c"].revision == "b" * 40
    assert second.end("c", "Failed").ran == ["c", "back"]
    third = SimulatedLaunch(*steps, resumes=second.end("back"))
    assert third.decide("go").end("c").ran == ["c"] and third.phase_and_reason[0] == "Succeeded"


def test_a_rejection_skips_all_steps_but_cleanup_steps():
    line = step("build", "plain", "lint Always"), step("x", "plain", "build"), step("y", "plain", "x")
    cleanup = step("finally", "plain", "x Always"), step("back", "plain", "go Failed"), step("tell", "plain", "back")
    flow = SimulatedLaunch(step("lint", "plain"), *line, step("go", None, "build"), *cleanup).end("lint").end("build")
    flow.decide("go", approve=False).end("x").end("back")
    assert flow.ran == ["lint", "build", "x", "back", "finally", "tell"]


def test_resuming_repeats_a_finished_step_only_if_it_reacts_to_a_step_that_runs_again():
    steps = step("lint", "plain"), step("finally", "plain", "lint Always"), step("deploy", "plain", "finally")
    first = SimulatedLaunch(*steps).end("lint", "Failed").end("finally").end("deploy")
    second = SimulatedLaunch(*steps, resumes=first).end("lint").end("finally")
    assert (second.ran, second.phase_and_reason[0]) == (["lint", "finally"], "Succeeded")

    steps = step("eu", "plain"), step("us", "plain"), step("reload", "plain", "eu Changed", "us Changed", join="Any")
    first = SimulatedLaunch(*steps).end("eu", changed=1).end("us", "Failed").end("reload")
    assert SimulatedLaunch(*steps, resumes=first).end("us", changed=1).ran == ["us", "reload"]


@pytest.mark.parametrize(("phase", "again"), [("Failed", ["b"]), ("Aborted", ["a", "b"]), ("Abandoned", ["a", "b"])])
def test_resuming_repeats_a_tolerated_step_that_was_cut_off(phase, again):
    steps = step("a", "plain", continueOnFailure=True), step("b", "plain")
    assert SimulatedLaunch(*steps, resumes=SimulatedLaunch(*steps).end("a", phase).end("b", "Failed")).ran == again


def test_a_step_fails_if_it_misses_a_host_that_was_previewed_or_its_preview_names_none():
    assert SimulatedLaunch(step("a", "previewed")).end("a", hosts=2).decide("a").end("a").phase_and_reason == (
        "Failed",
        "Incomplete",
    )
    assert SimulatedLaunch(step("a", "previewed")).end("a", hosts=0).phase_and_reason == ("Failed", "PreviewFailed")


def test_status_that_is_further_on_than_a_restored_database_wins():
    flow = SimulatedLaunch(step("a", "plain"), step("b", "gated", "a"))
    stored = flow.launch.status
    shown = flow.end("a").decide("b").launch.status
    assert merge_launch_progress(stored, shown).steps == merge_launch_progress(shown, stored).steps == shown.steps


@st.composite
def workflows(draw):
    steps = []
    for number in range(draw(st.integers(1, 7))):
        parents = draw(st.lists(st.sampled_from(range(number)), unique=True, max_size=3)) if number else []
        edges = (f"s{parent} {draw(st.sampled_from(('Succeeded', *CONDITIONS)))}" for parent in parents)
        more = {"join": draw(st.sampled_from(["All", "Any"])), "continueOnFailure": draw(st.integers(0, 4)) == 4}
        runs = draw(st.sampled_from([*STEP_TEMPLATES, None]))
        steps.append(step(f"s{number}", runs, *edges, refresh=bool(runs) and draw(st.integers(0, 4)) == 4, **more))
    return steps


def run_randomly(flow, choose):
    """Applies random events until the Launch ends, and checks at each step's start that its conditions were met."""
    approved = set()
    while flow.phase_and_reason[0] not in FINAL_PHASES:
        before, was_aborted = set(flow.ran), flow.is_aborted
        waiting = [one.name for one in flow.steps if one.awaits_approval]
        name = choose([job_key.step for job_key in flow.running_jobs] + waiting)
        if choose(range(12)) == 11:
            flow.is_aborted = was_aborted = True
            flow.advance()
        elif name not in waiting:
            flow.end(name, choose(["Succeeded", "Succeeded", "Failed", "Abandoned"]), choose([0, 1]))
        elif (answer := choose(["yes", "yes", "no", "late"])) == "yes":
            approved.add(name)
            flow.decide(name)
        else:
            flow.decide(name, approve=answer == "late", after_seconds=2 * DAY * (answer == "late"))
        for one in (flow[name] for name in set(flow.ran) - before):
            assert not was_aborted and (one.template in ("plain", "git") or one.name in approved)
            covered = compute_coverage(flow.plan, flow.steps).get(one.name)
            if covered and any(flow[asking].approval for asking in covered.approvals):
                assert one.inputs.phase == "Succeeded"
            parents = [(edge.when, flow[edge.step]) for edge in one.after or []]
            assert all(parent.has_ended for _, parent in parents)
            met = [
                {"Failed": parent.has_failed, "Always": parent.phase != "Skipped"}.get(when, parent.has_succeeded)
                for when, parent in parents
            ]
            planned = next(planned for planned in flow.plan.steps if planned.name == one.name)
            assert all(met) or (planned.join == "Any" and any(met))
    assert all(one.has_ended for one in flow.steps) and len({one.revision for one in flow.steps} - {None}) < 2
    assert all(one.phase != "Skipped" for one in flow.steps if one.name in flow.ran)
    if flow.phase_and_reason[0] == "Succeeded":
        assert all(planned.continue_on_failure for planned in flow.plan.steps if flow[planned.name].has_failed)


@settings(max_examples=250)
@given(workflows(), st.data())
def test_any_workflow_ends_and_starts_no_step_before_its_approval_and_its_parents(steps, data):
    def choose(among):
        assert among, "it waits for nothing, and has not ended"
        return data.draw(st.sampled_from(among))

    run_randomly(first := SimulatedLaunch(*steps, records_at_once=False), choose)
    if first.phase_and_reason[0] != "Succeeded":
        run_randomly(second := SimulatedLaunch(*steps, resumes=first, records_at_once=False), choose)
        always_due = [one for one in first.steps if one.has_succeeded and not one.after]
        assert not {one.name for one in always_due} & set(second.ran)

"""Tests the status of jobs and workflow jobs, their lists, cancelling and approving."""

import pytest

from tests.support.awx_api import event, ran, waiting


@pytest.mark.parametrize(
    ("phase", "status"),
    {
        "Pending": "pending",
        "Running": "running",
        "Succeeded": "successful",
        "Failed": "failed",
        "Aborted": "canceled",
        "Abandoned": "error",
    }.items(),
)
def test_each_phase_has_a_status_that_is_served_from_memory(cluster, api, phase, status):
    job = api.launch("deploy")
    cluster.advance(job, phase, ran("deploy", phase), outputs={"version": 2})
    cluster.calls.clear()
    shown, has_ended = api.get(job["url"]), phase not in ("Pending", "Running")
    assert (shown["status"], shown["failed"], shown["artifacts"]) == (
        status,
        has_ended and phase != "Succeeded",
        {"version": 2},
    )
    assert bool(shown["finished"]) == shown["event_processing_finished"] == has_ended
    assert api.get(f"jobs/?id__in={job['id']}")["results"][0]["status"] == status and not cluster.calls


def test_a_replica_that_has_not_heard_of_a_job_still_answers_with_all_its_output(cluster, api, start_replica):
    (unaware := start_replica()).lags = True
    job = api.launch("deploy")
    (behind := start_replica()).lags = True
    cluster.advance(job, "Succeeded", ran("deploy"))
    cluster.outputs["deploy"] = [event("done\n")]
    assert unaware.get(job["url"])["status"] == "successful"
    assert behind.get(job["related"]["stdout"]) == "done\n"


def test_a_deleted_launch_comes_from_the_archive_and_ends_only_when_its_output_is_whole(cluster, api, start_replica):
    job = api.launch("deploy")
    cluster.advance(job, "Running", ran("deploy", "Running"))
    cluster.outputs["deploy"], cluster.unfinished_outputs = [event("half\n")], {"deploy"}
    cluster.move_to_archive(job)
    assert api.get(job["url"]).items() >= {"status": "running", "finished": None}.items()
    cluster.unfinished_outputs, other = set(), start_replica()
    assert (
        other.get(f"jobs/?id={job['id']}")["results"][0].items()
        >= {"status": "canceled", "event_processing_finished": True}.items()
    )
    assert (
        other.get(job["related"]["stdout"]) == "half\n" and other.call("POST", job["related"]["cancel"]).status == 405
    )

    cluster.is_operator_down = True
    assert start_replica().call("GET", job["url"]).status == 503
    cluster.is_operator_down, cluster.archive = False, {}
    assert start_replica().call("GET", job["url"]).status == 410


@pytest.mark.parametrize("is_archived", [False, True])
def test_another_token_learns_nothing_of_a_job(cluster, api, is_archived):
    job, workflow = api.launch("deploy"), api.launch("release")
    cluster.advance(job, "Running", ran("deploy", "Running"))
    cluster.advance(workflow, "Running", ran("build"), waiting("gate"))
    for one in (job, workflow) if is_archived else ():
        cluster.move_to_archive(one)
    step, gate = f"jobs/{workflow['id'] + 1}/", f"workflow_approvals/{workflow['id'] + 2}/"
    urls = [
        job["url"],
        workflow["url"],
        *job["related"].values(),
        *workflow["related"].values(),
        step,
        f"{step}stdout/",
        gate,
    ]
    assert {api.call("GET", url).status for url in urls} == {200}
    cluster.template("deploy", namespace="b")
    for token in (
        cluster.token("neighbour", "other"),
        cluster.token("stranger", "deploy", "release", namespace="b"),
        cluster.token("blind", "deploy", "release", launches=[]),
    ):
        assert {api.call("GET", url, token=token).status for url in urls} == {410}
        assert {api.call("POST", url, token=token).status for url in (job["related"]["cancel"], f"{gate}approve")} == {
            410
        }
        for where in (
            "unified_jobs/",
            f"jobs/?id={job['id']}",
            "workflow_approvals/",
            f"unified_jobs?unified_job_node__workflow_job={workflow['id']}",
        ):
            assert api.get(where, token=token)["count"] == 0
    assert not cluster.patches


def test_lists_filter_sort_and_page(cluster, api):
    ids = [api.launch("deploy")["id"] for _ in range(3)]
    cluster.advance({"id": ids[1]}, "Failed")
    api.launch("release")

    def listed(query):
        return [one["id"] for one in api.get(f"jobs/?{query}")["results"]]

    assert listed("") == listed("job_template=7&name__icontains=DEP") == ids and api.get("unified_jobs/")["count"] == 4
    assert (
        listed("failed=true")
        == listed("order_by=finished&page_size=1")
        == listed("not__status__in=pending,running")
        == ids[1:2]
    )
    first = api.get("jobs/?order_by=-id&page_size=2")
    assert [one["id"] for one in first["results"] + api.get(first["next"])["results"]] == ids[::-1]
    for query in (
        "page_size=201",
        "page=0",
        "id=x",
        "failed=maybe",
        "secret=1",
        "order_by=secret",
        "id__in=" + ",".join(map(str, range(201))),
        "&id=1" * 21,
    ):
        assert api.call("GET", f"jobs/?{query}").status == 400


def test_only_the_launcher_or_an_approver_cancels(cluster, api):
    job, workflow = api.launch("deploy"), api.launch("release")
    cancel = job["related"]["cancel"]
    assert api.call("POST", cancel, token=cluster.token("colleague", "deploy")).status == 403
    assert api.get(cancel) == {"can_cancel": True}
    api.lags = True
    assert api.call("POST", cancel).status == 202 and api.get(cancel) == {"can_cancel": False}
    assert cluster.launch_of(job)["metadata"]["annotations"]["troupe.run/aborted-by"] == "system:serviceaccount:a:ci"
    cluster.advance(workflow, "Running", ran("build", "Running"))
    assert api.call("POST", f"jobs/{workflow['id'] + 1}/cancel/").status == 400 and len(cluster.patches) == 1


def test_a_workflow_shows_its_steps_as_nodes_without_naming_their_templates(cluster, api):
    workflow = api.launch("release")
    skipped = {"name": "undo", "template": "template-of-undo", "phase": "Skipped"}
    cluster.advance(workflow, "Pending", ran("build"), waiting("sign-off"), {"name": "later", "template": "x"}, skipped)
    nodes = api.call("GET", workflow["related"]["workflow_nodes"] + "?id__gt=0")
    build, gate, later, undo = nodes.json["results"]
    assert "template-of" not in nodes.text + api.call("GET", build["related"]["job"]).text
    assert [one["summary_fields"]["unified_job_template"]["unified_job_type"] for one in (build, gate)] == [
        "job",
        "workflow_approval",
    ]
    assert (later["job"], later["do_not_run"], undo["do_not_run"]) == (None, False, True)
    assert api.get(workflow["url"])["status"] == "running"
    assert api.names(f"unified_jobs?unified_job_node__workflow_job={workflow['id']}&order_by=finished") == [
        "build",
        "sign-off",
    ]
    for name, expected in {"Sign off": [gate["id"]], "later": []}.items():
        found = api.get(f"{workflow['related']['workflow_nodes']}?job__name={name}")["results"]
        assert [one["id"] for one in found] == expected
    assert {
        api.call("GET", url).status
        for url in (f"jobs/{later['id']}/", f"jobs/{workflow['id']}/", f"jobs/{workflow['id'] + 9}/stdout/")
    } == {410}


@pytest.mark.parametrize(("template", "action"), [("release", "approve"), ("deploy", "deny")])
def test_an_approval_takes_another_account_with_the_right(cluster, api, template, action):
    job, approver = api.launch(template), cluster.token("boss", template, verb="approve")
    cluster.rights["system:serviceaccount:a:ci"].add(("a", "approve", "templates", template))
    cluster.advance(job, "Pending", waiting("gate"))
    (approval,) = api.get("workflow_approvals/?status=pending", token=approver)["results"]
    assert "their own Launch" in api.call("POST", approval["related"]["approve"]).json["detail"]
    url = approval["url"] + action
    assert [
        api.call("POST", url, token=token).status
        for token in (cluster.token("colleague", template), approver, approver)
    ] == [403, 204, 400]
    assert cluster.patches == [
        {"decisions": [{"step": "gate", "by": "system:serviceaccount:a:boss", "approve": action == "approve"}]}
    ]
    cluster.advance(job, "Failed", waiting("gate", phase="Failed", reason="ApprovalTimedOut"))
    assert api.get(approval["url"]).items() >= {"status": "failed", "timed_out": True}.items()
    assert api.call("POST", url, token=approver).status == 400


def test_a_nested_workflow_appears_through_its_steps_whose_approvers_need_its_template(cluster, api):
    workflow, inside = api.launch("release"), {"parent": "stage", "within": ["inner"]}
    gate = waiting("stage.sign-off", **inside)
    gate["approval"]["instructions"] = "Check the backup."
    cluster.advance(workflow, "Running", {"name": "stage", "workflow": "inner"}, ran("stage.build", **inside), gate)
    cluster.outputs["stage.build"] = [event("built\n")]
    nodes = workflow["related"]["workflow_nodes"]
    build, gate = api.get(nodes)["results"]
    assert [(one["identifier"], one["id"] - workflow["id"]) for one in (build, gate)] == [
        ("stage.build", 2),
        ("stage.sign-off", 3),
    ]
    assert api.get(f"jobs/{build['id']}/stdout/") == "built\n"
    assert [one["id"] for one in api.get(f"{nodes}?job__name=Sign off")["results"]] == [gate["id"]]
    approval = api.get(gate["related"]["job"])
    assert approval["description"] == "Check the backup."
    tokens = (
        cluster.token("outer", "release", verb="approve"),
        cluster.token("both", "release", "inner", verb="approve"),
    )
    assert [api.call("POST", approval["related"]["approve"], token=token).status for token in tokens] == [403, 204]


@pytest.mark.parametrize("reason", ["OutsideWindow", "WaitingForLock"])
def test_a_held_workflow_is_pending_only_until_a_step_has_begun(cluster, api, reason):
    workflow, held = api.launch("release"), {"name": "deploy", "template": "deploy", "reason": reason}
    cluster.advance(workflow, "Pending", held, reason=reason, message="it waits")
    assert api.get(workflow["url"]).items() >= {"status": "pending", "job_explanation": "it waits"}.items()
    cluster.advance(workflow, "Running", ran("build"), held, reason=reason)
    assert api.get(workflow["url"])["status"] == "running"


def test_approving_a_job_again_does_not_continue_its_rollout(cluster, api):
    job, approver = api.launch("deploy"), cluster.token("boss", "deploy", verb="approve")
    approved = ran("deploy", "Running", approval=waiting("deploy")["approval"] | {"approvedBy": ["kim"]})
    cluster.rights["system:serviceaccount:a:boss"].add(("a", "approve", "templates", "template-of-deploy"))
    cluster.advance(job, "Running", approved, waiting("deploy.continue", pauseOf="deploy"))
    assert api.call("POST", f"workflow_approvals/{job['id']}/approve/", token=approver).status == 400
    (pause,) = api.get("workflow_approvals/?status=pending", token=approver)["results"]
    assert pause["id"] == job["id"] + 1 < api.launch("deploy")["id"]
    assert api.call("POST", pause["related"]["approve"], token=approver).status == 204
    assert cluster.patches[0]["decisions"][0]["step"] == "deploy.continue"

"""Tests a Job's outputs, which are the data that it sets with `set_stats`.

An output counts from the moment that its task ends, and one that is missing fails only a later Job's task that reads it.
"""

import pytest

from tests.support.database import CIPHER
from tests.support.plays import BlockingTask, local_hosts, playbook, say
from troupe_core.database import jobs
from troupe_core.protocol.inputs import StepRequirements
from troupe_core.protocol.link import Event, Progress, RunOutputs
from troupe_core.security.encryption import RunCipher
from troupe_operator.jobs import outputs


def stats(task=None, **data):
    return {"set_stats": {"data": data, "aggregate": False}} | (task or {})


def exact(harness, job):
    row = harness.loop.run(jobs.load_view(harness.db_harness.db, job.uid))
    return outputs.merge_exact(row.outputs, RunCipher(CIPHER.key_for(row.namespace)))


@pytest.mark.parametrize("how", ["aborted", "timed out", "killed"])
def test_a_run_that_is_cut_off_keeps_its_outputs(harness, tmp_path, how):
    gate = BlockingTask(tmp_path)
    kill = say("{{ lookup('pipe', 'kill -9 $(ps -o ppid= -p $PPID)') }}")
    spec = {"playbook": playbook(stats(backup=41, ratio=2.0), kill if how == "killed" else gate.task, stats(backup=42))}
    limit = {"timeoutSeconds": 5} if how == "timed out" else {}
    job = harness.run(spec | limit, abort_when=(lambda: gate.entries) if how == "aborted" else None)
    assert job.reason == {"aborted": "Aborted", "timed out": "TimedOut", "killed": "ProcessKilled"}[how]
    assert repr(exact(harness, job).values) == "{'backup': 41, 'ratio': 2.0}"


def test_a_run_whose_replica_is_lost_keeps_the_outputs_that_had_arrived(harness):
    async def lose():
        _, uid = await harness.db_harness.submit()
        run = await harness.replica.claim()
        sent = (Progress(outputs=RunOutputs(outputs={"backup": number})) for number in (40, 41))
        await harness.replica.append(run, 1, [Event(kind="progress", at=0, progress=one) for one in sent])
        await harness.db_harness.db.call("abandon_run", run=run.run, reason="ReplicaLost", cause="it is gone")
        del harness.replica.held[run.run]
        return await jobs.load_view(harness.db_harness.db, uid)

    assert outputs.merge_for_display(harness.loop.run(lose()).outputs) == {"backup": 41}


@pytest.mark.parametrize(("second", "expected"), [("fails early", {"n": 1, "first": 1}), ("succeeds", {"n": 1})])
def test_an_earlier_attempts_outputs_count_only_if_no_later_one_succeeds(harness, second, expected):
    first = {"when": "troupe_attempt == 1"}
    early = {"fail": {}, "when": f"troupe_attempt == 2 and {second == 'fails early'}"}
    tasks = {"set_stats": {"data": {"n": 1}}}, early, stats(first, first=1), {"fail": {}} | first
    job = harness.run({"playbook": playbook(*tasks), "retry": {"maxRetries": 1, "backoffSeconds": 0}})
    assert (job.attempts, job.outputs) == (2, expected)


def test_only_the_outputs_that_do_not_fit_are_dropped(harness):
    sizes = {"fits": "{{ 'é' * 11000 }}", "large": "{{ 'x' * 70000 }}", "huge": "{{ 'x' * 300000 }}"}
    grows = {"set_stats": {"data": {"per_slice": "{{ 'y' * 30000 }}"}}}
    spec = {"playbook": playbook(stats(backup=41, **sizes), grows), "inventory": local_hosts("a", "b")}
    found = exact(harness, job := harness.run(spec | {"slices": {"size": 1}}))
    assert (found.values, found.cut) == ({"backup": 41, "fits": "é" * 11000}, {"large", "huge", "per_slice"})
    assert job.outputs is None


def test_a_missing_output_fails_only_a_task_that_reads_it(harness):
    inputs = outputs.as_inputs({"other": "kept"}, [])
    inputs.step = StepRequirements(
        missing_outputs=dict.fromkeys(("report", "backup"), "too large"), output_parameters=["backup"]
    )
    reads = [say(text, ignore_errors=True) for text in ("{{ report | default('a default') }}", "{{ backup }}")]
    spec = {"parameters": {"backup": "a default"}, "defaultsYaml": "report: a default"}
    job = harness.run(spec | {"playbook": playbook(say("{{ other }}"), {"raw": "true"}, {"ping": {}}, *reads)}, inputs)
    assert job.rows["localhost"]["ignored"] == 2 and '"kept"' in job.log and "too large" in job.log, job.log
    assert '"msg": "a default"' not in job.log


def test_a_short_output_under_no_log_is_masked_in_the_next_job(harness):
    first = harness.run({"playbook": playbook(stats({"no_log": True}, pin="4711x", login={"code": 123456}))})
    found = exact(harness, first)
    second = harness.run({"playbook": playbook(say("{{ pin }} and {{ login.code }}."))}, outputs.as_inputs(*found[:2]))
    assert first.outputs == {"pin": "********", "login": "********"} and "******** and ********." in second.log

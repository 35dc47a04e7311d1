"""The checker can fail: each of its assertions catches a fault that is planted in a real stack."""

import subprocess

import pytest

from hack.processes import until
from tests.chaos import run, workload
from tests.chaos.checker import Evidence, outside_window, too_few_landed, violations, wrong_message
from tests.chaos.launches import Workflows, steps_outside, wrong_steps
from tests.chaos.windows import Window
from tests.chaos.workload import PlannedJob
from tests.support.plays import processes_naming
from troupe_core.kube.client import path


@pytest.mark.endurance
def test_each_planted_fault_is_caught(stack):
    (folder := stack.folder / "marks").mkdir()
    (marks := folder / "marks").touch()
    stack.secret("chaos", {"word": workload.SECRET})
    stack.start()

    def order(name, kind="plain", locks=(), beats=0):
        return PlannedJob(name, kind, "localhost", ["a"], list(locks), 0, beats)

    def submit(*orders, **changes):
        for one in orders:
            stack.job(name=one.name, **workload.spec(one, marks) | changes)
        for one in orders:
            stack.ended(one.name)
        return orders

    def caught(orders):
        statuses, logs = ({one.name: read(one.name) for one in orders} for read in (stack.status, stack.log))
        hosts = {one.name: stack.read(one.name, "hosts")["hosts"] for one in orders}
        return violations(Evidence(orders, marks.read_text(), statuses, logs, hosts, run.leftovers(stack, marks)))

    sound = submit(
        order("plain"),
        order("failing", "failing"),
        *(order(f"locked-{number}", "locked", "x", 3) for number in range(2)),
    )
    until(lambda: caught(sound) == {}, "a sound run to pass")

    twice = submit(order("twice"))
    stack.delete("twice")
    assert caught(submit(*twice)).keys() >= {"started_twice"}
    assert "locks_overlapped" in caught(
        submit(*(order(f"unlocked-{number}", "locked", "y", 30) for number in range(2)), locks=[])
    )

    stack.api.call("PATCH", path("jobs", stack.namespace, "failing", "status"), {"status": {"phase": "Succeeded"}})
    assert "wrong_phase" in caught(sound[1:2])
    plain = "job_id = (SELECT id FROM job WHERE name = 'plain')"
    until(lambda: stack.sql(f"DELETE FROM packed_output WHERE {plain} RETURNING 1"), "its output to be packed")
    assert "broken_output" in caught(sound[:1])
    stack.sql("UPDATE host_result SET result = 'untouched' FROM job WHERE id = job_id AND name = 'locked-0'")
    assert caught(sound[2:3]).keys() == {"wrong_host_result"}
    assert too_few_landed([True, False]) and not too_few_landed([True, True, False])

    (stack.state / str(stack.rte.port) / "w/stray").mkdir()
    stack.sql(
        "INSERT INTO job (uid, namespace, name, created_at, sealed) VALUES (gen_random_uuid(), 'elsewhere', 'stray', now(), 'x')"
    )
    with subprocess.Popen(["tail", "-f", marks], stdout=subprocess.DEVNULL) as stray:
        # Popen returns a moment before the kernel shows the new command line.
        until(lambda: processes_naming(str(marks)), "the stray process")
        left = caught([])["left_behind"]
        stray.kill()
    assert {line.partition(" left")[0] for line in left} >= {"processes", "workspaces", "sealed secrets"}


def test_each_wrong_step_is_caught():
    def caught(*marks, phase="Failed", **steps):
        status = {"phase": phase, "steps": [{"name": name, "phase": shown} for name, shown in steps.items()]}
        return " ".join(wrong_steps(Workflows("".join(f"it {mark} 0\n" for mark in marks), {"it": status})))

    built = "build start", "build end"
    assert caught(*built, build="Succeeded", go="Failed") == ""
    assert "started twice" in caught(*built, "build start")
    assert "started before ['go']" in caught(*built, "eu end", "us end", "last start")
    assert "build of it is Skipped" in caught(*built, build="Skipped")
    assert "eu of it is Succeeded" in caught(*built, eu="Succeeded")
    assert "it is Succeeded" in caught(*built, phase="Succeeded", build="Succeeded", eu="Skipped")
    assert "it is Running" in caught(phase="Running")


def test_each_start_outside_the_window_is_caught():
    def caught(created, *starts, claimed=(), removed_at=999):
        """The window is open in the seconds 60 to 90, and 120 to 150."""
        marks = "".join(f"it a {start} start {start}\nit a {start} failed {start + 5}\n" for start in starts)
        runs = [{"startTime": f"1970-01-01T00:01:{second - 60:02}Z"} for second in claimed]
        evidence = Evidence([], marks, {"it": {"runs": runs}}, {}, {}, window=Window({"it": created}, removed_at))
        return " ".join(outside_window(evidence))

    assert caught(95, 121) == caught(70, 80, 121) == caught(95, 101, removed_at=100) == ""
    assert caught(70, 99, claimed=[89]) == ""
    assert "before its window opened" in caught(95, 119)
    assert "before its window opened" in caught(70, 88, 96, claimed=[87, 89])
    assert "after its window had closed" in caught(70, 99, claimed=[91])

    def caught_step(built, started):
        return " ".join(steps_outside(Window(), Workflows(f"it build end {built}\nit eu start {started}\n")))

    assert caught_step(89, 92) == caught_step(91, 121) == ""
    assert "before its window opened" in caught_step(91, 119)


def test_each_wrong_message_is_caught():
    def caught(*told, name="it"):
        messages = [{"name": name, "phase": phase, "id": number} for phase, number in told]
        launches = Workflows("", {"it": {"phase": "Failed"}})
        return len([*wrong_message(Evidence([], "", {}, {}, {}, workflows=launches, messages=messages))])

    assert not caught(("Failed", 1), ("Failed", 1)) and caught(("Failed", 1), name="step") == 2
    assert caught() and caught(("Failed", 1), ("Failed", 2)) and caught(("Failed", 1), ("Succeeded", 2))


def test_only_a_restore_excuses_an_earlier_ending():
    messages = [{"name": "it", "phase": phase, "id": phase} for phase in ("Succeeded", "Abandoned")]
    launches = Workflows("", {"it": {"phase": "Abandoned", "reason": "LedgerLost"}})
    for set_back, found in ((set(), 1), ({"it"}, 0)):
        assert len([*wrong_message(Evidence([], "", {}, {}, {}, {}, set_back, launches, messages))]) == found

"""Tests what users see when an RTE's Python has no Ansible, in each of the three modes."""

import venv

import pytest


@pytest.mark.endurance
def test_the_runner_the_job_and_doctor_name_what_was_found_and_what_is_needed(stack):
    venv.create(stack.folder / "empty", symlinks=True)
    wrong = {"RTE_ANSIBLE_PYTHON": stack.folder / "empty/bin/python"}
    for mode in ("outbound", "inbound"):
        stack.declare_socket_runner(mode, default=False)
    stack.declare_runner("database", token="another-token-for-the-tests")
    stack.add_rte(RTE_TOKEN="another-token-for-the-tests", RTE_REGISTER=0, **wrong)
    stack.add_outbound(**wrong)
    stack.add_inbound(**wrong)
    stack.start(0)

    errors = []
    for mode in ("database", "outbound", "inbound"):
        runner = stack.wait(mode, "runners", engineError=bool)
        ready, error = runner["conditions"][0], runner["engineError"]
        assert (ready["type"], ready["status"], ready["reason"]) == ("Ready", "False", "EngineUnavailable")
        assert "empty/bin/python" in error and "2.15" in error and error in ready["message"]
        job = stack.wait(stack.job(runnerRef={"name": mode}), phase="Queued", reason="EngineUnavailable")
        assert error in job["message"]
        errors.append(f"{mode}: it cannot run Ansible: {error}")
    doctor = stack.troupe("doctor")
    assert doctor.returncode == 1 and all(error in doctor.stdout for error in errors)
    assert stack.troupe("runners").stdout.count("EngineUnavailable") == 3

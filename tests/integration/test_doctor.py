"""Tests that the Role which docs/reference/chart.md gives a CI pipeline is enough for `troupe run`, `rerun` and `doctor`."""

import re

import pytest
import yaml

from hack.kubernetes import ROOT
from tests.support.plays import say


@pytest.mark.long
def test_the_documented_role_can_run_jobs_and_doctor_reports_no_failure(stack, tmp_path):
    blocks = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/reference/chart.md").read_text(), re.S)
    for body in yaml.safe_load_all(next(block for block in blocks if "kind: Role\n" in block)):
        where = f"/apis/rbac.authorization.k8s.io/v1/namespaces/{stack.namespace}/{body['kind'].lower()}s"
        stack.api.call("POST", where, body)
    token = stack.api.account(stack.namespace, "pipeline")
    pipeline = {"KUBECONFIG": str(stack.api.write_kubeconfig(tmp_path / "config", stack.namespace, token))}

    def doctor(**env):
        """Run `troupe doctor` as the pipeline, and return the lines that are not "ok", by their subject."""
        result = stack.troupe("doctor", env=pipeline | env)
        assert result.returncode == 0, result.stdout + result.stderr
        return {line.split()[1]: line for line in result.stdout.splitlines() if not line.startswith("ok")}

    stack.start()
    assert "not checked" in doctor(TROUPE_URL="")["operator"]
    (project := tmp_path / "project").mkdir()
    (project / "site.yml").write_text(
        yaml.safe_dump([{"hosts": "localhost", "gather_facts": False, "tasks": [say("hi")]}])
    )
    for arguments in (("run", "site.yml", "--project", ".", "--name", "first"), ("rerun", "first", "--detach")):
        result = stack.troupe(*arguments, cwd=project, env=pipeline)
        assert result.returncode == 0, result.stderr
    (note,) = doctor().values()
    assert note.endswith(f"not checked: you cannot see the Runners in '{stack.namespace}'")

"""Runs the tutorial's commands unchanged, from `make demo` to `make down`."""

import os
import re
import subprocess

import pytest

from hack.kubernetes import ROOT
from hack.processes import until
from tests.support.console import ConsoleClient


@pytest.mark.long
@pytest.mark.timeout(500)
def test_the_tutorial_leads_to_an_approved_patch_run_with_a_notification(tmp_path):
    page = (ROOT / "docs/getting-started/tutorial.md").read_text()
    *commands, last = re.findall(r"```sh\n(.*?)```", page, re.DOTALL)
    shown = re.findall(r"```yaml\n(.*?)```", page, re.DOTALL)
    assert sorted(shown) == sorted(path.read_text() for path in ROOT.glob("examples/tutorial/*.yaml"))
    # The test uses a separate checkout, so that it does not disturb a running demo.
    for entry in ROOT.iterdir():
        if entry.name != ".stack":
            (tmp_path / entry.name).symlink_to(entry)

    def run(script):
        env = {name: value for name, value in os.environ.items() if not name.startswith(("MAKE", "TROUPE_TEST"))}
        argv = ["bash", "-euo", "pipefail", "-c", script]
        done = subprocess.run(argv, cwd=tmp_path, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
        return done.stdout

    try:
        printed = run("\n".join(commands))
        assert re.search(r"web1.*\n(.*\n)*.*Install the updates(.*\n)*.*\+updates: security", printed)
        inbox = tmp_path / ".stack/inbox.log"
        until(lambda: "launch.changed" in inbox.read_text(), "the last message")
        console, _, link = re.search(r"launch.approval_needed \S+ (.*)", inbox.read_text())[1].partition("/#/")
        client = ConsoleClient(console)
        client.get(client.get(f"{console}/auth/login").url, params={"user": "approver@example.com"})
        assert client.ask(link.partition("?")[0])["phase"] == "Succeeded"
    finally:
        run(last)

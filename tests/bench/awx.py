"""Measures whether the time of `troupe import awx` grows no faster than the number of job templates."""

import json
import subprocess
import tempfile
from pathlib import Path

from hack import tools
from tests.bench.report import Result, in_turns, seconds_of
from tests.support import awx


def build_export(count):
    """Build an export of `count` job templates, each with a survey, a credential and a schedule.

    Every ten templates share an inventory and a workflow.
    """
    objects = []
    for number in range(count):
        login = awx.credential(f"Login {number}", "Machine", username="deploy", password=f"a-password-{number}")
        fleet, survey = awx.key("inventory", f"Fleet {number // 10}"), [awx.question("version", default="1")]
        job = awx.template(f"Deploy {number}", survey, credentials=[login], inventory=fleet)
        objects += [login, job, awx.schedule("Nightly", job)]
        if number % 10 == 0:
            nodes = (
                awx.node(str(one), f"Deploy {number + one}", success=[str(one + 1)] * (one < 9)) for one in range(10)
            )
            objects += [
                awx.inventory(fleet["name"], [f"host{one}" for one in range(100)]),
                awx.workflow(f"Flow {number}", *nodes),
            ]
    return awx.export(*objects)


def measure(_):
    with tempfile.TemporaryDirectory() as folder:

        def timed_import(count):
            (source := Path(folder, f"{count}.json")).write_text(json.dumps(build_export(count)))
            argv = [tools.program("troupe"), "import", "awx", source, "-d", Path(folder, str(count)), "--replace"]
            return lambda: seconds_of(lambda: subprocess.run(argv, stdout=subprocess.DEVNULL, check=True))

        many, few = in_turns(3, timed_import(1000), timed_import(100))
    yield Result("Importing 1,000 of AWX's job templates", "s", many, few, "100", at_most=10)

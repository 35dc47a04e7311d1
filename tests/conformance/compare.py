"""Compares Troupe with plain Ansible on ansible-core's integration tests, which Ansible calls targets.

Each target has a script, runme.sh. This program runs that script without Ansible, to record its calls of
ansible-playbook. It then makes each call with plain Ansible and as a Troupe Job, and compares the outcome, the tasks and
the recap.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from tests.support.ansible_python import ANSIBLE_PYTHON
from tests.support.job_harness import JobHarness, plain, recap_of

HOME = Path.home()
INVENTORY = "[testgroup]\ntesthost ansible_connection=local\n"
# This stand-in for ansible-playbook only records the call.
RECORDER = """#!{python}
import json, os, sys
with open({calls!r}, "a") as calls:
    calls.write(json.dumps([sys.argv[1:], {{k: v for k, v in os.environ.items() if k.startswith("ANSIBLE_")}}]) + "\\n")
"""
# Without Ansible's output the script's own checks fail, so it is kept from stopping at them.
RUN_TO_END = "set() { :; }; exit() { :; }; source ./runme.sh"
LOCAL_ONLY = {
    "ANSIBLE_TRANSPORT": "local",
    "ANSIBLE_SSH_EXECUTABLE": str(HOME / "bin/ssh"),
    "ANSIBLE_PYTHON_INTERPRETER": ANSIBLE_PYTHON,
    "ANSIBLE_REMOTE_TMP": str(HOME / "remote"),
    "OUTPUT_DIR": str(HOME / "output"),
}
FLAGS = argparse.ArgumentParser()
FLAGS.add_argument("playbook")
FLAGS.add_argument("-v", action="count", default=0)
FLAGS.add_argument("-l", "--limit")
FLAGS.add_argument("--force-handlers", action="store_true")
for names in (("-i",), ("-e",), ("--tags",), ("--skip-tags",)):
    FLAGS.add_argument(*names, action="append", default=[])


def write_script(name, text):
    (path := HOME / "bin" / name).write_text(text)
    path.chmod(0o755)


def fresh_copy(target, folder):
    """Copies a target as ansible-test lays it out, with an inventory two folders up."""
    shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(target, copy := folder / "targets" / target.name, symlinks=True)
    for place in (folder / "inventory", copy / "default-inventory"):
        place.write_text(INVENTORY)
    return copy


def record_calls(target):
    """Yields the arguments and environment of each distinct ansible-playbook call that the target makes."""
    calls, recorder = HOME / f"{target.name}.calls", HOME / f"{target.name}.bin"
    recorder.mkdir()
    write_script(recorder / "ansible-playbook", RECORDER.format(python=sys.executable, calls=str(calls)))
    env = os.environ | LOCAL_ONLY | {"PATH": f"{recorder}:{HOME}/bin:{os.environ['PATH']}"}
    copy = fresh_copy(target, HOME / f"{target.name}.scripted")
    subprocess.run(["bash", "-c", RUN_TO_END], cwd=copy, env=env, stdin=subprocess.DEVNULL, capture_output=True)
    for arguments, given in map(json.loads, dict.fromkeys(calls.read_text().splitlines())):
        yield [argument.replace("../../inventory", "default-inventory") for argument in arguments], given | LOCAL_ONLY


def build_spec(name, arguments, env):
    """Translates an ansible-playbook command line into a Job's spec."""
    flags = FLAGS.parse_args(arguments)
    lists = "".join(f"{host}\n" for one in flags.i if "," in one for host in one.split(","))
    env = env | ({"ANSIBLE_FORCE_HANDLERS": "true"} if flags.force_handlers else {})
    spec = {
        "source": {"local": {"path": name}},
        "playbook": {"path": flags.playbook},
        "inventory": {"inline": lists} if lists else {"paths": flags.i} if flags.i else {"inline": "[none]\n"},
        "vars": dict(one.split("=", 1) for one in flags.e),
        "env": [{"name": name, "value": value} for name, value in env.items()],
        "limit": flags.limit,
        "tags": flags.tags,
        "skipTags": flags.skip_tags,
        "verbosity": flags.v,
    }
    return {name: value for name, value in spec.items() if value}


def differences(code, output, job):
    recap = recap_of(output)
    # Troupe fails a run in which no play matches a host, on purpose.
    if (job.phase == "Succeeded") != (code == 0) and not (job.reason == "NoHostsMatched" and not recap):
        yield f"plain Ansible exits with {code}, and the Job is {job.phase}: {job.message}"
    if recap_of(job.log) != recap:
        yield f"the recap is {recap_of(job.log)}, not {recap}"
    if banners(job.log) != banners(output):
        yield f"the tasks are {banners(job.log)}, not {banners(output)}"
    for host, counts in recap.items():
        row = job.rows.get(host, {})
        allowed = ["ok"] if code == 0 else ["ok", "incomplete"]
        if code and (counts["unreachable"] or counts["failed"]):
            allowed = ["unreachable" if counts["unreachable"] else "failed"]
        if {name: row.get(name) for name in counts} != counts or row["result"] not in allowed:
            yield f"{host} has {row}, and the recap {counts}"


def banners(output):
    """Returns the distinct play and task headers. The free strategy repeats them in an unpredictable order."""
    return sorted(set(re.findall(r"^(?:PLAY|TASK|RUNNING HANDLER) \[.*\]", output, re.MULTILINE)))


def main(version, targets, postgres_url, first, step):
    for folder in ("bin", "output"):
        (HOME / folder).mkdir()
    write_script("ssh", "#!/bin/sh\necho 'ssh is disabled' >&2\nexit 255\n")
    calls = [(target, *call) for target in sorted(Path(targets).iterdir()) for call in record_calls(target)]
    calls, failed, played = calls[int(first) :: int(step)], 0, 0
    with JobHarness.open(postgres_url) as harness:
        for target, arguments, env in calls:
            code, output = plain(fresh_copy(target, HOME / "plain"), *arguments, env=env)
            fresh_copy(target, harness.projects / target.name)
            job = harness.run(build_spec(f"{target.name}/targets/{target.name}", arguments, env))
            found = list(differences(code, output, job))
            failed, played = failed + bool(found), played + any(host["ok"] for host in recap_of(output).values())
            if found:
                print(f"{version} {target.name}: {' '.join(arguments)}", *found, sep="\n  ", flush=True)
    print(f"conformance on ansible-core {version}: {len(calls) - failed} passed, {failed} failed")
    # If Ansible were broken here, both sides would fail alike.
    return bool(failed) if played > len(calls) / 2 else f"plain Ansible completed a task in only {played} of the calls"


sys.exit(main(*sys.argv[1:]))

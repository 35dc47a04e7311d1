"""Helpers to compare a run of the sample project in tests/fixtures/project with a run under plain ansible-playbook."""

import re
import shutil
import subprocess

from hack.kubernetes import ROOT

PROJECT = ROOT / "tests/fixtures/project"
SPEC = {"source": {"local": {"path": "project"}}, "playbook": {"path": "site.yml"}, "inventory": None}


def summarize(log):
    """Extracts what must be equal in both runs: the recap, the messages that start with SEEN, and the warnings."""
    recap = re.findall(r"^\S+ +: ok=.*?(?= *$)", log, re.MULTILINE)
    return (
        recap,
        sorted(re.findall(r"^\s*(?:msg: |- )?'?(SEEN [^{\n]*)$", log, re.MULTILINE)),
        re.findall(r"WARNING.*", log),
    )


def run_sample_plainly(programs, folder, *arguments, project=PROJECT):
    """Runs a copy of the project with the ansible-playbook in the folder `programs`, and returns its summary."""
    shutil.copytree(project, folder / "project")
    env = {"PATH": f"{programs}:/usr/bin:/bin", "HOME": str(folder), "LC_ALL": "C.UTF-8"}
    # Plain Ansible would expand ~ from /etc/passwd, and so write to the real home folder.
    for path in (folder / "project/site_roles/web").glob("*/main.yml"):
        path.write_text(path.read_text().replace("~/", f"{folder}/"))
    env |= {"ANSIBLE_REMOTE_TMP": f"{folder}/tmp", "ANSIBLE_ASYNC_DIR": f"{folder}/async"}
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    result = subprocess.run(
        [programs / "ansible-playbook", *arguments, "site.yml"], cwd=folder / "project", env=env, text=True, **streams
    )
    recap, seen, _ = found = summarize(result.stdout)
    assert (result.returncode, len(recap), len(seen)) == (2, 4, 10), result.stdout
    return found


def compare_payloads(python, folder, project):
    """Asserts that the payload speed-up builds the same module archives as Ansible does without it."""
    argv = [python, ROOT / "tests/support/payloads.py", folder, project]
    same, compared = subprocess.check_output(argv, stdin=subprocess.DEVNULL, text=True).split()
    assert same == compared and int(compared) > 15

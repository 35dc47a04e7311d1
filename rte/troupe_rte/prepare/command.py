"""Turns a Job's spec into the command line and the options with which ansible-playbook is run.

Passwords and variables go into files in the run's workspace, because other processes can read a command's arguments.
"""

import json
import sys
from pathlib import Path

from troupe_core.api.common import Ref
from troupe_core.api.job_spec import JobCredentials, JobSpec
from troupe_core.api.states import Reason
from troupe_core.protocol.inputs import Inputs
from troupe_core.protocol.link import Assignment
from troupe_core.runtime.errors import PermanentError
from troupe_engine.protocol import PlaybookOptions, Request
from troupe_rte.engine_client import ansible_program
from troupe_rte.prepare import approval, inputs, ssh
from troupe_rte.prepare.layout import BOM, Layout
from troupe_rte.prepare.sources import require_inside_project
from troupe_rte.prepare.stored_state import StoredState
from troupe_rte.prepare.workspace import Workspace, decode_text, read_password

# The name has no extension, so that Ansible tries both its YAML and its INI reader.
INLINE_INVENTORY = "inline-inventory"
# This is the inventory of a Job that has neither an inventory nor a source.
LOCALHOST_INVENTORY = {
    "all": {"hosts": {"localhost": {"ansible_connection": "local", "ansible_python_interpreter": sys.executable}}}
}


async def build_request(
    space: Workspace,
    assignment: Assignment,
    layout: Layout,
    requirements: Path | None,
    revision: str | None,
    stored: StoredState,
    env: dict[str, str],
) -> Request:
    spec = assignment.spec
    job_variables = inputs.job_variables(assignment, revision)
    space.env |= {name.upper(): str(value) for name, value in job_variables.items()} | env
    argv = [
        ansible_program("ansible-playbook"),
        *await _credential_arguments(space, spec.credentials or JobCredentials(), assignment.inputs),
        *(f"--extra-vars=@{path}" for path in inputs.write_vars(space, assignment, job_variables)),
        *(f"--inventory={path}" for path in _inventory_paths(space, spec)),
        *_spec_arguments(spec),
        "--",
        *layout.playbooks,
    ]
    if requirements:
        space.shared.append(requirements)
    request = space.request(argv, space.directory)
    request["playbook"] = PlaybookOptions(
        fallback_inventory=None
        if spec.inventory or spec.source
        else str(space.write("localhost.json", json.dumps(LOCALHOST_INVENTORY))),
        requirements=str(requirements) if requirements else None,
        strict_inventory=not spec.allow_no_hosts,
        workspace=str(space.root),
        host_limit=spec.resumes.hosts if spec.resumes else spec.hosts,
        facts=stored.facts_path,
        is_preview=bool(assignment.inputs.step and assignment.inputs.step.is_preview),
        accelerate=bool(spec.accelerate),
        plays_nothing=bool(spec.list_hosts),
    )
    if partial_run := stored.partial_run_options():
        request["playbook"]["partial_run"] = partial_run
    if checks := approval.target_checks(space, assignment):
        request["playbook"]["target_checks"] = checks
    return request


def _spec_arguments(spec: JobSpec) -> list[str]:
    valued = {
        "limit": spec.limit,
        "forks": spec.forks,
        "start-at-task": spec.start_at_task,
        "tags": ",".join(spec.tags or []),
        "skip-tags": ",".join(spec.skip_tags or []),
    }
    flags = {"--check": spec.check, "--diff": spec.diff, "-" + "v" * spec.verbosity: spec.verbosity}
    return [f"--{name}={value}" for name, value in valued.items() if value] + [flag for flag in flags if flags[flag]]


def _inventory_paths(space: Workspace, spec: JobSpec) -> list[Path]:
    if not spec.inventory:
        return []
    paths = []
    for relative in spec.inventory.paths or []:
        paths.append(require_inside_project(space, space.directory / relative, "the inventory"))
        if not paths[-1].exists() and not spec.allow_no_hosts:
            raise PermanentError(Reason.INVENTORY_ERROR, f"the source has no inventory '{relative}'")
    if spec.inventory.inline is not None:
        paths.append(space.write(space.directory / INLINE_INVENTORY, spec.inventory.inline.removeprefix(BOM)))
    return paths


async def _credential_arguments(space: Workspace, credentials: JobCredentials, given: Inputs) -> list[str]:
    """Writes the SSH key and the passwords from the Job's Secrets to files, and returns arguments for them."""

    def password_file(reference: Ref) -> Path:
        if not (password := read_password(given.secrets[reference.name], "password")):
            raise PermanentError(Reason.INVALID_CREDENTIALS, f"the password in the Secret '{reference.name}' is empty")
        return space.write(Path("passwords", reference.name), password)

    arguments = []
    login = credentials.ssh_secret_ref
    secret = given.secrets[login.name] if login else {}
    if key := await ssh.set_up(space, login.name if login else None, secret):
        arguments.append(f"--private-key={key}")
    if user := decode_text(secret.get("username", b"")).strip():
        arguments.append(f"--user={user}")
    if login and "password" in secret:
        arguments.append(f"--connection-password-file={password_file(login)}")
    if credentials.become_secret_ref:
        arguments.append(f"--become-password-file={password_file(credentials.become_secret_ref)}")
    vaults = credentials.vault_secret_refs or []
    return arguments + [f"--vault-id={vault.name}@{password_file(vault)}" for vault in vaults]

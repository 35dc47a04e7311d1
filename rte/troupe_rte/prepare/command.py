"""Turns a Job's spec into the command line and the options with which ansible-playbook is run.

Passwords and variables go into files in the run's workspace, because other processes can read a command's arguments.
"""

import json

from troupe_core.api.job_spec import JobSpec
from troupe_engine.checkpoints.files import ARTIFACTS_FOLDER
from troupe_engine.protocol import PlaybookOptions, Request
from troupe_rte.prepare import approval, inputs, inventories
from troupe_rte.prepare.checkouts import Checkouts
from troupe_rte.prepare.credentials import Credentials
from troupe_rte.prepare.layout import Layout
from troupe_rte.prepare.stored_state import StoredState

# This is the inventory of a Job that has neither an inventory nor a source.
LOCALHOST = {"ansible_connection": "local", "ansible_python_interpreter": "{{ ansible_playbook_python }}"}
LOCALHOST_INVENTORY = {"all": {"hosts": {"localhost": LOCALHOST}}}


async def build_request(checkouts: Checkouts, layout: Layout, stored: StoredState) -> Request:
    space, assignment = checkouts.playbook.space, checkouts.playbook.assignment
    spec, requirements = assignment.spec, checkouts.playbook.requirements
    (artifacts := space.root / ARTIFACTS_FOLDER).mkdir()
    job_variables = inputs.job_variables(assignment, checkouts.playbook.revision) | {"troupe_artifacts": str(artifacts)}
    space.env |= {name.upper(): str(value) for name, value in job_variables.items()} | checkouts.playbook.env
    credentials = Credentials(space, spec, assignment.inputs)
    await credentials.write_keys()
    described = [inventories.describe(checkout, spec, credentials) for checkout in checkouts.inventories]
    inventory_paths = [*(path for one in described for path in one["sources"]), *inventories.own_paths(space, spec)]
    argv = [
        "ansible-playbook",
        *credentials.arguments(),
        *(f"--extra-vars=@{path}" for path in inputs.write_vars(space, assignment, job_variables)),
        *(f"--inventory={path}" for path in inventory_paths),
        *_spec_arguments(spec),
        "--",
        *layout.playbooks,
    ]
    space.shared += [one.requirements for one in (checkouts.playbook, *checkouts.inventories) if one.requirements]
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
        inventories=described,
    )
    if spec.host_pattern:
        request["playbook"]["host_pattern"] = spec.host_pattern
    if login := credentials.job_login():
        request["playbook"]["job_login"] = login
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

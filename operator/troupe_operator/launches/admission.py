"""Checks a new Launch and plans its steps, from the Templates, Projects and Inventories as they are at that moment."""

import asyncio
import json
from typing import NamedTuple

from troupe_core.api.launch import Launch, LaunchStatus, StepStatus
from troupe_core.api.states import Reason
from troupe_core.api.template import Template
from troupe_core.database import definitions, launches
from troupe_core.kube import policy
from troupe_core.launching import parameters, validation
from troupe_core.launching.definitions import Definitions
from troupe_core.launching.parameters import Values
from troupe_core.launching.plan import Draft, Plan, draft_plan, resolve_draft
from troupe_core.runtime.errors import NotUsableError, PermanentError
from troupe_core.security.secret_parameters import ParameterScope, TemplateKey
from troupe_core.values.nesting import TOO_DEEP, is_too_deep
from troupe_core.values.sizes import format_quantity
from troupe_core.values.uploads import UploadedFile
from troupe_operator.control.context import Component
from troupe_operator.control.definitions import DefinitionReader
from troupe_operator.jobs.resource_writes import check_not_copy
from troupe_operator.launches import resume
from troupe_operator.sources.host_offers import HostOffers

MAX_SPECS_BYTES = 8 * 2**20


class AdmittedLaunch(NamedTuple):
    """The result of admission. `specs` holds the spec of each step's Job as JSON, in the order of `steps`."""

    plan: Plan
    specs: list[str]
    steps: list[StepStatus]


class LaunchAdmission(Component):
    """Decides whether a Launch may begin, and makes its plan."""

    async def admit(self, launch: Launch, progress: LaunchStatus) -> AdmittedLaunch:
        """Returns the plan. Raises NotUsableError if the Launch must wait, and PermanentError if it can never run.

        The parameters are written into `progress` as soon as they are checked, so that status shows them while the
        Launch waits for another one of an `exclusive` Template.
        """
        _check_spec(launch)
        # Checking this first saves the API calls below while the Launch waits.
        if progress.reason == Reason.WAITING_FOR_LOCK:
            await self._check_turn(launch)
        name = launch.spec.template_ref.name
        has_policy, template = await asyncio.gather(
            policy.checks_launches(self.kube, launch.namespace, launch.metadata.labels),
            self.kube.find(Template, launch.namespace, name),
        )
        if not has_policy:
            raise NotUsableError(Reason.POLICY_MISSING, policy.MISSING_FOR_LAUNCHES)
        if progress.reason == Reason.POLICY_MISSING:
            again = f"troupe rerun -n {launch.namespace} launch/{launch.name}"
            message = f"it was created before the admission policy was installed, so nobody has checked it: {again}"
            raise PermanentError(Reason.POLICY_MISSING, message)
        if template is None:
            raise NotUsableError(Reason.TEMPLATE_MISSING, f"waiting for the Template '{name}'")
        names = [] if template.spec_error else template.step_templates
        found = await asyncio.gather(*(self.kube.find(Template, launch.namespace, other) for other in names))
        earlier = await self._find_resumed_launch(launch)
        # Checking patterns can take half a second. RE2 releases the GIL, so a thread keeps the event loop free.
        drafted = await asyncio.to_thread(self._draft, launch, template, dict(zip(names, found, strict=True)), earlier)
        used = await self._complete_draft(launch, drafted, earlier)
        admitted = _build_plan(launch, template, drafted)
        _copy_parameters_to_status(progress, drafted, admitted.plan, [*filter(None, found), template])
        if template.spec.exclusive:
            await self._check_turn(launch)
        if earlier:
            await launches.ensure_row(self.db, self.cipher, earlier)
            if other_launch := await launches.resume(self.db, earlier, launch):
                raise resume.not_resumable(earlier.name, f"it has been resumed already, by {other_launch}")
        if used != Definitions():
            await definitions.store(self.db, launch.uid, used, replace=True)
        return admitted

    async def _complete_draft(self, launch: Launch, drafted: Draft, earlier: Launch | None) -> Definitions:
        """Resolves the draft's references, checks its hosts, and takes over what it keeps of a resumed Launch."""
        kept = await definitions.load(self.db, earlier.uid) if earlier else None
        used = await DefinitionReader(self.context).read(launch.namespace, [*filter(None, drafted.specs)], kept)
        # A spec that cannot be resolved gets no list of hosts, so it must fail before the Launch waits for one.
        resolve_draft(drafted, used)
        await HostOffers(self.context).check_launch(launch, drafted)
        if earlier:
            resume.reuse_results(earlier, drafted)
            if launch.spec.resumes and launch.spec.resumes.failed_hosts_only:
                await resume.limit_to_failed_hosts(self.db, earlier, drafted)
        return used

    async def _check_turn(self, launch: Launch) -> None:
        """Raises NotUsableError while another Launch of the same `exclusive` Template is ahead of this one."""
        if ahead := await launches.find_launch_ahead(self.db, launch.uid):
            message = f"only one Launch of this Template runs at a time, so it waits for '{ahead}'"
            raise NotUsableError(Reason.WAITING_FOR_LOCK, message)

    async def _find_resumed_launch(self, launch: Launch) -> Launch | None:
        if not launch.spec.resumes:
            return None
        if (earlier := await self.kube.find(Launch, launch.namespace, launch.spec.resumes.name)) is None:
            raise resume.not_resumable(launch.spec.resumes.name, "it does not exist")
        resume.check_resumable(earlier, launch)
        return earlier

    def _draft(
        self, launch: Launch, template: Template, step_templates: validation.StepTemplates, earlier: Launch | None
    ) -> Draft:
        validation.check(template, step_templates)
        given = launch.spec.parameters or {}
        encrypted = _get_encrypted_secrets(launch, template)
        secrets = {name: self._decrypt_secret(launch, name, token) for name, token in encrypted.items()}
        if not earlier:
            return draft_plan(template, step_templates, given | secrets)
        values, before = resume.merge_values(earlier, template, given, secrets), earlier.status.parameters or {}
        defaulted = [name for name in earlier.status.defaulted or () if values.get(name) == before.get(name)]
        return draft_plan(template, step_templates, values, defaulted)

    def _decrypt_secret(self, launch: Launch, name: str, token: object) -> str:
        key = TemplateKey(self.cipher, launch.namespace, launch.spec.template_ref.name)
        if (value := key.decrypt(token, ParameterScope(launch.namespace, launch.name, launch.spec.by, name))) is None:
            how = "must be encrypted to the Template's key for this very Launch, as troupe launch does it"
            raise parameters.invalid_parameters(f"the parameter '{name}' is a secret or a file, and {how}")
        return value


def _check_spec(launch: Launch) -> None:
    check_not_copy(launch)
    if launch.spec_error:
        raise PermanentError(Reason.INVALID_SPEC, launch.spec_error)
    if launch.spec.decisions:
        again = f"troupe rerun -n {launch.namespace} launch/{launch.name}"
        raise PermanentError(Reason.INVALID_SPEC, f"it has decisions that were not made for it: {again}")
    if is_too_deep(launch.spec.parameters):
        raise parameters.invalid_parameters(f"the parameters are {TOO_DEEP}")


def _get_encrypted_secrets(launch: Launch, template: Template) -> Values:
    names = {name for name, one in template.parameters.items() if one.is_encrypted}
    given = launch.spec.parameters or {}
    return {name: token for name, token in given.items() if name in names and token is not None}


def _build_plan(launch: Launch, template: Template, drafted: Draft) -> AdmittedLaunch:
    specs, room = [], MAX_SPECS_BYTES
    for spec in drafted.specs:
        specs.append(json.dumps(spec))
        if (room := room - len(specs[-1])) < 0:
            limit = format_quantity(MAX_SPECS_BYTES)
            message = f"the Jobs of its steps hold more than {limit}; move playbooks into a source"
            raise PermanentError(Reason.INVALID_TEMPLATE, message)
    secrets = _get_encrypted_secrets(launch, template)
    plan = Plan(
        by=launch.spec.by,
        template=template.name,
        is_exclusive=bool(template.spec.exclusive),
        records_inputs=True,
        steps=drafted.planned,
        secrets=secrets,
    )
    return AdmittedLaunch(plan, specs, drafted.steps)


def _copy_parameters_to_status(progress: LaunchStatus, drafted: Draft, plan: Plan, templates: list[Template]) -> None:
    """Fills in what status shows of the parameters. The Launch's own Template must be last, so that its titles win."""
    files = {name: str(value) for name, value in drafted.values.items() if isinstance(value, UploadedFile)}
    progress.parameters = {
        name: value for name, value in drafted.values.items() if name not in plan.secrets
    } | files or None
    progress.defaulted, progress.description = drafted.defaulted or None, templates[-1].spec.description
    declared = (one for template in templates for one in template.parameters.values())
    progress.titles = {one.name: one.title for one in declared if one.title} or None

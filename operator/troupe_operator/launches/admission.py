"""Checks a new Launch and plans its steps, from the Templates, Projects and Inventories as they are at that moment."""

import asyncio
import json
from datetime import datetime, timedelta
from functools import partial
from typing import NamedTuple

from troupe_core.api.holds import why_start_time_is_wrong
from troupe_core.api.launch import Launch, LaunchStatus
from troupe_core.api.launch_steps import StepStatus, Turn
from troupe_core.api.states import Reason
from troupe_core.api.template import Template
from troupe_core.database import definitions, launch_turns, launches
from troupe_core.kube import policy
from troupe_core.launching import nesting, parameters, validation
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
from troupe_operator.launches import approvals, resume
from troupe_operator.launches.summary import explain_wait
from troupe_operator.launches.turns import Turns
from troupe_operator.sources.host_offers import HostOffers

MAX_SPECS_BYTES = 8 * 2**20


class AdmittedLaunch(NamedTuple):
    """The result of admission. `specs` holds the spec of each step's Job as JSON, in the order of `steps`."""

    plan: Plan
    specs: list[str]
    steps: list[StepStatus]
    turn: Turn | None = None


class LaunchAdmission(Component):
    """Decides whether a Launch may begin, and makes its plan."""

    async def admit(self, launch: Launch, progress: LaunchStatus, now: datetime) -> AdmittedLaunch:
        """Returns the plan. Raises NotUsableError if the Launch must wait, and PermanentError if it can never run.

        The parameters are written into `progress` as soon as they are checked, so that status shows them while the
        Launch waits for its turn.
        """
        _check_spec(launch)
        name = launch.spec.template_ref.name
        if progress.reason == Reason.WAITING_FOR_LOCK:
            await self._check_still_waiting(launch, now)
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
        found = await nesting.load_step_templates(template, partial(self.kube.find, Template, launch.namespace))
        earlier = await self._find_resumed_launch(launch)
        # Checking patterns can take half a second. RE2 releases the GIL, so a thread keeps the event loop free.
        drafted = await asyncio.to_thread(self._draft, launch, template, found, earlier)
        used = await self._complete_draft(launch, drafted, earlier)
        admitted = _build_plan(launch, template, drafted)
        _copy_parameters_to_status(progress, drafted, admitted.plan, [*filter(None, found.values()), template])
        if template.max_concurrent or launch.spec.start_at:
            admitted = admitted._replace(turn=await self._take_turn(launch, template, admitted, now))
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
            resume.reuse_results(earlier, drafted, latest=_takes_latest(launch))
            if launch.spec.resumes and launch.spec.resumes.failed_hosts_only:
                await resume.limit_to_failed_hosts(self.db, earlier, drafted)
        if launch.spec.start_at:
            approvals.ask_ahead(drafted)
        return used

    async def _take_turn(self, launch: Launch, template: Template, admitted: AdmittedLaunch, now: datetime) -> Turn:
        """Returns the Launch's turn. Raises NotUsableError while other Launches are ahead of it.

        A Launch that cannot run yet in any case begins without its turn, so that it can be previewed and approved.
        """
        turns, entry = Turns(self.context), launch_turns.own_entry(launch)
        turn = Turn(template=template.name, max_concurrent=template.max_concurrent, queue_time=entry.since)
        hold = await turns.find_hold(launch, admitted.plan, admitted.steps, None, turn, now)
        if (turn := await turns.decide(launch, entry, turn, hold, now)).behind and not launch.spec.start_at:
            raise NotUsableError(*explain_wait(turn))
        return turn

    async def _check_still_waiting(self, launch: Launch, now: datetime) -> None:
        """Raises NotUsableError while other Launches are still ahead, which saves the API calls of admission."""
        entry = launch_turns.own_entry(launch)
        template = self.stores[Template].cached.get(f"{launch.namespace}/{entry.template}")
        limit = template and template.max_concurrent
        if limit and (behind := await Turns(self.context).find_launch_ahead(launch, entry, limit, now)):
            raise NotUsableError(*explain_wait(Turn(template=entry.template, max_concurrent=limit, behind=behind)))

    async def _find_resumed_launch(self, launch: Launch) -> Launch | None:
        if not launch.spec.resumes:
            return None
        if (earlier := await self.kube.find(Launch, launch.namespace, launch.spec.resumes.name)) is None:
            raise resume.not_resumable(launch.spec.resumes.name, "it does not exist")
        resume.check_resumable(earlier, launch)
        return earlier

    def _draft(
        self, launch: Launch, template: Template, step_templates: nesting.StepTemplates, earlier: Launch | None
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
    if problem := why_start_time_is_wrong(launch.spec.start_at, launch.metadata.creation_timestamp):
        raise PermanentError(Reason.INVALID_SPEC, problem)
    if is_too_deep(launch.spec.parameters):
        raise parameters.invalid_parameters(f"the parameters are {TOO_DEEP}")


def _takes_latest(launch: Launch) -> bool:
    return bool(launch.spec.resumes and launch.spec.resumes.latest)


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
    start_at, seconds = launch.spec.start_at, launch.spec.starting_deadline_seconds
    plan = Plan(
        by=launch.spec.by,
        template=template.name,
        records_inputs=True,
        steps=drafted.planned,
        secrets=secrets,
        start_at=start_at,
        starting_deadline=start_at + timedelta(seconds=seconds) if start_at and seconds else None,
        takes_latest=_takes_latest(launch),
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

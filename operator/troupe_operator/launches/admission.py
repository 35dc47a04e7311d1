"""Checks a Launch, and makes its plan from the Templates as they are now."""

import asyncio
import json
from dataclasses import dataclass
from typing import NamedTuple

from troupe_core import UID_ANNOTATION
from troupe_core.api.launch import Launch, LaunchStatus, StepStatus
from troupe_core.api.states import Reason
from troupe_core.api.template import Template
from troupe_core.database import launches
from troupe_core.database.connection import Database
from troupe_core.kube import policy
from troupe_core.kube.client import Kube
from troupe_core.launching import parameters, validation
from troupe_core.launching.parameters import Values
from troupe_core.launching.plan import Draft, Plan, draft
from troupe_core.runtime.errors import NotUsableError, PermanentError
from troupe_core.security.encryption import Cipher
from troupe_core.security.secret_parameters import Place, TemplateKey
from troupe_core.values.nesting import TOO_DEEP, is_too_deep
from troupe_core.values.sizes import memory_text
from troupe_operator.launches import resuming

MAX_SPECS_BYTES = 8 * 2**20


class Admitted(NamedTuple):
    plan: Plan
    specs: list[str]
    steps: list[StepStatus]


@dataclass(frozen=True)
class Admission:
    db: Database
    cipher: Cipher
    kube: Kube

    async def admit(self, launch: Launch, progress: LaunchStatus) -> Admitted:
        """Raises NotUsableError if it has to wait, and HopelessError if it can never run.

        It writes the parameters into `progress` once they are checked, so that they show while it waits its turn.
        """
        _check_itself(launch)
        if progress.reason == Reason.WAITING_FOR_LOCK:  # This spares the API server, for as long as it waits.
            await self._await_turn(launch)
        name = launch.spec.template_ref.name
        is_guarded, template = await asyncio.gather(
            policy.is_in_force(self.kube, launch.namespace, launch.metadata.labels),
            self.kube.find(Template, launch.namespace, name),
        )
        if not is_guarded:
            raise NotUsableError(Reason.POLICY_MISSING, policy.MISSING)
        if progress.reason == Reason.POLICY_MISSING:
            again = f"troupe rerun -n {launch.namespace} launch/{launch.name}"
            raise PermanentError(
                Reason.POLICY_MISSING, f"it was created before the policy, so nobody has checked it: {again}"
            )
        if template is None:
            raise NotUsableError(Reason.TEMPLATE_MISSING, f"waiting for the Template '{name}'")
        names = [] if template.spec_error else template.step_templates
        found = await asyncio.gather(*(self.kube.find(Template, launch.namespace, other) for other in names))
        earlier = await self._earlier(launch)
        # Patterns may take a moment, during which RE2 lets other threads run.
        drafted = await asyncio.to_thread(self._draft, launch, template, dict(zip(names, found, strict=True)), earlier)
        if earlier and launch.spec.resumes and launch.spec.resumes.failed_hosts_only:
            await resuming.limit_to_failed_hosts(self.db, earlier, drafted)
        admitted = _finished(launch, template, drafted)
        _show_parameters(progress, drafted, admitted.plan, [*filter(None, found), template])
        if template.spec.exclusive:
            await self._await_turn(launch)
        if earlier:
            await launches.record(self.db, self.cipher, earlier)
            if rival := await launches.resume(self.db, earlier, launch):
                raise resuming.refused(earlier.name, f"it has been resumed already, by {rival}")
        return admitted

    async def _await_turn(self, launch: Launch) -> None:
        if ahead := await launches.ahead_of(self.db, launch.uid):
            raise NotUsableError(
                Reason.WAITING_FOR_LOCK, f"only one Launch of this Template runs at a time, so it waits for '{ahead}'"
            )

    async def _earlier(self, launch: Launch) -> Launch | None:
        if not launch.spec.resumes:
            return None
        if (earlier := await self.kube.find(Launch, launch.namespace, launch.spec.resumes.name)) is None:
            raise resuming.refused(launch.spec.resumes.name, "it does not exist")
        resuming.check(earlier, launch)
        return earlier

    def _draft(self, launch: Launch, template: Template, others: validation.Others, earlier: Launch | None) -> Draft:
        validation.check(template, others)
        given = launch.spec.parameters or {}
        secrets = {name: self._opened(launch, name, token) for name, token in _secrets(launch, template).items()}
        if not earlier:
            return draft(template, others, given | secrets)
        values, before = resuming.same_values(earlier, template, given, secrets), earlier.status.parameters or {}
        defaulted = [name for name in earlier.status.defaulted or () if values.get(name) == before.get(name)]
        drafted = draft(template, others, values, defaulted)
        resuming.take_over(earlier, drafted)
        return drafted

    def _opened(self, launch: Launch, name: str, token: object) -> str:
        key = TemplateKey(self.cipher, launch.namespace, launch.spec.template_ref.name)
        if (value := key.decrypt(token, Place(launch.namespace, launch.name, launch.spec.by, name))) is None:
            how = "must be encrypted to the Template's key for this very Launch, as troupe launch does it"
            raise parameters.refused(f"the parameter '{name}' is a secret, and {how}")
        return value


def _check_itself(launch: Launch) -> None:
    if launch.is_copy:
        release = f"kubectl -n {launch.namespace} annotate tlaunch {launch.name} {UID_ANNOTATION}-"
        raise NotUsableError(
            Reason.RESTORED, f"this is a copy of a Launch that may have run already; to run it: {release}"
        )
    if launch.spec_error:
        raise PermanentError(Reason.INVALID_SPEC, launch.spec_error)
    if launch.spec.decisions:
        again = f"troupe rerun -n {launch.namespace} launch/{launch.name}"
        raise PermanentError(Reason.INVALID_SPEC, f"it has decisions that were not made for it: {again}")
    if is_too_deep(launch.spec.parameters):
        raise parameters.refused(f"the parameters are {TOO_DEEP}")


def _secrets(launch: Launch, template: Template) -> Values:
    names = {name for name, one in template.parameters.items() if one.type == "secret"}
    return {
        name: token for name, token in (launch.spec.parameters or {}).items() if name in names and token is not None
    }


def _finished(launch: Launch, template: Template, drafted: Draft) -> Admitted:
    specs, room = [], MAX_SPECS_BYTES
    for spec in drafted.specs:
        specs.append(json.dumps(spec))
        if (room := room - len(specs[-1])) < 0:
            message = (
                f"the Jobs of its steps hold more than {memory_text(MAX_SPECS_BYTES)}; move playbooks into a source"
            )
            raise PermanentError(Reason.INVALID_TEMPLATE, message)
    secrets = _secrets(launch, template)
    plan = Plan(
        by=launch.spec.by,
        template=template.name,
        is_exclusive=bool(template.spec.exclusive),
        records_inputs=True,
        steps=drafted.planned,
        secrets=secrets,
    )
    return Admitted(plan, specs, drafted.steps)


def _show_parameters(progress: LaunchStatus, drafted: Draft, plan: Plan, templates: list[Template]) -> None:
    """The Launch's own Template comes last in `templates`, so that its titles win over those of its steps."""
    progress.parameters = {name: value for name, value in drafted.values.items() if name not in plan.secrets} or None
    progress.defaulted, progress.description = drafted.defaulted or None, templates[-1].spec.description
    declared = (one for template in templates for one in template.parameters.values())
    progress.titles = {one.name: one.title for one in declared if one.title} or None

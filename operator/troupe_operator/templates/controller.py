"""Writes each Template's status: whether it can be launched, its parameters' choices and its public key."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime

from troupe_core import CRON_LABEL, TEMPLATE_LABEL
from troupe_core.api.inventory import Inventory
from troupe_core.api.job import Job
from troupe_core.api.job_spec import JobSpec
from troupe_core.api.launch import Launch
from troupe_core.api.maintenance_window import MaintenanceWindow
from troupe_core.api.parameter import FoundChoices
from troupe_core.api.states import Phase, Reason
from troupe_core.api.template import Template, TemplateStatus, WebhookStatus
from troupe_core.launching import nesting, validation
from troupe_core.launching.plan import job_spec
from troupe_core.protocol.inputs import Inputs
from troupe_core.runtime.errors import ErrorWithReason, NotUsableError
from troupe_core.security.secret_parameters import TemplateKey
from troupe_operator.control.conditions import conditions
from troupe_operator.control.context import Component, Context
from troupe_operator.control.definitions import MISSING_REASONS, DefinitionReader, on_definition_change
from troupe_operator.control.store import Change
from troupe_operator.control.workqueue import Waiters, WorkQueue
from troupe_operator.jobs.admission import POLLED_REASONS, definitions_in
from troupe_operator.jobs.inputs import add_referenced
from troupe_operator.jobs.resource_writes import suppress_refusal
from troupe_operator.sources.host_offers import access_for
from troupe_operator.sources.refresher import RefreshState
from troupe_operator.templates.choices import ChoicesFinder, NoNewChoicesError
from troupe_operator.templates.windows import describe_windows

# The operator has no right to watch ConfigMaps and Secrets, so a Template that depends on them is polled.
POLL_SECONDS = 10
MISSING_INPUT_SECONDS = 2
RESYNC_SECONDS = 120
TOO_LARGE = "the API server refused its choices, which are too large beside its spec; use a pattern"
DescribeWebhooks = Callable[[Template], Awaitable[list[WebhookStatus]]]


def _seconds_to_wait(template: Template, problem: ErrorWithReason | None) -> float:
    if problem and problem.reason in POLLED_REASONS:
        return MISSING_INPUT_SECONDS
    if any(hook.reason not in (Reason.READY, Reason.WEBHOOKS_OFF) for hook in template.status.webhooks or []):
        return POLL_SECONDS
    sources = (one.choices_from for one in template.spec.parameters or [] if one.choices_from)
    return POLL_SECONDS if any(source.config_map_key_ref for source in sources) else RESYNC_SECONDS


class TemplateController(Component):
    """Checks a Template again when it, something that it names, or a Job that supplies its choices changes."""

    def __init__(self, context: Context, describe_webhooks: DescribeWebhooks) -> None:
        super().__init__(context)
        self._store, self._choices = self.stores[Template], ChoicesFinder(context)
        self._describe_webhooks = describe_webhooks
        self._queue = WorkQueue(self.reconcile, workers=2)
        self._waiters = Waiters(self._queue.add)
        self._store.listeners.append(self._on_change)
        # The delay merges a flood of requests to refresh the choices.
        self._store.request_reconcile = lambda key: self._queue.add_after(key, 0.3)
        self.stores[Job].listeners.append(lambda change: self._on_child_change(change.resource))
        self.stores[Launch].listeners.append(lambda change: self._on_child_change(change.resource))
        self.stores[MaintenanceWindow].listeners.append(self._on_window_change)
        on_definition_change(self.stores, lambda namespace: self._waiters.wake(definitions_in(namespace)))

    async def run(self) -> None:
        await self._queue.run()

    def _on_change(self, change: Change[Template]) -> None:
        template = change.resource
        if change.is_deletion:
            self.metrics.forget_template(template.namespace, template.name)
            self._waiters.keep_only(self._store.cached.keys())
        elif change.is_new_intent:
            self.metrics.init_template_series(template.namespace, template.name)
            self._queue.add(template.key)
        if change.is_deletion or change.is_new_intent:
            self._waiters.wake(f"template {template.key}")

    def _on_window_change(self, change: Change[MaintenanceWindow]) -> None:
        if change.is_deletion or change.is_new_intent:
            self._waiters.wake(definitions_in(change.resource.namespace))

    def _on_child_change(self, child: Job | Launch) -> None:
        labels = child.metadata.labels
        if (key := f"{child.namespace}/{labels.get(TEMPLATE_LABEL, '')}") in self._store.cached:
            self._queue.add_after(key, 0.1)
        if CRON_LABEL in labels and child.status.phase == Phase.SUCCEEDED:
            self._waiters.wake(f"cronjob {child.namespace}/{labels[CRON_LABEL]}")

    async def reconcile(self, key: str) -> float | None:
        """Updates one Template's status. Returns the seconds after which to do that again."""
        if (template := await self._store.get(key)) is None:
            return None
        found: list[FoundChoices] = []
        step_templates: list[Template] = []
        hosts = None
        self._waiters.add(definitions_in(template.namespace), key)
        try:
            step_templates = await self._check(template)
            with contextlib.suppress(NotUsableError):  # The check of its inputs reports a missing Project or Inventory.
                hosts = await self._choices.refresh_hosts(template)
            unknown_choices = await self._find_choices(template, hosts, found)
            problem = await self._find_missing_input(template, step_templates) or unknown_choices
        except ErrorWithReason as error:
            problem = error
        if not (written := await self._write_status(template, problem, found, step_templates)):
            return 0
        return min(_seconds_to_wait(written, problem), hosts.seconds if hosts else RESYNC_SECONDS)

    async def _check(self, template: Template) -> list[Template]:
        """Validates the Template, and returns the Templates of its steps at every depth."""

        async def find(name: str) -> Template | None:
            self._waiters.add(f"template {template.namespace}/{name}", template.key)
            return await self._store.get(f"{template.namespace}/{name}")

        others = await nesting.load_step_templates(template, find)
        await asyncio.to_thread(validation.check, template, others)
        return [*filter(None, others.values())]

    async def _find_missing_input(self, template: Template, step_templates: list[Template]) -> ErrorWithReason | None:
        """Finds a missing Project, Inventory, Secret or ConfigMap now, since a Launch would wait for it for ever."""
        for one in (template, *step_templates):
            try:
                if one.spec.job:
                    await self._check_inputs(one)
            except ErrorWithReason as error:
                where = "" if one is template else f"in the Template '{one.name}', "
                return ErrorWithReason(error.reason, f"{where}{error}")
        return None

    async def _check_inputs(self, template: Template) -> None:
        reader, chooser = DefinitionReader(self.context), template.inventory_parameter
        spec = job_spec(template, {chooser.name: chooser.default} if chooser and chooser.default else {})
        await reader.find_all(Inventory, template.namespace, (chooser and chooser.listed_choices) or [], cached=True)
        resolved = (await reader.read(template.namespace, [spec], cached=True)).resolve(spec)
        await add_referenced(self.kube, template.namespace, JobSpec.model_validate(resolved), Inputs())

    async def _find_choices(
        self, template: Template, hosts: RefreshState | None, found: list[FoundChoices]
    ) -> ErrorWithReason | None:
        """Appends each parameter's choices to `found`, and returns the first problem, if any parameter had one."""
        problems = []
        for name, parameter in template.parameters.items():
            if not (source := parameter.choices_from):
                continue
            if source.outputs:
                self._waiters.add(f"cronjob {template.namespace}/{source.outputs.cron_job_ref.name}", template.key)
            try:
                if (values := await self._choices.find(template, parameter, source, hosts)) is not None:
                    found.append(FoundChoices.of(name, values))
            except NotUsableError as error:
                if isinstance(error, NoNewChoicesError) and name in template.found_choices:
                    found.append(FoundChoices.of(name, template.found_choices[name]))
                else:
                    problems.append(ErrorWithReason(error.reason, f"the choices of '{name}' are not known: {error}"))
        return problems[0] if problems else None

    async def _write_status(
        self, template: Template, problem: ErrorWithReason | None, found: list[FoundChoices], steps: list[Template]
    ) -> Template | None:
        holding, state = {"Ready": True}, (Reason.READY, "it can be launched")
        if problem:
            waits = Reason.WAITING_FOR_JOB, *POLLED_REASONS, *MISSING_REASONS.values()
            condition = "Reconciling" if problem.reason in waits else "Stalled"
            holding, state = {"Ready": False, condition: True}, (problem.reason, str(problem))
        hooks = await self._describe_webhooks(template)
        if problem and problem.reason == Reason.INVALID_TEMPLATE:
            hooks = [hook.model_copy(update={"reason": problem.reason, "message": None}) for hook in hooks]
        elif not problem and (broken := next((hook for hook in hooks if hook.message), None)):
            state = Reason.READY, f"it can be launched, but not by the webhook '{broken.name}': {broken.message}"
        has_secret = any(one.is_encrypted for one in template.parameters.values())
        has_choices = any(one.choices_from for one in template.parameters.values())
        status = TemplateStatus(
            observed_generation=template.metadata.generation,
            conditions=conditions(template.status, holding, *state, datetime.now(UTC)),
            webhooks=hooks or None,
            choices=found or None,
            log=access_for(self.context, template) if has_choices else None,
            host_parameters=validation.host_parameters(template, steps) or None,
            has_nested_approval=validation.has_nested_approval(steps) or None,
            windows=describe_windows(self.stores[MaintenanceWindow], template, steps),
            key=TemplateKey(self.cipher, template.namespace, template.name).public() if has_secret else None,
        )
        if not found:
            return await self._store.set_status(template, status)
        with suppress_refusal():
            return await self._store.set_status(template, status)
        # The API server refused the status, so write one without the choices.
        return await self._write_status(template, ErrorWithReason(Reason.CHOICES_UNKNOWN, TOO_LARGE), [], steps)

"""The Template resource: a Job or a workflow, with the parameters that people may choose when they launch it."""

from typing import Annotated, Any, Literal

from pydantic import Field

from troupe_core.api.common import INT32, AnyValue, Model, ObjectName, Ref, ShortName, Status, exactly_one, rules
from troupe_core.api.job import LogAccess
from troupe_core.api.job_spec import JobSpec, refine_embedded_job
from troupe_core.api.parameter import Choices, Description, Found, FoundChoices, Parameter
from troupe_core.api.resource import Body, Column, Resource
from troupe_core.api.states import Reason
from troupe_core.api.template_windows import TemplateWindows
from troupe_core.values import host_patterns

MAX_PARAMETERS = 64
MAX_STEPS = 100
# These two limits apply to a workflow together with the workflows that it runs. The outermost one is at depth 1.
MAX_TOTAL_STEPS = 127
MAX_DEPTH = 5
# A Template with one of these reasons can still be launched. The Launch or its Job then waits for what is missing.
MISSING_INPUTS = (
    Reason.SECRET_MISSING,
    Reason.SECRET_NOT_LABELLED,
    Reason.SECRET_INCOMPLETE,
    Reason.CONFIG_MAP_MISSING,
    Reason.PROJECT_MISSING,
    Reason.INVENTORY_MISSING,
)
Values = Annotated[dict[str, Any], Field(max_length=MAX_PARAMETERS)]
Pointer = Annotated[str, Field(max_length=512)]


class TemplateRef(Model):
    name: ShortName
    """Name of the Template, in the same namespace."""


class Approval(Model):
    count: Annotated[int, Field(ge=1, le=10)] = 1
    """How many people must approve. The launcher is never one of them."""
    timeout_seconds: Annotated[int, Field(ge=1, le=INT32)] = 86400
    """How long to wait for the approvals, but at least until a Launch's `startAt`. The step fails after that."""
    instructions: Description | None = None
    """What the approvers should check. They see this text when they are asked."""


class JobApproval(Approval):
    preview: bool = False
    """First run the Job with `check` and `diff`, and show the result to the approvers."""


class OutputCondition(Model):
    """A condition on a value that an earlier step has set with `set_stats`."""

    key: Annotated[str, Field(min_length=1, max_length=253)]
    """The name of the output. If the step has not set it, the condition is not met."""
    values: Annotated[list[AnyValue], Field(alias="in", min_length=1, max_length=100)]
    """The texts, numbers or booleans that meet the condition."""


class After(Model):
    """A dependency on an earlier step."""

    step: ObjectName
    """Name of the earlier step."""
    when: Literal["Succeeded", "Failed", "Changed", "Always"] = "Succeeded"
    """How that step must end. `Changed` is a success that changed a host. `Always` is anything but a skip."""
    output: OutputCondition | None = None
    """A condition on that step's outputs, which must be met as well as `when`."""


class Step(Model):
    model_config = rules(exactly_one("templateRef", "approval"))

    name: ShortName
    """Name of the step."""
    template_ref: TemplateRef | None = None
    """The Template to run. It may be a workflow. Its own `approval` and `maxConcurrent` still apply."""
    parameters: Values | None = None
    """Values for that Template's parameters. They override the Launch's."""
    approval: Approval | None = None
    """Makes this an approval step, which runs nothing and waits for people to approve."""
    after: Annotated[list[After], Field(max_length=MAX_STEPS)] | None = None
    """The steps that this step waits for."""
    join: Literal["All", "Any"] = "All"
    """Whether all steps in `after`, or any one, must end as its `when` says. If not, this step is skipped."""
    continue_on_failure: bool = False
    """Let the Launch succeed even if this step fails."""
    refresh: bool = False
    """Read the branch, requirements and inventory when the step starts. Later steps on the branch run that commit."""


class Webhook(Model):
    name: ShortName
    """The webhook is served at `/hooks/NAMESPACE/TEMPLATE/NAME`."""
    type: Literal["GitHub", "GitLab", "Gitea", "Alertmanager", "Token"]
    """The system that sends the requests. `Token` is for any system that can send a POST."""
    secret_ref: Ref
    """A Secret labelled `troupe.run/use: webhook`, with a `token` of 16 characters or more."""
    match: Annotated[dict[str, Choices], Field(max_length=32)] | None = None
    """Conditions that must all hold. Each key is `event` or a JSON Pointer, and lists the allowed values or globs."""
    parameters: Annotated[dict[str, Pointer], Field(max_length=MAX_PARAMETERS)] | None = None
    """For each parameter, the JSON Pointer to its value in the body."""
    launches_per_minute: Annotated[int, Field(ge=1, le=6000)] = 60
    """The rate limit. Above it, a delivery that would start a Launch is refused."""
    ttl_seconds_after_finished: Annotated[int, Field(ge=0, le=INT32)] = 7 * 86400
    """Delete each Launch of this webhook this long after it ends."""

    @property
    def actor(self) -> str:
        """The name that is recorded in place of a user's on this webhook's Launches."""
        return f"webhook:{self.name}"


class TemplateSpec(Model):
    model_config = rules(
        exactly_one("job", "steps"),
        (
            "!has(self.maxConcurrent) || !has(self.exclusive) || self.exclusive == (self.maxConcurrent == 1)",
            "exclusive: true means maxConcurrent: 1, so set only one of them",
        ),
    )

    description: Description | None = None
    """What the Template does, for those who launch it."""
    parameters: Annotated[list[Parameter], Field(max_length=MAX_PARAMETERS)] | None = None
    """The values that a launcher may choose. A launcher can change nothing else."""
    job: JobSpec | None = None
    """The spec of the Job to run."""
    steps: Annotated[list[Step], Field(min_length=1, max_length=MAX_STEPS)] | None = None
    """A workflow: other Templates to run, and approval steps between them."""
    approval: JobApproval | None = None
    """Require approval before the Template runs."""
    exclusive: bool | None = None
    """Run one Launch at a time. This is the same as `maxConcurrent: 1`."""
    max_concurrent: Annotated[int, Field(ge=1, le=1000)] | None = None
    """How many Launches, and steps of workflows, may run this Template at once. Others wait in order of arrival."""
    webhooks: Annotated[list[Webhook], Field(max_length=16)] | None = None
    """URLs at which a git push, an alert or another system can launch the Template."""


class WebhookStatus(Model):
    name: str
    """The webhook's name."""
    path: str
    """The URL path at which the webhook is served."""
    reason: str
    """`Ready`, or what keeps the webhook from working, as one word."""
    message: str | None = None
    """How to fix the problem."""


class TemplateStatus(Status):
    webhooks: list[WebhookStatus] | None = None
    """Whether each webhook accepts deliveries."""
    choices: list[FoundChoices] | None = None
    """What each `choicesFrom` offers. The hosts of Inventories are not here, nor a list of hosts that is too long."""
    log: LogAccess | None = None
    """Where clients read the hosts that parameters offer, and ask for the choices to be refreshed."""
    host_parameters: list[str] | None = None
    """The parameters of a workflow that choose a step's hosts. Without a value, that step runs on all its hosts."""
    has_nested_approval: bool | None = None
    """Set if a Template that the workflow runs, at any depth, has an approval."""
    key: dict[str, Any] | None = None
    """The public key, as a JWK, to which secret parameters and files are encrypted."""
    windows: TemplateWindows | None = None
    """The maintenance windows that cover the Template, so that a form can say when its Launch would be held."""


class Template(Resource[TemplateSpec, TemplateStatus]):
    """A Job or a workflow that people may launch without its credentials."""

    spec_model, status_model = TemplateSpec, TemplateStatus
    spec_description = "What to run, and what a launcher may choose."
    short_name = "ttpl"
    name_limit = 63
    operator_verbs = ("launch",)
    columns = (
        Column("State", '.status.conditions[?(@.type=="Ready")].reason'),
        Column("Approvals", ".spec.approval.count", "integer"),
        Column("Description", ".spec.description"),
    )

    @classmethod
    def refine_schema(cls, spec: Body) -> None:
        refine_embedded_job(spec["properties"]["job"])

    @property
    def intent(self) -> object:
        """Includes the labels, by which maintenance windows select the Template."""
        return super().intent, self.metadata.labels

    @property
    def parameters(self) -> dict[str, Parameter]:
        return {one.name: one for one in self.spec.parameters or []}

    @property
    def max_concurrent(self) -> int | None:
        return 1 if self.spec.exclusive else self.spec.max_concurrent

    @property
    def host_parameters(self) -> set[str]:
        own = {name for name, one in self.parameters.items() if one.narrows_hosts}
        return own | {*(self.status.host_parameters or ())}

    @property
    def inventory_parameter(self) -> Parameter | None:
        return next((one for one in self.parameters.values() if one.use == "inventory"), None)

    @property
    def offers_inventory_hosts(self) -> bool:
        """Whether a single Inventory's stored list gives the Template's hosts, so it needs no list of its own."""
        job, chooser = self.spec.job, self.inventory_parameter
        if not (job and all(map(host_patterns.is_plain, filter(None, (job.limit, job.host_pattern))))):
            return False
        if chooser and chooser.type == "list":
            return False
        if not (inventory := job.inventory):
            return bool(chooser)
        return len(inventory.refs or []) == 1 and not (inventory.paths or inventory.inline)

    def webhook(self, name: str) -> Webhook | None:
        return next((one for one in self.spec.webhooks or [] if one.name == name), None)

    def webhook_key(self, hook: Webhook) -> str:
        """Returns `namespace/template/webhook`, which identifies the webhook in its URL and in the database."""
        return f"{self.key}/{hook.name}"

    @property
    def found_choices(self) -> dict[str, Found]:
        """The choices that the operator has found, by parameter. Empty while status describes an older spec."""
        return {found.parameter: found.offered for found in self.status.choices or [] if self.is_seen}

    @property
    def is_launchable(self) -> bool:
        """Whether the operator would accept a Launch. Its Job can wait for a Secret, but the choices must be known."""
        return self.state[0] in (Reason.READY, *MISSING_INPUTS) and all(
            name in self.found_choices
            for name, one in self.parameters.items()
            if one.choices_from and not one.offers_hosts
        )

    @property
    def step_templates(self) -> list[str]:
        """The Templates that this workflow's own steps run."""
        return list(dict.fromkeys(step.template_ref.name for step in self.spec.steps or [] if step.template_ref))

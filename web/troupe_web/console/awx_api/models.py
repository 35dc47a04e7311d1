"""The JSON of the API's answers, with AWX's field names. The OpenAPI description is generated from these models."""

from datetime import UTC, datetime
from typing import Any, Generic, Literal, TypeVar

from pydantic import BaseModel

V2 = "/api/v2"
ItemT = TypeVar("ItemT")
Status = Literal["pending", "running", "successful", "failed", "error", "canceled"]


def format_time(moment: datetime) -> str:
    """Writes a time as AWX does. Texts in this form sort in the order of their times."""
    return moment.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


class Page(BaseModel, Generic[ItemT]):
    count: int
    next: str | None = None
    previous: str | None = None
    results: list[ItemT]


class Named(BaseModel):
    id: int
    name: str


class Prompts(BaseModel):
    """What a launch may set. A Template accepts only the variables that it declares, which AWX calls a survey."""

    survey_enabled: bool = False
    ask_limit_on_launch: bool = False
    ask_tags_on_launch: bool = False
    ask_skip_tags_on_launch: bool = False
    ask_job_type_on_launch: bool = False
    ask_scm_branch_on_launch: bool = False
    ask_inventory_on_launch: bool = False
    ask_verbosity_on_launch: bool = False
    ask_diff_mode_on_launch: bool = False
    ask_variables_on_launch: bool = False
    ask_credential_on_launch: bool = False
    ask_execution_environment_on_launch: bool = False
    ask_forks_on_launch: bool = False
    ask_instance_groups_on_launch: bool = False
    ask_job_slice_count_on_launch: bool = False
    ask_labels_on_launch: bool = False
    ask_timeout_on_launch: bool = False


class JobTemplate(Prompts):
    id: int
    type: Literal["job_template", "workflow_job_template"]
    url: str
    name: str
    description: str
    organization: int
    related: dict[str, str]
    summary_fields: dict[str, Named]


class LaunchRequirements(Prompts):
    can_start_without_user_input: bool
    variables_needed_to_start: list[str]
    passwords_needed_to_start: list[str] = []


class Settings(BaseModel):
    """The fields that a launch may set besides variables."""

    limit: str = ""
    job_tags: str = ""
    skip_tags: str = ""
    job_type: Literal["run", "check"] = "run"
    scm_branch: str = ""
    inventory: int = 0
    verbosity: int = 0
    diff_mode: bool = False


class UnifiedJob(BaseModel):
    """The fields that jobs, workflow jobs and approvals share."""

    id: int
    url: str
    name: str
    status: Status
    failed: bool
    created: str
    started: str | None
    finished: str | None
    elapsed: float
    job_explanation: str
    related: dict[str, str]


class Execution(UnifiedJob, Settings):
    """The fields that jobs and workflow jobs share."""

    unified_job_template: int = 0
    extra_vars: str = "{}"
    artifacts: dict[str, Any] = {}
    ignored_fields: dict[str, Any] = {}


class Job(Execution):
    type: Literal["job"] = "job"
    job: int
    job_template: int
    event_processing_finished: bool


class WorkflowJob(Execution):
    type: Literal["workflow_job"] = "workflow_job"
    workflow_job: int
    workflow_job_template: int


class Approval(UnifiedJob):
    type: Literal["workflow_approval"] = "workflow_approval"
    description: str
    timed_out: bool


class Node(BaseModel):
    id: int
    type: Literal["workflow_job_node"] = "workflow_job_node"
    identifier: str
    workflow_job: int
    job: int | None = None
    do_not_run: bool
    related: dict[str, str] = {}
    summary_fields: dict[str, dict[str, Any]] = {}


class JobEvent(BaseModel):
    id: int
    type: Literal["job_event"] = "job_event"
    job: int
    counter: int
    created: str
    event: str
    event_data: dict[str, Any]
    host_name: str
    task: str
    failed: bool
    changed: bool
    stdout: str
    start_line: int
    end_line: int


class Cancellation(BaseModel):
    can_cancel: bool


class User(BaseModel):
    id: int
    username: str


class Token(BaseModel):
    id: int
    token: str


class Version(BaseModel):
    version: str

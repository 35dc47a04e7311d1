"""The table of the API's calls, from which requests are routed and the OpenAPI description is generated."""

import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import cached_property

from pydantic import BaseModel

from troupe_web.console.awx_api.call import Call
from troupe_web.console.awx_api.handlers import callbacks, discovery, events, jobs, templates, workflows
from troupe_web.console.awx_api.listing import Fields
from troupe_web.console.awx_api.models import V2
from troupe_web.console.awx_api.prompts import LaunchBody

PATH_PARAMETERS = {"{id}": "([0-9]{1,10})", "{template}": "([^/]+)", "{user}": "([^/]+)"}


@dataclass(frozen=True)
class Route:
    method: str
    path: str
    handler: Callable[[Call], Awaitable[object]]
    """It returns a model or a dict to send as JSON, a whole response, or None for an empty body."""
    status: int = 200
    is_public: bool = False
    """Whether the call needs no token."""
    body: type[BaseModel] | None = None
    filters: Fields | None = None

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        """Matches the path with or without its final slash, since some clients leave that out."""
        return re.compile(re.sub(r"\{\w+\}", lambda name: PATH_PARAMETERS[name[0]], self.path) + "?")


def _routes_of_kind(job_plural: str, template_plural: str) -> list[Route]:
    """Returns the calls that jobs and workflow jobs both have."""
    job, template = f"{V2}/{job_plural}/{{id}}/", f"{V2}/{template_plural}/{{template}}/"
    return [
        Route("GET", job, jobs.get_job),
        Route("GET", f"{V2}/{job_plural}/", jobs.list_jobs, filters=jobs.JOB_FIELDS),
        Route("GET", f"{job}cancel/", jobs.get_cancellation),
        Route("POST", f"{job}cancel/", jobs.cancel, 202),
        Route("GET", f"{V2}/{template_plural}/", templates.list_templates, filters=templates.TEMPLATE_FIELDS),
        Route("GET", template, templates.get_template),
        Route("GET", f"{template}launch/", templates.get_requirements),
        Route("POST", f"{template}launch/", templates.launch, 201, body=LaunchBody),
    ]


ROUTES = [
    *_routes_of_kind("jobs", "job_templates"),
    *_routes_of_kind("workflow_jobs", "workflow_job_templates"),
    Route("GET", f"{V2}/jobs/{{id}}/job_events/", events.list_events, filters=events.EVENT_FIELDS),
    Route("GET", f"{V2}/jobs/{{id}}/stdout/", events.get_stdout),
    Route("GET", f"{V2}/workflow_jobs/{{id}}/workflow_nodes/", workflows.list_nodes, filters=workflows.NODE_FIELDS),
    Route("GET", f"{V2}/workflow_approvals/", workflows.list_approvals, filters=jobs.STATE_FIELDS),
    Route("GET", f"{V2}/workflow_approvals/{{id}}/", workflows.get_approval),
    Route("POST", f"{V2}/workflow_approvals/{{id}}/approve/", workflows.approve, 204),
    Route("POST", f"{V2}/workflow_approvals/{{id}}/deny/", workflows.deny, 204),
    Route("GET", f"{V2}/unified_jobs/", jobs.list_unified_jobs, filters=jobs.UNIFIED_FIELDS),
    Route("GET", f"{V2}/unified_job_templates/", templates.list_unified_templates, filters=templates.TEMPLATE_FIELDS),
    Route("GET", f"{V2}/organizations/", templates.list_organizations, filters=templates.NAMED_FIELDS),
    Route("GET", f"{V2}/inventories/", templates.list_inventories, filters=templates.NAMED_FIELDS),
    Route("POST", f"{V2}/job_templates/{{template}}/callback/", callbacks.call_back, 201, True, callbacks.CallbackBody),
    Route("GET", "/api/", discovery.list_versions, is_public=True),
    Route("GET", f"{V2}/", discovery.list_resources, is_public=True),
    Route("GET", f"{V2}/ping/", discovery.get_version, is_public=True),
    Route("GET", f"{V2}/config/", discovery.get_version),
    Route("GET", f"{V2}/me/", discovery.get_me),
    Route("POST", "/api/login/", discovery.log_in, is_public=True),
    Route("POST", f"{V2}/tokens/", discovery.repeat_token, 201),
    Route("POST", f"{V2}/users/{{user}}/personal_tokens/", discovery.repeat_token, 201),
    Route("DELETE", f"{V2}/tokens/{{id}}/", discovery.release_token, 204),
]

"""The part of a Template's status from which a client works out whether maintenance windows would hold a Launch.

A launcher may have no right to read the windows, or the Templates of a workflow's steps.
"""

from typing import Any

from troupe_core.api.common import Model


class CoveredJob(Model):
    """One of the Template's Jobs that a window selects."""

    step: str | None = None
    """The step that runs the Job. Omitted if the Template has no steps."""
    later: bool | None = None
    """Whether the step waits for another Job, so that it is not known when it will be due."""
    labels: list[dict[str, str]]
    """The labels of the Job's Templates, the outermost first. Only the keys by which the windows select are here."""
    check: bool | None = None
    """Whether the Job runs in check mode, which no window holds, if `checkParameter` has no value."""
    check_parameter: str | None = None
    """The parameter with which a launcher chooses check mode."""


class TemplateWindows(Model):
    specs: dict[str, Any]
    """The spec of each MaintenanceWindow that selects one of the Jobs, by name."""
    jobs: list[CoveredJob]
    """The Jobs that those windows select. Of several that are selected alike, only the first is listed."""

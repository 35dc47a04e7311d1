"""Works out, before a Launch is created, whether maintenance windows would hold it and until when."""

from datetime import UTC, datetime
from typing import Any, NamedTuple

from troupe_core.api.holds import Hold
from troupe_core.api.maintenance_window import MaintenanceWindowSpec
from troupe_core.api.template import Template
from troupe_core.api.template_windows import CoveredJob
from troupe_core.launching.parameters import Values, fill_defaults
from troupe_core.schedules.windows import find_hold


class ExpectedHold(NamedTuple):
    subject: str
    """What would be held, as the start of a sentence that `held` continues."""
    hold: Hold
    misses_deadline: bool

    def describe(self) -> str:
        late = "; that is too late for its starting deadline, so it would fail" if self.misses_deadline else ""
        return f"{self.subject} {self.hold.describe()}{late}"


def list_covered_jobs(template: Template, given: Values) -> list[CoveredJob]:
    """Returns the Jobs that a window selects, without those that these values would run in check mode."""
    jobs = template.status.windows.jobs if template.status.windows else []
    values = fill_defaults(template.parameters, given, template.found_choices) if template.is_launchable else given
    return [job for job in jobs if not values.get(job.check_parameter or "", job.check)]


def expect_holds(template: Template, values: Values, spec: dict[str, Any]) -> list[ExpectedHold]:
    """Returns each distinct hold that the Template's Jobs would meet. `spec` has the timing fields of the Launch."""
    if not (windows := template.status.windows) or spec.get("overrideWindows"):
        return []
    specs = {name: MaintenanceWindowSpec.model_validate(one) for name, one in windows.specs.items()}
    at = datetime.fromisoformat(spec["startAt"]) if spec.get("startAt") else datetime.now(UTC)
    deadline, found = spec.get("startingDeadlineSeconds"), list[ExpectedHold]()
    for job in sorted(list_covered_jobs(template, values), key=lambda one: bool(one.later)):
        hold = find_hold(specs, job.labels, at)
        if not hold or any(one.hold == hold for one in found):
            continue
        subject = f"the step '{job.step}' would be" if job.step else "it would be"
        is_late = deadline and not job.later and (not hold.until or (hold.until - at).total_seconds() > deadline)
        found.append(
            ExpectedHold(f"if it were due at the start, {subject}" if job.later else subject, hold, bool(is_late))
        )
    return found

"""Prints a Project, an Inventory, a CronJob or a MaintenanceWindow in detail, for `troupe get`."""

from troupe_cli import render
from troupe_cli.terminal import colourize, print_line
from troupe_core.api.cronjob import CronJob
from troupe_core.api.inventory import Inventory
from troupe_core.api.job import playbook_name
from troupe_core.api.maintenance_window import MaintenanceWindow
from troupe_core.api.project import Project
from troupe_core.api.resource import AnyResource
from troupe_core.api.states import Reason
from troupe_core.client.origins import describe_inventory, describe_source
from troupe_core.values.durations import format_duration
from troupe_core.values.local_time import format_local_time

KINDS = (Project, Inventory, CronJob, MaintenanceWindow)
HEALTHY_REASONS = (Reason.READY, Reason.SCHEDULED)


def _common_fields(one: AnyResource) -> dict[str, object]:
    reason, message = one.state
    state = colourize(reason, "green" if reason in HEALTHY_REASONS else "yellow")
    return {"Name": one.key, "State": state, "Message": message}


def _print_project(project: Project) -> None:
    status = project.status
    fields = {
        "Source": describe_source(project.body["spec"]),
        "Commit": status.revision,
        "Checked": render.format_time(status.last_check_time),
        "Checked every": format_duration(project.spec.refresh_seconds),
    }
    render.print_fields(_common_fields(project) | fields)
    if status.playbooks:
        print_line()
        render.print_table(("PLAYBOOK",), ((name,) for name in status.playbooks))


def _print_inventory(inventory: Inventory) -> None:
    status = inventory.status
    fields = {
        "Source": describe_inventory(inventory.body["spec"]),
        "Commit": status.revision,
        "Hosts": None if status.host_count is None else f"{status.host_count:,}",
        "Groups": None if status.group_count is None else f"{status.group_count:,}",
        "Listed": render.format_time(status.last_refresh_time),
        "Listed every": format_duration(inventory.spec.refresh_seconds),
    }
    render.print_fields(_common_fields(inventory) | fields)
    if entries := inventory.spec.credentials:
        print_line()
        rows = (
            (one.hosts, *(ref and ref.name for ref in (one.ssh_secret_ref, one.become_secret_ref))) for one in entries
        )
        render.print_table(("HOSTS", "SSH SECRET", "BECOME SECRET"), rows)


def _print_cron_job(cron_job: CronJob) -> None:
    spec, status = cron_job.spec, cron_job.status
    job = cron_job.body["spec"].get("jobTemplate", {}).get("spec", {})
    fields = {
        "Schedule": f"{cron_job.schedule_text} ({cron_job.time_zone})",
        "Suspended": spec.suspend and "yes",
        "Concurrency": spec.concurrency_policy,
        "Template": spec.launch and spec.launch.template_ref.name,
        "Playbook": job and playbook_name(job["playbook"]),
        "Source": describe_source(job),
        "Inventories": ", ".join(one["name"] for one in job.get("inventory", {}).get("refs", [])),
        "Active": ", ".join(status.active or []),
        "Last run": render.format_time(status.last_schedule_time),
        "Last success": render.format_time(status.last_successful_time),
        "Next run": render.format_time(status.next_schedule_time),
    }
    render.print_fields(_common_fields(cron_job) | fields)


def _print_window(window: MaintenanceWindow) -> None:
    spec, status = window.effective_spec, window.status
    when = f"{spec.start} until {spec.end}" if spec.start else " ".join((spec.schedule or spec.rrule or "").split())
    labels = ", ".join(f"{key}={value}" for key, value in spec.match_labels.items())
    fields = {
        "Type": spec.type,
        "Schedule": when and (when if "TZID=" in when else f"{when} ({spec.time_zone})"),
        "Duration": spec.duration,
        "Selects": labels or "all Jobs and Launches of the namespace",
        "Open": status.open is not None and ("yes" if status.open else "no"),
        "Next opens": status.next_open_time and format_local_time(status.next_open_time),
        "Next closes": status.next_close_time and format_local_time(status.next_close_time),
    }
    render.print_fields(_common_fields(window) | fields)


def describe(one: AnyResource) -> None:
    match one:
        case Project():
            _print_project(one)
        case Inventory():
            _print_inventory(one)
        case CronJob():
            _print_cron_job(one)
        case MaintenanceWindow():
            _print_window(one)

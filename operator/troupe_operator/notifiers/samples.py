"""Makes up the facts of a notification, with which `troupe notify test` shows what a Notifier's templates produce."""

from datetime import timedelta
from typing import Any

from troupe_core.api.job import HostCounts
from troupe_core.api.launch import ApprovalStatus
from troupe_core.api.notifier import EventType, Notifier
from troupe_core.api.states import Phase, Reason
from troupe_core.values.phrases import success_message
from troupe_operator.notifiers.payload import FailedHost, Payload, add_links, test_payload

NAME = "example"
ALL_OK = HostCounts(total=2, ok=2, changed=1, failed=0, unreachable=0)
LAUNCH = {"kind": "Launch", "by": "alice", "template": "deploy", "playbook": "site.yml", "check": False}
LAUNCH |= {"repository": "https://git.example.com/ops.git", "revision": "4f2a9c1d07be" + 28 * "0"}
SUCCESS = LAUNCH | {"phase": Phase.SUCCEEDED, "reason": Reason.SUCCEEDED, "hosts": ALL_OK, "changed_hosts": ["web1"]}
SUCCESS |= {"message": success_message(ALL_OK.ok, ALL_OK.changed, is_check=False)}
FAILURE = LAUNCH | {
    "phase": Phase.FAILED,
    "reason": Reason.TASK_FAILED,
    "message": "task 'Restart nginx' failed on web2: no space left",
    "hosts": HostCounts(total=2, ok=1, changed=0, failed=1, unreachable=0),
    "failed_hosts": [FailedHost(host="web2", result="failed", task="Restart nginx", message="no space left")],
}
FACTS: dict[EventType, dict[str, Any]] = {
    EventType.FAILED: FAILURE,
    EventType.ABORTED: SUCCESS | {"phase": Phase.ABORTED, "reason": Reason.ABORTED, "message": "aborted by alice"},
    EventType.CHANGED: SUCCESS,
    EventType.RECOVERED: SUCCESS,
    EventType.SUCCEEDED: SUCCESS,
    EventType.STARTED: LAUNCH,
    EventType.APPROVAL_NEEDED: LAUNCH | {"step": "deploy", "preview": ALL_OK, "changed_hosts": ["web1"]},
    EventType.SCHEDULE_MISSED: {"kind": "CronJob", "cron_job": NAME, "message": "its previous Job is still running"},
    EventType.RUNNER_DOWN: {"kind": "Runner", "message": "no replica is taking runs"},
}


def sample_payload(notifier: Notifier, event: EventType, console_url: str | None) -> Payload:
    facts = {"events": [event], "name": NAME, "message": None} | FACTS[event]
    payload = test_payload(notifier).model_copy(update=facts)
    if event == EventType.APPROVAL_NEEDED:
        deadline, instructions = payload.at + timedelta(days=1), "Check that the change has a ticket."
        payload.approval = ApprovalStatus(count=1, open_time=payload.at, deadline=deadline, instructions=instructions)
    add_links(payload, console_url)
    return payload

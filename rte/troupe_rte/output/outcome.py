"""Decides the final phase, the reason and the message of a run, from Ansible's exit code and the hosts' results."""

import signal

from troupe_core.api.states import Phase, Reason, Result
from troupe_core.protocol.link import MAX_MESSAGE_CHARS, Assignment, HostResult, Outcome
from troupe_core.values.phrases import and_more
from troupe_engine.protocol import Report
from troupe_rte.output.results import shorten

CHECK_HOSTS = "check the hosts before running it again"
NO_HOSTS = "no play matched a host; set allowNoHosts if that is intended"
NO_INVENTORY = "no play matched a host; name an inventory in the Job or its ansible.cfg, or write hosts: localhost"


def ended(phase: Phase, reason: Reason, message: str) -> Outcome:
    return Outcome(ending=phase, reason=reason, message=shorten(message, MAX_MESSAGE_CHARS), hosts_known=True)


def failed(reason: Reason, message: str) -> Outcome:
    return ended(Phase.FAILED, reason, message)


def abandoned(reason: Reason, cause: str) -> Outcome:
    """Returns the outcome of a run that was cut off, so that its playbook may be half applied."""
    return ended(Phase.ABANDONED, reason, f"{cause}; {CHECK_HOSTS}")


def timed_out(assignment: Assignment) -> Outcome:
    return failed(Reason.TIMED_OUT, f"did not finish within {assignment.spec.timeout_seconds} seconds (timeoutSeconds)")


def from_exit_code(assignment: Assignment, code: int, report: Report, rows: list[HostResult]) -> Outcome:
    """Exit code 0 means success, unless no host matched, or a slice, retry or rerun left a host unfinished."""
    if code < 0:
        hint = ", perhaps for lack of memory" if -code == signal.SIGKILL else ""
        return abandoned(Reason.PROCESS_KILLED, f"Ansible was killed by {signal.Signals(-code).name}{hint}")
    problem = report.get("problem")
    if problem and problem["reason"] != Reason.NO_HOSTS_MATCHED:
        return failed(Reason(problem["reason"]), problem["message"])
    failed_rows, unreachable, incomplete = (
        [row for row in rows if row.result == result and (code or assignment.hosts or result == Result.INCOMPLETE)]
        for result in (Result.FAILED, Result.UNREACHABLE, Result.INCOMPLETE)
    )
    if failed_rows or unreachable:
        reason = Reason.TASK_FAILED if failed_rows else Reason.HOST_UNREACHABLE
        outcome = failed(reason, _describe_failures(failed_rows, unreachable))
        outcome.playbook_stopped = report.get("playbook_stopped", False)
        return outcome
    if incomplete:
        return failed(Reason.INCOMPLETE, f"host {_name_some(incomplete)} is incomplete: {incomplete[0].message}")
    if (code and not problem) or "matched" not in report:
        return failed(Reason.PLAYBOOK_ERROR, f"ansible-playbook exited with code {code}; see its output")
    if not report["matched"] and (assignment.hosts or not assignment.spec.allow_no_hosts):
        if pattern := assignment.spec.host_pattern:
            return failed(Reason.NO_HOSTS_MATCHED, f"no play matched a host within the pattern '{pattern[:200]}'")
        has_inventory = assignment.spec.inventory or not assignment.spec.source
        return failed(Reason.NO_HOSTS_MATCHED, NO_HOSTS if has_inventory else NO_INVENTORY)
    return ended(Phase.SUCCEEDED, Reason.SUCCEEDED, "")


def _name_some(rows: list[HostResult]) -> str:
    return and_more(rows[0].host, len(rows))


def _describe_failures(failed: list[HostResult], unreachable: list[HostResult]) -> str:
    parts = []
    if failed:
        parts.append((f"task '{failed[0].task}' failed on {_name_some(failed)}", failed[0].message))
    if unreachable:
        parts.append((f"host {_name_some(unreachable)} is unreachable", unreachable[0].message))
    sentences = [f"{what}: {message}" if message else what for what, message in parts]
    if len(sentences) == 1:
        return sentences[0]
    counts = f"{len(failed)} host{'s' * (len(failed) > 1)} failed and {len(unreachable)}"
    details = "; ".join(shorten(part, MAX_MESSAGE_CHARS // 2 - 50) for part in sentences)
    return f"{counts} {'is' if len(unreachable) == 1 else 'are'} unreachable: {details}"

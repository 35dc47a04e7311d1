"""Judges how a run ended, and says so in one sentence."""

import json
import signal
from typing import Any

from troupe_core.link import (
    MAX_HOSTS,
    MAX_MESSAGE_CHARS,
    MAX_OUTPUTS_BYTES,
    OUTPUTS_CUT,
    Assignment,
    Ending,
    HostResult,
    Outcome,
)
from troupe_rte.engine.protocol import Report
from troupe_rte.masking import Masker

CHECK_HOSTS = "check the hosts before running it again"
NO_HOSTS = "no play matched a host; set allowNoHosts if that is intended"


def ended(ending: Ending, reason: str, message: str) -> Outcome:
    message = " ".join(message.split())
    if len(message) > MAX_MESSAGE_CHARS:
        message = message[: MAX_MESSAGE_CHARS - 6] + " [cut]"
    return Outcome(ending=ending, reason=reason, message=message)


def abandoned(reason: str, cause: str) -> Outcome:
    return ended("Abandoned", reason, f"{cause}; {CHECK_HOSTS}")


def timed_out(assignment: Assignment) -> Outcome:
    return ended(
        "Failed", "TimedOut", f"did not finish within {assignment.spec.timeout_seconds} seconds (timeoutSeconds)"
    )


def judge(assignment: Assignment, code: int, report: Report, masker: Masker, project: str) -> Outcome:
    if code < 0:
        cause = f"Ansible was killed by {signal.Signals(-code).name}"
        return abandoned("ProcessKilled", cause + (", perhaps for lack of memory" if -code == signal.SIGKILL else ""))
    if max(len(report.get("results", [])), len(report.get("listed", []))) > MAX_HOSTS:
        return ended("Failed", "TooManyHosts", f"a Job may have at most {MAX_HOSTS} hosts")
    results = _results(assignment, report)
    ending, reason, message = _verdict(assignment, code, report, results)
    outcome = ended(ending, reason, masker.text(message).replace(f"{project}/", ""))
    added = set(report.get("added", []))
    for result in results:
        # The inventory's names are no secret, and a retry needs them whole. A playbook may have made others from one.
        result.host = masker.text(result.host) if result.host in added else result.host
    outcome.results = list({result.host: result for result in results}.values())
    if assignment.lists_hosts:
        outcome.remaining = report.get("listed") if ending == "Succeeded" else None
    elif report.get("results") or report.get("absent"):
        outcome.remaining = [result.host for result in outcome.results if result.result != "ok"]
    outcome.outputs = _bounded(masker.data(report.get("outputs", {})))
    outcome.outputs_if_retried = _bounded(masker.data(report.get("outputs_if_retried", {})))
    outcome.not_aggregated = [name for name in report.get("not_aggregated", []) if name in outcome.outputs]
    return outcome


def _results(assignment: Assignment, report: Report) -> list[HostResult]:
    results = {result["host"]: HostResult.model_validate(result) for result in report.get("results", [])}
    results |= {host: HostResult(host=host, result="unreachable") for host in report.get("absent", [])}
    if assignment.hosts is None:
        return list(results.values())
    # Tags may leave a host nothing to do; it is done all the same. Implicit localhost belongs to no slice.
    stopped = "problem" in report or "matched" not in report or (report.get("absent") and not report["matched"])
    idle = "incomplete" if stopped else "ok"
    own = [results.get(host) or HostResult(host=host, result=idle) for host in assignment.hosts]
    # In a sliced Job, each slice adds its own hosts and may give them the same names.
    return own + [results[host] for host in report.get("added", []) if host in results and not assignment.slice]


def _verdict(assignment: Assignment, code: int, report: Report, results: list[HostResult]) -> tuple[Ending, str, str]:
    problem = report.get("problem")
    if problem and problem["reason"] != "NoHostsMatched":
        return "Failed", problem["reason"], problem["message"]
    if failure := report.get("failure"):
        states = {result["host"]: result["result"] for result in report["results"]}
        others = sum(state in ("failed", "unreachable") for state in states.values()) - 1
        host = failure["host"] + (f" (and {others} more)" if others else "")
        said = f": {failure['message']}" if failure["message"] else ""
        if states[failure["host"]] == "unreachable":
            return "Failed", "HostUnreachable", f"host {host} is unreachable{said}"
        return "Failed", "TaskFailed", f"task '{failure['task']}' failed on {host}{said}"
    if absent := report.get("absent"):
        return "Failed", "HostUnreachable", f"no longer in the inventory: {', '.join(absent)}"
    if not problem and (code or any(result.result != "ok" for result in results)):
        return "Failed", "PlaybookError", f"ansible-playbook exited with code {code}; see its output"
    if not report.get("matched") and not assignment.spec.allow_no_hosts:
        return "Failed", "NoHostsMatched", NO_HOSTS
    return "Succeeded", "Succeeded", ""


def _bounded(outputs: dict[str, Any]) -> dict[str, Any]:
    return outputs if len(json.dumps(outputs)) <= MAX_OUTPUTS_BYTES else OUTPUTS_CUT

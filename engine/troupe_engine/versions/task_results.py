"""Reads the result of a task, which Ansible keeps in one of three ways.

Before 2.19 it is the dict `_result`. In 2.19 and 2.20 it is the dict `_return_data`, and from 2.21 on the object `utr`.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from troupe_engine.versions.installed import HAS_DATA_TAGGING, VERSION

HAS_RESULT_OBJECT = VERSION >= (2, 21)


@dataclass(frozen=True)
class TaskResult:
    """The result of a task, or of one item of its loop."""

    raw: Any

    @property
    def host(self) -> Any:
        return self.raw.host if HAS_DATA_TAGGING else self.raw._host

    @property
    def task(self) -> Any:
        """A copy of the task, whose keywords are evaluated for this host."""
        return self.raw.task if HAS_DATA_TAGGING else self.raw._task

    @property
    def changed(self) -> bool:
        return bool(self.raw.utr.changed if HAS_RESULT_OBJECT else self.raw.is_changed())

    @property
    def unreachable(self) -> bool:
        return bool(self.raw.utr.unreachable if HAS_RESULT_OBJECT else self.raw.is_unreachable())

    @property
    def _data(self) -> Any:
        if HAS_RESULT_OBJECT:
            return self.raw.utr.as_result_dict()
        return self.raw._return_data if HAS_DATA_TAGGING else self.raw._result

    @property
    def notifications(self) -> list[str]:
        """The task's `notify` names, with templates evaluated. The list is empty for a skipped task."""
        if HAS_RESULT_OBJECT:
            lists = [one.notify for one in self.raw.utr.loop_results or [self.raw.utr]]
        else:
            results = self._data.get("results", ()) if self.task.loop else [self._data]
            lists = [one.get("_ansible_notify") for one in results]
        names = (name for one in lists if one for name in (one if isinstance(one, list) else [one]))
        return [*dict.fromkeys(map(str, names))]

    @property
    def as_registered(self) -> dict[str, Any]:
        """The result as `register` would store it, without Ansible's internal keys."""
        items = self._data.items()
        return {key: value for key, value in items if not key.startswith("_ansible_") and key != "invocation"}

    @property
    def displayed(self) -> Mapping[str, Any]:
        """The result as callback plugins see it, with `no_log` applied."""
        shown: Mapping[str, Any]
        if HAS_RESULT_OBJECT:
            from ansible.executor.task_result import CallbackTaskResult

            shown = CallbackTaskResult(self.host, self.task, self.raw.utr).result
        else:
            shown = self.raw.as_callback_task_result().result if HAS_DATA_TAGGING else self.raw.clean_copy()._result
        return shown

"""Sends a playbook's outputs, its `set_stats` data, to the RTE as tasks set them, so that they survive an aborted run.

The RTE is the service that runs Ansible. The outputs go as YAML, because JSON would lose dates, bytes, and keys that
are not text.
"""

import datetime
import math
from collections.abc import Mapping
from typing import Any

import yaml

from troupe_core.values.sizes import too_large_to_keep
from troupe_engine.protocol import OutputsUpdate, PlaybookUpdate, now
from troupe_engine.results.run_tracker import RunTracker
from troupe_engine.versions.literals import as_builtin_scalar

# The RTE applies the real size limit. These two only keep back what is far past it, or what no message could carry.
MAX_CHARS = 256 * 1024
MAX_DEPTH = 50
# While many hosts add to the outputs in one task, sending them takes at most about this share of the time.
SHARE_OF_TIME = 0.05
SCALARS = (type(None), bool, int, float, str, bytes, datetime.datetime, datetime.date)


class _DumperWithoutAnchors(yaml.CSafeDumper):
    """Each output is dumped on its own, so the anchors of two would clash once their texts are joined."""

    def ignore_aliases(self, data: Any) -> bool:
        return True


def _to_builtin_types(value: Any, depth: int) -> Any:
    """Replaces Ansible's own subclasses with the built-in types that YAML's safe dumper accepts."""
    if depth > MAX_DEPTH:
        raise ValueError("nested too deeply")
    if isinstance(value, Mapping):
        return {_to_builtin_types(key, depth): _to_builtin_types(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple | set):
        return [_to_builtin_types(item, depth + 1) for item in value]
    value = as_builtin_scalar(value)
    return value if type(value) in SCALARS else as_builtin_scalar(str(value))


def _as_yaml(name: Any, value: Any) -> str | None:
    try:
        text: str = yaml.dump(_to_builtin_types({name: value}, 0), Dumper=_DumperWithoutAnchors, sort_keys=False)
    except (ValueError, TypeError):
        return None
    return text


class OutputSender:
    """Sends all outputs again whenever they have changed: at the latest before the next task starts."""

    def __init__(self, run: RunTracker) -> None:
        self._run, self._state, self._channel = run, run.state, run.channel
        self.is_partly_lost = False
        """A retry sets this if it lacks the outputs of the hosts that an earlier attempt finished."""
        self._pause_until = -math.inf
        self._latest_task: str | None = None

    def after_results(self) -> None:
        if self._state.has_unsent_outputs and now() >= self._pause_until:
            self._send()

    def before_task(self, task: Any) -> None:
        if self._state.has_unsent_outputs and task._uuid != self._latest_task:
            self._send()
        self._latest_task = task._uuid

    def close(self) -> None:
        if self._state.has_unsent_outputs:
            self._send()

    def send_as_lost(self) -> None:
        self._state.has_unsent_outputs = False
        self._channel.send(PlaybookUpdate(outputs=OutputsUpdate(text=None, cut=[], not_aggregated=[], no_log=[])))

    def _send(self) -> None:
        began, self._state.has_unsent_outputs = now(), False
        if not (values := self._run.queue_manager._stats.custom.get("_run")):
            return
        texts = {name: _as_yaml(name, value) for name, value in values.items()}
        sizes = {name: len(text) if text else MAX_CHARS + 1 for name, text in texts.items()}
        cut = set(too_large_to_keep(sizes, MAX_CHARS))
        kept = "".join(text for name, text in texts.items() if text and name not in cut)
        update = OutputsUpdate(
            text=None if self.is_partly_lost else kept or "{}",
            cut=sorted(map(str, cut)),
            not_aggregated=[str(name) for name in values if name in self._state.not_aggregated_outputs],
            no_log=sorted(self._state.no_log_outputs),
        )
        self._channel.send(PlaybookUpdate(outputs=update))
        self._pause_until = began + (now() - began) / SHARE_OF_TIME

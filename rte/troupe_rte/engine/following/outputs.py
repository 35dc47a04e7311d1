"""Sends a playbook's set_stats data to the RTE as tasks set it, so that it counts even if the run is then cut off.

It goes as YAML, because JSON would lose dates, bytes, and keys that are not text.
"""

import datetime
import math
from collections.abc import Mapping
from typing import Any

import yaml

from troupe_core.values.sizes import too_large_to_keep
from troupe_rte.engine.channel import Channel
from troupe_rte.engine.following.course import Course
from troupe_rte.engine.following.survey import action_of
from troupe_rte.engine.patches.patching import Wrapper, around
from troupe_rte.engine.protocol import Note, OutputsNote, now

# The RTE applies the real limit. These only spare it what is far past that, or what no message could carry.
MAX_CHARS = 256 * 1024
MAX_DEPTH = 50
# While many hosts add to the outputs in one task, sending them takes at most about this share of the time.
SHARE_OF_TIME = 0.05
SCALARS = (type(None), bool, int, float, str, bytes, datetime.datetime, datetime.date)


class _DumperWithoutAnchors(yaml.CSafeDumper):
    """Each output is dumped on its own, so the anchors of two would clash once their texts are joined."""

    def ignore_aliases(self, data: Any) -> bool:
        return True


def _plain(value: Any, depth: int) -> Any:
    from ansible.module_utils._internal._datatag import AnsibleTagHelper

    if depth > MAX_DEPTH:
        raise ValueError("nested too deeply")
    if isinstance(value, Mapping):
        return {_plain(key, depth): _plain(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple | set):
        return [_plain(item, depth + 1) for item in value]
    value = AnsibleTagHelper.as_native_type(value)
    return value if type(value) in SCALARS else str(value)


def _as_yaml(name: Any, value: Any) -> str | None:
    try:
        text: str = yaml.dump(_plain({name: value}, 0), Dumper=_DumperWithoutAnchors, sort_keys=False)
    except (ValueError, TypeError):
        return None
    return text


class OutputSender:
    """Follows the `set_stats` data of one run."""

    def __init__(self, course: Course, channel: Channel) -> None:
        self._course, self._channel = course, channel
        self._has_changed = False
        self._pause_until = -math.inf
        self._latest_task: str | None = None
        for method in ("set_custom_stats", "update_custom_stats"):

            @around(type(course.manager._stats), method)
            def _(change: Wrapper, *args: Any, **kwargs: Any) -> None:
                change(*args, **kwargs)
                self._has_changed = True

    def after_results(self) -> None:
        if self._has_changed and now() >= self._pause_until:
            self._send()

    def before_task(self, task: Any) -> None:
        if self._has_changed and task._uuid != self._latest_task:
            self._send()
        self._latest_task = task._uuid

    def close(self) -> None:
        survey = self._course.survey
        tasks = (task for play in survey.plays for task in survey.tasks(play))
        # Hosts that an earlier run has finished may have set outputs, which are lost with that run's records.
        if self._course.handover.forgotten and any(action_of(task) == "set_stats" for task in tasks):
            self._channel.send(Note(outputs=OutputsNote(text=None, cut=[], not_aggregated=[], no_log=[])))
        elif self._has_changed:
            self._send()

    def _send(self) -> None:
        course, began, self._has_changed = self._course, now(), False
        if not (values := course.manager._stats.custom.get("_run")):
            return
        texts = {name: _as_yaml(name, value) for name, value in values.items()}
        sizes = {name: len(text) if text else MAX_CHARS + 1 for name, text in texts.items()}
        cut = set(too_large_to_keep(sizes, MAX_CHARS))
        kept = "".join(text for name, text in texts.items() if text and name not in cut)
        note = OutputsNote(
            text=None if course.handover.forgotten else kept or "{}",
            cut=sorted(map(str, cut)),
            not_aggregated=[str(name) for name in values if name in course.changes.not_aggregated],
            no_log=sorted(course.changes.no_log),
        )
        self._channel.send(Note(outputs=note))
        self._pause_until = began + (now() - began) / SHARE_OF_TIME

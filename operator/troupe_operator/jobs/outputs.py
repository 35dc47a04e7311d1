"""Merges the `set_stats` outputs of a Job's runs (its slices and their attempts) into the outputs of the Job.

Each run stores its outputs twice. The displayed form is JSON with secrets masked, and goes into status. The exact form
is encrypted and keeps secrets and YAML types, and is passed to later Jobs and steps.
"""

import itertools
import json
import sys
from typing import Any, NamedTuple

import yaml

from troupe_core import MASK
from troupe_core.protocol.inputs import ExactOutputs, Inputs
from troupe_core.protocol.link import MAX_OUTPUTS_BYTES, OUTPUTS_CUT
from troupe_core.security.encryption import RunCipher
from troupe_core.values.sizes import json_bytes, too_large_to_keep

MAX_DECRYPTED_BYTES = 2 * 2**20
INT64 = range(-(2**63), 2**63)


class StoredOutputs(NamedTuple):
    """The outputs of one run, as the database stores them."""

    slice: int
    values: dict[str, Any]
    not_aggregated: list[str]
    """The names that were set with `aggregate: false`. They replace an earlier value instead of adding to it."""
    cut: list[str]
    """The names of the outputs that were too large to store."""
    is_retried: bool
    """Whether a later attempt followed. This run's outputs then count only where no later attempt set them."""


class JobOutputs(NamedTuple):
    """A Job's exact outputs."""

    values: dict[str, Any]
    masks: list[str]
    """The secret strings within the values. A Job that gets the values must mask these in its own output."""
    cut: set[str]
    """The names of the outputs that were too large to keep."""
    shown: dict[str, Any]
    """The same outputs in their displayed form."""


def _parse_run(text: str) -> tuple[StoredOutputs, dict[str, Any]]:
    number, is_retried, run = json.loads(text)
    return StoredOutputs(number, run["values"], run["not_aggregated"], run.get("cut", []), is_retried), run


def _combine_runs(runs: list[StoredOutputs]) -> tuple[dict[str, Any], set[str]]:
    """Returns the merged values, and the names that were too large. Raises OverflowError if a sum overflows a float."""
    total: dict[str, Any] = {}
    cut: set[str] = set()
    for _, of_slice in itertools.groupby(runs, lambda run: run.slice):
        attempts = list(of_slice)
        for index, run in enumerate(attempts):
            later = attempts[index + 1 :] if run.is_retried else []
            set_again = {name for one in later for name in (*one.values, *one.cut)}
            own = {name: value for name, value in run.values.items() if name not in set_again}
            total, cut = _merge(total, own, run.not_aggregated), cut | set(run.cut) - set_again
    return {name: value for name, value in total.items() if name not in cut}, cut


def _combine_for_display(runs: list[StoredOutputs]) -> tuple[dict[str, Any], set[str]] | None:
    """Like `_combine_runs`, but within the size limit. Returns None if not even the names of all outputs are known."""
    try:
        values, cut = _combine_runs(runs)
        sizes = {name: json_bytes({name: value}) for name, value in values.items()}
    except (OverflowError, ValueError):
        return None
    cut.update(too_large_to_keep(sizes, MAX_OUTPUTS_BYTES))
    return None if OUTPUTS_CUT.keys() & values else ({name: values[name] for name in values if name not in cut}, cut)


def merge_for_display(runs: list[str] | None) -> dict[str, Any] | None:
    """Returns the Job's outputs in their displayed form, or None if any of them is too large."""
    found = None if runs is None else _combine_for_display([_parse_run(text)[0] for text in runs])
    return found[0] if found and not found[1] else None


def for_status(value: Any) -> Any:
    """Returns the value with each integer that the API server would round or refuse turned into text."""
    if isinstance(value, dict):
        return {key: for_status(item) for key, item in value.items()}
    if isinstance(value, list):
        return [for_status(item) for item in value]
    fits = type(value) is not int or value in INT64 or (abs(value) < sys.float_info.max and float(value) == value)
    return value if fits else str(value)


def merge_exact(runs: list[str], cipher: RunCipher) -> JobOutputs | None:
    """Decrypts and merges the Job's exact outputs. Returns None if they cannot be recovered."""
    stored = [_parse_run(text) for text in runs]
    if (shown := _combine_for_display([run for run, _ in stored])) is None:
        return None
    exact_runs: list[StoredOutputs] = []
    masks: list[str] = []
    for run, fields in stored:
        if fields.get("exact"):
            try:
                decrypted = ExactOutputs.model_validate_json(
                    cipher.decrypt(fields["exact"], MAX_DECRYPTED_BYTES) or b""
                )
                run, masks = run._replace(values=decrypted.values()), masks + decrypted.masks
            except (ValueError, TypeError, yaml.YAMLError):
                return None
        elif "exact" not in fields and MASK in json.dumps(run.values):  # Early releases stored only the displayed form.
            return None
        exact_runs.append(run)
    values, cut = _combine_runs(exact_runs)[0], shown[1]
    return JobOutputs({name: value for name, value in values.items() if name not in cut}, masks, cut, shown[0])


def as_inputs(values: dict[str, Any], masks: list[str]) -> Inputs:
    """Wraps outputs as the inputs of a later Job: as plain JSON if that loses nothing, and otherwise as YAML."""
    try:
        if not masks and json.loads(json.dumps(values, allow_nan=False)) == values:
            return Inputs(inherited_vars=values)
    except (TypeError, ValueError):
        pass
    text = yaml.dump(values, Dumper=yaml.CSafeDumper, sort_keys=False)
    return Inputs(inherited=ExactOutputs(text=text, masks=sorted(set(masks))))


def _merge(earlier: dict[str, Any], later: dict[str, Any], not_aggregated: list[str]) -> dict[str, Any]:
    added = {name: _aggregate(earlier[name], later[name]) for name in later.keys() & earlier.keys() - {*not_aggregated}}
    return earlier | later | added


def _aggregate(earlier: Any, later: Any) -> Any:
    """Combines the values of two slices in the way that `set_stats` aggregates those of two hosts."""
    if not isinstance(later, type(earlier)):
        return earlier
    is_addable = isinstance(later, int | float | str | bytes | list)
    return earlier + later if is_addable else _merge_recursively(earlier, later)


def _merge_recursively(earlier: Any, later: Any) -> Any:
    if isinstance(earlier, dict) and isinstance(later, dict):
        return earlier | {key: _merge_recursively(earlier.get(key), value) for key, value in later.items()}
    return later

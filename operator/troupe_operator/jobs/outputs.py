"""A Job's outputs, from those of its runs: as status shows them, and exactly."""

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

MAX_OPENED_BYTES = 2 * 2**20
INT64 = range(-(2**63), 2**63)


class StoredOutputs(NamedTuple):
    """The outputs of one run."""

    slice: int
    values: dict[str, Any]
    not_aggregated: list[str]
    cut: list[str]
    is_retried: bool
    """Its outputs only stand in for those that no later attempt got as far as setting."""


class Exact(NamedTuple):
    """A Job's true outputs."""

    values: dict[str, Any]
    masks: list[str]
    """The parts of them that were masked where they were shown."""
    cut: set[str]
    """The names of those that were too large to keep."""
    shown: dict[str, Any]


def _stored(text: str) -> tuple[StoredOutputs, dict[str, Any]]:
    number, is_retried, run = json.loads(text)
    return StoredOutputs(number, run["values"], run["not_aggregated"], run.get("cut", []), is_retried), run


def _combined(runs: list[StoredOutputs]) -> tuple[dict[str, Any], set[str]]:
    """The values and the names that are cut. It raises OverflowError if a sum is past what a float holds."""
    total: dict[str, Any] = {}
    cut: set[str] = set()
    for _, of_slice in itertools.groupby(runs, lambda run: run.slice):
        attempts = list(of_slice)
        for place, run in enumerate(attempts):
            later = attempts[place + 1 :] if run.is_retried else []
            set_again = {name for one in later for name in (*one.values, *one.cut)}
            own = {name: value for name, value in run.values.items() if name not in set_again}
            total, cut = _after(total, own, run.not_aggregated), cut | set(run.cut) - set_again
    return {name: value for name, value in total.items() if name not in cut}, cut


def _shown(runs: list[StoredOutputs]) -> tuple[dict[str, Any], set[str]] | None:
    """None if not even the names of all outputs are known."""
    try:
        values, cut = _combined(runs)
        sizes = {name: json_bytes({name: value}) for name, value in values.items()}
    except (OverflowError, ValueError):
        return None
    cut.update(too_large_to_keep(sizes, MAX_OUTPUTS_BYTES))
    return None if OUTPUTS_CUT.keys() & values else ({name: values[name] for name in values if name not in cut}, cut)


def merged(runs: list[str] | None) -> dict[str, Any] | None:
    """With masks. None if any of them is too large."""
    found = None if runs is None else _shown([_stored(text)[0] for text in runs])
    return found[0] if found and not found[1] else None


def for_status(value: Any) -> Any:
    """An integer that the API server would round, or refuse, is shown as text."""
    if isinstance(value, dict):
        return {key: for_status(item) for key, item in value.items()}
    if isinstance(value, list):
        return [for_status(item) for item in value]
    fits = type(value) is not int or value in INT64 or (abs(value) < sys.float_info.max and float(value) == value)
    return value if fits else str(value)


def exact(runs: list[str], cipher: RunCipher) -> Exact | None:
    """None if the true values are not to be had."""
    stored = [_stored(text) for text in runs]
    if (shown := _shown([run for run, _ in stored])) is None:
        return None
    true_runs: list[StoredOutputs] = []
    masks: list[str] = []
    for run, fields in stored:
        if fields.get("exact"):
            try:
                opened = ExactOutputs.model_validate_json(cipher.decrypt(fields["exact"], MAX_OPENED_BYTES) or b"")
                run, masks = run._replace(values=opened.values()), masks + opened.masks
            except (ValueError, TypeError, yaml.YAMLError):
                return None
        elif "exact" not in fields and MASK in json.dumps(run.values):  # Protocol 1 kept only what it showed.
            return None
        true_runs.append(run)
    values, cut = _combined(true_runs)[0], shown[1]
    return Exact({name: value for name, value in values.items() if name not in cut}, masks, cut, shown[0])


def as_inputs(values: dict[str, Any], masks: list[str]) -> Inputs:
    try:
        if not masks and json.loads(json.dumps(values, allow_nan=False)) == values:
            return Inputs(inherited_vars=values)
    except (TypeError, ValueError):
        pass
    text = yaml.dump(values, Dumper=yaml.CSafeDumper, sort_keys=False)
    return Inputs(inherited=ExactOutputs(text=text, masks=sorted(set(masks))))


def _after(earlier: dict[str, Any], later: dict[str, Any], not_aggregated: list[str]) -> dict[str, Any]:
    added = {name: _added(earlier[name], later[name]) for name in later.keys() & earlier.keys() - {*not_aggregated}}
    return earlier | later | added


def _added(earlier: Any, later: Any) -> Any:
    """Over slices, as set_stats does over hosts."""
    if not isinstance(later, type(earlier)):
        return earlier
    return earlier + later if isinstance(later, int | float | str | bytes | list) else _overlaid(earlier, later)


def _overlaid(earlier: Any, later: Any) -> Any:
    if isinstance(earlier, dict) and isinstance(later, dict):
        return earlier | {key: _overlaid(earlier.get(key), value) for key, value in later.items()}
    return later

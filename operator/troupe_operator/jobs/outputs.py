"""A Job's outputs, from those of its runs: as status shows them, and exactly."""

import json
import sys
from typing import Any

import yaml

from troupe_core import MASK
from troupe_core.protocol.inputs import ExactOutputs, Inputs
from troupe_core.protocol.link import MAX_OUTPUTS_BYTES, OUTPUTS_CUT
from troupe_core.security.sealing import RunSeal

MAX_OPENED_BYTES = 2 * 2**20
INT64 = range(-(2**63), 2**63)


def merged(runs: list[str] | None) -> dict[str, Any] | None:
    """With masks. None if they are too large."""
    total: dict[str, Any] = {}
    if runs is None:
        return None
    for run in map(json.loads, runs):
        try:
            total = _after(total, run["values"], run["not_aggregated"])
            if run["values"] == OUTPUTS_CUT or len(json.dumps(total, allow_nan=False)) > MAX_OUTPUTS_BYTES:
                return None
        except (OverflowError, ValueError):  # A sum is past what a float holds.
            return None
    return total


def for_status(value: Any) -> Any:
    """An integer that the API server would round, or refuse, is shown as text."""
    if isinstance(value, dict):
        return {key: for_status(item) for key, item in value.items()}
    if isinstance(value, list):
        return [for_status(item) for item in value]
    fits = type(value) is not int or value in INT64 or (abs(value) < sys.float_info.max and float(value) == value)
    return value if fits else str(value)


def exact(runs: list[str], seal: RunSeal) -> tuple[dict[str, Any], list[str]] | None:
    """The true values, and the parts of them that were masked. None if those are not to be had."""
    total: dict[str, Any] = {}
    masks: list[str] = []
    for run in map(json.loads, runs):
        values = run["values"]
        if run.get("exact"):
            try:
                opened = ExactOutputs.model_validate_json(seal.open(run["exact"], MAX_OPENED_BYTES) or b"")
                values, masks = opened.values(), masks + opened.masks
            except (ValueError, TypeError, yaml.YAMLError):
                return None
        elif "exact" not in run and MASK in json.dumps(values):  # Protocol 1 kept only what it showed.
            return None
        total = _after(total, values, [name for name in run["not_aggregated"] if name in values])
    return total, masks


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

"""Prepares a run's outputs, its `set_stats` data, for storing in two forms.

The form for the Job's status has secrets masked and only JSON's types. If that differs from the real values, an
encrypted exact copy is kept as well, for the Jobs that depend on this one.
"""

import json
import math
from typing import Any

import yaml

from troupe_core import MASK, MAX_NAME_CHARS
from troupe_core.protocol.inputs import ExactOutputs
from troupe_core.protocol.link import MAX_CUT_OUTPUTS, MAX_OUTPUTS_BYTES, OUTPUTS_CUT, RunOutputs
from troupe_core.security.encryption import RunCipher
from troupe_core.values.nesting import load_yaml
from troupe_core.values.sizes import json_bytes, too_large_to_keep
from troupe_engine.masking import Masker, is_maskable, leaves
from troupe_engine.protocol import OutputsUpdate


def _to_text(value: Any) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def _to_masked_json(value: Any, masker: Masker, masks: set[str]) -> Any:
    """Returns the value as status shows it, and adds the secrets that it contains to `masks`."""
    if isinstance(value, dict):
        keys = (key if isinstance(key, str) else json.dumps(key, default=str).strip('"') for key in value)
        return {
            _to_masked_json(key, masker, masks): _to_masked_json(item, masker, masks)
            for key, item in zip(keys, value.values(), strict=True)
        }
    if isinstance(value, list):
        return [_to_masked_json(item, masker, masks) for item in value]
    text = _to_text(value)
    masks.update(found := [text[start:end] for start, end in masker.spans(text)])
    if value is None or isinstance(value, int) or (isinstance(value, float) and math.isfinite(value)):
        return MASK if found else value
    return masker.text(text)


def prepare_outputs(update: OutputsUpdate, masker: Masker, cipher: RunCipher) -> RunOutputs:
    """Past the size limit, the largest outputs are dropped and only their names are kept."""
    if update["text"] is None:
        return RunOutputs(outputs=OUTPUTS_CUT)
    values, masks = load_yaml(update["text"]), set[str]()
    entries = {}
    for name, value in values.items():
        is_hidden = str(name) in update["no_log"]
        entries[name] = _to_masked_json({name: value}, masker, masks)
        if is_hidden:  # The task had `no_log`, so a Job that gets these values must mask them too.
            entries[name] = dict.fromkeys(entries[name], MASK)
            masks.update(filter(is_maskable, map(_to_text, leaves(value))))
    dropped = too_large_to_keep({name: json_bytes(entry) for name, entry in entries.items()}, MAX_OUTPUTS_BYTES)
    cut = [masker.text(str(name)) for name in (*update["cut"], *dropped)]
    if len(cut) > MAX_CUT_OUTPUTS or any(len(name) > MAX_NAME_CHARS for name in cut):
        return RunOutputs(outputs=OUTPUTS_CUT)
    for name in dropped:
        del values[name], entries[name]
    shown = {name: value for entry in entries.values() for name, value in entry.items()}
    exact = None
    if shown != values:
        text = yaml.dump(values, Dumper=yaml.CSafeDumper, sort_keys=False) if dropped else update["text"]
        exact = cipher.encrypt(ExactOutputs(text=text, masks=sorted(masks)).model_dump_json().encode())
    not_aggregated = [masker.text(name) for name in update["not_aggregated"]]
    return RunOutputs(outputs=shown, exact_outputs=exact, not_aggregated=not_aggregated, cut_outputs=cut)

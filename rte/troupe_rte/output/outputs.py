"""A run's set_stats data: masked and in JSON's types to be shown, and exact for the Jobs that depend on it."""

import json
import math
from typing import Any

from troupe_core import MASK
from troupe_core.protocol.inputs import ExactOutputs
from troupe_core.protocol.link import MAX_OUTPUTS_BYTES, OUTPUTS_CUT, Outcome
from troupe_core.security.sealing import RunSeal
from troupe_core.values.nesting import load_yaml
from troupe_rte.engine.masking import Masker
from troupe_rte.engine.protocol import Report


def _shown(value: Any, masker: Masker, masks: set[str]) -> Any:
    if isinstance(value, dict):
        keys = (key if isinstance(key, str) else json.dumps(key, default=str).strip('"') for key in value)
        return {
            _shown(key, masker, masks): _shown(item, masker, masks)
            for key, item in zip(keys, value.values(), strict=True)
        }
    if isinstance(value, list):
        return [_shown(item, masker, masks) for item in value]
    text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
    masks.update(found := [text[start:end] for start, end in masker.spans(text)])
    if value is None or isinstance(value, int) or (isinstance(value, float) and math.isfinite(value)):
        return MASK if found else value
    return masker.text(text)


def add_to(outcome: Outcome, report: Report, masker: Masker, seal: RunSeal) -> None:
    if "outputs" not in report:
        return
    outcome.outputs = OUTPUTS_CUT
    if (text := report["outputs"]) is None:
        return
    values, masks = load_yaml(text), set[str]()
    if len(json.dumps(shown := _shown(values, masker, masks))) <= MAX_OUTPUTS_BYTES:
        hidden = _shown(dict.fromkeys(name for name in values if str(name) in report.get("no_log", [])), masker, masks)
        outcome.outputs = shown = shown | dict.fromkeys(hidden, MASK)
        outcome.not_aggregated = [masker.text(name) for name in report.get("not_aggregated", [])]
        if shown != values:
            outcome.exact_outputs = seal.close(ExactOutputs(text=text, masks=sorted(masks)).model_dump_json().encode())

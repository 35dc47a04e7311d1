"""Loads advice.yaml, which says for each `status.reason` what it means and what the user can do about it."""

from pathlib import Path
from typing import NamedTuple

import yaml

from troupe_core.api.states import Reason


class Advice(NamedTuple):
    meaning: str
    action: str
    details: str = ""
    """The place in the manual that says more, relative to docs/reference/."""
    launch_action: str = ""
    """What to do for a Launch or one of its Jobs, if that differs from `action`."""


_SECTIONS = yaml.load(Path(__file__).with_suffix(".yaml").read_bytes(), yaml.CSafeLoader)
ADVICE_BY_SECTION = {
    heading: {Reason(reason): Advice(**texts) for reason, texts in section.items()}
    for heading, section in _SECTIONS.items()
}
ADVICE: dict[str, Advice] = {
    reason: advice for section in ADVICE_BY_SECTION.values() for reason, advice in section.items()
}

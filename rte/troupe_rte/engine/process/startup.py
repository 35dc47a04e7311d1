"""Checks the installed Ansible against what the engine knows of it, and warms the server up."""

import importlib
import sys

from troupe_rte.engine.forking import in_child
from troupe_rte.engine.patches.signatures import REQUIRED, changes
from troupe_rte.engine.speedups import catalogue
from troupe_rte.engine.speedups.catalogue import SPEEDUPS
from troupe_rte.engine.speedups.rehearsal import Findings, rehearse


class UnfitAnsibleError(Exception):
    """Results could be wrong with it."""


def _examine(*, wants_speedups: bool) -> tuple[list[str], dict[str, list[str]], Findings | None]:
    """The rehearsal comes first, since it must see Ansible being imported."""
    importlib.import_module("ansible._internal")
    findings = None
    try:
        if wants_speedups:
            findings = rehearse(with_payloads=lambda: not changes(SPEEDUPS["payloads"].wraps))
    except Exception as error:
        print(f"going without speed-ups, since their rehearsal failed: {error!r}", file=sys.stderr)
    return changes(REQUIRED), {name: changes(one.wraps) for name, one in SPEEDUPS.items()}, findings


def prepare(*, wants_speedups: bool) -> list[str]:
    """Returns the speed-ups that are in use."""
    unfit, changed, findings = in_child(lambda: _examine(wants_speedups=wants_speedups))
    if unfit:
        cause = "results depend on parts of Ansible that differ in this ansible-core"
        raise UnfitAnsibleError(f"{cause}, so install a version that Troupe allows: {'; '.join(unfit)}")
    if findings is None:
        return []
    for name in filter(changed.get, changed):
        print(f"going without the speed-up '{name}': {'; '.join(changed[name])}", file=sys.stderr)
    catalogue.warm_up(usable := [name for name in changed if not changed[name]], findings)
    return usable

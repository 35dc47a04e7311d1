"""Prepares the warm server, the process from which every run is forked.

It checks that the installed ansible-core has the internals that Troupe patches, and preloads what the usable speed-ups
(optional patches) need.
"""

import importlib
import sys

from troupe_engine.child_call import call_in_child
from troupe_engine.patches.signatures import REQUIRED, find_mismatches
from troupe_engine.speedups import registry
from troupe_engine.speedups.registry import SPEEDUPS
from troupe_engine.speedups.trial_run import TrialFindings, run_trial


class UnsupportedAnsibleError(Exception):
    """The installed ansible-core differs in a method that Troupe must patch, so results could be wrong."""


def _inspect_ansible(*, wants_speedups: bool) -> tuple[list[str], dict[str, list[str]], TrialFindings | None]:
    """Returns the mismatches in required methods, those of each speed-up, and what a trial run has loaded.

    The trial run comes before the checks, because they import Ansible and it must observe those imports.
    """
    importlib.import_module("ansible._internal")
    findings = None
    try:
        if wants_speedups:
            findings = run_trial(with_payloads=lambda: not find_mismatches(SPEEDUPS["payloads"].wraps))
    except Exception as error:
        print(f"going without speed-ups, since a trial run of Ansible failed: {error!r}", file=sys.stderr)
    return find_mismatches(REQUIRED), {name: find_mismatches(one.wraps) for name, one in SPEEDUPS.items()}, findings


def prepare(*, wants_speedups: bool) -> list[str]:
    """Returns the names of the speed-ups in use."""
    mismatches, speedup_mismatches, findings = call_in_child(lambda: _inspect_ansible(wants_speedups=wants_speedups))
    if mismatches:
        cause = "results depend on parts of Ansible that differ in this ansible-core"
        raise UnsupportedAnsibleError(f"{cause}, so install a version that Troupe allows: {'; '.join(mismatches)}")
    if findings is None:
        return []
    for name in filter(speedup_mismatches.get, speedup_mismatches):
        print(f"going without the speed-up '{name}': {'; '.join(speedup_mismatches[name])}", file=sys.stderr)
    registry.warm_up(usable := [name for name in speedup_mismatches if not speedup_mismatches[name]], findings)
    return usable

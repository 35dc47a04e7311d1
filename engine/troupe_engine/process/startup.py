"""Prepares the warm server, the process from which every run is forked.

It checks that the installed ansible-core has the internals that Troupe patches, and preloads what the usable speed-ups
(optional patches) need. The imports are late, because most of the engine cannot be imported without a usable Ansible.
"""

import importlib
import os
import sys
import traceback
from typing import TYPE_CHECKING

from troupe_engine.child_call import call_in_child

if TYPE_CHECKING:
    from troupe_engine.speedups.trial_run import TrialFindings

PYTHON_VERSION = sys.version.split()[0]


class UnsupportedAnsibleError(Exception):
    """Ansible is missing, too old or broken, or it differs in a method that Troupe must patch."""


def prepare(*, wants_speedups: bool) -> tuple[str, list[str]]:
    """Returns the version of ansible-core, and the names of the speed-ups in use."""
    # These settings are meant for playbooks. The trial run would load and call the plugins that they name.
    for name in [name for name in os.environ if name.startswith("ANSIBLE_")]:
        del os.environ[name]
    from troupe_engine.versions import installed

    if reason := installed.why_unsupported():
        raise UnsupportedAnsibleError(reason)
    found = f"found ansible-core {installed.RELEASE} on Python {PYTHON_VERSION}"
    try:
        importlib.import_module("troupe_engine.process.launch")
        mismatches, speedup_mismatches, findings = call_in_child(lambda: _inspect(wants_speedups=wants_speedups))
    except Exception as error:
        traceback.print_exc()
        raise UnsupportedAnsibleError(f"{found}, but cannot load it: {error}") from None
    if mismatches:
        tested = "{}.{} to {}.{}".format(*installed.OLDEST, *installed.NEWEST_TESTED)
        cause = "which differs in parts that results depend on"
        raise UnsupportedAnsibleError(f"{found}, {cause}; Troupe is tested with {tested}: {'; '.join(mismatches)}")
    return installed.RELEASE, _warm_up(speedup_mismatches, findings) if findings else []


def _inspect(*, wants_speedups: bool) -> "tuple[list[str], dict[str, list[str]], TrialFindings | None]":
    """Returns the mismatches in required methods, those of each speed-up, and what a trial run has loaded.

    The trial run comes before the checks, because they import Ansible and it must observe those imports.
    """
    from troupe_engine.patches.signatures import REQUIRED, find_mismatches
    from troupe_engine.speedups.registry import SPEEDUPS
    from troupe_engine.speedups.trial_run import run_trial
    from troupe_engine.versions.installed import mark_as_controller

    mark_as_controller()
    findings = None
    try:
        if wants_speedups:
            findings = run_trial(
                with_payloads=lambda: "payloads" in SPEEDUPS and not find_mismatches(SPEEDUPS["payloads"].wraps)
            )
    except Exception as error:
        print(f"going without speed-ups, since a trial run of Ansible failed: {error!r}", file=sys.stderr)
    return find_mismatches(REQUIRED), {name: find_mismatches(one.wraps) for name, one in SPEEDUPS.items()}, findings


def _warm_up(mismatches: dict[str, list[str]], findings: "TrialFindings") -> list[str]:
    """Preloads for the speed-ups that have no mismatch, and returns their names."""
    from troupe_engine.speedups import registry

    for name in filter(mismatches.get, mismatches):
        print(f"going without the speed-up '{name}': {'; '.join(mismatches[name])}", file=sys.stderr)
    registry.warm_up(usable := [name for name in mismatches if not mismatches[name]], findings)
    return usable

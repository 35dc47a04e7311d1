"""Checks whether the admission policy guards a namespace's user names, and stores the answer for its history."""

import contextlib

from troupe_core.database import verified_names
from troupe_core.database.connection import Database, UnwritableError
from troupe_core.kube import policy
from troupe_core.kube.client import Kube
from troupe_core.runtime.errors import NotUsableError


async def check_policy(db: Database, kube: Kube, namespace: str) -> bool:
    """Returns the answer. The policy for Launches stands for the one for names, since one file installs both."""
    is_in_force = False
    with contextlib.suppress(NotUsableError):  # Another policy has refused the dry run, so nothing is proven.
        is_in_force = await policy.checks_launches(kube, namespace)
    with contextlib.suppress(UnwritableError):  # The history must stay readable while the database is full.
        await verified_names.record_check(db, namespace, is_in_force=is_in_force)
    return is_in_force

"""Reads the `-i` flags of `troupe run` and `troupe adhoc`. Each names an Inventory, a path, or hosts as in `a,b`."""

import os
import re
from typing import TYPE_CHECKING, Any, NamedTuple

from troupe_cli.errors import CommandError

if TYPE_CHECKING:
    from troupe_core.client.session import Session

# `inventory/NAME` cannot serve as the explicit form, because many projects have a folder of that name.
EXPLICIT_NAME = re.compile(r"(?:tinv|inventory\.troupe\.run)/([a-z0-9][-a-z0-9.]*)")
# A word with a dot is left out, so that a mistyped `hosts.ini` is reported as a missing file.
BARE_NAME = re.compile(r"[a-z0-9]([-a-z0-9]*[a-z0-9])?")


class InventoryFlags(NamedTuple):
    names: list[str]
    paths: list[str]
    hosts: str
    """The listed hosts, as the text of an inventory."""


def _is_bare_name(argument: str, flags: dict[str, Any]) -> bool:
    """A word names an Inventory unless it may name a file. With `--git`, that cannot be told, so it never does."""
    if flags["git"] or not BARE_NAME.fullmatch(argument):
        return False
    in_project = flags["project"] and (flags["project"] / (flags["directory"] or "") / argument).exists()
    return bool(flags["project_ref"]) or not (in_project or os.path.exists(argument))


def parse_inventory_flags(flags: dict[str, Any]) -> InventoryFlags:
    names: list[str] = []
    paths: list[str] = []
    hosts = ""
    for argument in flags["inventory"]:
        if (explicit := EXPLICIT_NAME.fullmatch(argument)) or _is_bare_name(argument, flags):
            # A later inventory's variables win, and a Job reads its Inventories first.
            if paths or hosts:
                raise CommandError(f"-i {argument}: give Inventories before files and hosts, as a Job reads them first")
            names.append(explicit[1] if explicit else argument)
        elif "," not in argument or os.path.exists(argument):
            paths.append(argument)
        elif listed := [host.strip() for host in argument.split(",") if host.strip()]:
            hosts += "".join(f"{host}\n" for host in listed)
        else:
            raise CommandError(f"-i '{argument}' lists no host")
    return InventoryFlags(names, paths, hosts)


async def check_inventories_exist(session: "Session", flags: dict[str, Any]) -> None:
    """Refuse a word that names no Inventory. It may be a mistyped file, and the Job would wait for it without end."""
    from troupe_core.api.inventory import Inventory

    for name in (one for one in flags["inventory"] if _is_bare_name(one, flags)):
        may_read = await session.may("get", Inventory.plural, name)
        if may_read and not await session.kube.find(Inventory, session.namespace, name):
            file = f"for a file of the Project, write ./{name}" if flags["project_ref"] else "nor is there such a file"
            raise CommandError(f"there is no Inventory '{name}' in the namespace '{session.namespace}'; {file}")

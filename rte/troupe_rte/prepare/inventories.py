"""Finds the files that Ansible reads as a Job's inventory: those of its Inventories, and then its own."""

from pathlib import Path

from troupe_core.api.job_spec import JobSpec
from troupe_core.api.sources import JobInventory, ResolvedInventory
from troupe_core.api.states import Reason
from troupe_core.runtime.errors import PermanentError
from troupe_engine.protocol import CredentialEntry, InventoryOptions
from troupe_rte.prepare.checkouts import Checkout
from troupe_rte.prepare.credentials import Credentials
from troupe_rte.prepare.errors import SourceError
from troupe_rte.prepare.layout import BOM
from troupe_rte.prepare.sources import is_within, require_inside_project, write_config_map
from troupe_rte.prepare.workspace import Workspace

# The name has no extension, so that Ansible tries both its YAML and its INI reader.
INLINE_INVENTORY = "inline-inventory"
FILES_PREFIX = "$(TROUPE_FILES)/"


def own_paths(space: Workspace, spec: JobSpec) -> list[Path]:
    """Returns the paths for the Job's own `inventory.paths` and `inventory.inline`."""
    return _find_paths(space, spec.inventory, INLINE_INVENTORY, spec) if spec.inventory else []


def describe(checkout: Checkout, spec: JobSpec, credentials: Credentials) -> InventoryOptions:
    """Writes an Inventory's ConfigMap and inline text to disk, and returns what the engine must know of it."""
    space, inventory, paths = checkout.space, checkout.inventory, []
    assert inventory
    with checkout.named_in_errors():
        if inventory.config_map_ref:
            # No Inventory's name has an underscore, so this is not the folder of another one.
            paths.append(folder := space.root / "inventories" / f"{inventory.name}_config_map")
            folder.mkdir(parents=True)
            write_config_map(space, folder, checkout.assignment.inputs.config_maps[inventory.config_map_ref.name])
        paths += _find_paths(space, inventory, f"{INLINE_INVENTORY}-{inventory.name}", spec)
    return InventoryOptions(
        name=inventory.name,
        sources=[*map(str, paths)],
        env=checkout.env,
        limit=inventory.limit,
        plugin_folders=[str(folder) for folder in (checkout.requirements, space.directory) if folder],
        credentials=[
            CredentialEntry(hosts=one.hosts, login=credentials.login(one)) for one in inventory.credentials or []
        ],
    )


def _find_paths(
    space: Workspace, inventory: JobInventory | ResolvedInventory, inline_name: str, spec: JobSpec
) -> list[Path]:
    paths = []
    for name in inventory.paths or []:
        if name.startswith(FILES_PREFIX):
            paths.append(_find_in_files(space, name))
            continue
        paths.append(require_inside_project(space, space.directory / name, "the inventory"))
        if not paths[-1].exists() and not spec.allow_no_hosts:
            raise PermanentError(Reason.INVENTORY_ERROR, f"the source has no inventory '{name}'")
    if inventory.inline is not None:
        paths.append(space.write(space.directory / inline_name, inventory.inline.removeprefix(BOM)))
    return paths


def _find_in_files(space: Workspace, name: str) -> Path:
    """Returns a file or folder of `filesFrom`. Scripts in it become executable, as those in a ConfigMap source do."""
    if not is_within(path := space.root / "files" / name.removeprefix(FILES_PREFIX), space.root / "files"):
        raise SourceError(f"the inventory '{name}' leaves the folder of filesFrom")
    if not path.exists():
        raise PermanentError(Reason.INVENTORY_ERROR, f"filesFrom has no file '{name.removeprefix(FILES_PREFIX)}'")
    for file in (path, *path.rglob("*")):
        if file.is_file() and file.read_bytes().startswith(b"#!"):
            file.chmod(0o700)
    return path

"""Loads a playbook and an inventory with Ansible's own classes in the test's process, without running anything."""

import functools
import json
from types import SimpleNamespace

from tests.support.generated import INVENTORY
from tests.support.remotes import write_files
from troupe_engine.playbook.outline import PlaybookOutline


@functools.cache
def _init_ansible():
    from ansible.plugins.loader import init_plugin_loader

    init_plugin_loader()


def load_outline(folder, *plays, files=None):
    """The inventory has the hosts a, b and c in the group `web`, and c and d in `db`."""
    from ansible.inventory.manager import InventoryManager
    from ansible.parsing.dataloader import DataLoader
    from ansible.playbook import Playbook
    from ansible.vars.manager import VariableManager

    _init_ansible()
    write_files(folder, {"site.yml": json.dumps(plays), "hosts": INVENTORY} | (files or {}))
    loader = DataLoader()
    loader.set_basedir(str(folder))
    inventory = InventoryManager(loader, [str(folder / "hosts")])
    variables = VariableManager(loader, inventory)
    playbook = Playbook.load(str(folder / "site.yml"), variable_manager=variables, loader=loader)
    executor = SimpleNamespace(_inventory=inventory, _variable_manager=variables, _loader=loader, _tqm=None)
    return PlaybookOutline(playbook.get_plays(), executor)


def task(name, message="", **keywords):
    """Returns a task that stands for any module with real effects."""
    return {"name": name, "ping": {"data": message}, **keywords}

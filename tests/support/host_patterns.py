"""Generates host patterns, and checks with Ansible's own pattern code that a launcher's pattern only narrows a limit.

Usage: `python -m tests.support.host_patterns SEED CASES`. It patches Ansible, and so needs a process of its own.
"""

import random
import sys
import tempfile

INVENTORY = "alone\n[web]\na\nb\nc\n[db]\nc\nd\n[site:children]\nweb\n"
TERMS = ["all", "*", "web", "db", "site", "ungrouped", "a", "b", "c", "d", "new", "localhost", "127.0.0.1", "nothing"]
TERMS += ["~.*", "~(a|d)", "~[^a]", "~w.b", "[a-d]", "?", "w*", "web[0]", "web[1:]", "all[-1]", "db[0:1]", "all[2-3]"]
TERMS += ["@/etc/hostname", "{{ all }}"]
SEPARATORS = [",", ":", " ", ", ", " : ", ",,", "\n", "\t", ";"]


def generate(chance):
    terms = [chance.choice(["", "", "", "", "&", "!"]) + chance.choice(TERMS) for _ in range(chance.randint(1, 4))]
    return "".join(term + chance.choice(SEPARATORS) for term in terms[:-1]) + terms[-1] + chance.choice(["", "", ","])


def check(seed, cases):
    """Returns the number of cases in which the launcher's pattern has left some of the limit's hosts, but not all."""
    from ansible import constants
    from ansible.errors import AnsibleError
    from ansible.inventory.manager import InventoryManager, split_host_pattern
    from ansible.parsing.dataloader import DataLoader
    from ansible.plugins.loader import init_plugin_loader

    from troupe_engine.results.host_filter import HostFilter

    init_plugin_loader()
    constants.HOST_PATTERN_MISMATCH, constants.INVENTORY_ENABLED = "ignore", ["ini"]
    with tempfile.NamedTemporaryFile("w", buffering=1) as file:
        file.write(INVENTORY)
        ours, plain = (InventoryManager(DataLoader(), [file.name]) for _ in range(2))
        (host_filter := HostFilter(())).install(ours)
        chance, narrowed = random.Random(seed), 0

        def hosts_of(manager, play, limit):
            manager.clear_caches()
            manager._subset = split_host_pattern(limit)
            return {"localhost" if host.implicit else host.name for host in manager.get_hosts(play)}

        for case in range(cases):
            for manager in (ours, plain):
                if case % 100 == 50:
                    manager.add_host("new", "db")
                    manager.reconcile_inventory()
                elif case % 100 == 0:
                    manager.refresh_inventory()
                manager._inventory.get_host("localhost")
            play, limit, pattern = chance.choice(["all", "all,localhost", "web"]), generate(chance), generate(chance)
            # A pattern that repeats the play's and the limit's terms has the same key in Ansible's cache as they do.
            host_filter.pattern = pattern = f"{play},{limit}" if case % 10 == 0 else pattern
            host_filter.limit = names = set(chance.sample("abcd", 3)) if case % 3 == 0 else set()
            try:
                allowed = {host for host in hosts_of(plain, play, limit) if host in names or not names}
                expected = allowed & hosts_of(plain, play, pattern)
            except AnsibleError:  # Ansible refuses the pattern, so nothing runs.
                continue
            hosts_of(ours, play, limit)
            found = {"localhost" if host.implicit else host.name for host in ours.get_hosts(play)}
            assert found == expected, (play, limit, names, pattern, found)
            narrowed += set() < found < allowed
    return narrowed


if __name__ == "__main__":
    print(check(*map(int, sys.argv[1:])))

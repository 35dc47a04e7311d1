"""Lists the internal methods of Ansible that Troupe must patch, with the parameters that the patches expect.

Ansible's internals can change in any release. The RTE (the program that runs Ansible) compares this list with the
installed ansible-core when it starts, and refuses to run rather than report wrong results.

Parameters are separated by spaces. A final `...` allows further optional parameters, which the patch passes on. `|`
separates alternatives. `versions.signatures` has the methods that differ between versions of ansible-core.
"""

import inspect
import pkgutil

from troupe_engine.versions.signatures import Signatures as Signatures
from troupe_engine.versions.signatures import add_version_signatures

IN_EVERY_VERSION: Signatures = {
    "ansible.cli:CLI": {"get_host_list": "inventory subset ..."},
    "ansible.cli.playbook:PlaybookCLI": {"run": "self"},
    "ansible.context": {"_init_global_context": "cli_args"},
    "ansible.executor.play_iterator:PlayIterator": {
        "__init__": "self inventory play play_context variable_manager all_vars ...",
        "add_notification": "self hostname notification",
    },
    "ansible.executor.playbook_executor:PlaybookExecutor": {"run": "self", "_get_serialized_batches": "self play"},
    "ansible.executor.stats:AggregateStats": {
        "increment": "self what host",
        "set_custom_stats": "self which what host",
        "update_custom_stats": "self which what host",
    },
    "ansible.executor.task_queue_manager:TaskQueueManager": {
        "run": "self play",
        "send_callback": "self method_name args kwargs",
    },
    "ansible.galaxy.collection.concrete_artifact_manager": {"_extract_collection_from_git": "repo_url coll_ver b_path"},
    "ansible.galaxy.dependency_resolution.providers:CollectionDependencyProvider": {
        "find_matches": "self identifier requirements incompatibilities"
    },
    "ansible.galaxy.role:GalaxyRole": {"__init__": "self galaxy api name ...", "install": "self"},
    "ansible.inventory.data:InventoryData": {"add_child": "self group child", "add_host": "self host ..."},
    "ansible.inventory.manager:InventoryManager": {
        "_evaluate_patterns": "self patterns",
        "get_hosts": "self pattern ignore_limits ...",
        "parse_source": "self source ...",
        "parse_sources": "self ...",
        "refresh_inventory": "self",
    },
    "ansible.parsing.vault:VaultLib": {"decrypt_and_get_vault_id": "self vaulttext ..."},
    "ansible.playbook:Playbook": {"load": "file_name ..."},
    "ansible.playbook.handler:Handler": {"is_host_notified": "self host", "notify_host": "self host"},
    "ansible.playbook.play_context:PlayContext": {"set_task_and_variable_override": "self task variables templar"},
    "ansible.playbook.role.requirement": {"scm_archive_resource": "src scm name version ..."},
    "ansible.plugins.action:ActionBase": {
        "_find_needle": "self dirname needle",
        "_get_diff_data": "self destination source task_vars ...",
        "_remote_expand_user": "self path ...",
    },
    "ansible.plugins.connection:ConnectionBase": {"set_options": "self task_keys ..."},
    "ansible.plugins.connection.ssh:Connection": {"_build_command": "self binary subsystem other_args"},
    "ansible.plugins.loader:cache_loader": {"get": "name ..."},
    "ansible.plugins.strategy:StrategyBase": {
        "_execute_meta": "self task play_context iterator target_host",
        "_process_pending_results": "self iterator one_pass max_passes",
        "_queue_task": "self host task task_vars play_context",
        "search_handlers_by_notification": "self notification iterator",
    },
    "ansible.utils.display:Display": {
        "do_var_prompt": "self varname private prompt encrypt confirm salt_size salt default ...",
    },
    "ansible.vars.hostvars:HostVarsVars": {"__iter__": "self"},
    "ansible.vars.manager:VariableManager": {
        "_get_magic_variables": "self play host task include_hostvars ...",
        "clear_facts": "self hostname",
        "set_host_facts": "self host facts",
        "set_host_variable": "self host varname value",
        "set_nonpersistent_facts": "self host facts",
    },
}
REQUIRED = add_version_signatures(IN_EVERY_VERSION)


def find_mismatches(expected: Signatures) -> list[str]:
    """Describes each method that is missing or has other parameters than expected.

    This imports Ansible and thereby reads its configuration, so the warm server, which runs are forked from, may call
    it only in a child process.
    """
    found = []
    for owner, methods in expected.items():
        for name, known in methods.items():
            try:
                actual = inspect.signature(getattr(pkgutil.resolve_name(owner), name))
            except (ImportError, AttributeError, TypeError):
                found.append(f"{owner}.{name} is gone")
                continue
            if not any(_matches(actual, version.split()) for version in known.split("|")):
                found.append(f"{owner}.{name} takes ({' '.join(actual.parameters)}), not ({known})")
    return found


def _matches(actual: inspect.Signature, names: list[str]) -> bool:
    parameters = list(actual.parameters.values())
    if names[-1:] == ["..."]:
        names, further = names[:-1], parameters[len(names) - 1 :]
        if all(one.default is not one.empty or one.kind in (one.VAR_POSITIONAL, one.VAR_KEYWORD) for one in further):
            parameters = parameters[: len(names)]
    return [one.name for one in parameters] == names

"""Lists the methods that Troupe must patch and that are not the same in every version of ansible-core.

`patches.signatures` has the other methods, and explains the format. A version that is newer than any tested must have
the methods of the newest one.
"""

from troupe_engine.versions.installed import VERSION
from troupe_engine.versions.literals import UNSAFE_MARK_SIGNATURES

Signatures = dict[str, dict[str, str]]
"""Maps a `module:Class` or a module to its method names, and each of those to the expected parameters."""

MEMBER_READERS = {"getattr": "self obj attribute", "getitem": "self obj argument"}
BEFORE_2_17: Signatures = {
    "ansible.playbook.role_include:IncludeRole": {"get_block_list": "self ..."},
    "ansible.plugins.strategy:StrategyBase": {"_copy_included_file": "self included_file"},
}
BEFORE_2_19: Signatures = {
    "ansible.errors:AnsibleError": {"_get_error_lines_from_file": "self file_name line_number"},
    "ansible.executor.play_iterator:PlayIterator": {"_get_next_task_from_state": "self state host"},
    "ansible.executor.task_result:TaskResult": {"clean_copy": "self"},
    "ansible.playbook.task:Task": {"evaluate_conditional": "self templar all_vars"},
    "ansible.template:AnsibleContext": {"resolve_or_missing": "self key"},
    "ansible.template:AnsibleEnvironment": MEMBER_READERS,
    "ansible.template:Templar": {"template": "self variable ..."},
    # In 2.16 a decorator hides the parameters of these two.
    "ansible.utils.display:Display": dict.fromkeys(("display", "warning"), "self msg ... | self args kwargs"),
    "ansible.vars.hostvars:HostVarsVars": {"__contains__": "self var", "__getitem__": "self var", "__repr__": "self"},
}
SINCE_2_19: Signatures = {
    "ansible._internal._errors._error_utils:SourceContext": {"from_origin": "origin"},
    "ansible._internal._templating._jinja_bits:AnsibleContext": {"resolve_or_missing": "self key"},
    "ansible._internal._templating._jinja_bits:AnsibleEnvironment": MEMBER_READERS,
    "ansible.executor.task_result:CallbackTaskResult.result": {"func": "self"},
    "ansible.playbook.task:Task": {"_resolve_conditional": "self conditional variables ..."},
    "ansible.utils.display:Display": {"display": "self msg ...", "error_as_warning": "self msg exception ..."},
    "ansible.vars.hostvars:HostVarsVars": {"__contains__": "self item", "__getitem__": "self key"},
}
BEFORE_2_21: Signatures = {
    "ansible.inventory.manager:InventoryManager": {
        "add_dynamic_group": "self host result_item",
        "add_dynamic_host": "self host_info result_item",
    },
}
SINCE_2_21: Signatures = {
    "ansible.inventory.manager:InventoryManager": {
        "add_dynamic_group": "self host_name group_info already_in_cache",
        "add_dynamic_host": "self host_info already_in_cache",
    },
}
SINCE_2_22: Signatures = {
    "ansible.module_utils._internal._secrets:SecretMasker": {"register_secret_texts": "self secrets"},
}


def add_version_signatures(common: Signatures, version: tuple[int, ...] = VERSION) -> Signatures:
    """Returns `common` together with the methods of that version."""
    tables = (
        common,
        {} if version >= (2, 17) else BEFORE_2_17,
        SINCE_2_19 if version >= (2, 19) else BEFORE_2_19,
        {} if version >= (2, 19) else UNSAFE_MARK_SIGNATURES,
        SINCE_2_21 if version >= (2, 21) else BEFORE_2_21,
        SINCE_2_22 if version >= (2, 22) else {},
    )
    joined: Signatures = {}
    for table in tables:
        for owner, methods in table.items():
            joined[owner] = joined.get(owner, {}) | methods
    return joined

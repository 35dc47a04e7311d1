"""The list of speed-ups, which are optional patches that make Ansible faster without changing its results.

A speed-up can act at two times: once in the warm server, the process from which every run is forked, and again in each
run.
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass, field

from troupe_engine.patches.signatures import Signatures
from troupe_engine.speedups import blocking_waits, forkless, host_lists, payloads, preload
from troupe_engine.speedups.trial_run import TrialFindings
from troupe_engine.versions.installed import mark_as_controller
from troupe_engine.versions.preloading import DOCUMENT_SIGNATURES, SUPPORTS_TASK_SPEEDUPS


@dataclass(frozen=True)
class Speedup:
    """One optional patch."""

    wraps: Signatures = field(default_factory=dict)
    """The methods that it relies on. The speed-up is left out if one of them has other parameters."""
    warm: Callable[[TrialFindings], None] = lambda _: None
    """Called once in the warm server, with what a trial run of Ansible has loaded."""
    install: Callable[[], None] = lambda: None
    """Called in each run, after Ansible has read its configuration."""


PROCESS_SPEEDUPS = {
    "modules": Speedup(
        {"importlib.machinery:SourceFileLoader": {"get_code": "self fullname"}}, preload.preload_modules
    ),
    "definitions": Speedup(
        {
            "ansible.config.manager:ConfigManager": {"_read_config_yaml_file": "self yml_file"},
            "ansible.utils.collection_loader._collection_finder": {"_meta_yml_to_dict": "yaml_string_data content_id"},
        },
        lambda _: preload.cache_definitions(),
    ),
    "default templates": Speedup(
        {"ansible.config.manager:NativeEnvironment": {"from_string": "self source ..."}},
        lambda _: preload.cache_default_templates(),
    ),
    "documents": Speedup(DOCUMENT_SIGNATURES, preload.cache_plugin_docs, preload.use_cached_plugin_docs),
    # `engine.process` applies these two itself: "collector" hides long-lived objects from the garbage collector, and
    # "exit" is `fast_exit`.
    "collector": Speedup(),
    "exit": Speedup({"threading": {"_shutdown": ""}}),
}
TASK_SPEEDUPS = {
    "payloads": Speedup(
        {
            "ansible.executor.module_common": {
                "_compile_module_ast": "module_name source_code",
                "recursive_finder": "name module_fqn module_data zf date_time extension_manager",
            },
            "zipfile:ZipFile": {"writestr": "self zinfo_or_arcname data ..."},
        },
        lambda findings: payloads.cache_base(findings.payload_base),
        payloads.install,
    ),
    "blocking waits": Speedup(
        {
            "ansible.executor.task_queue_manager:FinalQueue": {"get": "self"},
            "ansible.plugins.strategy:StrategyBase": {"_queue_task": "self host task task_vars play_context"},
        },
        install=blocking_waits.install,
    ),
    "forkless": Speedup(
        {
            "ansible._internal._templating._jinja_bits:AnsibleEnvironment": {
                "call": "self _AnsibleEnvironment__context _AnsibleEnvironment__obj args kwargs"
            },
            "ansible._internal._templating._jinja_plugins:JinjaPluginIntercept": {"__getitem__": "self key"},
            "ansible.executor.process.worker:WorkerProcess": {"start": "self", "_run": "self"},
            "ansible.executor.task_executor:TaskExecutor": {"_get_action_handler_with_module_context": "self templar"},
            "ansible.plugins.loader:PluginLoader": {
                "get_with_context": "self name args kwargs",
                "_get_paths": "self ...",
            },
            "ansible.plugins.strategy:StrategyBase": {
                "_queue_task": "self host task task_vars play_context",
                "_wait_on_pending_results": "self iterator",
            },
            "ansible.vars.hostvars:HostVars": {"__contains__": "self item", "__getitem__": "self key"},
        },
        lambda findings: forkless.allow_builtin_jinja_plugins(findings.jinja_names),
        forkless.install,
    ),
    "host lists": Speedup(
        {
            "ansible.plugins.strategy:StrategyBase": {"add_tqm_variables": "self vars play"},
            "ansible.vars.manager:VariableManager": {
                "_get_magic_variables": "self play host task include_hostvars _hosts _hosts_all"
            },
        },
        install=host_lists.install,
    ),
}
SPEEDUPS = PROCESS_SPEEDUPS | (TASK_SPEEDUPS if SUPPORTS_TASK_SPEEDUPS else {})


def warm_up(names: list[str], findings: TrialFindings) -> None:
    mark_as_controller()
    for name in names:
        SPEEDUPS[name].warm(findings)
    if "ansible.constants" in sys.modules:
        sys.exit("warming up read Ansible's configuration, which runs would then share")


def install(names: list[str]) -> None:
    for name in names:
        SPEEDUPS[name].install()

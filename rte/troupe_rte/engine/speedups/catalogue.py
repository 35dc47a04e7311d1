"""Each speed-up: what it wraps, what it keeps in the warm server, and what it does in a run."""

import importlib
import sys
from collections.abc import Callable
from dataclasses import dataclass, field

from troupe_rte.engine.patches.signatures import Signatures
from troupe_rte.engine.speedups import forkless, host_lists, payloads, preload, waking
from troupe_rte.engine.speedups.rehearsal import Findings


@dataclass(frozen=True)
class Speedup:
    wraps: Signatures = field(default_factory=dict)
    warm: Callable[[Findings], None] = lambda _: None
    install: Callable[[], None] = lambda: None


SPEEDUPS = {
    "modules": Speedup({"importlib.machinery:SourceFileLoader": {"get_code": "self fullname"}}, preload.keep_modules),
    "definitions": Speedup(
        {
            "ansible.config.manager:ConfigManager": {"_read_config_yaml_file": "self yml_file"},
            "ansible.utils.collection_loader._collection_finder": {"_meta_yml_to_dict": "yaml_string_data content_id"},
        },
        lambda _: preload.keep_definitions(),
    ),
    "default templates": Speedup(
        {"ansible.config.manager:NativeEnvironment": {"from_string": "self source ..."}},
        lambda _: preload.keep_default_templates(),
    ),
    "documents": Speedup({"yaml": {"load": "stream Loader"}}, preload.keep_documents),
    "payloads": Speedup(
        {
            "ansible.executor.module_common": {
                "_compile_module_ast": "module_name source_code",
                "recursive_finder": "name module_fqn module_data zf date_time extension_manager",
            },
            "zipfile": {"_get_compressor": "compress_type compresslevel"},
            "zipfile:ZipFile": {"writestr": "self zinfo_or_arcname data ..."},
        },
        lambda findings: payloads.keep_base(findings.payload_base),
        payloads.install,
    ),
    "waking": Speedup({"ansible.executor.task_queue_manager:FinalQueue": {"get": "self"}}, install=waking.install),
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
        lambda findings: forkless.keep_names(findings.jinja_names),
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
    # `process` applies these two itself.
    "collector": Speedup(),
    "exit": Speedup({"threading": {"_shutdown": ""}}),
}


def warm_up(names: list[str], findings: Findings) -> None:
    # Modules that Ansible imports later ask whether they run on a controller, which this import settles.
    importlib.import_module("ansible._internal")
    for name in names:
        SPEEDUPS[name].warm(findings)
    if "ansible.constants" in sys.modules:
        sys.exit("warming up read Ansible's configuration, which runs would then share")


def install(names: list[str]) -> None:
    for name in names:
        SPEEDUPS[name].install()

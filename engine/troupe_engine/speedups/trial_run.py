"""Runs a tiny playbook at startup, to find out which modules and files every run of Ansible loads.

The warm server, from which every run is forked, then preloads those. A trial run patches and configures Ansible for
good, so it must take place in a child process that is thrown away.
"""

import contextlib
import dataclasses
import importlib
import os
import pickle
import re
import socket
import sys
import tempfile
from collections.abc import Callable
from typing import Any

import jinja2.filters
import jinja2.tests

from troupe_engine.channel import Channel
from troupe_engine.patches import run_setup
from troupe_engine.protocol import PlaybookOptions
from troupe_engine.results.hooks import PlaybookHooks
from troupe_engine.speedups import payloads
from troupe_engine.versions.preloading import DocumentKey, DocumentParser, intercept_plugin_docs

PLAYBOOK = "[{hosts: all, gather_facts: false, tasks: [{debug: {msg: '{{ 1 | string }}'}, when: 1 is number}]}]"
# Most playbooks need these plugins, although the trial playbook does not.
PLUGINS = {
    "connection": ("local", "ssh"),
    "become": ("sudo",),
    "inventory": ("ini", "yaml"),
    "action": ("normal", "command"),
}


@dataclasses.dataclass
class TrialFindings:
    """What the trial run has loaded."""

    modules: dict[str, str]
    """The file of each imported module that is not a plugin, by the module's name."""
    plugin_files: list[str]
    documents: list[tuple[DocumentKey, bytes]]
    """The parsed DOCUMENTATION of plugins, pickled, with one entry for each time that it was parsed."""
    payload_base: dict[str, bytes]
    """The files that every module payload contains."""
    jinja_names: dict[str, list[str]]
    """The names of the filters and the tests that come with Ansible and Jinja."""


def _run_playbook(folder: str, parse_document: DocumentParser) -> None:
    """Runs the trial playbook in `folder`, with the same patches as a real run, so that their imports are seen too."""
    os.environ.update(HOME=folder, ANSIBLE_CONFIG=f"{folder}/ansible.cfg")
    for name, text in (("site.yml", PLAYBOOK), ("ansible.cfg", "")):
        with open(name, "w") as file:
            file.write(text)
    main = importlib.import_module("ansible.cli.playbook").main
    intercept_plugin_docs(parse_document)
    options = PlaybookOptions(
        fallback_inventory=None,
        plays_nothing=False,
        facts=None,
        requirements=None,
        strict_inventory=True,
        workspace=folder,
        host_limit=None,
        is_preview=False,
        accelerate=False,
    )
    ours, _unread = socket.socketpair()
    run_setup.install(options)
    PlaybookHooks(options, Channel(ours)).install()
    with contextlib.suppress(SystemExit):
        main(["ansible-playbook", "--inventory=trial,", "--connection=local", "site.yml"])


def _load_common_plugins() -> dict[str, list[str]]:
    """Loads the plugins that most playbooks need, and returns the names of all filters and tests."""
    loaders = importlib.import_module("ansible.plugins.loader")
    for kind, names in PLUGINS.items():
        for name in names:
            getattr(loaders, f"{kind}_loader").get(name, class_only=True)
    loaders.shell_loader.get("sh")
    return {
        kind: [*builtin, *(one.ansible_name.rpartition(".")[2] for one in getattr(loaders, f"{kind}_loader").all())]
        for kind, builtin in (("filter", jinja2.filters.FILTERS), ("test", jinja2.tests.TESTS))
    }


def run_trial(*, with_payloads: Callable[[], bool]) -> TrialFindings:
    """`with_payloads` says whether to collect `payload_base`. It is called late, because it imports Ansible."""
    documents = []

    def record_document(key: DocumentKey, parse: Callable[[], Any]) -> Any:
        documents.append((key, pickle.dumps(parsed := parse())))
        return parsed

    with tempfile.TemporaryDirectory(dir=".") as folder, open(os.devnull, "w") as devnull:
        os.chdir(folder := os.path.abspath(folder))
        os.dup2(devnull.fileno(), 1)
        _run_playbook(folder, record_document)
        jinja_names = _load_common_plugins()
        payload_base = payloads.find_base() if with_payloads() else {}
        os.chdir("..")

    files = {name: getattr(module, "__file__", None) or "" for name, module in sys.modules.items()}
    is_plugin = re.compile(r"ansible_collections|ansible\.plugins\.\w+\.|__").match
    return TrialFindings(
        modules={name: path for name, path in files.items() if not is_plugin(name)},
        plugin_files=[path for name, path in files.items() if is_plugin(name)],
        documents=documents,
        payload_base=payload_base,
        jinja_names=jinja_names,
    )

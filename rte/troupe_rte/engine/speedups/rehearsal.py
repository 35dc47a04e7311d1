"""Runs a small playbook, in a process that is thrown away, to see what every run loads and parses."""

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
import yaml

from troupe_rte.engine.channel import Channel
from troupe_rte.engine.following.progress import Progress
from troupe_rte.engine.patches import surroundings
from troupe_rte.engine.patches.patching import Wrapper, around
from troupe_rte.engine.protocol import PlaybookOptions
from troupe_rte.engine.speedups import payloads

PLAYBOOK = "[{hosts: all, gather_facts: false, tasks: [{debug: {msg: '{{ 1 | string }}'}, when: 1 is number}]}]"
# What that playbook does not need, and most others do.
PLUGINS = {
    "connection": ("local", "ssh"),
    "become": ("sudo",),
    "inventory": ("ini", "yaml"),
    "action": ("normal", "command"),
}


@dataclasses.dataclass
class Findings:
    modules: dict[str, str]
    """Each module's file."""
    plugin_files: list[str]
    documents: list[tuple[tuple[str, str], bytes]]
    """The option definitions of plugins, pickled, once for each time that they were parsed."""
    patterns: list[tuple[str | bytes, int]]
    payload_base: dict[str, bytes]
    generated: list[str]
    """The source of the methods that `dataclasses` wrote."""
    jinja_names: dict[str, list[str]]
    """Of the filters and the tests that come with Ansible and Jinja."""


def document_key(stream: Any, loader: Any) -> tuple[str, str] | None:
    """The text and its tags, which say where it is from and whether it may hold templates, decide the result."""
    tags = getattr(stream, "_ansible_tags_mapping", None)
    if not (isinstance(stream, str) and tags and loader.__name__ == "AnsibleLoader"):
        return None
    return str.__str__(stream), repr(sorted(map(repr, tags.values())))


def rehearse(*, with_payloads: Callable[[], bool]) -> Findings:
    documents = []
    generated = []

    def note_generated(source: str, *scopes: Any) -> None:
        generated.append(source)
        exec(source, *scopes)

    vars(dataclasses)["exec"] = note_generated

    @around(yaml, "load")
    def _(load: Wrapper, stream: Any, Loader: Any) -> Any:
        parsed = load(stream, Loader)
        if key := document_key(stream, Loader):
            documents.append((key, pickle.dumps(parsed)))
        return parsed

    with tempfile.TemporaryDirectory(dir=".") as folder, open(os.devnull, "w") as nowhere:
        os.chdir(folder := os.path.abspath(folder))
        os.environ.update(HOME=folder, ANSIBLE_CONFIG=f"{folder}/ansible.cfg")
        for name, text in (("site.yml", PLAYBOOK), ("ansible.cfg", "")):
            with open(name, "w") as file:
                file.write(text)
        os.dup2(nowhere.fileno(), 1)
        main = importlib.import_module("ansible.cli.playbook").main
        options = PlaybookOptions(
            fallback_inventory=None,
            plays_nothing=False,
            facts=None,
            requirements=None,
            strict_inventory=True,
            workspace=folder,
            host_limit=None,
            part=None,
            handed_on=[],
            forgotten=False,
            slicing=None,
            lists_hosts=False,
            is_preview=False,
            accelerate=False,
        )
        ours, _unread = socket.socketpair()
        surroundings.install(options)
        Progress(options, Channel(ours)).install()
        with contextlib.suppress(SystemExit):
            main(["ansible-playbook", "--inventory=rehearsal,", "--connection=local", "site.yml"])
        loaders = importlib.import_module("ansible.plugins.loader")
        for kind, names in PLUGINS.items():
            for name in names:
                getattr(loaders, f"{kind}_loader").get(name, class_only=True)
        jinja_names = {
            kind: [*builtin, *(one.ansible_name.rpartition(".")[2] for one in getattr(loaders, f"{kind}_loader").all())]
            for kind, builtin in (("filter", jinja2.filters.FILTERS), ("test", jinja2.tests.TESTS))
        }
        loaders.shell_loader.get("sh")
        payload_base = payloads.find_base() if with_payloads() else {}
        os.chdir("..")

    files = {name: getattr(module, "__file__", None) or "" for name, module in sys.modules.items()}
    is_plugin = re.compile(r"ansible_collections|ansible\.plugins\.\w+\.|__").match
    compiled: Any = re
    return Findings(
        modules={name: path for name, path in files.items() if not is_plugin(name)},
        plugin_files=[path for name, path in files.items() if is_plugin(name)],
        documents=documents,
        payload_base=payload_base,
        generated=generated,
        jinja_names=jinja_names,
        patterns=[(text, flags) for kind, text, flags in compiled._cache if kind in (str, bytes)],
    )

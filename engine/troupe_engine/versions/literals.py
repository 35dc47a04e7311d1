"""Keeps Ansible from evaluating data as Jinja templates.

From ansible-core 2.19 on, a string is evaluated only if it is tagged as trusted, so plain Python data is safe. Earlier
versions evaluate every string that is not marked unsafe, and some operations lose that mark.
"""

import os
import re
from contextvars import ContextVar
from typing import Any

from troupe_engine.patches.wrappers import Wrapper, around
from troupe_engine.versions.installed import HAS_DATA_TAGGING

TEMPLATE_SYNTAX = re.compile(r"\{[{%#]|\A#jinja2:")
UNSAFE_MARK_SIGNATURES = {
    "ansible.parsing.yaml.loader:AnsibleLoader": {"construct_document": "self node"},
    "ansible.template:AnsibleContext": {"_update_unsafe": "self val"},
    "ansible.template:Templar": {"do_template": "self data ..."},
    "ansible.vars.hostvars:HostVarsVars": {"__repr__": "self"},
}
_values_read: ContextVar[list[Any] | None] = ContextVar("what the template being rendered has read", default=None)


def as_literal(value: Any) -> Any:
    """Returns plain Python data in the form that Ansible does not evaluate."""
    if HAS_DATA_TAGGING:
        return value
    from ansible.utils.unsafe_proxy import wrap_var

    return wrap_var(value)


def as_builtin_scalar(value: Any) -> Any:
    """Returns the built-in value for one of Ansible's own strings, numbers or dates. Others stay as they are."""
    if HAS_DATA_TAGGING:
        from ansible.module_utils._internal._datatag import AnsibleTagHelper

        return AnsibleTagHelper.as_native_type(value)
    # `str` and `bytes` return an unsafe value unchanged.
    if isinstance(value, bytes):
        return bytes(memoryview(value))
    return str.__str__(value) if isinstance(value, str) else value


def repair_unsafe_marks(workspace: str) -> None:
    """Closes the gaps through which ansible-core before 2.19 would empty or evaluate data that is marked unsafe."""
    if not HAS_DATA_TAGGING:
        _load_unsafe_files_whole(workspace)
        _keep_marks_through_filters()


def _load_unsafe_files_whole(workspace: str) -> None:
    """Ansible copies an `!unsafe` mapping before PyYAML has filled the lists and mappings in it, so they stay empty.

    That is corrected for the files that Troupe writes. A project's files are read as plain Ansible reads them.
    """
    from ansible.parsing.yaml.loader import AnsibleLoader

    @around(AnsibleLoader, "construct_document")
    def _(construct: Wrapper, loader: Any, node: Any) -> Any:
        if node.tag == "!unsafe" and os.path.dirname(str(loader._ansible_file_name)) == workspace:
            loader.deep_construct = True
        return construct(loader, node)


def _keep_marks_through_filters() -> None:
    """Marks a template's result unsafe if it looks like a template itself and was made from unsafe data.

    Ansible overlooks unsafe data that a template reads through `hostvars`, or as a key of a mapping. After a filter
    such as `regex_replace`, the result would be an ordinary string, and be evaluated when `set_fact` passes it on.
    """
    from ansible.template import AnsibleContext, Templar
    from ansible.vars.hostvars import HostVarsVars

    def note(value: Any) -> Any:
        if (read := _values_read.get()) is not None:
            read.append(value)
        return value

    @around(AnsibleContext, "_update_unsafe")
    def _(update: Wrapper, context: Any, value: Any) -> None:
        update(context, note(value))

    @around(HostVarsVars, "__getitem__")
    def _(get: Wrapper, variables: Any, name: str) -> Any:
        return note(get(variables, name))

    @around(HostVarsVars, "__repr__")
    def _(describe: Wrapper, variables: Any) -> Any:
        note(variables._vars)
        return describe(variables)

    @around(Templar, "do_template")
    def _(render: Wrapper, *args: Any, **kwargs: Any) -> Any:
        token = _values_read.set(read := list[Any]())
        try:
            result = render(*args, **kwargs)
        finally:
            _values_read.reset(token)
        is_exposed = any(not _is_unsafe(text) and TEMPLATE_SYNTAX.search(text) for text in _strings(result))
        return as_literal(result) if is_exposed and any(map(_is_unsafe, _strings(read))) else result


def _is_unsafe(text: str) -> bool:
    return hasattr(text, "__UNSAFE__")


def _strings(value: Any) -> list[str]:
    """Returns the keys and values that are text. It does not look into `hostvars`, which would evaluate them all."""
    found, pending = [], [value]
    while pending:
        if isinstance(item := pending.pop(), str):
            found.append(item)
        elif isinstance(item, dict):
            pending += (*item, *item.values())
        elif isinstance(item, list | tuple | set):
            pending += item
    return found

"""Evaluates templates, and watches which variables Ansible's own templating reads."""

import re
from collections.abc import Callable
from typing import Any

from jinja2.runtime import Context

from troupe_engine.patches.wrappers import Wrapper, around
from troupe_engine.versions.installed import HAS_DATA_TAGGING

# Before 2.19, `omit` is a string like this, with other digits in each run.
OMIT_TOKEN = re.compile("__omit_place_holder__[0-9a-f]{40}")
# These methods of a value of `hostvars` read variables. Before 2.19 its `repr` shows them all.
HOST_VARIABLE_READERS = ("__getitem__", "__contains__", "__iter__", *(() if HAS_DATA_TAGGING else ("__repr__",)))


def new_templar(loader: Any, variables: Any = None) -> Any:
    from ansible.template import Templar

    return Templar(loader, variables=variables)  # In 2.15 `variables` is not the second parameter.


def evaluate(loader: Any, variables: Any, value: Any) -> Any:
    """Fails on an undefined variable, also where `error_on_undefined_vars` would return the template as it is."""
    templar = new_templar(loader, variables)
    return templar.template(value) if HAS_DATA_TAGGING else templar.template(value, fail_on_undefined=True)


def omit_token(variable_manager: Any) -> str | None:
    return None if HAS_DATA_TAGGING else str(variable_manager._omit_token)


def without_omit_tokens(text: str) -> str:
    """Makes a text that contains `omit` the same in every run."""
    return text if HAS_DATA_TAGGING else OMIT_TOKEN.sub("omit", text)


def environment_class() -> Any:
    """Returns the class of Ansible's Jinja environments, whose `getitem` and `getattr` read the members of values."""
    if HAS_DATA_TAGGING:
        from ansible._internal._templating._jinja_bits import AnsibleEnvironment
    else:
        from ansible.template import AnsibleEnvironment

    return AnsibleEnvironment


def watch_variables(on_read: Callable[[str, Any, Any], None]) -> None:
    """Calls `on_read` with the name and value of each variable that a template reads, and its `inventory_hostname`."""
    if not HAS_DATA_TAGGING:
        return _watch_variables_before_2_19(on_read)
    from ansible._internal._templating._jinja_bits import AnsibleContext

    @around(AnsibleContext, "resolve_or_missing")
    def _(resolve: Wrapper, context: Any, name: str) -> Any:
        on_read(name, value := resolve(context, name), resolve(context, "inventory_hostname"))
        return value


def _watch_variables_before_2_19(on_read: Callable[[str, Any, Any], None]) -> None:
    from ansible.template import AnsibleContext, Templar

    @around(AnsibleContext, "resolve_or_missing")
    def _(resolve: Wrapper, context: Any, name: str) -> Any:
        # Ansible's own method would mark the template's result as unsafe if the host's name is.
        host = Context.resolve_or_missing(context, "inventory_hostname")
        on_read(name, value := resolve(context, name), host)
        return value

    # A template that is only the name of a number, a boolean or null is answered without Jinja.
    @around(Templar, "template")
    def _(template: Wrapper, templar: Any, variable: Any, *args: Any, **kwargs: Any) -> Any:
        is_template = isinstance(variable, str) and not hasattr(variable, "__UNSAFE__")
        known = templar.available_variables
        if is_template and (only := templar.SINGLE_VAR.match(variable)) and only[1] in known:
            on_read(only[1], known[only[1]], known.get("inventory_hostname"))
        return template(templar, variable, *args, **kwargs)

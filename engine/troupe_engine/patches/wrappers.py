"""The decorator with which Troupe wraps Ansible's internal methods.

Each wrapped method must be listed in `signatures`, or with its speed-up in `speedups.registry`. The RTE checks those
lists against the installed Ansible when it starts.
"""

from collections.abc import Callable
from typing import Any

Wrapper = Callable[..., Any]
# Each wrapper is held in a list of its own, so that `remove_all` can drop the only reference to it.
_wrappers: list[list[Wrapper]] = []


def around(owner: Any, name: str) -> Callable[[Wrapper], None]:
    """Returns a decorator that replaces `owner.name` with the decorated function.

    That function gets the original as its first argument. It is conventionally named `_`, since nothing calls it by
    name.
    """

    def install(wrapper: Wrapper) -> None:
        original = getattr(owner, name)
        _wrappers.append(held := [wrapper])

        def patched(*args: Any, **kwargs: Any) -> Any:
            return held[0](original, *args, **kwargs) if held else original(*args, **kwargs)

        vars(patched)["__wrapped__"] = original  # `inspect.signature` then still shows the original's parameters.
        setattr(owner, name, patched)

    return install


def remove_all() -> None:
    """Disables all wrappers, so that the Ansible objects they refer to can be finalized when Python exits."""
    for held in _wrappers:
        held.clear()

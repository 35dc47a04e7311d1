"""Wraps methods of Ansible. Each must be listed in `signatures`, or with its speed-up."""

from collections.abc import Callable
from typing import Any

Wrapper = Callable[..., Any]
_wrappers: list[list[Wrapper]] = []


def around(owner: Any, name: str) -> Callable[[Wrapper], None]:
    """The decorated function takes the method's place, and gets the original as its first argument."""

    def install(wrapper: Wrapper) -> None:
        original = getattr(owner, name)
        _wrappers.append(held := [wrapper])

        def patched(*args: Any, **kwargs: Any) -> Any:
            return held[0](original, *args, **kwargs) if held else original(*args, **kwargs)

        vars(patched)["__wrapped__"] = original  # So that its signature can still be checked.
        setattr(owner, name, patched)

    return install


def remove_all() -> None:
    """Lets go of every wrapper, and so of the objects of Ansible that they keep alive."""
    for held in _wrappers:
        held.clear()

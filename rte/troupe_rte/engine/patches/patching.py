"""Wraps methods of Ansible. Each must be listed in `signatures`, or with its speed-up."""

from collections.abc import Callable
from typing import Any

Wrapper = Callable[..., Any]


def around(owner: Any, name: str) -> Callable[[Wrapper], None]:
    """The decorated function takes the method's place, and gets the original as its first argument."""

    def install(wrapper: Wrapper) -> None:
        original = getattr(owner, name)

        def patched(*args: Any, **kwargs: Any) -> Any:
            return wrapper(original, *args, **kwargs)

        vars(patched)["__wrapped__"] = original  # So that its signature can still be checked.
        setattr(owner, name, patched)

    return install

"""Wraps methods of Ansible."""

from collections.abc import Callable
from typing import Any

Wrapper = Callable[..., Any]


def around(owner: Any, name: str) -> Callable[[Wrapper], None]:
    """The decorated function takes the method's place, and gets the original as its first argument."""

    def install(wrapper: Wrapper) -> None:
        original = getattr(owner, name)
        setattr(owner, name, lambda *args, **kwargs: wrapper(original, *args, **kwargs))

    return install

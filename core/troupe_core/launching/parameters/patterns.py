"""Matches values against a parameter's `pattern`, within a limit on the CPU time that this may take."""

import contextlib
import functools
import math
import time
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

import re2

from troupe_core.api.states import Reason
from troupe_core.runtime.errors import PermanentError

# RE2's time is proportional to the text's length times the compiled pattern's size, so both are limited.
MAX_RE2_PROGRAM_SIZE = 5000
PATTERN_SECONDS = 0.5

_seconds_left: ContextVar[float] = ContextVar("seconds left for patterns", default=math.inf)


@contextlib.contextmanager
def pattern_budget() -> Iterator[None]:
    """Limits the total CPU time that patterns may take within the block or the decorated function.

    A workflow may have thousands of patterns, and thousands of values for each, so a limit for each match is not
    enough.
    """
    token = _seconds_left.set(PATTERN_SECONDS)
    try:
        yield
    finally:
        _seconds_left.reset(token)


@contextlib.contextmanager
def _charge_pattern_budget() -> Iterator[None]:
    """Subtracts the CPU time of the block from the budget, and raises if the budget was used up before."""
    if _seconds_left.get() < 0:
        raise PermanentError(Reason.INVALID_TEMPLATE, f"its patterns take over {PATTERN_SECONDS} seconds to check")
    began = time.thread_time()
    yield
    _seconds_left.set(_seconds_left.get() - (time.thread_time() - began))


@_charge_pattern_budget()
def matches(expression: Any, text: str) -> bool:
    return bool(expression.fullmatch(text))


@functools.lru_cache(maxsize=8)  # Each item of a list asks for the same pattern.
@_charge_pattern_budget()
def compile_pattern(pattern: str) -> Any:
    """Compiles a pattern with RE2, which cannot backtrack. Raises ValueError if it is invalid or too large."""
    options = re2.Options()
    options.log_errors, options.never_capture, options.max_mem = False, True, 2**20
    try:
        expression = re2.compile(pattern, options)
    except re2.error as error:
        raise ValueError(error.args[0].decode(errors="replace")) from None
    if expression.programsize > MAX_RE2_PROGRAM_SIZE:
        raise ValueError("it is too large; bound the length with min and max")
    return expression

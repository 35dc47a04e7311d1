"""Phrases that several messages share."""


def and_more(first: str, count: int) -> str:
    """The first of so many."""
    return first + (f" (and {count - 1} more)" if count > 1 else "")


def some_of(names: list[str], most: int = 20) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if names[most:] else "")

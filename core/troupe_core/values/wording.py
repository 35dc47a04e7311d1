"""Phrases that several messages share."""


def and_more(first: str, count: int) -> str:
    """The first of so many."""
    return first + (f" (and {count - 1} more)" if count > 1 else "")


def some_of(names: list[str], most: int = 20) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if names[most:] else "")


def counted(count: int, thing: str) -> str:
    return f"{count:,} {thing}{'' if count == 1 else 's'}"


def success(hosts: int, changed: int, *, is_check: bool) -> str:
    return (
        f"the playbook succeeded on {counted(hosts, 'host')}, and {'would change' if is_check else 'changed'} {changed}"
    )


def own_pool(namespace: str) -> str:
    """Never a share of another's pool: namespaces that share one can read each other's secrets."""
    return f"ask for a pool of its own, which is the chart's value runners.NEW_NAME.namespace={namespace}"

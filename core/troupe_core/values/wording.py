"""Phrases that several messages share."""

import re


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


def left_out_clause(hosts: list[str], total: int) -> str:
    """To follow the result of an approved run. `hosts` are the first of `total`."""
    more = f" and {total - 10} more" if total > 10 else ""
    return f"; left out, because the approval does not cover them: {', '.join(hosts[:10])}{more}" if hosts else ""


def own_pool(namespace: str) -> str:
    """Never a share of another's pool: namespaces that share one can read each other's secrets."""
    return f"ask for a pool of its own, which is the chart's value runners.NEW_NAME.namespace={namespace}"


def prefix_for(name: str) -> str:
    """A `generateName` that recalls it."""
    return (re.sub(r"[^a-z0-9]+", "-", name.lower())[:50].strip("-") or "job") + "-"


def page_url(console_url: str, plural: str, namespace: str, name: str, uid: str | None) -> str:
    """With the uid, it leads to this very one, also when that is deleted and another has its name."""
    return f"{console_url.rstrip('/')}/#/{plural}/{namespace}/{name}" + (f"?uid={uid}" if uid else "")

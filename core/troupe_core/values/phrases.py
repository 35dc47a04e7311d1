"""Builds the phrases, names and links that several programs put into their messages."""

import re


def and_more(first: str, count: int) -> str:
    """Returns `web1 (and 2 more)` for the first of three."""
    return first + (f" (and {count - 1} more)" if count > 1 else "")


def some_of(names: list[str], most: int = 20) -> str:
    """Joins the first names with commas, and says how many more there are."""
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if names[most:] else "")


def counted(count: int, thing: str) -> str:
    """Returns `1 host` or `1,200 hosts`."""
    return f"{count:,} {thing}{'' if count == 1 else 's'}"


def success_message(hosts: int, changed: int, *, is_check: bool) -> str:
    """Returns the message of a Job that succeeded."""
    verb = "would change" if is_check else "changed"
    return f"the playbook succeeded on {counted(hosts, 'host')}, and {verb} {changed}"


def left_out_clause(hosts: list[str], total: int) -> str:
    """Returns the clause that names the hosts which an approval did not cover, to append to a result.

    `hosts` may be only the first few of `total`.
    """
    more = f" and {total - 10} more" if total > 10 else ""
    return f"; left out, because the approval does not cover them: {', '.join(hosts[:10])}{more}" if hosts else ""


def own_pool_advice(namespace: str) -> str:
    """Returns advice for a namespace that has no usable Runner.

    The advice is never to share another namespace's pool, because namespaces that share one can read each other's
    secrets.
    """
    return f"ask for a pool of its own, which is the chart's value runners.NEW_NAME.namespace={namespace}"


def generate_name_prefix(name: str) -> str:
    """Turns any text into a valid `metadata.generateName` that resembles it."""
    return (re.sub(r"[^a-z0-9]+", "-", name.lower())[:50].strip("-") or "job") + "-"


def page_url(console_url: str, plural: str, namespace: str, name: str, uid: str | None) -> str:
    """Returns a link to an object in the console. With the uid, the link survives deletion and reuse of the name."""
    return f"{console_url.rstrip('/')}/#/{plural}/{namespace}/{name}" + (f"?uid={uid}" if uid else "")

"""Joins Ansible host patterns, and evaluates plain ones on a stored list of hosts and groups for a form's choices.

A plain pattern has only names and globs, each perhaps after `&` or `!`. The other forms need Ansible itself: a range
depends on the order within a group, `@` reads a file, and a regular expression could take any length of time.
"""

import fnmatch
import re
from collections.abc import Mapping

PLAIN_TERM = re.compile(r"[&!]?[-\w.*?]+")
# Ansible takes a pattern that looks like an address and a port, or like an IPv6 address, for a single name.
ADDRESS = re.compile(r"[^,]*:\d+|[0-9A-Fa-f.]*(:[0-9A-Fa-f.]*){2,}")
# In a pattern without commas, spaces and colons separate the terms, except within brackets as in `web[0:2]`.
TERM = re.compile(r"(?:[^\s:\[\]]|\[[^\]]*\])+")
# Each glob is compared with every host.
MAX_GLOBS = 16


def _split(pattern: str) -> list[str]:
    terms = pattern.split(",") if "," in pattern else re.split(r"[\s:]", pattern)
    return [*filter(None, map(str.strip, terms))]


def join(patterns: list[str]) -> str:
    """Returns one pattern with the terms of all. Once it has a comma, Ansible would take `!a:!b` for a single name."""
    if len(patterns) == 1:
        return patterns[0]
    return ",".join(one if "," in one or ADDRESS.fullmatch(one) else ",".join(TERM.findall(one)) for one in patterns)


def _is_glob(term: str) -> bool:
    return "*" in term or "?" in term


def is_plain(pattern: str) -> bool:
    terms = _split(pattern)
    is_short = sum(map(_is_glob, terms)) <= MAX_GLOBS
    return is_short and all(map(PLAIN_TERM.fullmatch, terms)) and not ADDRESS.fullmatch(pattern)


def _match_term(term: str, hosts: set[str], groups: Mapping[str, set[str]]) -> set[str]:
    if _is_glob(term):
        return set(fnmatch.filter(hosts, term)).union(*(groups[name] for name in fnmatch.filter(groups, term)))
    # A group hides the host of the same name, unless that name has a dot.
    return groups.get(term, set()) | ({term} & hosts if "." in term or term not in groups else set())


def match(pattern: str, hosts: list[str], groups: Mapping[str, list[str]]) -> set[str]:
    """Returns the hosts that a plain pattern matches. `groups` is as in `HostGroups`."""
    everyone, terms = set(hosts), _split(pattern)
    members = {name: set(names) for name, names in groups.items()}
    members |= {"all": everyone, "ungrouped": everyone.difference(*members.values())}
    matched: set[str] = set()
    for term in [term for term in terms if term[0] not in "&!"] or ["all"]:
        matched |= {term} if term in everyone else _match_term(term, everyone, members)
    for term in dict.fromkeys(terms):
        if term[0] == "&":
            matched &= _match_term(term[1:], everyone, members)
        elif term[0] == "!":
            matched -= _match_term(term[1:], everyone, members)
    return matched

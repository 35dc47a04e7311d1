"""Whether an occurrence is one that a webhook launches for, and with which parameters."""

import fnmatch
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from troupe_core.api.template import Template, Webhook
from troupe_core.launching import parameters
from troupe_core.launching.parameters import Values
from troupe_core.values.pointers import resolve
from troupe_core.values.wording import some_of
from troupe_operator.webhooks.senders import NO_COMMIT, FloatText, Occurrence

# Brackets alone make a pattern only around ranges and digits, so that `dependabot[bot]` stays a name.
WILDCARD = re.compile(r"[*?]|\[!?(\w-\w|\d)+\]")
DELETION = "the push deletes a branch or a tag; to launch for that, match /deleted: [true]"


def _spelled(value: Any) -> str:
    """Labels and forms have only text, so `42` and `"42"` are the same here."""
    return value if isinstance(value, str) else json.dumps(value)


class Allowed:
    """The values and patterns that `match` lists for one key."""

    def __init__(self, listed: list[Any]) -> None:
        self.texts = dict.fromkeys(map(_spelled, listed))
        self._numbers = {one for one in listed if type(one) in (int, float)}
        self._patterns = [text for text in self.texts if WILDCARD.search(text)]

    def __contains__(self, value: Any) -> bool:
        if not isinstance(value, str | bool):
            return False
        if (text := _spelled(value)) in self.texts or (isinstance(value, FloatText) and float(value) in self._numbers):
            return True
        return any(fnmatch.fnmatchcase(text, pattern) for pattern in self._patterns)


def sifted(hook: Webhook, found: list[Occurrence]) -> tuple[list[Occurrence], str]:
    """Those that launch, and why the first of the others does not."""
    usual: dict[str, list[Any]] = {"event": ["firing"]} if hook.type == "Alertmanager" else {}
    match = {key: Allowed(listed) for key, listed in (usual | (hook.match or {})).items()}
    takes_deletions = "/deleted" in match or (
        "/after" in match and any(map(NO_COMMIT.fullmatch, match["/after"].texts))
    )

    def objections(one: Occurrence) -> Iterator[str]:
        for key, allowed in match.items():
            seen = one.event if key == "event" else (resolve(one.body, key),)
            if seen == (None,):
                yield f"the body has no {key}"
            elif not any(value in allowed for value in seen):
                yield f"{'the event' if key == 'event' else key} is not {some_of([*allowed.texts])}"
        if one.is_deletion and not takes_deletions:
            yield DELETION

    if not found or "ping" in found[0].event:
        return [], "it is a ping; the webhook works" if found else "it has no alert"
    return [one for one in found if not any(objections(one))], "; ".join(objections(found[0]))


def values_of(template: Template, hook: Webhook, occurrence: Occurrence) -> Values:
    values = {}
    for name, pointer in (hook.parameters or {}).items():
        parameter, value = template.parameters.get(name), resolve(occurrence.body, pointer)
        if value is not None:
            values[name] = parameters.fitted(parameter.type, value) if parameter else value
        # Going on without would run on all hosts, or for real.
        elif parameter and (parameter.is_required or parameter.use in ("hosts", "tags", "check")):
            raise parameters.refused(f"the body has nothing at {pointer}, for the parameter '{name}'")
    return values


def _alike(found: dict[str, Values], apart_from: str | None = None) -> list[list[str]]:
    """Groups the keys by their values, ignoring the items of one list."""
    groups: dict[str, list[str]] = {}
    for key, values in found.items():
        others = {name: None if name == apart_from else value for name, value in values.items()}
        groups.setdefault(json.dumps(others), []).append(key)
    return [*groups.values()]


def grouped(found: dict[str, Values]) -> list[list[str]]:
    """The keys of occurrences that one Launch can serve: they differ in one list at most.

    Joining two lists would run combinations that nobody asked for, such as one host's service on another host.
    """
    lists = dict.fromkeys(name for values in found.values() for name in values if isinstance(values[name], list))
    groups, rest = [], dict(found)
    for name in sorted(lists, key=lambda name: len(_alike(found, name))):
        for keys in _alike(rest, name):
            if any(found[key] != found[keys[0]] for key in keys):
                groups.append(keys)
                for key in keys:
                    del rest[key]
    places = {key: place for place, key in enumerate(found)}
    return sorted(groups + _alike(rest), key=lambda keys: places[keys[0]])


def merged(group: Iterable[Values]) -> Values:
    """The values of a group, with the list in which they differ joined."""
    first, *others = group
    return first | {
        name: [*{_spelled(item): item for values in (first, *others) for item in values[name]}.values()]
        for name, value in first.items()
        if any(values[name] != value for values in others)
    }

"""Applies a webhook's `match` to incoming events, reads their parameter values, and groups them into Launches."""

import fnmatch
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from troupe_core.api.template import Template, Webhook
from troupe_core.launching import parameters
from troupe_core.launching.parameters import Values
from troupe_core.values.phrases import some_of
from troupe_core.values.pointers import resolve
from troupe_operator.webhooks.senders import NO_COMMIT, FloatText, WebhookEvent

# Brackets count as a wildcard only around ranges and digits, so that `dependabot[bot]` is matched literally.
WILDCARD = re.compile(r"[*?]|\[!?(\w-\w|\d)+\]")
DELETION = "the push deletes a branch or a tag; to launch for that, match /deleted: [true]"


def _as_text(value: Any) -> str:
    """Values are compared as text, because labels and forms have only text. So `42` matches `"42"`."""
    return value if isinstance(value, str) else json.dumps(value)


class AllowedValues:
    """The values and patterns that `match` lists for one key."""

    def __init__(self, listed: list[Any]) -> None:
        self.texts = dict.fromkeys(map(_as_text, listed))
        self._numbers = {one for one in listed if type(one) in (int, float)}
        self._patterns = [text for text in self.texts if WILDCARD.search(text)]

    def __contains__(self, value: Any) -> bool:
        if not isinstance(value, str | bool):
            return False
        if (text := _as_text(value)) in self.texts or (isinstance(value, FloatText) and float(value) in self._numbers):
            return True
        return any(fnmatch.fnmatchcase(text, pattern) for pattern in self._patterns)


def select_matching(hook: Webhook, found: list[WebhookEvent]) -> tuple[list[WebhookEvent], str]:
    """Returns the events that match, and the reasons why the first event does not match, if it does not."""
    default_match: dict[str, list[Any]] = {"event": ["firing"]} if hook.type == "Alertmanager" else {}
    match = {key: AllowedValues(listed) for key, listed in (default_match | (hook.match or {})).items()}
    takes_deletions = "/deleted" in match or (
        "/after" in match and any(map(NO_COMMIT.fullmatch, match["/after"].texts))
    )

    def mismatches(one: WebhookEvent) -> Iterator[str]:
        for key, allowed in match.items():
            seen = one.names if key == "event" else (resolve(one.body, key),)
            if seen == (None,):
                yield f"the body has no {key}"
            elif not any(value in allowed for value in seen):
                yield f"{'the event' if key == 'event' else key} is not {some_of([*allowed.texts])}"
        if one.is_deletion and not takes_deletions:
            yield DELETION

    if not found or "ping" in found[0].names:
        return [], "it is a ping; the webhook works" if found else "it has no alert"
    return [one for one in found if not any(mismatches(one))], "; ".join(mismatches(found[0]))


def _find_needed(template: Template, values: Values) -> set[str]:
    """Returns the parameters without which the Launch would do more or something else than the sender meant."""
    declared = template.parameters
    needed = {name for name, one in declared.items() if one.use not in ("var", "ref", "diff", "verbosity")}
    for name in reversed(declared):
        needed.update(declared[name].depends_on if name in needed else ())
    needed |= {name for name, one in declared.items() if one.is_required}
    if template.is_launchable and any(declared[name].depends_on for name in needed & declared.keys()):
        fields = parameters.resolve_fields(declared, values, template.found_choices)
        needed -= {field.parameter.name for field in fields if not field.applies}
    return needed


def parameter_values(template: Template, hook: Webhook, event: WebhookEvent) -> Values:
    declared, pointers, values = template.parameters, hook.parameters or {}, {}
    for name, pointer in pointers.items():
        if (value := resolve(event.body, pointer)) is not None:
            values[name] = parameters.convert_value(declared[name].type, value) if name in declared else value
    if (lacking := pointers.keys() - values.keys()) and (needed := lacking & _find_needed(template, values)):
        name = min(needed, key=list(pointers).index)
        raise parameters.invalid_parameters(f"the body has nothing at {pointers[name]}, for the parameter '{name}'")
    return values


def _group_by_values(found: dict[str, Values], apart_from: str | None = None) -> list[list[str]]:
    """Groups the keys by their values, ignoring the items of one list."""
    groups: dict[str, list[str]] = {}
    for key, values in found.items():
        others = {name: None if name == apart_from else value for name, value in values.items()}
        groups.setdefault(json.dumps(others), []).append(key)
    return [*groups.values()]


def group_for_launches(found: dict[str, Values]) -> list[list[str]]:
    """Groups the keys of events that one Launch can serve, because their values differ in one list at most.

    Joining two lists would run combinations that nobody asked for, such as one host's service on another host.
    """
    lists = dict.fromkeys(name for values in found.values() for name in values if isinstance(values[name], list))
    groups, rest = [], dict(found)
    for name in sorted(lists, key=lambda name: len(_group_by_values(found, name))):
        for keys in _group_by_values(rest, name):
            if any(found[key] != found[keys[0]] for key in keys):
                groups.append(keys)
                for key in keys:
                    del rest[key]
    places = {key: place for place, key in enumerate(found)}
    return sorted(groups + _group_by_values(rest), key=lambda keys: places[keys[0]])


def merge_values(group: Iterable[Values]) -> Values:
    """Combines the values of a group of events, by joining the one list in which they differ."""
    first, *others = group
    return first | {
        name: [*{_as_text(item): item for values in (first, *others) for item in values[name]}.values()]
        for name, value in first.items()
        if any(values[name] != value for values in others)
    }

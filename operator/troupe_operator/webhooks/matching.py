"""Whether an occurrence is one that a webhook launches for, and with which parameters."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

from troupe_core.api.template import Parameter, Template, Webhook
from troupe_core.launching import parameters
from troupe_core.launching.parameters import Values
from troupe_core.values.pointers import resolve
from troupe_core.values.wording import some_of
from troupe_operator.webhooks.senders import Occurrence


def _spelled(value: Any) -> str:
    """Labels and forms have only text, so `42` and `"42"` are the same here."""
    return value if isinstance(value, str) else json.dumps(value)


def sifted(hook: Webhook, found: list[Occurrence]) -> tuple[list[Occurrence], str]:
    """Those that launch, and why the first of the others does not."""
    usual: dict[str, list[Any]] = {"event": ["firing"]} if hook.type == "Alertmanager" else {}
    match = {key: dict.fromkeys(map(_spelled, allowed)) for key, allowed in (usual | (hook.match or {})).items()}

    def misses(one: Occurrence) -> list[str]:
        seen = {key: one.event if key == "event" else (resolve(one.body, key),) for key in match}
        plain = {key: [value for value in seen[key] if isinstance(value, str | int | float)] for key in match}
        return [key for key in match if not any(_spelled(value) in match[key] for value in plain[key])]

    if not found or "ping" in found[0].event:
        return [], "it is a ping; the webhook works" if found else "it has no alert"
    reasons = (
        f"the body has no {key}"
        if key != "event" and resolve(found[0].body, key) is None
        else f"{'the event' if key == 'event' else key} is not {some_of([*match[key]])}"
        for key in misses(found[0])
    )
    return [one for one in found if not misses(one)], "; ".join(reasons)


def _fitted(parameter: Parameter, value: Any) -> Any:
    """What does not fit stays as it is, for the Template's check to refuse."""
    if parameter.type == "list":
        return [_as_text(item) for item in (value if isinstance(value, list) else [value])]
    if parameter.type in ("string", "text", "secret"):
        return _as_text(value)
    return parameters.parsed(parameter.type, value) if isinstance(value, str) else value


def _as_text(value: Any) -> Any:
    return _spelled(value) if isinstance(value, int | float) else value


def values_of(template: Template, hook: Webhook, occurrence: Occurrence) -> Values:
    values = {}
    for name, pointer in (hook.parameters or {}).items():
        parameter, value = template.parameters.get(name), resolve(occurrence.body, pointer)
        if value is not None:
            values[name] = _fitted(parameter, value) if parameter else value
        # Going on without would run on all hosts, or for real.
        elif parameter and (parameter.is_required or parameter.use in ("hosts", "tags", "check")):
            raise parameters.refused(f"the body has nothing at {pointer}, for the parameter '{name}'")
    return values


def grouped(found: dict[str, Values]) -> Iterator[list[str]]:
    """The keys of occurrences that one Launch can serve: they differ only in their lists."""
    groups: dict[str, list[str]] = {}
    for key, values in found.items():
        likeness: Values = {name: [] if isinstance(value, list) else value for name, value in values.items()}
        groups.setdefault(json.dumps(likeness), []).append(key)
    yield from groups.values()


def merged(group: Iterable[Values]) -> Values:
    first, *others = group
    if not others:
        return first
    return first | {
        name: [*{_spelled(item): item for values in (first, *others) for item in values[name]}.values()]
        for name, value in first.items()
        if isinstance(value, list)
    }

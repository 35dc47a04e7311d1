"""Converts AWX notification templates into Notifiers.

AWX attaches a notification to a template once for each event type. A Notifier has one list of event types and selects
Templates by a label. So a notification becomes one Notifier for each combination of event types in use.
"""

from collections import defaultdict
from functools import cache
from urllib.parse import quote, urlencode

from troupe_cli.awx.jinja import find_unresolved
from troupe_cli.awx.objects import AwxObject, AwxRef, Fields, ReportNotes, quoted
from troupe_cli.awx.output import ImportOutput, placeholder
from troupe_core import GROUP

# These are Troupe's event types for each of AWX's fields. AWX reports a cancelled job as an error.
EVENT_TYPES = {
    "notification_templates_started": ("Started",),
    "notification_templates_success": ("Succeeded",),
    "notification_templates_error": ("Failed", "Aborted"),
    "notification_templates_approvals": ("ApprovalNeeded",),
}


def _as_list(value: object) -> list[str]:
    """Return a setting that is a list, or a string of words, as a list."""
    return [*map(str, value)] if isinstance(value, list) else str(value or "").split()


def _mail_url(settings: Fields) -> str:
    user, port = settings.get("username"), settings.get("port")
    login = f"{quote(str(user), safe='')}:{placeholder('password')}@" if user else ""
    mode = "ssl" if settings.get("use_ssl") else "starttls" if settings.get("use_tls") else None
    query = {"from": settings.get("sender"), "to": ",".join(_as_list(settings.get("recipients"))), "mode": mode}
    address = f"{settings.get('host') or placeholder('host')}{f':{port}' if port else ''}"
    options = urlencode({key: one for key, one in query.items() if one}, safe="@,")
    return f"mailto{'s' * bool(mode)}://{login}{address}?{options}"


def _destination_url(kind: str, settings: Fields) -> str | None:
    """Return the Notifier's destination, an Apprise URL with placeholders, or None for a service that has none."""
    channels = "/".join(quote(name, safe="#@") for name in _as_list(settings.get("channels")))
    channel = f"?{urlencode({'channel': name})}" if (name := settings.get("mattermost_channel")) else ""
    return {
        "email": _mail_url(settings),
        "slack": f"slack://{placeholder('token')}/{channels}",
        "mattermost": f"mmosts://{placeholder('host')}/{placeholder('what follows /hooks/')}{channel}",
        "pagerduty": f"pagerduty://{placeholder('integration key')}@{placeholder('API token')}",
        "rocketchat": f"rockets://{placeholder('what follows /hooks/')}@{placeholder('host')}",
        "webhook": placeholder("URL"),
    }.get(kind)


class NotificationConverter:
    """Converts each notification template once for every namespace and combination of event types."""

    def __init__(self, out: ImportOutput) -> None:
        self._out = out
        self.convert = cache(self._convert)
        self._secret = cache(self._add_secret)

    def labels(self, item: AwxObject, namespace: str, notes: ReportNotes) -> dict[str, str]:
        """Add the Notifiers for a template or a workflow, and return the labels by which they select it.

        As in AWX, it also gets the notifications of its project and of its organisation.
        """
        catalog = self._out.catalog
        holders = [item, *catalog.referenced("project", item)]
        holders += catalog.candidates(["organization"], AwxRef(self._out.organization_of(item) or ""), item)
        event_types: defaultdict[AwxObject, set[str]] = defaultdict(set)
        for field, when in EVENT_TYPES.items():
            for ref in (ref for holder in holders for ref in holder.refs(field)):
                if isinstance(found := catalog.find("notification_template", ref, item), str):
                    notes.warn(f"no message is sent, since {found}")
                else:
                    event_types[found] |= {*when}
        labels = {}
        for notification, wanted in event_types.items():
            ordered = tuple(one for each in EVENT_TYPES.values() for one in each if one in wanted)
            if label := self.convert(notification, namespace, ordered):
                labels[label] = "true"
            else:
                notes.warn(f"no message is sent, since {notification.title} was not imported")
        return labels

    def _add_secret(self, item: AwxObject, namespace: str) -> dict[str, str] | None:
        """Add the Secret with the destination's URL and return a reference to it, or None for an unknown service."""
        kind, settings = item.text("notification_type"), item.mapping("notification_configuration")
        known = {name: placeholder(name) if find_unresolved(value) else value for name, value in settings.items()}
        if not (url := _destination_url(kind, known)):
            item.add_error(f"a Notifier cannot send to {quoted(kind)}; a plain webhook can reach a relay")
            return None
        if kind == "webhook":
            item.notes.warn("it gets Troupe's JSON by POST, without custom headers; put a login in the URL")
        if any(isinstance(one, dict) and any(one.values()) for one in item.mapping("messages").values()):
            item.notes.warn("its custom messages are not used")
        # URL quoting has escaped the parentheses of some placeholders.
        url = url.replace("%28", "(").replace("%29", ")")
        return self._out.add_secret(namespace, item, "notify", {"url": url}, "notify")

    def _convert(self, item: AwxObject, namespace: str, when: tuple[str, ...]) -> str | None:
        """Add a Notifier for the event types `when`. Return the label that it selects, or None if it cannot be made."""
        if not (secret := self._secret(item, namespace)):
            return None
        words = " ".join(one.removesuffix("Needed") for one in when if one != "Aborted")
        name = self._out.name("Notifier", namespace, (item.key, when), f"{item.name} {words}")
        label = f"notify.{GROUP}/{name}"
        spec = {"when": [*when], "selector": {"matchLabels": {label: "true"}}, "secretRef": secret}
        self._out.add("Notifier", namespace, name, item, item.notes, spec=spec)
        return label

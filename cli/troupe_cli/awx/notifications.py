"""A notification template becomes a Notifier for each set of occasions that it is attached to."""

from collections import defaultdict
from functools import cache
from urllib.parse import quote, urlencode

from troupe_cli.awx.items import Fields, Item, Notes, Ref, quoted
from troupe_cli.awx.outcome import Outcome, to_fill
from troupe_cli.awx.resolving import unresolved_in
from troupe_core import GROUP

# AWX tells of a cancelled job as of one that has failed.
OCCASIONS = {
    "notification_templates_started": ("Started",),
    "notification_templates_success": ("Succeeded",),
    "notification_templates_error": ("Failed", "Aborted"),
    "notification_templates_approvals": ("ApprovalNeeded",),
}


def _listed(value: object) -> list[str]:
    return [*map(str, value)] if isinstance(value, list) else str(value or "").split()


def _mail(settings: Fields) -> str:
    user, port = settings.get("username"), settings.get("port")
    login = f"{quote(str(user), safe='')}:{to_fill('password')}@" if user else ""
    mode = "ssl" if settings.get("use_ssl") else "starttls" if settings.get("use_tls") else None
    query = {"from": settings.get("sender"), "to": ",".join(_listed(settings.get("recipients"))), "mode": mode}
    address = f"{settings.get('host') or to_fill('host')}{f':{port}' if port else ''}"
    options = urlencode({key: one for key, one in query.items() if one}, safe="@,")
    return f"mailto{'s' * bool(mode)}://{login}{address}?{options}"


def _url(kind: str, settings: Fields) -> str | None:
    channels = "/".join(quote(name, safe="#@") for name in _listed(settings.get("channels")))
    channel = f"?{urlencode({'channel': name})}" if (name := settings.get("mattermost_channel")) else ""
    return {
        "email": _mail(settings),
        "slack": f"slack://{to_fill('token')}/{channels}",
        "mattermost": f"mmosts://{to_fill('host')}/{to_fill('what follows /hooks/')}{channel}",
        "pagerduty": f"pagerduty://{to_fill('integration key')}@{to_fill('API token')}",
        "rocketchat": f"rockets://{to_fill('what follows /hooks/')}@{to_fill('host')}",
        "webhook": to_fill("URL"),
    }.get(kind)


class Notifications:
    def __init__(self, out: Outcome) -> None:
        self._out = out
        self.notifier = cache(self._notifier)
        self._secret = cache(self._add_secret)

    def labels(self, item: Item, namespace: str, notes: Notes) -> dict[str, str]:
        """By which its Notifiers select it. AWX also uses those of its project and its organisation."""
        catalog, project = self._out.catalog, item.ref("project")
        holders = [item, *(catalog.candidates(["project"], project, item) if project else ())]
        holders += catalog.candidates(["organization"], Ref(self._out.organization_of(item) or ""), item)
        occasions: defaultdict[Item, set[str]] = defaultdict(set)
        for field, when in OCCASIONS.items():
            for ref in (ref for holder in holders for ref in holder.refs(field)):
                if isinstance(found := catalog.find("notification_template", ref, item), str):
                    notes.differ(f"no message is sent, since {found}")
                else:
                    occasions[found] |= {*when}
        labels = {}
        for notification, some in occasions.items():
            ordered = tuple(one for each in OCCASIONS.values() for one in each if one in some)
            if label := self.notifier(notification, namespace, ordered):
                labels[label] = "true"
            else:
                notes.differ(f"no message is sent, since {notification.title} has not come over")
        return labels

    def _add_secret(self, item: Item, namespace: str) -> dict[str, str] | None:
        kind, settings = item.text("notification_type"), item.mapping("notification_configuration")
        known = {name: to_fill(name) if unresolved_in(value) else value for name, value in settings.items()}
        if not (url := _url(kind, known)):
            item.fault(f"a Notifier cannot send to {quoted(kind)}; a plain webhook can reach a relay")
            return None
        if kind == "webhook":
            item.notes.differ(
                "it gets Troupe's JSON by POST, with no headers of its own; a user and password go in the URL"
            )
        if any(isinstance(one, dict) and any(one.values()) for one in item.mapping("messages").values()):
            item.notes.differ("its own messages are not used")
        return self._out.add_secret(
            namespace, item, "notify", {"url": url.replace("%28", "(").replace("%29", ")")}, "notify"
        )

    def _notifier(self, item: Item, namespace: str, when: tuple[str, ...]) -> str | None:
        """Returns the label that it selects by."""
        if not (secret := self._secret(item, namespace)):
            return None
        words = " ".join(one.removesuffix("Needed") for one in when if one != "Aborted")
        name = self._out.name("Notifier", namespace, (item.key, when), f"{item.name} {words}")
        label = f"notify.{GROUP}/{name}"
        spec = {"when": [*when], "selector": {"matchLabels": {label: "true"}}, "secretRef": secret}
        self._out.add("Notifier", namespace, name, item, item.notes, spec=spec)
        return label

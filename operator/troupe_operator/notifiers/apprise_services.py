"""Sends messages to chat, mail and pager services through the Apprise library, and checks those services' URLs.

Apprise is slow to import, so only `destinations.parse` imports this module, and it does so on a thread.
"""

import asyncio
import logging
import re
import warnings
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from apprise import AppriseAsset, NotifyFormat, NotifyType
from apprise.plugins import (
    discord,
    email,
    google_chat,
    mattermost,
    ntfy,
    pagerduty,
    rocketchat,
    slack,
    telegram,
    workflows,
)

from troupe_operator.notifiers import apprise_network, failures
from troupe_operator.notifiers.addresses import AddressFilter
from troupe_operator.notifiers.failures import FailureKind, InvalidUrlError, NotSentError
from troupe_operator.notifiers.formatting import Message, Quote, as_chat_line, as_line

# These libraries log URLs, which are secret.
for library in ("apprise", "urllib3"):
    logging.getLogger(library).setLevel(logging.CRITICAL + 1)
warnings.filterwarnings("ignore", module="urllib3")
ASSET = AppriseAsset(app_id="Troupe", image_url_mask="", image_url_logo="", image_path_mask=False, http_redirects=False)
MAX_PARTLY_SENT = 1000
# Only listed URL options are allowed, because many of Apprise's others read local files or turn on markup.
COMMON_OPTIONS = ("to", "user", "pass", "password", "port", "verify", "token", "mode", "image")
# Apprise recognizes only one form of the webhook URLs that Discord's clients and its API give out.
DISCORD_API = re.compile(r"^https://(ptb\.|canary\.)?discord(app)?\.com/api/(v\d+/)?", re.IGNORECASE)


class Service(NamedTuple):
    """A supported service: its Apprise plugin, the URL options that Troupe allows, and how its text is quoted."""

    name: str
    plugin: Any
    options: str
    quote: Quote = as_chat_line
    body_format: NotifyFormat | None = NotifyFormat.TEXT
    """This is None for a service that would show the backslashes with which Apprise escapes plain text."""
    line_break: str = "\n"


PAGER_DUTY = "PagerDuty"
SERVICES = (
    Service("Slack", slack.NotifySlack, "footer timestamp"),
    Service(
        "Teams",
        workflows.NotifyWorkflows,
        "id pa powerautomate route routeid sig sp sv ver api-version wrap tenantid environmentname environmentid",
        body_format=None,
        line_break="\n\n",
    ),
    Service("Mattermost", mattermost.NotifyMattermost, "channel channels team botname icon_url"),
    Service("mail", email.NotifyEmail, "from name smtp cc bcc reply", as_line),
    Service(
        PAGER_DUTY,
        pagerduty.NotifyPagerDuty,
        "apikey integrationkey source component group class click region severity action dedup",
        as_line,
    ),
    Service("Discord", discord.NotifyDiscord, "avatar avatar_url botname thread thread_id wait"),
    Service(
        "Google Chat",
        google_chat.NotifyGoogleChat,
        "key workspace thread threadkey messagereplyoption",
        body_format=None,
    ),
    Service("Rocket.Chat", rocketchat.NotifyRocketChat, "avatar webhook", body_format=None),
    Service("Telegram", telegram.NotifyTelegram, "silent thread topic"),
    Service("ntfy", ntfy.NotifyNtfy, "auth click priority xtags", as_line),
)

FORMS = {
    "Slack": "slack://TOKEN/#CHANNEL",
    "Mattermost": "mmosts://HOST/TOKEN",
    "mail": "mailtos://USER:PASSWORD@HOST?from=SENDER&to=RECIPIENT",
    PAGER_DUTY: "pagerduty://INTEGRATION_KEY@API_KEY",
}


def _schemes(service: Service) -> list[str]:
    given = service.plugin.protocol, service.plugin.secure_protocol
    return [scheme for some in given if some for scheme in ([some] if isinstance(some, str) else some)]


apprise_network.install(service.plugin for service in SERVICES)
BY_SCHEME = {scheme: service for service in SERVICES for scheme in _schemes(service)}


@dataclass(frozen=True)
class AppriseSender:
    """Sends messages to one URL of a supported service."""

    service: Service
    settings: dict[str, Any]
    address_filter: AddressFilter
    reached: dict[str, set[object]] = field(default_factory=dict)
    """Maps each partly delivered message to the recipients who have it, so that a retry skips them."""

    @property
    def name(self) -> str:
        return self.service.name

    @property
    def takes_summaries(self) -> bool:
        """A pager gets no summaries: it groups messages itself, and needs each success to resolve an incident."""
        return self.name != PAGER_DUTY

    def plugin(self, **more: object) -> Any:
        timeouts = {"cto": failures.CONNECT_SECONDS, "rto": failures.CONNECT_SECONDS}
        return self.service.plugin(**more | self.settings | timeouts, asset=ASSET)

    async def send(self, message: Message, message_id: str, origin: str) -> None:
        attempt = apprise_network.SendAttempt(self.address_filter)
        try:
            await asyncio.to_thread(self._send, attempt, message, message_id, origin)
        finally:
            attempt.deadline = 0  # After a cancellation, this makes the thread stop at its next read.

    def _send(self, attempt: apprise_network.SendAttempt, message: Message, message_id: str, origin: str) -> None:
        plugin = self.plugin(**{"action": "map", "dedup": origin[-255:]} if self.name == PAGER_DUTY else {})
        if isinstance(plugin, email.NotifyEmail):
            plugin.headers |= {"X-Troupe-Id": message_id, "Auto-Submitted": "auto-generated"}
        body = message.body(plugin.body_maxlen - len(message.title) - 20, self.service.line_break)
        earlier = self.reached.pop(text := f"{message_id} {body}", set())
        reached = set(earlier)
        plugin.mark_delivered = lambda target, **_: reached.add(target)
        plugin.is_delivered = lambda target, **_: target in earlier
        severity = NotifyType(message.severity)
        apprise_network.current_attempt.set(attempt)
        try:
            if plugin.notify(
                body=body, title=message.title, notify_type=severity, body_format=self.service.body_format
            ):
                return
        except Exception as exception:
            # An unexpected reply can make a plugin raise anything, and a logged traceback could contain the URL.
            attempt.errors.append(failures.from_exception(exception))
        unknown = NotSentError(
            FailureKind.DESTINATION, "it did not take the message; check the URL's token and recipients"
        )
        error = next(iter(attempt.errors), unknown)
        if not (reached or attempt.mails_sent):
            raise error
        # If only a cc or bcc recipient refused a mail, a retry would reach the other recipients a second time.
        is_retried = error.kind == FailureKind.TRANSIENT and attempt.mails_sent <= len(reached - earlier)
        if is_retried and len(self.reached) < MAX_PARTLY_SENT:
            self.reached[text] = reached
        kind = FailureKind.MESSAGE if text in self.reached else FailureKind.SOME_RECIPIENTS
        raise NotSentError(kind, f"for some of its recipients, {error}")


def parse(url: str, address_filter: AddressFilter) -> AppriseSender | None:
    """Accepts an Apprise URL or a service's own webhook URL. Returns None for any other HTTP URL."""
    scheme = url.partition("://")[0].lower()
    if is_native := scheme in ("http", "https"):
        url = DISCORD_API.sub("https://discord.com/api/", url)
        native = ((service, service.plugin.parse_native_url(url)) for service in SERVICES)
        if not (found := next(((service, settings) for service, settings in native if settings), None)):
            return None
        service, settings = found
    elif scheme in BY_SCHEME:
        service, settings = BY_SCHEME[scheme], BY_SCHEME[scheme].plugin.parse_url(url.replace("/#", "/%23"))
    else:
        raise InvalidUrlError(f"its scheme is none of http, https, {', '.join(sorted(BY_SCHEME))}")
    for option in (settings or {}).get("qsd", {}).keys() - {*COMMON_OPTIONS, *service.options.split()}:
        # An unknown option is not named, because it may be the rest of a password that contains a question mark.
        # A service's own webhook URL contains no password.
        is_named = option in service.plugin.template_args or (is_native and re.fullmatch("[a-z_-]{1,20}", option))
        named = f"the option '{option}'" if is_named else "an option"
        message = f"it has {named}, and Troupe allows only {', '.join([*service.options.split(), *COMMON_OPTIONS])}"
        raise InvalidUrlError(message)
    if settings and (thread := settings["qsd"].get("thread_id")):
        settings["thread"] = thread
    sender = AppriseSender(service, settings, address_filter)
    try:
        sender.plugin()
    except Exception:
        form = FORMS.get(service.name, f"a URL for {service.name}")
        message = f"it lacks a part of {form}, or has a special character that is not percent-encoded"
        raise InvalidUrlError(message) from None
    return sender

"""Sends letters through Apprise. It takes a moment to load, so only `destinations` imports this, on a thread."""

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

from troupe_operator.notifiers import failures, taps
from troupe_operator.notifiers.addresses import Guard
from troupe_operator.notifiers.failures import Fault, NotSentError, WrongUrlError
from troupe_operator.notifiers.letters import Letter, Quote, as_chat_line, as_line

# They would print URLs.
for library in ("apprise", "urllib3"):
    logging.getLogger(library).setLevel(logging.CRITICAL + 1)
warnings.filterwarnings("ignore", module="urllib3")
ASSET = AppriseAsset(app_id="Troupe", image_url_mask="", image_url_logo="", image_path_mask=False, http_redirects=False)
MAX_HALF_SENT = 1000
# Many others read local files, or change how text is taken.
COMMON_OPTIONS = ("to", "user", "pass", "password", "port", "verify", "token", "mode", "image")
# Apprise knows only the plainest of the addresses that Discord's clients and its API hand out.
DISCORD_API = re.compile(r"^https://(ptb\.|canary\.)?discord(app)?\.com/api/(v\d+/)?", re.IGNORECASE)


class Kind(NamedTuple):
    name: str
    plugin: Any
    options: str
    quote: Quote = as_chat_line
    given_as: NotifyFormat | None = NotifyFormat.TEXT
    """None where Apprise would escape text with backslashes, which the service then shows."""
    line_break: str = "\n"


PAGER_DUTY = "PagerDuty"
KINDS = (
    Kind("Slack", slack.NotifySlack, "footer timestamp"),
    Kind(
        "Teams",
        workflows.NotifyWorkflows,
        "id pa powerautomate route routeid sig sp sv ver api-version wrap tenantid environmentname environmentid",
        given_as=None,
        line_break="\n\n",
    ),
    Kind("Mattermost", mattermost.NotifyMattermost, "channel channels team botname icon_url"),
    Kind("mail", email.NotifyEmail, "from name smtp cc bcc reply", as_line),
    Kind(
        PAGER_DUTY,
        pagerduty.NotifyPagerDuty,
        "apikey integrationkey source component group class click region severity action dedup",
        as_line,
    ),
    Kind("Discord", discord.NotifyDiscord, "avatar avatar_url botname thread thread_id wait"),
    Kind(
        "Google Chat", google_chat.NotifyGoogleChat, "key workspace thread threadkey messagereplyoption", given_as=None
    ),
    Kind("Rocket.Chat", rocketchat.NotifyRocketChat, "avatar webhook", given_as=None),
    Kind("Telegram", telegram.NotifyTelegram, "silent thread topic"),
    Kind("ntfy", ntfy.NotifyNtfy, "auth click priority xtags", as_line),
)

FORMS = {
    "Slack": "slack://TOKEN/#CHANNEL",
    "Mattermost": "mmosts://HOST/TOKEN",
    "mail": "mailtos://USER:PASSWORD@HOST?from=SENDER&to=RECIPIENT",
    PAGER_DUTY: "pagerduty://INTEGRATION_KEY@API_KEY",
}


def _schemes(kind: Kind) -> list[str]:
    given = kind.plugin.protocol, kind.plugin.secure_protocol
    return [scheme for some in given if some for scheme in ([some] if isinstance(some, str) else some)]


BY_SCHEME = {scheme: kind for kind in KINDS for scheme in _schemes(kind)}


@dataclass(frozen=True)
class Service:
    kind: Kind
    settings: dict[str, Any]
    guard: Guard
    reached: dict[str, set[object]] = field(default_factory=dict)
    """For each text that not all recipients have taken, those who have."""

    @property
    def name(self) -> str:
        return self.kind.name

    @property
    def takes_summaries(self) -> bool:
        """A pager groups by itself, and needs each success to resolve its incident."""
        return self.name != PAGER_DUTY

    def plugin(self, **more: object) -> Any:
        timeouts = {"cto": failures.CONNECT_SECONDS, "rto": failures.CONNECT_SECONDS}
        return self.kind.plugin(**more | self.settings | timeouts, asset=ASSET)

    async def send(self, letter: Letter, message_id: str, origin: str) -> None:
        attempt = taps.Attempt(self.guard)
        try:
            await asyncio.to_thread(self._send, attempt, letter, message_id, origin)
        finally:
            attempt.deadline = 0  # If this was cancelled, the thread ends at its next read.

    def _send(self, attempt: taps.Attempt, letter: Letter, message_id: str, origin: str) -> None:
        plugin = self.plugin(**{"action": "map", "dedup": origin[-255:]} if self.name == PAGER_DUTY else {})
        if isinstance(plugin, email.NotifyEmail):
            plugin.headers |= {"X-Troupe-Id": message_id, "Auto-Submitted": "auto-generated"}
        body = letter.body(plugin.body_maxlen - len(letter.title) - 20, self.kind.line_break)
        earlier = self.reached.pop(text := f"{message_id} {body}", set())
        reached = set(earlier)
        plugin.mark_delivered = lambda target, **_: reached.add(target)
        plugin.is_delivered = lambda target, **_: target in earlier
        try:
            with taps.watched(attempt):
                if plugin.notify(
                    body=body, title=letter.title, notify_type=NotifyType(letter.mood), body_format=self.kind.given_as
                ):
                    return
        except Exception as error:  # An odd answer may break a plugin in any way, and the traceback could have the URL.
            attempt.troubles.append(failures.of_error(error))
        unknown = NotSentError(Fault.DESTINATION, "it did not take the message; check the URL's token and recipients")
        trouble = next(iter(attempt.troubles), unknown)
        if not (reached or attempt.mails_sent):
            raise trouble
        # A mail with a copy that is refused cannot be sent again to that one alone.
        is_retried = trouble.fault == Fault.PASSING and attempt.mails_sent <= len(reached - earlier)
        if is_retried and len(self.reached) < MAX_HALF_SENT:
            self.reached[text] = reached
        fault = Fault.MESSAGE if text in self.reached else Fault.SOME_RECIPIENTS
        raise NotSentError(fault, f"for some of its recipients, {trouble}")


def parse(url: str, guard: Guard) -> Service | None:
    """None for a plain webhook. A service's own address, as it hands that out, counts as its Apprise URL."""
    scheme = url.partition("://")[0].lower()
    if is_native := scheme in ("http", "https"):
        url = DISCORD_API.sub("https://discord.com/api/", url)
        native = ((kind, kind.plugin.parse_native_url(url)) for kind in KINDS)
        if not (found := next(((kind, settings) for kind, settings in native if settings), None)):
            return None
        kind, settings = found
    elif scheme in BY_SCHEME:
        kind, settings = BY_SCHEME[scheme], BY_SCHEME[scheme].plugin.parse_url(url.replace("/#", "/%23"))
    else:
        raise WrongUrlError(f"its scheme is none of http, https, {', '.join(sorted(BY_SCHEME))}")
    for option in (settings or {}).get("qsd", {}).keys() - {*COMMON_OPTIONS, *kind.options.split()}:
        # An unknown one may be the rest of a password that has a question mark in it. A native address has none.
        is_named = option in kind.plugin.template_args or (is_native and re.fullmatch("[a-z_-]{1,20}", option))
        named = f"the option '{option}'" if is_named else "an option"
        raise WrongUrlError(
            f"it has {named}, and Troupe allows only {', '.join([*kind.options.split(), *COMMON_OPTIONS])}"
        )
    if settings and (thread := settings["qsd"].get("thread_id")):
        settings["thread"] = thread
    service = Service(kind, settings, guard)
    try:
        service.plugin()
    except Exception:
        form = FORMS.get(kind.name, f"a URL for {kind.name}")
        raise WrongUrlError(
            f"it lacks a part of {form}, or has a special character that is not percent-encoded"
        ) from None
    return service

"""Signs users in and out, and tells who has sent a request."""

import asyncio
import contextlib
import json
import time
from typing import Annotated
from urllib.parse import quote

from aiohttp import web
from aiohttp.typedefs import Handler
from pydantic import BaseModel, Field
from yarl import URL

from troupe_core.kube.client import ApiError
from troupe_core.runtime.tasks import all_of, log
from troupe_core.security.encryption import Cipher, same_secret
from troupe_web.app import refusal
from troupe_web.console.cookies import Cookie
from troupe_web.console.grants import Grant, GrantStore
from troupe_web.console.guest import Guest, Reviewer
from troupe_web.console.identity import SignInError
from troupe_web.console.provider import AuthorizationRequest, Provider, ProviderDownError, RefusedError
from troupe_web.console.renewal import renew_grant
from troupe_web.console.settings import ConsoleSettings
from troupe_web.console.sign_outs import SignOuts
from troupe_web.memo import Memo

# So often the provider is asked again, and a group that it has taken away stops counting.
FRESH_SECONDS = 45
ATTEMPT_SECONDS = 900
# These three keep the headers of every response within the 4 KiB that nginx passes by default.
MAX_LINK_CHARS = 1000
MAX_ATTEMPTS_CHARS = 1500
MAX_NOTICE_BYTES = 400


class SignIn(BaseModel):
    """What the browser's cookie holds. The groups and tokens are in the grant that it names."""

    user: str
    grant: str
    began: float
    ends: float
    active: float
    """When the user last did something."""
    checked: float
    """When the provider last confirmed the grant."""


class Attempt(BaseModel):
    request: AuthorizationRequest
    link: str
    ends: float


class Threshold(BaseModel):
    attempts: list[Attempt] = []
    """Several tabs may be on their way to the provider."""
    has_signed_out: bool = False
    """The provider is then to ask who is there, and not let the last user in again."""


class Notice(BaseModel):
    text: str
    link: str


class Renewal(BaseModel):
    idle: Annotated[float, Field(ge=0)]


def _unauthorized(message: str, *, renew: bool = False) -> web.HTTPUnauthorized:
    return web.HTTPUnauthorized(text=json.dumps({"error": message, "renew": renew}), content_type="application/json")


def _fragment(link: str) -> str:
    """A link that is too long loses its query."""
    quoted = quote(link, safe="/?=&%+:,*@")
    return quoted if len(quoted) <= MAX_LINK_CHARS else quoted.partition("?")[0][:MAX_LINK_CHARS]


class Door:
    def __init__(self, settings: ConsoleSettings, provider: Provider, reviewer: Reviewer) -> None:
        self._settings, self._provider, self._reviewer = settings, provider, reviewer
        self._sign_outs = SignOuts(reviewer.kube, settings.sign_outs, settings.session_seconds)
        self._fresh_seconds = min(FRESH_SECONDS, settings.idle_seconds / 4)
        self._url = URL(settings.console_url.rstrip("/") + "/")
        self.prefix = self._url.path.rstrip("/")
        cipher, secure = Cipher(settings.cookie_secret), self._url.scheme == "https"
        kept_seconds = int(settings.idle_seconds) + 4 * FRESH_SECONDS  # A grant outlasts every cookie that names it.
        self.grants = GrantStore(reviewer.kube, settings.sign_outs, cipher, kept_seconds)
        self._recent_grants: Memo[Grant] = Memo(self._fresh_seconds)
        # Strict will do: the page itself needs no cookie, and then asks for its data from the same site.
        self._sign_in = Cookie("troupe", SignIn, cipher, "Strict", is_secure=secure)
        self._threshold = Cookie("troupe-entry", Threshold, cipher, "Lax", is_secure=secure)
        self._notice = Cookie("troupe-notice", Notice, cipher, "Strict", is_secure=secure)

    def attach(self, app: web.Application) -> None:
        app.middlewares.append(self._check_origin)
        app.on_response_prepare.append(self._demand_tls)
        auth = f"{self.prefix}/auth"
        app.router.add_get(f"{auth}/login", self._login)
        app.router.add_get(f"{auth}/callback", self._callback)
        app.router.add_get(f"{auth}/notice", self._tell_notice)
        app.router.add_post(f"{auth}/renew", self._renew)
        app.router.add_post(f"{auth}/logout", self._logout)
        if self.prefix:
            app.router.add_get(self.prefix, self._add_slash)

    @web.middleware
    async def _check_origin(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.method not in ("GET", "HEAD") and request.headers.get("Origin") != str(self._url.origin()):
            return refusal(403, f"only the page at {self._url} may ask for a change")
        return await handler(request)

    async def _demand_tls(self, _: web.Request, response: web.StreamResponse) -> None:
        if self._url.scheme == "https":
            response.headers["Strict-Transport-Security"] = "max-age=31536000"

    async def _add_slash(self, _: web.Request) -> web.Response:
        return web.Response(status=308, headers={"Location": str(self._url)})

    async def _current(self, request: web.Request) -> SignIn:
        if (found := self._sign_in.read(request)) is None:
            raise _unauthorized("you are not signed in")
        # The cookie learns of activity only with the next renewal.
        has_been_idle = (now := time.time()) - found.active > self._settings.idle_seconds + 2 * self._fresh_seconds
        if now > found.ends or has_been_idle or found.began <= await self._sign_outs.latest(found.user):
            raise _unauthorized("your sign-in has ended")
        return found

    async def viewer_of(self, request: web.Request) -> Guest:
        if time.time() - (found := await self._current(request)).checked > self._fresh_seconds:
            raise _unauthorized("your sign-in needs renewing", renew=True)
        try:
            # With `checked` in the key, each replica reads the grant again after a renewal.
            grant = await self._recent_grants.get((found.grant, found.checked), lambda: self.grants.get(found.grant))
        except SignInError as error:
            raise _unauthorized(f"your sign-in has ended: {error}") from None
        return Guest(self._reviewer, grant.who)

    def _to_page(self, link: str) -> web.Response:
        """Only a fragment comes from the request, so this leads nowhere else."""
        return web.Response(status=303, headers={"Location": f"{self._url}#{link}"})

    def _turn_away(self, error: Exception, link: str) -> web.Response:
        """The reason travels in a cookie, so that no link can put words on the page."""
        log.warning("a sign-in has failed: %a", str(error))
        response = self._to_page("/signed-out")
        text = str(error).encode(errors="replace")[:MAX_NOTICE_BYTES].decode(errors="ignore")
        self._notice.write(response, Notice(text=text, link=link), 60)
        return response

    async def _tell_notice(self, request: web.Request) -> web.Response:
        response = web.json_response(found.model_dump() if (found := self._notice.read(request)) else {})
        self._notice.write(response, None)
        return response

    async def _login(self, request: web.Request) -> web.Response:
        link = _fragment(request.query.get("link", "/"))
        try:
            return await self._to_provider(link, self._threshold.read(request) or Threshold())
        except ProviderDownError as error:
            return self._turn_away(error, link)

    async def _to_provider(self, link: str, before: Threshold, scopes: list[str] | None = None) -> web.Response:
        where, request = await self._provider.authorize(scopes, ask_again=before.has_signed_out)
        before.attempts.append(Attempt(request=request, link=link, ends=time.time() + ATTEMPT_SECONDS))
        while len(before.attempts) > 1 and len(self._threshold.encode(before)) > MAX_ATTEMPTS_CHARS:
            del before.attempts[0]
        self._threshold.write(response := web.Response(status=303, headers={"Location": where}), before)
        return response

    async def _callback(self, request: web.Request) -> web.Response:
        state, before = request.query.get("state", ""), self._threshold.read(request) or Threshold()
        attempt = next((one for one in before.attempts if same_secret(state, one.request.state)), None)
        if not attempt or attempt.ends < time.time():
            error = SignInError("this sign-in took too long, or began in another browser or at another address")
            return self._turn_away(error, attempt.link if attempt else "/")
        before.attempts.remove(attempt)
        is_refused = False
        try:
            try:
                self._sign_in.write(response := self._to_page(attempt.link), await self._admit(request, attempt))
            except SignInError as error:
                if scopes := await self._provider.scopes_to_retry(attempt.request.scopes, error):
                    log.info("a sign-in starts again with the scopes '%s': %a", " ".join(scopes), str(error))
                    return await self._to_provider(attempt.link, before, scopes)
                raise
        except (SignInError, ProviderDownError, ApiError) as error:
            response, is_refused = self._turn_away(error, attempt.link), isinstance(error, SignInError)
        self._threshold.write(response, Threshold(attempts=before.attempts, has_signed_out=is_refused))
        return response

    async def _admit(self, request: web.Request, attempt: Attempt) -> SignIn:
        asked, issuer = request.query, self._settings.oidc_issuer
        if asked.get("iss", issuer) != issuer:
            raise SignInError("the answer is from another provider")
        if "code" not in asked:
            raise RefusedError(asked)
        grant = await self._provider.redeem(asked["code"], attempt.request)
        name, user, now = await self.grants.add(grant), grant.who.user, time.time()
        ends = min(now + self._settings.session_seconds, grant.expires or float("inf"))
        began = max(now, await self._sign_outs.latest(user) + 0.001)
        log.info("%s has signed in", user)
        return SignIn(user=user, grant=name, began=began, ends=ends, active=now, checked=grant.checked)

    async def _renew(self, request: web.Request) -> web.Response:
        found, response, now = await self._current(request), web.json_response({}), time.time()
        # Another tab has done it. Half, since the replica that asked for this may have another clock.
        if now - found.checked < (max_age := self._fresh_seconds / 2):
            return response
        found.active = max(found.active, now - Renewal.model_validate_json(await request.read()).idle)
        try:
            if now - found.active > self._settings.idle_seconds:
                raise SignInError("you were away for too long")
            # The new refresh token must be stored even if the browser has gone.
            renewal = asyncio.shield(renew_grant(self.grants, self._provider, found.grant, max_age))
            found.grant, found.checked = await renewal
            self._sign_in.write(response, found)
        except ProviderDownError as error:
            self._sign_in.write(response := refusal(502, str(error)), found)
        except SignInError as error:
            self._sign_in.write(response := refusal(401, f"your sign-in has ended: {error}"), None)
        return response

    async def _logout(self, request: web.Request) -> web.Response:
        if found := self._sign_in.read(request):
            # A copy that is already void must not end the user's later sign-ins.
            if found.began > await self._sign_outs.latest(found.user) and time.time() < found.ends:
                grants = await self.grants.of_user(found.user)
                await self._sign_outs.add(found.user, found.began)
                with contextlib.suppress(SignInError, ProviderDownError, ApiError):  # The cookies are void already.
                    tokens = filter(None, (grant.refresh_token for grant in grants.values()))
                    await all_of(*map(self.grants.delete, grants), *map(self._provider.revoke, tokens))
            log.info("%s has signed out", found.user)
        self._sign_in.write(response := web.json_response({}), None)
        self._threshold.write(response, Threshold(has_signed_out=True))
        return response

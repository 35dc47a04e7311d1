"""Signs users in and out, and tells who has sent a request."""

import contextlib
import json
import secrets
import time
from typing import Annotated
from urllib.parse import quote

from aiohttp import web
from aiohttp.typedefs import Handler
from pydantic import BaseModel, Field
from yarl import URL

from troupe_core.runtime.tasks import log
from troupe_core.security.sealing import Seal, same_secret
from troupe_web.app import refusal
from troupe_web.console.cookies import Cookie
from troupe_web.console.guest import Guest, Reviewer
from troupe_web.console.identity import Identity, SignInError, groups_of, identity_of
from troupe_web.console.provider import Grant, Provider, ProviderDownError
from troupe_web.console.settings import ConsoleSettings
from troupe_web.console.sign_outs import SignOuts

# So often the provider is asked again, and a group that it has taken away stops counting.
FRESH_SECONDS = 45
ATTEMPT_SECONDS = 900
ATTEMPTS_AT_ONCE = 3
MAX_LINK_CHARS = 1000


class SignIn(BaseModel):
    who: Identity
    subject: str
    began: float
    ends: float
    active: float
    """When the user last did something."""
    checked: float
    refresh_token: str | None
    access_token: str | None = None


class Attempt(BaseModel):
    state: str
    nonce: str
    verifier: str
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


class Door:
    def __init__(self, settings: ConsoleSettings, provider: Provider, reviewer: Reviewer) -> None:
        self._settings, self._provider, self._reviewer = settings, provider, reviewer
        self._sign_outs = SignOuts(reviewer.kube, settings.sign_outs, settings.session_seconds)
        self._fresh_seconds = min(FRESH_SECONDS, settings.idle_seconds / 4)
        self._url = URL(settings.console_url.rstrip("/") + "/")
        self.prefix = self._url.path.rstrip("/")
        seal, secure = Seal(settings.cookie_secret), self._url.scheme == "https"
        # Strict will do: the page itself needs no cookie, and then asks for its data from the same site.
        self._sign_in = Cookie("troupe", SignIn, seal, "Strict", is_secure=secure)
        self._threshold = Cookie("troupe-entry", Threshold, seal, "Lax", is_secure=secure)
        self._notice = Cookie("troupe-notice", Notice, seal, "Strict", is_secure=secure)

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
        if now > found.ends or has_been_idle or found.began <= await self._sign_outs.latest(found.who.user):
            raise _unauthorized("your sign-in has ended")
        return found

    async def viewer_of(self, request: web.Request) -> Guest:
        # The page renews it, one tab at a time: a provider may take a refresh token that is used twice for stolen.
        if time.time() - (found := await self._current(request)).checked > self._fresh_seconds:
            raise _unauthorized("your sign-in needs renewing", renew=True)
        return Guest(self._reviewer, found.who)

    def _to_page(self, link: str) -> web.Response:
        """Only a fragment comes from the request, so this leads nowhere else."""
        return web.Response(status=303, headers={"Location": f"{self._url}#{quote(link, safe='/?=&%+:,*@')}"})

    def _turn_away(self, error: Exception, link: str) -> web.Response:
        """The reason travels in a cookie, so that no link can put words on the page."""
        log.warning("a sign-in has failed: %a", str(error))
        response = self._to_page("/signed-out")
        self._notice.write(response, Notice(text=str(error)[:500], link=link), 60)
        return response

    async def _tell_notice(self, request: web.Request) -> web.Response:
        response = web.json_response(found.model_dump() if (found := self._notice.read(request)) else {})
        self._notice.write(response, None)
        return response

    async def _login(self, request: web.Request) -> web.Response:
        link, before = request.query.get("link", "/"), self._threshold.read(request) or Threshold()
        link = link if len(link) <= MAX_LINK_CHARS else link.partition("?")[0][:MAX_LINK_CHARS]
        state, nonce, verifier = (secrets.token_urlsafe(32) for _ in range(3))
        try:
            entrance = await self._provider.entrance(state, nonce, verifier, ask_again=before.has_signed_out)
        except ProviderDownError as error:
            return self._turn_away(error, link)
        attempt = Attempt(state=state, nonce=nonce, verifier=verifier, link=link, ends=time.time() + ATTEMPT_SECONDS)
        before.attempts = [*before.attempts, attempt][-ATTEMPTS_AT_ONCE:]
        response = web.Response(status=303, headers={"Location": str(entrance)})
        self._threshold.write(response, before)
        return response

    async def _callback(self, request: web.Request) -> web.Response:
        asked, attempts = request.query, (self._threshold.read(request) or Threshold()).attempts
        attempt = next((one for one in attempts if same_secret(asked.get("state", ""), one.state)), None)
        if not attempt or attempt.ends < time.time():
            error = SignInError("this sign-in took too long, or began in another browser or at another address")
            return self._turn_away(error, attempt.link if attempt else "/")
        is_refused = False
        try:
            if "code" not in asked or asked.get("iss", self._settings.oidc_issuer) != self._settings.oidc_issuer:
                raise SignInError(f"the provider has refused: {asked.get('error_description') or asked.get('error')}")
            found = await self._admit(await self._provider.redeem(asked["code"], attempt.nonce, attempt.verifier))
            self._sign_in.write(response := self._to_page(attempt.link), found)
            log.info("%s has signed in", found.who.user)
        except (SignInError, ProviderDownError) as error:
            response, is_refused = self._turn_away(error, attempt.link), isinstance(error, SignInError)
        others = [one for one in attempts if one is not attempt]
        self._threshold.write(response, Threshold(attempts=others, has_signed_out=is_refused))
        return response

    async def _admit(self, grant: Grant) -> SignIn:
        who, now = identity_of(grant.claims, self._settings), time.time()
        # Without a refresh token, the provider vouches for the user only so long.
        ends = min(now + self._settings.session_seconds, float("inf") if grant.refresh_token else grant.claims["exp"])
        began = max(now, await self._sign_outs.latest(who.user) + 0.001)
        tokens = {"refresh_token": grant.refresh_token, "access_token": grant.access_token}
        return SignIn(who=who, subject=grant.claims["sub"], began=began, ends=ends, active=now, checked=now, **tokens)

    async def _renew(self, request: web.Request) -> web.Response:
        found, response, now = await self._current(request), web.json_response({}), time.time()
        # Another tab has done it. Half, since the replica that asked for this may have another clock.
        if now - found.checked < self._fresh_seconds / 2:
            return response
        found.active = max(found.active, now - Renewal.model_validate_json(await request.read()).idle)
        try:
            if now - found.active > self._settings.idle_seconds:
                raise SignInError("you were away for too long")
            if found.refresh_token:
                grant = await self._provider.refresh(found.refresh_token, found.subject)
                if (who := identity_of(grant.claims, self._settings)).user != found.who.user:
                    raise SignInError("the provider now gives you another name")
                found.who, found.refresh_token = who, grant.refresh_token
            elif found.access_token:
                claims = await self._provider.userinfo(found.access_token, found.subject)
                found.who = found.who._replace(groups=groups_of(claims, self._settings))
            found.checked = time.time()
            self._sign_in.write(response, found)
        except ProviderDownError as error:
            found.refresh_token = error.refresh_token or found.refresh_token
            self._sign_in.write(response := refusal(502, str(error)), found)
        except SignInError as error:
            self._sign_in.write(response := refusal(401, f"your sign-in has ended: {error}"), None)
        return response

    async def _logout(self, request: web.Request) -> web.Response:
        if found := self._sign_in.read(request):
            # A copy that is already void must not end the user's later sign-ins.
            if found.began > await self._sign_outs.latest(found.who.user) and time.time() < found.ends:
                await self._sign_outs.add(found.who.user, found.began)
            log.info("%s has signed out", found.who.user)
            with contextlib.suppress(SignInError, ProviderDownError):
                if found.refresh_token:
                    await self._provider.revoke(found.refresh_token)
        self._sign_in.write(response := web.json_response({}), None)
        self._threshold.write(response, Threshold(has_signed_out=True))
        return response

"""The console's `/auth` routes, which sign users in and out with OpenID Connect, and the check of each API request.

`/auth/login` redirects to the provider, which sends the browser back to `/auth/callback`. That stores the user's groups
and tokens in the cluster as a grant, and sets an encrypted cookie that names the grant. The cookie is accepted only
briefly. After that the API answers 401 with `renew`, and the page calls `/auth/renew`, which confirms the user with the
provider again. No replica keeps state of its own, so any replica can serve any request.
"""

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
from troupe_core.runtime.tasks import gather_all, log
from troupe_core.security.encryption import Cipher, same_secret
from troupe_web.app import check_origin, error_response
from troupe_web.console.authorized_client import AccessReviewer, ConsoleUser
from troupe_web.console.cookies import EncryptedCookie
from troupe_web.console.grants import Grant, GrantStore
from troupe_web.console.identity import SignInError
from troupe_web.console.provider import AuthorizationRequest, OidcProvider, ProviderDownError, ProviderRefusedError
from troupe_web.console.renewal import renew_grant
from troupe_web.console.settings import ConsoleSettings
from troupe_web.console.sign_outs import SignOutStore
from troupe_web.ttl_cache import TtlCache

# The provider is asked about a user this often, so a group that they lose there stops counting within a minute.
RENEWAL_SECONDS = 45
ATTEMPT_SECONDS = 900
# These three limits keep the headers of every response within the 4 KiB that nginx passes by default.
MAX_LINK_CHARS = 1000
MAX_ATTEMPTS_CHARS = 1500
MAX_FAILURE_BYTES = 400


class SignIn(BaseModel):
    """The content of a signed-in user's cookie. Times are Unix times, and the field names are a stored format."""

    user: str
    grant: str
    """The name of the Lease that holds the user's groups and tokens."""
    began: float
    ends: float
    active: float
    """When the user last pressed a key, clicked or scrolled."""
    checked: float
    """When the provider last confirmed the grant."""


class LoginAttempt(BaseModel):
    """A login that has been sent to the provider and has not come back yet."""

    request: AuthorizationRequest
    link: str
    """The screen to open after the login, as a URL fragment."""
    ends: float


class LoginState(BaseModel):
    """The content of the cookie that a browser holds while it is signed out or logging in."""

    attempts: list[LoginAttempt] = []
    """There can be several attempts, because several tabs may be logging in at once."""
    has_signed_out: bool = False
    """If True, the next login makes the provider ask for credentials, and not let the last user straight back in."""


class LoginFailure(BaseModel):
    """Why a login failed, and the screen that it was meant to open, for the signed-out screen to show."""

    text: str
    link: str


class RenewalBody(BaseModel):
    idle: Annotated[float, Field(ge=0)]
    """The seconds since the user's last input in any tab."""


def _unauthorized(message: str, *, renew: bool = False) -> web.HTTPUnauthorized:
    return web.HTTPUnauthorized(text=json.dumps({"error": message, "renew": renew}), content_type="application/json")


def _quote_link(link: str) -> str:
    """Makes a link safe for a Location header. A link that is too long loses its query."""
    quoted = quote(link, safe="/?=&%+:,*@")
    return quoted if len(quoted) <= MAX_LINK_CHARS else quoted.partition("?")[0][:MAX_LINK_CHARS]


class AuthRoutes:
    """The route handlers and their cookies. `attach` adds the routes and the origin check to the application."""

    def __init__(self, settings: ConsoleSettings, provider: OidcProvider, reviewer: AccessReviewer) -> None:
        self._settings, self._provider, self._reviewer = settings, provider, reviewer
        self._sign_outs = SignOutStore(reviewer.kube, settings.sign_outs, settings.session_seconds)
        self._renewal_seconds = min(RENEWAL_SECONDS, settings.idle_seconds / 4)
        self._url = URL(settings.console_url.rstrip("/") + "/")
        self.prefix = self._url.path.rstrip("/")
        cipher, secure = Cipher(settings.cookie_secret), self._url.scheme == "https"
        # A grant must outlast every cookie that names it.
        kept_seconds = int(settings.idle_seconds) + 4 * RENEWAL_SECONDS
        self.grants = GrantStore(reviewer.kube, settings.sign_outs, cipher, kept_seconds)
        self._recent_grants: TtlCache[Grant] = TtlCache(self._renewal_seconds)
        # SameSite=Strict works even after a redirect from the provider. The page's files need no cookie, and the page
        # then requests its data from the same site.
        self._sign_in_cookie = EncryptedCookie("troupe", SignIn, cipher, "Strict", is_secure=secure)
        self._login_cookie = EncryptedCookie("troupe-entry", LoginState, cipher, "Lax", is_secure=secure)
        self._failure_cookie = EncryptedCookie("troupe-notice", LoginFailure, cipher, "Strict", is_secure=secure)

    def attach(self, app: web.Application) -> None:
        app.middlewares.append(self._check_origin)
        app.on_response_prepare.append(self._add_hsts_header)
        auth = f"{self.prefix}/auth"
        app.router.add_get(f"{auth}/login", self._login)
        app.router.add_get(f"{auth}/callback", self._callback)
        app.router.add_get(f"{auth}/notice", self._pop_failure)
        app.router.add_post(f"{auth}/renew", self._renew)
        app.router.add_post(f"{auth}/logout", self._logout)
        if self.prefix:
            app.router.add_get(self.prefix, self._redirect_to_slash)

    @web.middleware
    async def _check_origin(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        check_origin(request, self._url)
        return await handler(request)

    async def _add_hsts_header(self, _: web.Request, response: web.StreamResponse) -> None:
        if self._url.scheme == "https":
            response.headers["Strict-Transport-Security"] = "max-age=31536000"

    async def _redirect_to_slash(self, _: web.Request) -> web.Response:
        return web.Response(status=308, headers={"Location": str(self._url)})

    async def _require_sign_in(self, request: web.Request) -> SignIn:
        """Returns the request's cookie, or raises a 401 if it is missing, expired, idle or signed out."""
        if (sign_in := self._sign_in_cookie.read(request)) is None:
            raise _unauthorized("you are not signed in")
        # The cookie records activity only at each renewal, so the limit allows for that delay.
        has_been_idle = (now := time.time()) - sign_in.active > self._settings.idle_seconds + 2 * self._renewal_seconds
        if now > sign_in.ends or has_been_idle or sign_in.began <= await self._sign_outs.last_sign_out(sign_in.user):
            raise _unauthorized("your sign-in has ended")
        return sign_in

    async def authenticate(self, request: web.Request) -> ConsoleUser:
        """Returns the user who sent an API request, or raises a 401 that says whether a renewal would help."""
        if time.time() - (sign_in := await self._require_sign_in(request)).checked > self._renewal_seconds:
            raise _unauthorized("your sign-in needs renewing", renew=True)
        try:
            # With `checked` in the key, each replica reads the grant again after a renewal.
            key = sign_in.grant, sign_in.checked
            grant = await self._recent_grants.get(key, lambda: self.grants.get(sign_in.grant))
        except SignInError as error:
            raise _unauthorized(f"your sign-in has ended: {error}") from None
        return ConsoleUser(self._reviewer, grant.who)

    def _redirect_to_page(self, link: str) -> web.Response:
        """The link becomes only the fragment of the console's own URL, so it cannot redirect to another site."""
        return web.Response(status=303, headers={"Location": f"{self._url}#{link}"})

    def _redirect_with_failure(self, error: Exception, link: str) -> web.Response:
        """Opens the signed-out screen. The reason is in a cookie, so that a crafted link cannot put text there."""
        log.warning("a sign-in has failed: %a", str(error))
        response = self._redirect_to_page("/signed-out")
        text = str(error).encode(errors="replace")[:MAX_FAILURE_BYTES].decode(errors="ignore")
        self._failure_cookie.write(response, LoginFailure(text=text, link=link), 60)
        return response

    async def _pop_failure(self, request: web.Request) -> web.Response:
        """Gives the signed-out screen the reason for the last failed login, once."""
        response = web.json_response(failure.model_dump() if (failure := self._failure_cookie.read(request)) else {})
        self._failure_cookie.write(response, None)
        return response

    async def _login(self, request: web.Request) -> web.Response:
        link = _quote_link(request.query.get("link", "/"))
        try:
            return await self._redirect_to_provider(link, self._login_cookie.read(request) or LoginState(), None)
        except ProviderDownError as error:
            return self._redirect_with_failure(error, link)

    async def _redirect_to_provider(self, link: str, login: LoginState, scopes: list[str] | None) -> web.Response:
        url, request = await self._provider.build_authorization_url(scopes, ask_again=login.has_signed_out)
        login.attempts.append(LoginAttempt(request=request, link=link, ends=time.time() + ATTEMPT_SECONDS))
        while len(login.attempts) > 1 and len(self._login_cookie.encode(login)) > MAX_ATTEMPTS_CHARS:
            del login.attempts[0]
        self._login_cookie.write(response := web.Response(status=303, headers={"Location": url}), login)
        return response

    async def _callback(self, request: web.Request) -> web.Response:
        """Handles the browser's return from the provider. If scopes were refused, the login restarts with others."""
        state, login = request.query.get("state", ""), self._login_cookie.read(request) or LoginState()
        attempt = next((one for one in login.attempts if same_secret(state, one.request.state)), None)
        if not attempt or attempt.ends < time.time():
            error = SignInError("this sign-in took too long, or began in another browser or at another address")
            return self._redirect_with_failure(error, attempt.link if attempt else "/")
        login.attempts.remove(attempt)
        is_refused = False
        try:
            try:
                response = self._redirect_to_page(attempt.link)
                self._sign_in_cookie.write(response, await self._complete_sign_in(request, attempt))
            except SignInError as error:
                if scopes := await self._provider.scopes_to_retry(attempt.request.scopes, error):
                    log.info("a sign-in starts again with the scopes '%s': %a", " ".join(scopes), str(error))
                    return await self._redirect_to_provider(attempt.link, login, scopes)
                raise
        except (SignInError, ProviderDownError, ApiError) as error:
            response, is_refused = self._redirect_with_failure(error, attempt.link), isinstance(error, SignInError)
        self._login_cookie.write(response, LoginState(attempts=login.attempts, has_signed_out=is_refused))
        return response

    async def _complete_sign_in(self, request: web.Request, attempt: LoginAttempt) -> SignIn:
        """Redeems the provider's code, stores the grant, and returns the content of the new cookie."""
        query, issuer = request.query, self._settings.oidc_issuer
        if query.get("iss", issuer) != issuer:
            raise SignInError("the answer is from another provider")
        if "code" not in query:
            raise ProviderRefusedError(query)
        grant = await self._provider.redeem_code(query["code"], attempt.request)
        name, user, now = await self.grants.add(grant), grant.who.user, time.time()
        ends = min(now + self._settings.session_seconds, grant.expires or float("inf"))
        # The sign-in must be dated after the user's last sign-out, even if another replica's clock recorded that.
        began = max(now, await self._sign_outs.last_sign_out(user) + 0.001)
        log.info("%s has signed in", user)
        return SignIn(user=user, grant=name, began=began, ends=ends, active=now, checked=grant.checked)

    async def _renew(self, request: web.Request) -> web.Response:
        """Confirms the user with the provider and updates the cookie. An outage of the provider keeps the cookie."""
        sign_in, response, now = await self._require_sign_in(request), web.json_response({}), time.time()
        # Another tab may have just renewed the cookie. The limit is halved, because the replica that demanded this
        # renewal may have a slightly different clock.
        if now - sign_in.checked < (max_age := self._renewal_seconds / 2):
            return response
        sign_in.active = max(sign_in.active, now - RenewalBody.model_validate_json(await request.read()).idle)
        try:
            if now - sign_in.active > self._settings.idle_seconds:
                raise SignInError("you were away for too long")
            # The shield lets the new refresh token be stored even if the browser disconnects.
            renewal = renew_grant(self.grants, self._provider, sign_in.grant, max_age)
            sign_in.grant, sign_in.checked = await asyncio.shield(renewal)
            self._sign_in_cookie.write(response, sign_in)
        except ProviderDownError as error:
            self._sign_in_cookie.write(response := error_response(502, str(error)), sign_in)
        except SignInError as error:
            self._sign_in_cookie.write(response := error_response(401, f"your sign-in has ended: {error}"), None)
        return response

    async def _logout(self, request: web.Request) -> web.Response:
        """Ends the user's sign-ins on all their devices, and revokes their refresh tokens."""
        if sign_in := self._sign_in_cookie.read(request):
            # A copy of a cookie that is no longer valid must not be able to end the user's later sign-ins.
            if sign_in.began > await self._sign_outs.last_sign_out(sign_in.user) and time.time() < sign_in.ends:
                grants = await self.grants.list_for_user(sign_in.user)
                await self._sign_outs.add(sign_in.user, sign_in.began)
                # The recorded sign-out has already invalidated the cookies, so this clean-up may fail.
                with contextlib.suppress(SignInError, ProviderDownError, ApiError):
                    tokens = filter(None, (grant.refresh_token for grant in grants.values()))
                    await gather_all(*map(self.grants.delete, grants), *map(self._provider.revoke, tokens))
            log.info("%s has signed out", sign_in.user)
        self._sign_in_cookie.write(response := web.json_response({}), None)
        self._login_cookie.write(response, LoginState(has_signed_out=True))
        return response

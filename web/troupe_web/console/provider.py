"""Asks the OpenID Connect provider who a user is. Authlib runs the code flow and validates the tokens."""

import asyncio
import contextlib
import ssl
import time
from collections.abc import AsyncIterator, Mapping
from itertools import pairwise
from json import JSONDecodeError
from typing import Any

import httpx2
from authlib.common.errors import AuthlibBaseError
from authlib.integrations.base_client import BaseApp, FrameworkIntegration, MismatchingIssuerError
from authlib.integrations.base_client.async_app import AsyncOAuth2Mixin
from authlib.integrations.base_client.async_openid import AsyncOpenIDMixin
from authlib.integrations.httpx_client import AsyncOAuth2Client
from authlib.oidc.core import CodeIDToken
from joserfc.errors import JoseError
from joserfc.jws import JWSRegistry
from pydantic import BaseModel, ValidationError
from yarl import URL

from troupe_web.console.discovery import GRAPH_SCOPE, Discovery
from troupe_web.console.grants import Grant
from troupe_web.console.identity import SignInError, groups_of, identity_of
from troupe_web.console.settings import ConsoleSettings
from troupe_web.memo import Memo

# No HMAC, whose key would be one that is public here.
ALGORITHMS = [f"{family}{bits}" for family in ("RS", "PS", "ES") for bits in (256, 384, 512)] + ["Ed25519", "EdDSA"]
CLOCK_LEEWAY_SECONDS = 60
DOCUMENT_SECONDS = 300
# It must stay below the time for which a grant is locked.
DEADLINE_SECONDS = 20
# The library's own limits refuse a header with a certificate chain, and a token with thousands of groups.
JWSRegistry.max_header_length, JWSRegistry.max_payload_length = 2**15, 2**20
Claims = dict[str, Any]


class ProviderDownError(Exception):
    """It may answer later, so no sign-in ends for this."""


class RefusedError(SignInError):
    """The provider has answered with an error of OAuth 2.0."""

    def __init__(self, answer: Mapping[str, Any]) -> None:
        said = (str(answer[name]) for name in ("error", "error_description") if answer.get(name))
        super().__init__(f"the provider has refused: {': '.join(said) or 'it gives no reason'}")
        self.code = str(answer.get("error") or "invalid_grant")


class ReplacedError(SignInError):
    """The provider has refused a refresh token, perhaps only because the user has signed in again elsewhere."""


class GraphRefusedError(SignInError):
    """Entra ID has left the user's groups out of the token, and Microsoft Graph does not give them."""


class AuthorizationRequest(BaseModel):
    state: str
    nonce: str
    code_verifier: str
    scopes: list[str]


async def _check_status(response: httpx2.Response) -> None:
    """Only a refusal of credentials may end a sign-in. A rate limit, for example, must not."""
    request, status = response.request, response.status_code
    has_body = bool(await response.aread())
    if status in (400, 401, 403) and (request.method == "POST" or "Authorization" in request.headers):
        answer = None
        with contextlib.suppress(ValueError):
            answer = response.json()
        raise RefusedError(answer if isinstance(answer, dict) else {"error_description": response.reason_phrase})
    if not response.is_success:
        raise ProviderDownError(f"the provider answers {status} at {request.url}")
    if has_body and not response.headers.get("Content-Type", "").startswith("application/"):
        raise ProviderDownError(f"the answer at {request.url} is not JSON; it may be a proxy's page")


class Client(AsyncOAuth2Mixin[httpx2.Response], AsyncOpenIDMixin, BaseApp[Any]):
    """Authlib's client, composed as its own framework integrations do. It has none for aiohttp."""

    client_cls = AsyncOAuth2Client
    # Tokens come only from the provider itself, so nobody else can cause a fetch with an unknown key.
    jwks_refresh_interval = 0
    discovery: Discovery


class Provider:
    def __init__(self, settings: ConsoleSettings) -> None:
        self._settings, self._callback = settings, f"{settings.console_url.rstrip('/')}/auth/callback"
        self._tls = ssl.create_default_context(cafile=settings.oidc_ca_file)
        # A client keeps the discovery document and the keys for good, so it is replaced now and then.
        self._clients: Memo[Client] = Memo(DOCUMENT_SECONDS)

    async def _discover(self) -> Client:
        settings, issuer = self._settings, self._settings.oidc_issuer
        where = f"{issuer.rstrip('/')}/.well-known/openid-configuration"
        options = {"verify": self._tls, "timeout": 10, "event_hooks": {"response": [_check_status]}}
        client = Client(
            FrameworkIntegration("troupe"),
            client_id=settings.oidc_client_id,
            client_secret=settings.oidc_client_secret,
            server_metadata_url=where,
            issuer=issuer,
            client_kwargs=options | {"code_challenge_method": "S256"},
        )
        try:
            client.discovery = found = Discovery.model_validate(await client.load_server_metadata())
        except MismatchingIssuerError as error:
            problem = error.description.partition(". If")[0]
            raise ProviderDownError(f"the console's issuer is not the provider's: {problem}") from None
        except ValidationError as invalid:
            first = invalid.errors()[0]
            raise ProviderDownError(f"{where} is of no use: {first['loc'][0]}: {first['msg']}") from None
        except (ValueError, AttributeError):
            raise ProviderDownError(f"{where} is not a JSON object") from None
        client.server_metadata["id_token_signing_alg_values_supported"] = ALGORITHMS
        if settings.oidc_client_secret and "client_secret_basic" not in found.token_endpoint_auth_methods_supported:
            for endpoint in ("token", "revocation"):
                client.client_kwargs[f"{endpoint}_endpoint_auth_method"] = "client_secret_post"
        return client

    @contextlib.asynccontextmanager
    async def _client(self) -> AsyncIterator[Client]:
        """Turns each failure into `ProviderDownError` or `SignInError`."""
        try:
            async with asyncio.timeout(DEADLINE_SECONDS):
                yield await self._clients.get(None, self._discover)
        except (httpx2.HTTPError, OSError) as error:
            where = error.request.url if isinstance(error, httpx2.RequestError) else self._settings.oidc_issuer
            raise ProviderDownError(f"cannot reach the provider at {where}: {str(error) or 'timed out'}") from None
        except JSONDecodeError:
            raise ProviderDownError("the provider's answer is not JSON") from None
        # The libraries trust the shape of an answer, and fail in many ways on a wrong one.
        except (AuthlibBaseError, JoseError, ValueError, TypeError, LookupError, AttributeError) as error:
            raise SignInError(f"the provider's token is not valid: {error}") from None

    async def authorize(self, scopes: list[str] | None, *, ask_again: bool) -> tuple[str, AuthorizationRequest]:
        """Returns where to send the browser, and what to keep until it comes back."""
        async with self._client() as client:
            chosen = scopes or self._settings.oidc_scopes or client.discovery.scope_choices()[0]
            scopes = list(dict.fromkeys(["openid", *chosen]))
            options = client.discovery.authorization_options(ask_again=ask_again)
            made = await client.create_authorization_url(self._callback, scope=scopes, **options)
            return made.pop("url"), AuthorizationRequest(scopes=scopes, **made)

    async def scopes_to_retry(self, asked: list[str], error: SignInError) -> list[str] | None:
        """Other scopes with which a failed sign-in may succeed."""
        if isinstance(error, GraphRefusedError):
            # This scope may need a consent, so only users who need it are asked for it.
            return None if GRAPH_SCOPE in asked else [*asked, GRAPH_SCOPE]
        is_about_scopes = isinstance(error, RefusedError) and error.code in ("invalid_scope", "not_allowed")
        if self._settings.oidc_scopes or not is_about_scopes:
            return None
        async with self._client() as client:
            return next((then for one, then in pairwise(client.discovery.scope_choices()) if one == asked), None)

    async def redeem(self, code: str, request: AuthorizationRequest) -> Grant:
        async with self._client() as client:
            tokens = await client.fetch_access_token(self._callback, code=code, code_verifier=request.code_verifier)
            now, id_claims = time.time(), await self._verify(client, tokens, request.nonce)
            who = identity_of(await self._complete(client, id_claims, tokens), self._settings)
            grant = Grant(who=who, subject=id_claims["sub"], began=now, checked=now)
            grant.refresh_token = tokens.get("refresh_token")
            if not grant.refresh_token:
                grant.expires = id_claims["exp"]
                with contextlib.suppress(SignInError):  # Not every provider's access token is for its userinfo.
                    claims = await self._userinfo(client, tokens["access_token"], grant.subject)
                    grant.access_token = tokens["access_token"]
                    grant.userinfo_has_groups = self._settings.oidc_groups_claim in claims
            return grant

    async def confirm(self, grant: Grant) -> None:
        """Brings the grant up to date. It changes in place, so that a new refresh token survives a later failure."""
        asked_at = time.time()
        async with self._client() as client:
            if grant.refresh_token:
                await self._refresh(client, grant)
            elif grant.access_token:
                claims = await self._userinfo(client, grant.access_token, grant.subject)
                if grant.userinfo_has_groups:
                    grant.who = grant.who._replace(groups=groups_of(claims, self._settings))
        grant.checked = asked_at

    async def _refresh(self, client: Client, grant: Grant) -> None:
        try:
            tokens = await client.fetch_access_token(grant_type="refresh_token", refresh_token=grant.refresh_token)
        except RefusedError as error:
            if client.discovery.may_have_replaced_token(error.code):
                raise ReplacedError(str(error)) from None
            raise
        grant.refresh_token = tokens.get("refresh_token") or grant.refresh_token
        claims = await self._verify(client, tokens, None) if "id_token" in tokens else {"sub": grant.subject}
        if claims["sub"] != grant.subject:
            raise SignInError("the provider's token is for another user")
        if (who := identity_of(await self._complete(client, claims, tokens), self._settings)).user != grant.who.user:
            raise SignInError("the provider now gives you another name")
        grant.who = who

    async def revoke(self, refresh_token: str) -> None:
        async with self._client() as client:
            if where := client.discovery.revocation_endpoint:
                async with AsyncOAuth2Client(client.client_id, client.client_secret, **client.client_kwargs) as session:
                    await session.revoke_token(where, refresh_token, "refresh_token")

    async def _verify(self, client: Client, tokens: Claims, nonce: str | None) -> Claims:
        # Both tokens come in one answer over TLS, so the optional check of `at_hash` could only cause false refusals.
        alone = {"id_token": tokens["id_token"]}
        required: Any = {name: {"essential": True} for name in ("iss", "sub", "aud", "exp")}
        return dict(await client.parse_id_token(alone, nonce, required, CodeIDToken, CLOCK_LEEWAY_SECONDS) or {})

    async def _userinfo(self, client: Client, access_token: str, subject: str) -> Claims:
        if not client.discovery.userinfo_endpoint:
            raise SignInError("the provider has no userinfo endpoint")
        return await client.userinfo(token={"access_token": access_token, "userinfo": {"sub": subject}})

    async def _complete(self, client: Client, claims: Claims, tokens: Claims) -> Claims:
        """Adds the claims that the provider gives only outside the ID token."""
        name, groups = self._settings.oidc_username_claim, self._settings.oidc_groups_claim
        are_groups_elsewhere = groups in claims.get("_claim_names", {}) and groups not in claims
        if are_groups_elsewhere and client.discovery.msgraph_host:
            claims = claims | {groups: await self._graph_groups(client, tokens["access_token"])}
        wanted = {name, groups, *(["email_verified"] if name == "email" else [])}
        if client.discovery.userinfo_endpoint and not wanted <= claims.keys():
            more = await self._userinfo(client, tokens["access_token"], claims["sub"])
            if "email" in claims and more.get("email") != claims["email"]:  # It would vouch for another address.
                more.pop("email_verified", None)
            claims = more | claims
        if groups in claims.get("_claim_names", {}) and groups not in claims:
            raise SignInError("the provider has left your groups out of its token; have it send only those in use")
        return claims

    async def _graph_groups(self, client: Client, access_token: str) -> Any:
        """The address in the token's `_claim_sources` may be of the retired Azure AD Graph, so it is not used."""
        where = f"{URL(client.discovery.issuer).scheme}://{client.discovery.msgraph_host}/v1.0/me/getMemberObjects"
        try:
            answer = await client.post(where, token={"access_token": access_token}, json={"securityEnabledOnly": False})
        except RefusedError as error:
            need = f"the console needs Microsoft Graph's permission {GRAPH_SCOPE} to read them"
            raise GraphRefusedError(f"you are in more groups than a token holds, and {need}; {error}") from None
        return answer.json()["value"]

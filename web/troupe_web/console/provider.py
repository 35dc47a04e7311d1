"""The console's client for the OpenID Connect provider: signs a user in, and later confirms that they still exist.

Authlib runs the authorization code flow and validates the tokens. This module adds what particular providers need, and
tells a refusal, which ends a sign-in, from an outage, which does not.
"""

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
from troupe_web.console.identity import SignInError, groups_from_claims, identity_from_claims
from troupe_web.console.settings import ConsoleSettings
from troupe_web.ttl_cache import TtlCache

# HMAC is left out, because anyone could sign a token by using the provider's public key as the HMAC key.
ALGORITHMS = [f"{family}{bits}" for family in ("RS", "PS", "ES") for bits in (256, 384, 512)] + ["Ed25519", "EdDSA"]
CLOCK_LEEWAY_SECONDS = 60
DISCOVERY_CACHE_SECONDS = 300
# This must stay below `grants.LOCK_SECONDS`, or a second replica could spend the same refresh token.
DEADLINE_SECONDS = 20
# The default limits of joserfc refuse a header with a certificate chain, and a token with thousands of groups.
JWSRegistry.max_header_length, JWSRegistry.max_payload_length = 2**15, 2**20
Claims = dict[str, Any]


class ProviderDownError(Exception):
    """The provider is unreachable or gives an unusable answer. It may recover, so existing sign-ins are kept."""


class ProviderRefusedError(SignInError):
    """The provider has answered with an OAuth 2.0 error, whose name is in `code`."""

    def __init__(self, answer: Mapping[str, Any]) -> None:
        details = (str(answer[name]) for name in ("error", "error_description") if answer.get(name))
        super().__init__(f"the provider has refused: {': '.join(details) or 'it gives no reason'}")
        self.code = str(answer.get("error") or "invalid_grant")


class TokenReplacedError(SignInError):
    """The provider has refused a refresh token, perhaps only because the user has signed in again elsewhere."""


class GraphRefusedError(SignInError):
    """Entra ID has left the user's groups out of the token, and Microsoft Graph does not give them."""


class AuthorizationRequest(BaseModel):
    """What must be remembered from sending a browser to the provider until it comes back with a code."""

    state: str
    nonce: str
    code_verifier: str
    scopes: list[str]


async def _check_status(response: httpx2.Response) -> None:
    """Raises for a failed response. Only a refusal of credentials ends a sign-in; a rate limit does not."""
    request, status = response.request, response.status_code
    has_body = bool(await response.aread())
    if status in (400, 401, 403) and (request.method == "POST" or "Authorization" in request.headers):
        with contextlib.suppress(ValueError):
            if isinstance(answer := response.json(), dict):
                raise ProviderRefusedError(answer)
        raise ProviderRefusedError({"error_description": response.reason_phrase})
    if not response.is_success:
        raise ProviderDownError(f"the provider answers {status} at {request.url}")
    if has_body and not response.headers.get("Content-Type", "").startswith("application/"):
        raise ProviderDownError(f"the answer at {request.url} is not JSON; it may be a proxy's page")


class AuthlibClient(AsyncOAuth2Mixin[httpx2.Response], AsyncOpenIDMixin, BaseApp[Any]):
    """Authlib has no integration for aiohttp, so this class combines the mixins that its other integrations use."""

    client_cls = AsyncOAuth2Client
    # The keys are fetched again whenever a token names an unknown one. That needs no rate limit, because tokens come
    # only from the provider itself.
    jwks_refresh_interval = 0
    discovery: Discovery


class OidcProvider:
    """The calls that the console makes to its provider: start a login, redeem its code, confirm a user, revoke."""

    def __init__(self, settings: ConsoleSettings) -> None:
        self._settings, self._redirect_uri = settings, f"{settings.console_url.rstrip('/')}/auth/callback"
        self._tls = ssl.create_default_context(cafile=settings.oidc_ca_file)
        # Authlib's client caches the discovery document and the keys forever, so the client itself is replaced
        # regularly.
        self._clients: TtlCache[AuthlibClient] = TtlCache(DISCOVERY_CACHE_SECONDS)

    async def _discover(self) -> AuthlibClient:
        """Builds a client from the provider's discovery document."""
        settings, issuer = self._settings, self._settings.oidc_issuer
        url = f"{issuer.rstrip('/')}/.well-known/openid-configuration"
        options = {"verify": self._tls, "timeout": 10, "event_hooks": {"response": [_check_status]}}
        client = AuthlibClient(
            FrameworkIntegration("troupe"),
            client_id=settings.oidc_client_id,
            client_secret=settings.oidc_client_secret,
            server_metadata_url=url,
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
            raise ProviderDownError(f"{url} is of no use: {first['loc'][0]}: {first['msg']}") from None
        except (ValueError, AttributeError):
            raise ProviderDownError(f"{url} is not a JSON object") from None
        client.server_metadata["id_token_signing_alg_values_supported"] = ALGORITHMS
        if settings.oidc_client_secret and "client_secret_basic" not in found.token_endpoint_auth_methods_supported:
            for endpoint in ("token", "revocation"):
                client.client_kwargs[f"{endpoint}_endpoint_auth_method"] = "client_secret_post"
        return client

    @contextlib.asynccontextmanager
    async def _client(self) -> AsyncIterator[AuthlibClient]:
        """Yields the client under a deadline, and turns every failure into `ProviderDownError` or `SignInError`."""
        try:
            async with asyncio.timeout(DEADLINE_SECONDS):
                yield await self._clients.get(None, self._discover)
        except (httpx2.HTTPError, OSError) as error:
            url = error.request.url if isinstance(error, httpx2.RequestError) else self._settings.oidc_issuer
            raise ProviderDownError(f"cannot reach the provider at {url}: {str(error) or 'timed out'}") from None
        except JSONDecodeError:
            raise ProviderDownError("the provider's answer is not JSON") from None
        # The libraries do not check the shape of an answer, so a malformed one can raise any of these.
        except (AuthlibBaseError, JoseError, ValueError, TypeError, LookupError, AttributeError) as error:
            raise SignInError(f"the provider's token is not valid: {error}") from None

    async def build_authorization_url(
        self, scopes: list[str] | None, *, ask_again: bool
    ) -> tuple[str, AuthorizationRequest]:
        """Returns the URL of the provider's login page, and what to keep until the browser comes back."""
        async with self._client() as client:
            chosen = scopes or self._settings.oidc_scopes or client.discovery.scope_choices()[0]
            scopes = list(dict.fromkeys(["openid", *chosen]))
            options = client.discovery.authorization_options(ask_again=ask_again)
            created = await client.create_authorization_url(self._redirect_uri, scope=scopes, **options)
            return created.pop("url"), AuthorizationRequest(scopes=scopes, **created)

    async def scopes_to_retry(self, requested: list[str], error: SignInError) -> list[str] | None:
        """Returns other scopes with which a failed sign-in may succeed, or None if there are none to try."""
        if isinstance(error, GraphRefusedError):
            # This scope may need the user's consent, so it is requested only for users whose groups do not fit in a
            # token.
            return None if GRAPH_SCOPE in requested else [*requested, GRAPH_SCOPE]
        is_about_scopes = isinstance(error, ProviderRefusedError) and error.code in ("invalid_scope", "not_allowed")
        if self._settings.oidc_scopes or not is_about_scopes:
            return None
        async with self._client() as client:
            choices = client.discovery.scope_choices()
            return next((following for tried, following in pairwise(choices) if tried == requested), None)

    async def redeem_code(self, code: str, request: AuthorizationRequest) -> Grant:
        """Exchanges an authorization code for tokens, and returns the user's identity with the token to keep."""
        async with self._client() as client:
            tokens = await client.fetch_access_token(self._redirect_uri, code=code, code_verifier=request.code_verifier)
            now, id_claims = time.time(), await self._verify_id_token(client, tokens, request.nonce)
            who = identity_from_claims(await self._add_missing_claims(client, id_claims, tokens), self._settings)
            grant = Grant(who=who, subject=id_claims["sub"], began=now, checked=now)
            grant.refresh_token = tokens.get("refresh_token")
            if not grant.refresh_token:
                grant.expires = id_claims["exp"]
                # Some providers' userinfo endpoints refuse the access token. The sign-in then lasts unconfirmed until
                # it expires.
                with contextlib.suppress(SignInError):
                    claims = await self._fetch_userinfo(client, tokens["access_token"], grant.subject)
                    grant.access_token = tokens["access_token"]
                    grant.userinfo_has_groups = self._settings.oidc_groups_claim in claims
            return grant

    async def confirm(self, grant: Grant) -> None:
        """Asks the provider about the user again, and updates the grant.

        The grant is changed in place, so that the caller can store a new refresh token even if a later call fails.
        """
        started_at = time.time()
        async with self._client() as client:
            if grant.refresh_token:
                await self._refresh(client, grant)
            elif grant.access_token:
                claims = await self._fetch_userinfo(client, grant.access_token, grant.subject)
                if grant.userinfo_has_groups:
                    grant.who = grant.who._replace(groups=groups_from_claims(claims, self._settings))
        grant.checked = started_at

    async def _refresh(self, client: AuthlibClient, grant: Grant) -> None:
        try:
            tokens = await client.fetch_access_token(grant_type="refresh_token", refresh_token=grant.refresh_token)
        except ProviderRefusedError as error:
            if client.discovery.may_have_replaced_token(error.code):
                raise TokenReplacedError(str(error)) from None
            raise
        grant.refresh_token = tokens.get("refresh_token") or grant.refresh_token
        claims = await self._verify_id_token(client, tokens, None) if "id_token" in tokens else {"sub": grant.subject}
        if claims["sub"] != grant.subject:
            raise SignInError("the provider's token is for another user")
        who = identity_from_claims(await self._add_missing_claims(client, claims, tokens), self._settings)
        if who.user != grant.who.user:
            raise SignInError("the provider now gives you another name")
        grant.who = who

    async def revoke(self, refresh_token: str) -> None:
        async with self._client() as client:
            if url := client.discovery.revocation_endpoint:
                async with AsyncOAuth2Client(client.client_id, client.client_secret, **client.client_kwargs) as session:
                    await session.revoke_token(url, refresh_token, "refresh_token")

    async def _verify_id_token(self, client: AuthlibClient, tokens: Claims, nonce: str | None) -> Claims:
        # Without the access token, Authlib skips the optional `at_hash` check. Both tokens arrive in one response over
        # TLS, so that check could only refuse valid ones.
        id_token_only = {"id_token": tokens["id_token"]}
        required: Any = {name: {"essential": True} for name in ("iss", "sub", "aud", "exp")}
        claims = await client.parse_id_token(id_token_only, nonce, required, CodeIDToken, CLOCK_LEEWAY_SECONDS)
        return dict(claims or {})

    async def _fetch_userinfo(self, client: AuthlibClient, access_token: str, subject: str) -> Claims:
        if not client.discovery.userinfo_endpoint:
            raise SignInError("the provider has no userinfo endpoint")
        return await client.userinfo(token={"access_token": access_token, "userinfo": {"sub": subject}})

    async def _add_missing_claims(self, client: AuthlibClient, claims: Claims, tokens: Claims) -> Claims:
        """Adds the name and group claims that the ID token lacks, from the userinfo endpoint or Microsoft Graph."""
        name, groups = self._settings.oidc_username_claim, self._settings.oidc_groups_claim
        are_groups_elsewhere = groups in claims.get("_claim_names", {}) and groups not in claims
        if are_groups_elsewhere and client.discovery.msgraph_host:
            claims = claims | {groups: await self._fetch_graph_groups(client, tokens["access_token"])}
        wanted = {name, groups, *(["email_verified"] if name == "email" else [])}
        if client.discovery.userinfo_endpoint and not wanted <= claims.keys():
            userinfo = await self._fetch_userinfo(client, tokens["access_token"], claims["sub"])
            # If userinfo has a different address, its `email_verified` says nothing about the token's address.
            if "email" in claims and userinfo.get("email") != claims["email"]:
                userinfo.pop("email_verified", None)
            claims = userinfo | claims
        if groups in claims.get("_claim_names", {}) and groups not in claims:
            raise SignInError("the provider has left your groups out of its token; have it send only those in use")
        return claims

    async def _fetch_graph_groups(self, client: AuthlibClient, access_token: str) -> Any:
        """Reads an Entra ID user's groups from Microsoft Graph.

        The token's `_claim_sources` is ignored, because it may name the retired Azure AD Graph.
        """
        url = f"{URL(client.discovery.issuer).scheme}://{client.discovery.msgraph_host}/v1.0/me/getMemberObjects"
        try:
            answer = await client.post(url, token={"access_token": access_token}, json={"securityEnabledOnly": False})
        except ProviderRefusedError as error:
            need = f"the console needs Microsoft Graph's permission {GRAPH_SCOPE} to read them"
            raise GraphRefusedError(f"you are in more groups than a token holds, and {need}; {error}") from None
        return answer.json()["value"]

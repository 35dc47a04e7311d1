"""Speaks OpenID Connect's code flow, with PKCE."""

import base64
import contextlib
import hashlib
import ssl
from typing import Any, NamedTuple
from urllib.parse import quote_plus

import aiohttp
from joserfc import jwt
from joserfc.errors import InvalidKeyIdError, JoseError
from joserfc.jwk import KeySet
from pydantic import BaseModel, ValidationError
from yarl import URL

from troupe_web.console.identity import SignInError
from troupe_web.console.settings import Address, ConsoleSettings
from troupe_web.memo import Memo

# No HMAC, whose key would be one that is public here.
ALGORITHMS = [f"{family}{bits}" for family in ("RS", "PS", "ES") for bits in (256, 384, 512)] + ["Ed25519", "EdDSA"]
OPTIONAL_SCOPES = ("profile", "groups", "offline_access")
CLOCK_LEEWAY_SECONDS = 60
DOCUMENT_SECONDS = 300
Claims = dict[str, Any]


class ProviderDownError(Exception):
    """It may answer later, so no sign-in ends for this."""

    refresh_token: str | None = None
    """If the provider had replaced it before it failed."""


class Endpoints(BaseModel):
    issuer: str
    authorization_endpoint: Address
    token_endpoint: Address
    jwks_uri: Address
    userinfo_endpoint: Address | None = None
    revocation_endpoint: Address | None = None
    scopes_supported: list[str] = []
    token_endpoint_auth_methods_supported: list[str] = ["client_secret_basic"]


class Grant(NamedTuple):
    claims: Claims
    refresh_token: str | None
    access_token: str | None = None
    """Without a refresh token, if it gets the user's present groups from userinfo."""


class Provider:
    def __init__(self, settings: ConsoleSettings) -> None:
        self._settings, self._callback = settings, f"{settings.console_url.rstrip('/')}/auth/callback"
        connector = aiohttp.TCPConnector(ssl=ssl.create_default_context(cafile=settings.oidc_ca_file))
        self.http = aiohttp.ClientSession(
            connector=connector, timeout=aiohttp.ClientTimeout(10), cookie_jar=aiohttp.DummyCookieJar(), trust_env=True
        )
        self._documents: Memo[Claims] = Memo(DOCUMENT_SECONDS)

    async def _ask(self, method: str, url: str, **options: Any) -> Claims:
        try:
            async with self.http.request(method, url, allow_redirects=False, **options) as response:
                is_json = "json" in response.content_type and await response.read()
                answer = await response.json(content_type=None) if is_json else {}
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise ProviderDownError(f"cannot reach the provider at {url}: {str(error) or 'timed out'}") from None
        if response.status in (400, 401, 403) and options:
            said = (answer.get(name) for name in ("error", "error_description")) if isinstance(answer, dict) else ()
            raise SignInError(f"the provider has refused: {': '.join(map(str, filter(None, said))) or response.reason}")
        if response.status != 200 or not isinstance(answer, dict):
            raise ProviderDownError(f"the provider answers {response.status} at {url}")
        return answer

    async def _document(self, url: str) -> Claims:
        return await self._documents.get(url, lambda: self._ask("GET", url))

    async def _endpoints(self) -> Endpoints:
        issuer = self._settings.oidc_issuer
        where = f"{issuer.rstrip('/')}/.well-known/openid-configuration"
        try:
            found = Endpoints.model_validate(await self._document(where))
        except ValidationError as invalid:
            problem = invalid.errors()[0]
            raise ProviderDownError(f"{where} is of no use: {problem['loc'][0]}: {problem['msg']}") from None
        if found.issuer != issuer:
            raise ProviderDownError(f"the provider calls itself '{found.issuer}', and the console expects '{issuer}'")
        return found

    async def entrance(self, state: str, nonce: str, verifier: str, *, ask_again: bool) -> URL:
        endpoints, settings = await self._endpoints(), self._settings
        usual = ["email", *(scope for scope in OPTIONAL_SCOPES if scope in endpoints.scopes_supported)]
        query = {
            "response_type": "code",
            "client_id": settings.oidc_client_id,
            "redirect_uri": self._callback,
            "scope": " ".join(dict.fromkeys(["openid", *(settings.oidc_scopes or usual)])),
            "state": state,
            "nonce": nonce,
            "code_challenge": base64.urlsafe_b64encode(hashlib.sha256(verifier.encode()).digest()).decode().rstrip("="),
            "code_challenge_method": "S256",
        }
        return URL(endpoints.authorization_endpoint).update_query(query | ({"prompt": "login"} if ask_again else {}))

    async def _post(self, url: str, **form: str) -> Claims:
        name, secret = self._settings.oidc_client_id, self._settings.oidc_client_secret
        headers = {"Accept": "application/json"}
        if secret and "client_secret_basic" in (await self._endpoints()).token_endpoint_auth_methods_supported:
            pair = f"{quote_plus(name)}:{quote_plus(secret)}"
            headers["Authorization"] = f"Basic {base64.b64encode(pair.encode()).decode()}"
        elif secret:
            form["client_secret"] = secret
        return await self._ask("POST", url, data=form | {"client_id": name}, headers=headers)

    async def redeem(self, code: str, nonce: str, verifier: str) -> Grant:
        form = {"code": code, "redirect_uri": self._callback, "code_verifier": verifier}
        tokens = await self._post((await self._endpoints()).token_endpoint, grant_type="authorization_code", **form)
        if (claims := await self._verified(tokens.get("id_token"))).get("nonce") != nonce:
            raise SignInError("the provider's token is for another sign-in")
        grant = Grant(await self._completed(claims, tokens), tokens.get("refresh_token"))
        if not grant.refresh_token and (await self._endpoints()).userinfo_endpoint:
            with contextlib.suppress(SignInError):  # Not every provider's access token is for its userinfo.
                if self._settings.oidc_groups_claim in await self.userinfo(tokens.get("access_token"), claims["sub"]):
                    return grant._replace(access_token=tokens["access_token"])
        return grant

    async def refresh(self, refresh_token: str, subject: str) -> Grant:
        where = (await self._endpoints()).token_endpoint
        tokens = await self._post(where, grant_type="refresh_token", refresh_token=refresh_token)
        refresh_token = tokens.get("refresh_token", refresh_token)
        try:
            claims = await self._verified(tokens["id_token"]) if "id_token" in tokens else {"sub": subject}
            if claims["sub"] != subject:
                raise SignInError("the provider's token is for another user")
            return Grant(await self._completed(claims, tokens), refresh_token)
        except ProviderDownError as error:
            error.refresh_token = refresh_token
            raise

    async def revoke(self, refresh_token: str) -> None:
        if where := (await self._endpoints()).revocation_endpoint:
            await self._post(where, token=refresh_token, token_type_hint="refresh_token")

    async def userinfo(self, access_token: str | None, subject: str) -> Claims:
        if not (where := (await self._endpoints()).userinfo_endpoint):
            raise SignInError("the provider has no userinfo endpoint")
        claims = await self._ask("GET", where, headers={"Authorization": f"Bearer {access_token}"})
        if claims.get("sub") != subject:
            raise SignInError("the provider's userinfo is for another user")
        return claims

    async def _completed(self, claims: Claims, tokens: Claims) -> Claims:
        """Some providers give some claims only at their userinfo endpoint."""
        settings, where = self._settings, (await self._endpoints()).userinfo_endpoint
        wanted = {settings.oidc_username_claim, settings.oidc_groups_claim}
        wanted |= {"email_verified"} if settings.oidc_username_claim == "email" else set()
        if not where or wanted <= claims.keys():
            return claims
        more = await self.userinfo(tokens.get("access_token"), claims["sub"])
        if "email" in claims and more.get("email") != claims["email"]:  # It would vouch for another address.
            more.pop("email_verified", None)
        return more | claims

    async def _verified(self, token: Any) -> Claims:
        settings, where = self._settings, (await self._endpoints()).jwks_uri

        async def decoded() -> Claims:
            keys: Any = await self._document(where)
            return jwt.decode(token, KeySet.import_key_set(keys), ALGORITHMS).claims

        try:
            try:
                claims = await decoded()
            except InvalidKeyIdError:  # The provider may have a new key.
                self._documents.forget(where)
                claims = await decoded()
            jwt.JWTClaimsRegistry(
                leeway=CLOCK_LEEWAY_SECONDS,
                iss={"essential": True, "value": settings.oidc_issuer},
                aud={"essential": True, "value": settings.oidc_client_id},
                azp={"value": settings.oidc_client_id},
                sub={"essential": True},
                exp={"essential": True},
            ).validate(claims)
        # The library trusts the shape of a token, and fails in many ways on a wrong one.
        except (JoseError, ValueError, TypeError, LookupError, AttributeError) as error:
            raise SignInError(f"the provider's token is not valid: {error}") from None
        return claims

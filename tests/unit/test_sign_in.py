"""Tests the console's OpenID Connect client against fake providers, without a cluster or a browser."""

import asyncio
import base64
import contextlib
import hmac
import json
import time
from urllib.parse import parse_qsl, urlsplit

import pytest
from joserfc import jwt
from joserfc.jwk import ECKey
from joserfc.jws import JWSRegistry

from hack import provider as fake
from hack.processes import free_port
from tests.support.providers import Entra, Okta
from troupe_web.console.discovery import GOOGLE, Discovery
from troupe_web.console.identity import SignInError, identity_from_claims
from troupe_web.console.provider import OidcProvider, ProviderDownError
from troupe_web.console.settings import ConsoleSettings

ANN, URL = "ann@example.com", "https://troupe.example"


def settings(issuer="https://id.example", **more):
    client = {"oidc_client_id": fake.CLIENT, "oidc_client_secret": fake.CLIENT_SECRET}
    return ConsoleSettings(console_url=URL, cookie_secret="x" * 16, oidc_issuer=issuer, **client, **more)


@contextlib.contextmanager
def running(kind=fake.FakeProvider):
    with contextlib.closing(kind(free_port(), f"{URL}/auth/callback")) as server:
        server.add(ANN, "ops")
        yield server


def query_of(url):
    return dict(parse_qsl(urlsplit(url).query))


async def log_in(server, provider):
    """Runs the authorization code flow for Ann, in place of a browser, and returns her grant."""
    url, request = await provider.build_authorization_url(None, ask_again=False)
    _, callback = server.answer("/authorization", query_of(url) | {"user": ANN}, "")
    return await provider.redeem_code(query_of(callback)["code"], request)


def sign_in(server):
    return asyncio.run(log_in(server, OidcProvider(settings(server.issuer))))


def confirm(server, grant):
    asyncio.run(OidcProvider(settings(server.issuer)).confirm(grant))
    return grant


@pytest.mark.parametrize("methods", [["client_secret_post", "client_secret_basic"], ["client_secret_post"]])
def test_the_client_authenticates_in_one_way_only_as_okta_demands(methods):
    with running(Okta) as server:
        server.discovery["token_endpoint_auth_methods_supported"] = methods
        grant = sign_in(server)
        assert grant.who == (ANN, ("oidc:ops",))
        server.add(ANN, "other")
        assert confirm(server, grant).who == (ANN, ("oidc:other",))
        asyncio.run(OidcProvider(settings(server.issuer)).revoke(grant.refresh_token))
        assert not server.refresh_tokens


def test_login_works_with_a_query_in_endpoints_and_with_long_or_unknown_token_headers():
    with running() as server:
        server.discovery["authorization_endpoint"] += "?p=policy"
        for name in ("token_endpoint", "jwks_uri"):
            server.discovery[name] += "?p=policy"
        header = {"alg": "ES256", "kid": server.key.kid, "pi.atm": "1", "x5c": ["A" * 2000] * 3}
        registry = JWSRegistry(strict_check_header=False)
        server.sign = lambda claims: jwt.encode(header, claims, server.key, registry=registry)
        assert server.refresh_tokens[sign_in(server).refresh_token]["p"] == "policy"


@pytest.mark.parametrize(
    ("listed", "path", "expected"),
    [
        pytest.param("profile groups offline_access roles", "/realms/a/protocol/openid-connect/auth", ["profile groups", "profile"], id="Keycloak"),
        pytest.param("groups profile offline_access", "/auth", ["profile groups offline_access", "profile offline_access", "profile groups", "profile"], id="Dex and Okta"),
        pytest.param("profile offline_access", "/authorize", ["profile offline_access", "profile"], id="Entra and Authentik"),
        pytest.param("profile", "/o/oauth2/v2/auth", ["profile"], id="Google"),
    ],
)  # fmt: skip
def test_scopes_and_their_fallbacks_follow_what_the_provider_supports(listed, path, expected):
    endpoints = dict.fromkeys(("authorization_endpoint", "token_endpoint", "jwks_uri"), f"https://id.example{path}")
    found = Discovery(issuer="https://id.example", scopes_supported=["openid", "email", *listed.split()], **endpoints)
    assert [" ".join(scopes) for scopes in found.scope_choices()] == [f"openid email {rest}" for rest in expected]


def test_google_is_asked_for_a_refresh_token_with_access_type_and_consent():
    google = Discovery.model_construct(issuer=GOOGLE)
    assert google.authorization_options(ask_again=False) == {"access_type": "offline", "prompt": "consent"}
    assert google.authorization_options(ask_again=True)["prompt"] == "select_account consent"


@pytest.mark.parametrize("prefix", [None, "-", "oidc:"])
@pytest.mark.parametrize("unverified", [{"email_verified": False}, {"email": "", "email_verified": True}])
def test_a_user_without_a_verified_email_is_named_by_issuer_and_subject(unverified, prefix):
    claims = {"sub": ANN, "email": ANN, "preferred_username": ANN, "groups": ["ops"]} | unverified
    assert identity_from_claims(claims, settings(oidc_username_prefix=prefix)) == (
        f"https://id.example#{ANN}",
        ("oidc:ops",),
    )


@pytest.mark.parametrize(
    ("answer", "has_sessions", "expected"),
    [
        ((400, {"error": "invalid_grant"}), True, "ProviderRefusedError"),
        ((401, "no JSON"), True, "ProviderRefusedError"),
        ((401, {"error": "invalid_client"}), False, "ProviderRefusedError"),
        ((400, {"error": "invalid_grant"}), False, "TokenReplacedError"),
        ((400, {"error": "invalid_request"}), True, "TokenReplacedError"),
        ((429, {"error": "too_many_requests"}), True, "ProviderDownError"),
        ((503, "maintenance"), True, "ProviderDownError"),
        ((200, "a proxy's page"), True, "ProviderDownError"),
    ],
)
def test_only_a_refusal_of_the_refresh_token_ends_a_sign_in(answer, has_sessions, expected):
    with running() as server:
        server.discovery |= {"end_session_endpoint": f"{server.issuer}/logout"} if has_sessions else {}
        grant, server.issue_tokens = sign_in(server), lambda _: answer
        with pytest.raises((SignInError, ProviderDownError)) as raised:
            confirm(server, grant)
        assert raised.typename == expected


def test_userinfo_detects_a_removed_user_when_there_is_no_refresh_token():
    with running() as server:
        server.gives_refresh_tokens = False
        del server.users[ANN]["groups"]
        server.sign = lambda claims: server.signed(claims | {"groups": ["ops"]})
        grant = sign_in(server)
        assert confirm(server, grant).who.groups == ("oidc:ops",)
        del server.users[ANN]
        with pytest.raises(SignInError, match="has refused"):
            confirm(server, grant)


def test_login_fails_when_the_groups_cannot_be_fetched():
    with running(Entra) as server:
        server.add(ANN, *map(str, range(201)))
        del server.discovery["msgraph_host"]
        with pytest.raises(SignInError, match="left your groups out"):
            sign_in(server)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"issuer": "https://other.example"}, r"not the provider's: .*'https://other.example'.*'http://127[.0-9:]+'$"),
        ({"token_endpoint": "http://id.example/token"}, "token_endpoint: .*must start with https"),
    ],
)
def test_the_error_says_what_is_wrong_with_a_discovery_document(change, message):
    with running() as server, pytest.raises(ProviderDownError, match=message):
        server.discovery |= change
        sign_in(server)


def handmade_token(header, claims, hmac_key=None):
    """Builds a token that joserfc would refuse to make: unsigned, or with a public key as its HMAC key."""

    def encode(data):
        return base64.urlsafe_b64encode(data).rstrip(b"=")

    signed = b".".join(encode(json.dumps(part).encode()) for part in (header, claims))
    return (signed + b"." + encode(hmac.digest(hmac_key, signed, "sha256") if hmac_key else b"")).decode()


def token_forgeries(server):
    """Returns functions that each turn valid claims into an ID token that is wrong in one way."""
    header = {"alg": "ES256", "kid": server.key.kid}
    changes = [{"iss": "http://127.0.0.1:1"}, {"aud": "other"}, {"aud": ["troupe", "other"], "azp": "other"}]
    changes += [{"exp": int(time.time()) - 120}, {"exp": None}, {"nbf": int(time.time()) + 600}, {"nonce": "other"}]
    changes += [{"sub": ""}, {"email": "system:admin"}]
    forgeries = [lambda claims, change=change: server.signed(claims | change) for change in changes]
    forgeries += [
        lambda claims: handmade_token({"alg": "none"}, claims),
        lambda claims: jwt.encode(header, claims, ECKey.generate_key()),
        lambda claims: jwt.encode(header | {"kid": "other"}, claims, ECKey.generate_key()),
        lambda claims: handmade_token(header | {"alg": "HS256"}, claims, server.key.as_der(False)),
        *(lambda _, junk=junk: junk for junk in (None, "", "a.b.c", 7, {})),
    ]
    return forgeries


def test_a_forged_or_malformed_id_token_is_refused():
    async def try_each(server):
        provider = OidcProvider(settings(server.issuer))
        assert await log_in(server, provider)
        for forge in token_forgeries(server):
            server.sign = forge
            with pytest.raises(SignInError):
                await log_in(server, provider)

    with running() as server:
        asyncio.run(try_each(server))

"""What the console asks of each kind of provider, and what it makes of the answers."""

import asyncio
import contextlib
from urllib.parse import parse_qsl, urlsplit

import pytest
from joserfc import jwt
from joserfc.jws import JWSRegistry

from hack import provider as fake
from hack.processes import free_port
from tests.support.providers import Entra, Okta
from troupe_web.console.discovery import GOOGLE, Discovery
from troupe_web.console.identity import SignInError, identity_of
from troupe_web.console.provider import Provider, ProviderDownError
from troupe_web.console.settings import ConsoleSettings

ANN, URL = "ann@example.com", "https://troupe.example"


def settings(issuer="https://id.example", **more):
    client = {"oidc_client_id": fake.CLIENT, "oidc_client_secret": fake.CLIENT_SECRET}
    return ConsoleSettings(console_url=URL, cookie_secret="x" * 16, oidc_issuer=issuer, **client, **more)


@contextlib.contextmanager
def running(kind=fake.Provider):
    with contextlib.closing(kind(free_port(), f"{URL}/auth/callback")) as server:
        server.add(ANN, "ops")
        yield server


def query_of(url):
    return dict(parse_qsl(urlsplit(url).query))


def sign_in(server):
    async def run():
        provider = Provider(settings(server.issuer))
        where, request = await provider.authorize(None, ask_again=False)
        _, callback = server.answer("/authorization", query_of(where) | {"user": ANN}, "")
        return await provider.redeem(query_of(callback)["code"], request)

    return asyncio.run(run())


def confirm(server, grant):
    asyncio.run(Provider(settings(server.issuer)).confirm(grant))
    return grant


@pytest.mark.parametrize("methods", [["client_secret_post", "client_secret_basic"], ["client_secret_post"]])
def test_the_client_authenticates_in_one_way_only_as_okta_demands(methods):
    with running(Okta) as server:
        server.discovery["token_endpoint_auth_methods_supported"] = methods
        grant = sign_in(server)
        assert grant.who == (ANN, ("oidc:ops",))
        server.add(ANN, "other")
        assert confirm(server, grant).who == (ANN, ("oidc:other",))
        asyncio.run(Provider(settings(server.issuer)).revoke(grant.refresh_token))
        assert not server.refresh_tokens


def test_an_endpoint_may_have_a_query_and_a_token_unknown_or_long_headers():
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
def test_the_default_scopes_and_those_that_are_tried_after_a_refusal(listed, path, expected):
    endpoints = dict.fromkeys(("authorization_endpoint", "token_endpoint", "jwks_uri"), f"https://id.example{path}")
    found = Discovery(issuer="https://id.example", scopes_supported=["openid", "email", *listed.split()], **endpoints)
    assert [" ".join(scopes) for scopes in found.scope_choices()] == [f"openid email {rest}" for rest in expected]


def test_google_is_asked_for_a_refresh_token_in_its_own_way():
    google = Discovery.model_construct(issuer=GOOGLE)
    assert google.authorization_options(ask_again=False) == {"access_type": "offline", "prompt": "consent"}
    assert google.authorization_options(ask_again=True)["prompt"] == "select_account consent"


@pytest.mark.parametrize("prefix", [None, "-", "oidc:"])
@pytest.mark.parametrize("doubt", [{"email_verified": False}, {"email": "", "email_verified": True}])
def test_a_user_without_a_verified_address_gets_in_but_never_under_an_address(doubt, prefix):
    claims = {"sub": ANN, "email": ANN, "preferred_username": ANN, "groups": ["ops"]} | doubt
    assert identity_of(claims, settings(oidc_username_prefix=prefix)) == (f"https://id.example#{ANN}", ("oidc:ops",))


@pytest.mark.parametrize(
    ("answer", "has_sessions", "expected"),
    [
        ((400, {"error": "invalid_grant"}), True, "RefusedError"),
        ((401, "no JSON"), True, "RefusedError"),
        ((401, {"error": "invalid_client"}), False, "RefusedError"),
        ((400, {"error": "invalid_grant"}), False, "ReplacedError"),
        ((400, {"error": "invalid_request"}), True, "ReplacedError"),
        ((429, {"error": "too_many_requests"}), True, "ProviderDownError"),
        ((503, "maintenance"), True, "ProviderDownError"),
        ((200, "a proxy's page"), True, "ProviderDownError"),
    ],
)
def test_only_a_refusal_of_the_refresh_token_ends_a_sign_in(answer, has_sessions, expected):
    with running() as server:
        server.discovery |= {"end_session_endpoint": f"{server.issuer}/logout"} if has_sessions else {}
        grant, server.grant = sign_in(server), lambda _: answer
        with pytest.raises((SignInError, ProviderDownError)) as raised:
            confirm(server, grant)
        assert raised.typename == expected


def test_without_a_refresh_token_or_groups_userinfo_still_shows_that_the_user_is_gone():
    with running() as server:
        server.gives_refresh_tokens = False
        del server.users[ANN]["groups"]
        server.sign = lambda claims: server.signed(claims | {"groups": ["ops"]})
        grant = sign_in(server)
        assert confirm(server, grant).who.groups == ("oidc:ops",)
        del server.users[ANN]
        with pytest.raises(SignInError, match="has refused"):
            confirm(server, grant)


def test_groups_that_cannot_be_fetched_are_never_dropped_in_silence():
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
def test_a_wrong_discovery_document_is_named(change, message):
    with running() as server, pytest.raises(ProviderDownError, match=message):
        server.discovery |= change
        sign_in(server)

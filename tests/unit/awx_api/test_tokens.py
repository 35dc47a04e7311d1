"""Tests the ways to send a token, its revocation, and the limit on failed sign-ins."""

import asyncio
import base64

import pytest
from joserfc import jwt
from joserfc.jwk import ECKey
from pydantic import ValidationError

from troupe_core.kube.client import ApiError
from troupe_web.console.awx_api import tokens
from troupe_web.console.awx_api.renewing_cache import RenewingCache
from troupe_web.console.awx_api.routes import ROUTES
from troupe_web.console.settings import ConsoleSettings


def test_a_token_also_serves_as_a_password(api):
    token, api.token = api.token, ""
    basic = {"Authorization": "Basic " + base64.b64encode(f"system:serviceaccount:a:ci:{token}\r\n".encode()).decode()}
    for where in ("tokens/", "users/ci/personal_tokens/"):
        assert api.call("POST", where, headers=basic).json["token"] == token
    assert api.call("DELETE", "tokens/1/", headers=basic).status == 204
    assert api.call("POST", "/api/login/", data={"password": "wrong"}).status == 401
    cookie = {
        "Cookie": api.call("POST", "/api/login/", data={"password": token}).headers["Set-Cookie"].partition(";")[0]
    }
    assert api.get("me/", headers=cookie)["results"][0]["username"] == "system:serviceaccount:a:ci"
    assert (
        api.call("POST", "job_templates/7/launch/", headers=cookie | {"Origin": "https://other.example"}).status == 401
    )


def test_only_discovery_and_callbacks_need_no_token(cluster, api):
    cluster.accounts["a.b.c"] = "a person"
    for token in ("", "a.b.c"):
        answered = {
            route.path
            for route in ROUTES
            if api.call(route.method, route.path.format(id=1, template=7, user="ci"), token=token).status != 401
        }
        assert answered == {"/api/", "/api/v2/", "/api/v2/ping/", "/api/v2/job_templates/{template}/callback/"}


def test_the_caches_let_a_revocation_through_within_a_minute(cluster, start_replica, monkeypatch):
    assert tokens.TOKEN_CACHE_SECONDS <= 30
    monkeypatch.setattr(tokens, "TOKEN_CACHE_SECONDS", 0)
    (api := start_replica()).get("me/")
    del cluster.accounts[api.token]
    assert api.call("GET", "me/").status == 401


def test_a_review_in_use_is_renewed_without_a_wait_and_expires_if_that_fails():
    async def ask_at(*times):
        cache, answers, seen = RenewingCache(30), iter(["first", "second"]), []

        async def load():
            if answer := next(answers, None):
                return answer
            raise ApiError(503, "down")

        for now in times:
            asyncio.get_running_loop().time = lambda now=now: now
            for _ in range(5):  # These turns let the loop run what is due.
                await asyncio.sleep(0)
            seen += await asyncio.gather(cache.get(None, load), return_exceptions=True)
        return [*map(str, seen)]

    assert asyncio.run(ask_at(0, 1, 17, 18, 40, 48)) == ["first"] * 3 + ["second"] * 2 + ["down"]


@pytest.mark.parametrize("publishes_keys", [True, False])
def test_a_flood_of_forged_tokens_never_locks_out_a_valid_one(cluster, api, publishes_keys):
    if not publishes_keys:
        cluster.answers["GET", "/jwks"] = ApiError(404, "not found")
    key = ECKey.generate_key()
    forged = [jwt.encode({"alg": "ES256"}, {"sub": str(number)}, key) for number in range(90)] + ["W10.a.b"] * 5

    async def flood():
        return await asyncio.gather(*(api.send("GET", "me/", token=token) for token in forged))

    statuses = {answer.status for answer in api.run(flood())}
    assert (statuses, cluster.calls["tokenreviews"]) == (({401, 429}, 60) if publishes_keys else ({401}, 91))
    assert api.get("me/", token=cluster.token("new"))["count"] == 1


def test_a_token_in_a_malformed_header_is_not_logged(api, caplog):
    async def send():
        reader, writer = await asyncio.open_connection(api.client.host, api.client.port)
        writer.write(b"GET /api/v2/me/ HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer a.secret.token\r\r\n\r\n")
        status = await reader.readline()
        writer.close()
        return status

    caplog.set_level("DEBUG")
    assert b" 400 " in api.run(send()) and "secret" not in caplog.text


def test_only_the_page_needs_a_provider():
    settings = ConsoleSettings(api_enabled=True, api_trusted_proxies="10.0.0.0/8, ::1")
    assert not settings.serves_page and len(settings.api_trusted_proxies) == 2
    for given in ({}, {"api_enabled": True, "oidc_issuer": "https://id.example"}):
        with pytest.raises(ValidationError, match="CONSOLE_URL: is required"):
            ConsoleSettings(**given)

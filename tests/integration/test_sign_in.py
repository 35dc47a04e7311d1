"""Tests the console's sign-in with a real provider and with imitations of others, and the Leases that store sign-ins."""

import asyncio
import contextlib
import secrets
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests
import yaml

from hack.console import NAME, VIEWING
from hack.kubernetes import RefusedError
from hack.processes import free_port, until
from tests.support import glewlwyd
from tests.support.console import Console, ConsoleClient, leases_in, sign_in_cookie
from tests.support.launching import refusal
from tests.support.providers import Dex, Entra, Keycloak
from tests.support.release import CHART, output
from troupe_core.kube.client import Kube
from troupe_core.security.encryption import Cipher
from troupe_web.console import grants
from troupe_web.console.grants import Grant, GrantStore
from troupe_web.console.identity import SignInError

# With this setting, a sign-in must be renewed every four seconds.
FAST_RENEWAL = {"IDLE_SECONDS": 16}


def leases(stack):
    return stack.api.call("GET", leases_in(stack.namespace))["items"]


def renew_when_due(*clients):
    """Waits, in parallel, until each client's sign-in is due, renews it, and returns the HTTP statuses."""

    def status(client):
        due = until(lambda: (answer := client.get(f"{client.url}/api/pulse")).status_code == 401 and [answer], "a 401")
        return client.renew().status_code if due[0].json()["renew"] else 401

    with ThreadPoolExecutor(len(clients)) as threads:
        return list(threads.map(status, clients))


def group_ids(count):
    return [str(uuid.uuid4()) for _ in range(count)]


def test_keycloak_is_asked_for_no_offline_token_and_for_groups_only_if_the_client_has_that_scope(stack):
    console = Console(stack, kind=Keycloak)
    provider, ann = console.provider, console.user("ann", groups=["ops"])
    client = console.client(ann, "/approvals")
    assert client.arrival.url == f"{console.url}/#/approvals" and client.ask("me")["groups"] == ["oidc:ops"]
    assert provider.requests[-1]["scope"] == "openid email profile"
    provider.client_scopes.add("groups")
    other = console.client(ann)
    assert provider.requests[-1]["scope"] == "openid email profile groups"

    assert len(leases(stack)) == len(provider.refresh_tokens) == 2
    assert not [text for text in ("ann@", *provider.refresh_tokens) if text in str(leases(stack))]
    assert other.post(f"{console.url}/auth/logout").ok and not leases(stack) and not provider.refresh_tokens
    assert client.call("me").status_code == 401

    cookie = sign_in_cookie(stack.api, stack.namespace, console.settings["COOKIE_SECRET"], "bob", "troupe")
    assert requests.get(f"{console.url}/api/me", headers={"Cookie": cookie}).json()["user"] == "bob"
    provider.client_scopes.clear()
    assert "invalid_scope" in console.client(ann).notice()


def test_an_entra_user_keeps_all_of_many_groups_and_no_response_has_large_headers(stack):
    console = Console(stack, kind=Entra, OIDC_USERNAME_CLAIM="sub")
    for count in (200, 1000):
        groups = group_ids(count)
        console.grant(f"oidc:{groups[-1]}", [VIEWING], "Group")
        client = console.client(user := console.user(f"in-{count}", groups=groups))
        me = client.ask("me")
        assert me["user"] == f"{console.provider.issuer}#id of {user}"
        assert me["groups"] == sorted(f"oidc:{group}" for group in groups) and me["sees"]["jobs"]
        assert ("User.Read" in console.provider.requests[-1]["scope"]) == (count > 200)
    console.provider.allows_graph = False
    assert "permission User.Read" in console.client(user).notice()

    # The test client checks the size of every response's headers. They are largest when many tabs with long links are
    # logging in at once.
    links = [f"/{secrets.token_urlsafe(740)}" for _ in range(4)] + ["/" + "\N{SNOWMAN}" * 400, "/jobs?a=" + "b" * 2000]
    tabs = [client.get(f"{console.url}/auth/login", params={"link": link}).url for link in links]
    assert client.get(tabs[-1], params={"user": "in-200@example.com"}).url == f"{console.url}/#/jobs"
    assert console.client("in-200@example.com", links[0]).arrival.url == f"{console.url}/#{links[0]}"


@pytest.mark.long
def test_with_dex_all_devices_stay_signed_in_until_the_user_is_removed(stack):
    console = Console(stack, replicas=2, kind=Dex, **FAST_RENEWAL)
    ann = console.user("ann", groups=["ops", "other"])
    laptop, phone = console.client(ann), console.client(ann)
    assert renew_when_due(laptop, phone) == [200, 200]
    devices = laptop, phone, console.client(ann)
    console.user("ann", groups=["other"])
    assert renew_when_due(*devices) == [200] * 3
    assert [device.ask("me")["groups"] for device in devices] == [["oidc:other"]] * 3
    del console.provider.users[ann]
    assert renew_when_due(*devices) == [502] * 3 and not any(device.call("me").ok for device in devices)
    console.provider.refresh_tokens.clear()
    assert renew_when_due(*devices) == [401] * 3


@pytest.mark.long
def test_sign_ins_follow_a_real_providers_group_changes_removals_and_outages(stack):
    provider = glewlwyd.Glewlwyd(stack)
    settings = {"OIDC_USERNAME_CLAIM": "login", "OIDC_USERNAME_PREFIX": "staff:", "OIDC_CLIENT_SECRET": glewlwyd.SECRET}
    console = Console(stack, replicas=2, issuer=provider.issuer, OIDC_SCOPES="openid", **FAST_RENEWAL, **settings)
    provider.put_client(f"{console.url}/auth/callback")
    console.grant("oidc:ops", [VIEWING], "Group")
    for name in ("ann", "bob", "cy", "di"):
        provider.put_user(name, ["ops", "other"])
    ann, bob, cy, di = clients = [ConsoleClient(console.url) for _ in range(4)]
    for client, name in zip(clients, ("ann", "bob", "cy", "di"), strict=True):
        assert provider.sign_in(client, name) == f"{console.url}/#/approvals", client.notice()
    assert (me := ann.ask("me"))["user"] == "staff:ann" and me["sees"]["jobs"]

    provider.put_user("ann", ["other"], is_new=False)
    provider.remove_user("bob")
    provider.revoke_token(cy)
    ended = renew_when_due(ann, bob, cy, di)
    assert ended == [200, 401, 401, 200] and not ann.ask("me")["sees"]["jobs"]

    provider.server.stop()
    assert renew_when_due(ann, di) == [502, 502] and "cannot reach the provider" in ann.call("me").json()["error"]
    provider.server.start()
    provider.await_ready()
    # Glewlwyd's refresh tokens work only once, so this succeeds only if the first renewal's token was stored.
    assert renew_when_due(ann) == [200] and ann.ask("me")["groups"] == ["oidc:other"]
    assert di.renew(idle=0).ok and di.post(f"{console.url}/auth/logout").ok and di.call("me").status_code == 401
    provider.put_client(f"{console.url}/auth/callback", "another-secret", is_new=False)
    assert provider.sign_in(di, "di").endswith("#/signed-out") and "the provider has refused" in di.notice()


@pytest.mark.long
def test_a_revoked_sign_in_ends_despite_a_later_one_and_an_idle_one_ends_too(stack):
    console = Console(stack, kind=Keycloak, IDLE_SECONDS=8)
    stolen = console.client(ann := console.user("ann"))
    console.provider.refresh_tokens.clear()
    later = console.client(ann)
    assert renew_when_due(stolen, later) == [401, 200]
    until(lambda: later.renew(idle=3600).status_code == 401, "the sign-in to end from idleness", pause=0.5)
    assert later.call("me").status_code == 401


def test_the_store_locks_limits_and_expires_grants_and_loses_no_token_in_a_brief_outage(stack, monkeypatch):
    stack.config_map(NAME, {})
    monkeypatch.setattr(grants, "MAX_PER_USER", 2)

    def grant(user, groups=()):
        return Grant(who=(user, groups), subject=user, began=time.time(), checked=0)

    async def count(store, name):
        async with store.locked(name) as held:
            await store.get(name)
            held.checked += 1

    async def run():
        async with contextlib.AsyncExitStack() as cleanup:
            cleanup.push_async_callback((kube := await Kube.connect(str(stack.kubeconfig))).close)
            store, brief = (GrantStore(kube, NAME, Cipher("x" * 16), seconds) for seconds in (600, 1))
            await brief.add(grant("bob"))
            first, _ = await store.add(grant("ann")), await store.add(grant("ann"))
            await asyncio.gather(*(count(store, first) for _ in range(3)))
            assert (await store.get(first)).checked == 3
            third = await store.add(grant("ann"))
            assert (await store.list_for_user("ann")).keys() == {first, third}

            abandoned = {"holderIdentity": "a dead replica", "renewTime": "2020-01-01T00:00:00.000000Z"}
            stack.api.call("PATCH", f"{leases_in(stack.namespace)}/{first}", {"spec": abandoned})
            async with store.locked(first) as held:
                held.refresh_token, server, kube.server = "new", kube.server, f"https://127.0.0.1:{free_port()}"
                asyncio.get_running_loop().call_later(0.1, setattr, kube, "server", server)
            assert (await store.get(first)).refresh_token == "new"
            while await store.list_for_user("bob"):
                await store.delete_expired()
            assert len(leases(stack)) == 2
            with pytest.raises(SignInError, match="12000 groups are too many"):
                await store.add(grant("cy", group_ids(12000)))

    asyncio.run(run())


@pytest.mark.long
def test_the_chart_lets_the_console_write_no_lease_but_those_of_its_sign_ins(stack):
    values = "console.enabled=true,console.url=https://a.example,console.oidc.issuer=https://b.example,console.oidc.clientId=c"
    only = "--show-only=templates/console-sign-ins.yaml"
    for item in yaml.safe_load_all(
        output("helm", "template", "troupe", CHART, "-n", stack.namespace, "--set", values, only)
    ):
        scope = f"/namespaces/{stack.namespace}" if "namespace" in item["metadata"] else ""
        plural = f"{item['kind'].lower()}s".replace("policys", "policies")
        where = f"/apis/{item['apiVersion']}{scope}/{plural}"
        stack.api.call("POST", where, item)
        stack.cleanup.callback(stack.api.call, "DELETE", f"{where}/{item['metadata']['name']}")
    account, where = stack.api.as_user(f"system:serviceaccount:{stack.namespace}:{NAME}"), leases_in(stack.namespace)

    def is_refused_by_policy():
        try:
            account.call("POST", f"{where}?dryRun=All", {"metadata": {"name": "other"}})
        except RefusedError as error:
            return "only the Leases of its sign-ins" in str(error)

    until(is_refused_by_policy, "the policy")
    stack.api.call("POST", where, {"metadata": {"name": "leader"}})
    change = {"spec": {"holderIdentity": "console"}}
    own = grants.new_lease(NAME, Cipher("x" * 16), Grant(who=("ann", ()), subject="ann", began=0, checked=0), 60)
    name = account.call("POST", where, own)["metadata"]["name"]
    for method, body in (("PATCH", change), ("DELETE", None)):
        assert "only the Leases" in refusal(account.call, method, f"{where}/leader", body)
        account.call(method, f"{where}/{name}", body)

"""Tests what becomes of a console sign-in when the provider confirms or refuses its refresh token."""

import asyncio
import contextlib
import math

import pytest

from troupe_web.console import renewal
from troupe_web.console.grants import Grant
from troupe_web.console.identity import Identity, SignInError
from troupe_web.console.provider import TokenReplacedError

CONFIRMED_AT = 500


def grant(token, began, subject="1"):
    return Grant(who=Identity("sam", ()), subject=subject, began=began, checked=began + 10, refresh_token=token)


class Store(dict):
    """Stands in for the Leases in which grants are stored."""

    @contextlib.asynccontextmanager
    async def locked(self, name):
        yield self[name]

    async def list_for_user(self, user):
        return {name: one for name, one in self.items() if one.who.user == user}

    async def delete(self, name):
        del self[name]


class Provider:
    async def confirm(self, grant):
        if grant.refresh_token != "valid":
            raise (TokenReplacedError if grant.refresh_token == "replaced" else SignInError)("refused")
        grant.checked = CONFIRMED_AT


@pytest.fixture(autouse=True)
def no_delay(monkeypatch):
    monkeypatch.setattr(renewal, "STORE_DELAY_SECONDS", 0)


def renew(store, max_age=60):
    return asyncio.run(renewal.renew_grant(store, Provider(), "laptop", max_age))


def test_the_provider_is_asked_only_when_the_last_confirmation_is_too_old():
    store = Store(laptop=grant("valid", 100))
    assert renew(store, max_age=math.inf) == ("laptop", 110)
    assert renew(store) == ("laptop", CONFIRMED_AT)


def test_a_device_whose_token_was_replaced_switches_to_the_newest_sign_in():
    store = Store(laptop=grant("replaced", 100), phone=grant("valid", 300), tablet=grant("replaced", 200))
    assert renew(store) == ("phone", CONFIRMED_AT)
    assert "laptop" in store


@pytest.mark.parametrize(
    ("token", "other"),
    [("replaced", grant("valid", 50)), ("replaced", grant("valid", 300, subject="2")), ("gone", grant("valid", 300))],
    ids=["an earlier sign-in", "another person of the same name", "a removed user"],
)
def test_a_refused_sign_in_ends_if_no_later_one_explains_the_refusal(token, other):
    store = Store(laptop=grant(token, 100), phone=other)
    with pytest.raises(SignInError, match="refused"):
        renew(store)
    assert list(store) == ["phone"]

"""Unit tests for the web page: its JavaScript (run with deno), list search, and the console's users and settings."""

import asyncio
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest
from pydantic import ValidationError

from hack import tools
from tests.support.database import resource
from troupe_core import API_VERSION
from troupe_core.api.job import Job
from troupe_core.api.launch import Launch
from troupe_web.console.identity import SignInError, identity_from_claims
from troupe_web.console.settings import ConsoleSettings
from troupe_web.mirror import UNREADABLE, Mirror
from troupe_web.rows import ListRow, build_row
from troupe_web.screens.listing import Search

VERIFIED = {"email": "ann@example.com", "email_verified": True}


def settings(**changes):
    usual = {"console_url": "https://troupe.example", "oidc_issuer": "https://id.example", "oidc_client_id": "troupe"}
    return ConsoleSettings(**usual | {"cookie_secret": "x" * 16} | changes)


def test_the_javascript_unit_tests_pass():
    argv = [tools.program("deno"), "test", "--quiet", "--no-check", Path(__file__).parent / "page"]
    done = subprocess.run(argv, capture_output=True, text=True)
    assert done.returncode == 0 and " 0 failed" in done.stdout, done.stdout + done.stderr


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("env=prod", "ac"),
        ("env=prod,team=web", "a"),
        ("env=prod team!=web", "c"),
        ("FAILED", "bc"),
        ("env in (prod, test) failed", "c"),
        ("env in (prod),team in (web,db)", "a"),
        ("team=web,env notin (prod)", "b"),
        ("web9 env=prod", "a"),
    ],
)
def test_search_matches_a_label_selector_exactly_and_a_word_as_a_substring(text, expected):
    rows = [
        ListRow({"uid": "a"}, "succeeded", {"env": "prod", "team": "web"}),
        ListRow({"uid": "b"}, "failed", {"env": "production", "team": "web"}),
        ListRow({"uid": "c"}, "failed", {"env": "prod"}),
    ]
    assert "".join(row.shown["uid"] for row in Search(text).filter(rows, {"web9": {"a", "b"}})) == expected


def mirrored_row(status, **metadata):
    """Returns the list row for a Job with `listHosts`, read through a mirror from a stub API server."""
    metadata |= {"namespace": "a", "name": "it", "uid": "1", "creationTimestamp": "2026-01-01T00:00:00Z"}
    metadata |= {"generation": 1, "resourceVersion": "1"}
    spec = {"playbook": {"path": "site.yml"}, "priority": 0, "listHosts": True}

    async def pages(*_):
        yield {"metadata": {"resourceVersion": "1"}, "items": [{"metadata": metadata, "spec": spec, "status": status}]}

    async def watch(*_):
        yield await asyncio.Future()

    async def read():
        mirror = Mirror(SimpleNamespace(pages=pages, watch=watch), Job, None, None, build_row)
        return (await mirror.rows())["a"]["it"]

    return asyncio.run(read())


def test_a_job_is_listed_even_if_its_status_is_from_a_newer_release():
    assert mirrored_row({"phase": "Hibernating"}).shown["message"] == UNREADABLE


def test_a_host_listing_job_is_routine_only_if_troupe_made_it_and_it_has_not_failed():
    owners = [{"apiVersion": API_VERSION, "kind": "Template", "name": "form", "uid": "2"}]
    assert mirrored_row({"phase": "Succeeded"}, ownerReferences=owners).is_routine
    assert not mirrored_row({"phase": "Failed"}, ownerReferences=owners).is_routine
    assert not mirrored_row({"phase": "Succeeded"}).is_routine


@pytest.mark.parametrize(
    "text", ["disk is full rc=28", "Needs approval", "version=1.2.3", "a=b=c", "in (a", "Release: 1.2.3"]
)
def test_search_finds_text_that_was_copied_from_a_row(text):
    launch = resource(Launch, "it", templateRef={"name": "it"}, by="sam")
    launch.body["status"] = {
        "phase": "Pending",
        "reason": "WaitingForApproval",
        "message": "the disk is full rc=28 in (a=b=c)",
        "parameters": {"version": "1.2.3"},
        "titles": {"version": "Release"},
    }
    found, other = build_row(Launch(launch.body)), ListRow({"uid": "other"}, "other")
    assert Search(text).filter([found, other]) == [found]


def test_user_and_groups_get_their_prefixes_and_system_groups_are_dropped():
    claims = VERIFIED | {"sub": "7", "groups": ["ops", "system:masters", ""]}
    assert identity_from_claims(claims, settings()) == ("ann@example.com", ("oidc:ops", "oidc:system:masters"))
    assert identity_from_claims(claims, settings(oidc_groups_prefix="-", oidc_username_prefix="a:")) == (
        "a:ann@example.com",
        ("ops",),
    )
    assert identity_from_claims({"sub": "7", "groups": "ops"}, settings(oidc_username_claim="sub")) == (
        "https://id.example#7",
        ("oidc:ops",),
    )


@pytest.mark.parametrize(
    "change",
    [
        *({"email": name} for name in ("", " ", None, 7, "system:admin", "cronjob:nightly", "a\nb", "x" * 600)),
        *({"email_verified": value} for value in (False, None, "false", 1)),
        {"email_verified": None, "sub": "7"},
        {"groups": [{"name": "ops"}]},
    ],
)
def test_claims_that_could_impersonate_someone_are_refused(change):
    with pytest.raises(SignInError):
        identity_from_claims(VERIFIED | change, settings())


@pytest.mark.parametrize("name", ["console_url", "oidc_issuer"])
def test_plain_http_is_accepted_only_on_loopback(name):
    assert settings(**{name: "http://localhost:8080"})
    with pytest.raises(ValidationError, match="must start with https"):
        settings(**{name: "http://localhost.example"})

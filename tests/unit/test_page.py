"""What the page and its server work out by themselves."""

import asyncio
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest
from pydantic import ValidationError

from hack import tools
from tests.support.books import resource
from troupe_core import API_VERSION
from troupe_core.api.job import Job
from troupe_core.api.launch import Launch
from troupe_web.console.identity import SignInError, identity_of
from troupe_web.console.settings import ConsoleSettings
from troupe_web.mirror import UNREADABLE, Mirror
from troupe_web.rows import Row, row_of
from troupe_web.screens.listing import Search

VERIFIED = {"email": "ann@example.com", "email_verified": True}


def settings(**changes):
    usual = {"console_url": "https://troupe.example", "oidc_issuer": "https://id.example", "oidc_client_id": "troupe"}
    return ConsoleSettings(**usual | {"cookie_secret": "x" * 16} | changes)


def test_the_scripts_pass_their_own_tests():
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
def test_a_label_matches_whole_and_a_word_anywhere(text, expected):
    rows = [
        Row({"uid": "a"}, "succeeded", {"env": "prod", "team": "web"}),
        Row({"uid": "b"}, "failed", {"env": "production", "team": "web"}),
        Row({"uid": "c"}, "failed", {"env": "prod"}),
    ]
    assert "".join(row.shown["uid"] for row in Search(text).among(rows, {"web9": {"a", "b"}})) == expected


def mirrored(status, **metadata):
    """The row that the page gets of a Job that lists hosts."""
    metadata |= {"namespace": "a", "name": "it", "uid": "1", "creationTimestamp": "2026-01-01T00:00:00Z"}
    metadata |= {"generation": 1, "resourceVersion": "1"}
    spec = {"playbook": {"path": "site.yml"}, "priority": 0, "listHosts": True}

    async def pages(*_):
        yield {"metadata": {"resourceVersion": "1"}, "items": [{"metadata": metadata, "spec": spec, "status": status}]}

    async def watch(*_):
        yield await asyncio.Future()

    async def read():
        return (await Mirror(SimpleNamespace(pages=pages, watch=watch), Job, None, None).rows())["a"]["1"]

    return asyncio.run(read())


def test_a_status_of_a_newer_release_hides_no_job():
    assert mirrored({"phase": "Hibernating"}).shown["message"] == UNREADABLE


def test_only_troupes_own_listing_that_has_not_failed_is_routine():
    owners = [{"apiVersion": API_VERSION, "kind": "Template", "name": "form", "uid": "2"}]
    assert mirrored({"phase": "Succeeded"}, ownerReferences=owners).is_routine
    assert not mirrored({"phase": "Failed"}, ownerReferences=owners).is_routine
    assert not mirrored({"phase": "Succeeded"}).is_routine


@pytest.mark.parametrize(
    "text", ["disk is full rc=28", "Needs approval", "version=1.2.3", "a=b=c", "in (a", "Release: 1.2.3"]
)
def test_a_search_finds_what_is_on_the_screen(text):
    launch = resource(Launch, "it", templateRef={"name": "it"}, by="sam")
    launch.body["status"] = {
        "phase": "Pending",
        "reason": "WaitingForApproval",
        "message": "the disk is full rc=28 in (a=b=c)",
        "parameters": {"version": "1.2.3"},
        "titles": {"version": "Release"},
    }
    found, other = row_of(Launch(launch.body)), Row({"uid": "other"}, "other")
    assert Search(text).among([found, other]) == [found]


def test_names_and_groups_get_their_prefixes_and_never_the_clusters_own():
    claims = VERIFIED | {"sub": "7", "groups": ["ops", "system:masters", ""]}
    assert identity_of(claims, settings()) == ("ann@example.com", ("oidc:ops", "oidc:system:masters"))
    assert identity_of(claims, settings(oidc_groups_prefix="-", oidc_username_prefix="a:")) == (
        "a:ann@example.com",
        ("ops",),
    )
    assert identity_of({"sub": "7", "groups": "ops"}, settings(oidc_username_claim="sub")) == (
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
def test_an_identity_that_could_stand_for_another_is_refused(change):
    with pytest.raises(SignInError):
        identity_of(VERIFIED | change, settings())


@pytest.mark.parametrize("name", ["console_url", "oidc_issuer"])
def test_plain_http_is_for_loopback_alone(name):
    assert settings(**{name: "http://localhost:8080"})
    with pytest.raises(ValidationError, match="must start with https"):
        settings(**{name: "http://localhost.example"})

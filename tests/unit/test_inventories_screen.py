"""Tests the handlers of the Inventories screen and of a form's host picker."""

import asyncio
import json
from urllib.parse import quote

import pytest

from tests.support.memory_cluster import LOG, host_list, state
from tests.support.screens import ask
from tests.support.templates import JOB
from troupe_core.api.history import History
from troupe_core.api.inventory import Inventory
from troupe_core.api.template import Template
from troupe_core.runtime.errors import DeclinedError
from troupe_web import host_index
from troupe_web.screens import inventories, pickers, templates
from troupe_web.viewer import ForbiddenError, Viewer

HOSTS = [f"web{number}" for number in range(6000, 0, -1)]
LISTED = host_list(HOSTS, {"eu": HOSTS[-3:], "web": HOSTS})
WHERE = {"name": "where", "as": "inventory", "choices": ["production"]}
TARGETS = {"name": "targets", "type": "list", "as": "hosts", "choicesFrom": {"hosts": {}}}


@pytest.fixture
def cluster(cluster):
    def read(part, query):
        cluster.queries.append(query)
        if "names" in query:
            return {"hosts": [{"host": name, "last_result": "ok"} for name in json.loads(query["names"])]}
        return cluster.listed | ({"hosts": [], "groups": {}} if query.get("known") == cluster.listed["version"] else {})

    cluster.put(Inventory, "production", state(log=LOG), inline="web[1:6000]")
    cluster.put(Template, "deploy", state(log=LOG), job=JOB, parameters=[WHERE, TARGETS])
    cluster.put(History, "default", {"log": LOG})
    cluster.read_log_port, cluster.queries, cluster.listed = read, [], LISTED
    return cluster


def hosts_of(answer):
    return [row["host"] for row in answer["hosts"]["rows"]]


def test_an_inventory_shows_one_page_with_an_exact_match_first_and_never_its_key(cluster):
    cluster.put(Template, "other", job=JOB)
    cluster.put(Template, "fixed", job=JOB | {"inventory": {"refs": [{"name": "production"}]}})
    answer = ask(cluster, inventories.get_inventory, "production", search="web1", groupSearch="E U")
    assert answer["hosts"]["rows"][0] == {"host": "web1", "groups": ["eu", "web"], "moreGroups": 0, "last_result": "ok"}
    assert (len(hosts_of(answer)), answer["hosts"]["total"], answer["templates"]) == (50, 1111, ["deploy", "fixed"])
    assert answer["groups"]["rows"] == [{"name": "eu", "hosts": 3}] and '"key"' not in json.dumps(answer)
    assert hosts_of(ask(cluster, inventories.get_inventory, "production", group="eu")) == ["web3", "web2", "web1"]


def test_each_part_of_the_screen_takes_its_own_right(cluster):
    cluster.deny("get histories", "list templates")
    answer = ask(cluster, inventories.get_inventory, "production")
    assert (answer["templates"], answer["hasResults"]) == (None, False)
    assert "last_result" not in answer["hosts"]["rows"][0]
    cluster.deny("get inventories")
    with pytest.raises(ForbiddenError):
        ask(cluster, inventories.get_inventory, "production")


def test_an_inventorys_state_is_shown_while_the_operator_is_down(cluster):
    cluster.is_operator_down = True
    answer = ask(cluster, inventories.get_inventory, "production")
    assert answer["reason"] == "Ready" and "no endpoints" in answer["listError"] and "hosts" not in answer


def test_the_results_of_long_names_are_asked_for_in_requests_that_the_operator_accepts(cluster):
    cluster.listed = host_list([f"{number}{'é' * 500}" for number in range(50)])
    answer = ask(cluster, inventories.get_inventory, "production")
    assert [row["last_result"] for row in answer["hosts"]["rows"]] == ["ok"] * 50
    assert max(len(quote(query.get("names", ""))) for query in cluster.queries) < 8000


def test_a_list_is_fetched_once_for_each_version_and_old_lists_make_room(cluster, monkeypatch):
    monkeypatch.setattr(host_index, "MAX_CACHED_HOSTS", 7000)
    indexes, viewer = host_index.HostIndexes(), Viewer(cluster, "a")
    (inventory,), (template,) = cluster.stored(Inventory), cluster.stored(Template)

    async def read_in_turn():
        for owner in (inventory, inventory, template, inventory):
            await indexes.refresh(viewer, owner)
            assert (await indexes.get(viewer, owner)).listed.hosts == HOSTS

    asyncio.run(read_in_turn())
    assert [query["known"] for query in cluster.queries if "known" in query] == ["", "1", "", ""]


def test_a_picker_gets_a_part_of_the_list_without_any_right_on_inventories(cluster):
    cluster.deny("get inventories")
    answer = ask(cluster, pickers.find_hosts, "deploy", inventory="production", selected='["web1", "gone"]')
    assert (len(answer["hosts"]), answer["total"], answer["unknown"]) == (100, 6000, ["gone"])
    assert not answer["canSelectAll"]
    assert len(ask(cluster, pickers.find_hosts, "deploy", search="web1", every="true")["hosts"]) == 1111
    with pytest.raises(DeclinedError, match="at most 5,000 hosts"):
        ask(cluster, pickers.find_hosts, "deploy", every="true")


def test_a_form_accepts_a_host_that_is_not_listed_yet_but_not_more_than_a_launch_holds(cluster):
    def errors(targets):
        return ask(cluster, templates.validate_form, "deploy", {"values": {"where": "production", "targets": targets}})

    assert errors(["new"]) == {"errors": {}}
    assert "too long" in errors([name * 10 for name in HOSTS])["errors"]["targets"]


def test_verbosity_is_offered_as_the_levels_that_the_template_allows(cluster):
    cluster.put(Template, "loud", job=JOB, parameters=[{"name": "v", "type": "integer", "as": "verbosity", "max": 2}])
    assert ask(cluster, templates.get_form, "loud")["fields"][0]["choices"] == ["0", "1", "2"]

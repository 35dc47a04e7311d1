"""Tests what all calls share: their description, the refusal of other calls, limits, and fuzzed requests."""

import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from yarl import URL

from hack.kubernetes import ROOT
from tests.support.awx_api import event, ran, waiting
from troupe_web.app import GET_ROUTES, MAX_BODY_BYTES, POST_ROUTES
from troupe_web.console.awx_api.listing import COMPARISONS, NOT_FILTERS
from troupe_web.console.awx_api.prompts import FIXED_FIELDS, LaunchBody
from troupe_web.console.awx_api.routes import ROUTES
from troupe_web.console.awx_api.server import API_PATH


@pytest.fixture
def urls(cluster, api):
    """Maps each route to a URL of it that names objects which exist."""
    uses = {"hosts": "list", "tags": "string", "check": "boolean", "verbosity": "integer", "var": "number"}
    parameters = [{"name": use, "as": use, "type": kind, "optional": True} for use, kind in uses.items()]
    cluster.template("deploy", *parameters, annotations={"id": 7}, job={"inventory": {"refs": [{"name": "all"}]}})
    cluster.advance(job := api.launch("deploy"), "Running", ran("deploy", "Running"))
    cluster.advance(workflow := api.launch("release"), "Running", waiting("gate"))
    cluster.outputs["deploy"] = [event("one\n"), event("two\n")]

    def fill(path):
        number = workflow["id"] + ("approvals" in path) if "workflow" in path else job["id"]
        return path.format(id=number, template=8 if "workflow" in path else 7, user="ci")

    return {(route.method, route.path): fill(route.path) for route in ROUTES}


def test_the_openapi_description_has_every_route_and_the_fields_of_its_answer(api, urls):
    described = api.get("openapi.json", token="")
    schemas = described["components"]["schemas"]
    operations = {
        (method.upper(), path): one for path, methods in described["paths"].items() for method, one in methods.items()
    }
    assert operations.keys() == urls.keys() and all(one["summary"] for one in operations.values())
    assert {*re.findall(r"#/components/schemas/([^\"]+)", json.dumps(described))} <= schemas.keys()

    def fits(value, schema):
        if "$ref" in schema or "anyOf" in schema:
            return any(fits(value, one) for one in schema.get("anyOf") or [schemas[schema["$ref"].rpartition("/")[2]]])
        if "properties" in schema and isinstance(value, dict):
            return value.keys() == schema["properties"].keys() and all(
                fits(value[key], schema["properties"][key]) for key in value
            )
        kinds = {
            "array": list,
            "object": dict,
            "string": str,
            "integer": int,
            "number": int | float,
            "boolean": bool,
            "null": type(None),
        }
        return isinstance(value, kinds[schema["type"]]) and (
            "items" not in schema or all(fits(one, schema["items"]) for one in value)
        )

    for (method, path), operation in operations.items():
        (status, success), _ = operation["responses"].items()
        if "content" in success:
            answer = api.call(method, urls[method, path])
            assert answer.status == int(status) and answer.json.get("results") != [], path
            assert fits(answer.json, success["content"]["application/json"]["schema"]), path


def test_the_reference_names_every_route():
    page = (ROOT / "docs/reference/awx-api.md").read_text()
    for route in ROUTES:
        path = route.path.removeprefix("/api/v2/") or route.path
        short = re.sub(r"\{\w+\}", "N", re.sub(r"^workflow_(job_templates/|jobs/(?!.*nodes))", r"\1", path))
        assert f"`{route.method} {short}`" in page


def test_the_api_takes_no_path_of_the_page():
    assert not any(API_PATH.fullmatch(f"/api/{path}") for path in GET_ROUTES | POST_ROUTES)


def test_the_flags_of_the_awx_command_are_described_for_any_id_even_without_the_cluster(cluster, api):
    cluster.calls.clear()
    for plural in ("job_templates", "workflow_job_templates"):
        fields = api.call("OPTIONS", f"{plural}/1/launch/", token="").json["actions"]["POST"]
        assert fields.keys() >= {*LaunchBody.model_fields, *FIXED_FIELDS} and not cluster.calls


def test_calls_that_would_change_an_object_are_refused_with_advice(api):
    for method, where in (
        ("POST", "job_templates/"),
        ("PATCH", "job_templates/7/"),
        ("DELETE", "jobs/1/"),
        ("POST", "hosts/"),
    ):
        answer = api.call(method, where)
        assert answer.status == 405 and "kubectl or git" in answer.json["detail"]
    assert {api.call("HEAD", where, token="").status for where in ("/api/o/", "authtoken/")} == {404}


def test_bodies_are_limited_and_one_that_is_not_understood_launches_nothing(cluster, api):
    async def without_length():
        yield b" " * (MAX_BODY_BYTES + 1)

    def send(data):
        return api.call("POST", "job_templates/7/launch/", data=data).status

    assert send(b" " * (MAX_BODY_BYTES + 1)) == send(without_length()) == 413
    assert {send(data) for data in (b"limit=web", b"[]", b"\xff", b"[" * 100_000, b'{"limit": 5}', b'{"x": NaN}')} == {
        400
    }
    for text in (
        "a: &a [x]\nb: *a",
        "a: !!binary eA==",
        "a: !!bool maybe",
        "a: .nan",
        "- a",
        "{a: " * 9999,
        "#" * 200_000,
    ):
        assert "extra_vars" in api.refusal("deploy", extra_vars=text)
    assert not cluster.created and send(b"") == send(b"\xef\xbb\xbf{}\r\n") == 201


WORDS = st.text(max_size=8) | st.sampled_from(
    ["", "0", "1", "-1", "9" * 30, "²", "true", "check", "all", "json", "1,2", "-id", "\0"]
)
YAML = st.lists(
    st.sampled_from(
        [
            "var",
            "hosts",
            ": ",
            "\n",
            "- ",
            "[",
            "]",
            "{",
            "}",
            "? ",
            "<<",
            "=",
            "1",
            "1e999",
            "0x",
            "!!int ",
            "!!float ",
            "!!set ",
            "!!timestamp ",
            '"\\ud800"',
        ]
    ),
    max_size=7,
).map("".join)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | WORDS | YAML,
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(
            st.sampled_from(["hosts", "tags", "check", "verbosity", "var", "ansible_eda"]), inner, max_size=3
        )
    ),
    max_leaves=4,
)
BODIES = st.dictionaries(
    st.sampled_from([*LaunchBody.model_fields, "extra_vars", "forks", "password", "host_config_key"]),
    VALUES,
    max_size=2,
)
FIELDS = sorted({field for route in ROUTES for field in route.filters or ()})
FILTERS = st.tuples(
    st.sampled_from(["", "", "or__", "not__"]),
    st.sampled_from(FIELDS),
    st.sampled_from(["", *(f"__{one}" for one in COMPARISONS)]),
)
QUERIES = st.lists(
    st.tuples(FILTERS.map("".join) | st.sampled_from([*NOT_FILTERS, *FIELDS]) | WORDS, WORDS | st.sampled_from(FIELDS)),
    max_size=2,
)
HEADERS = st.dictionaries(
    st.sampled_from(["Authorization", "Cookie", "X-Forwarded-For", "Content-Type"]),
    st.tuples(st.sampled_from(["", "Basic ", "Bearer ", "sessionid="]), st.text("abé.=:; ", max_size=9)).map("".join),
    max_size=1,
)


def test_no_request_causes_a_server_error(api, urls):
    def check(method, url, **options):
        answer = api.call(method, url, **options)
        assert answer.status < 400 or (answer.status < 500 and answer.json["detail"]), answer.text

    @settings(max_examples=80)
    @given(st.sampled_from(list(urls.items())), QUERIES, HEADERS, st.binary(max_size=9) | BODIES.map(json.dumps))
    def fuzz_any_call(route, query, headers, body):
        check(route[0][0], URL(route[1]).with_query(query), headers=headers, data=body)

    @settings(max_examples=80)
    @given(st.sampled_from([urls[route.method, route.path] for route in ROUTES if route.filters]), QUERIES)
    def fuzz_lists(url, query):
        check("GET", URL(url).with_query(query))

    @settings(max_examples=120)
    @given(BODIES | st.fixed_dictionaries({"extra_vars": YAML}))
    def fuzz_launches(body):
        check("POST", "job_templates/7/launch/", data=json.dumps(body))

    fuzz_any_call()
    fuzz_lists()
    api.lags = True  # Catching up with hundreds of Launches before each call would take most of the time.
    fuzz_launches()

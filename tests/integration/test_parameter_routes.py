"""Tests that a parameter's value means the same whether it comes by console, command, kubectl or webhook."""

import json
import subprocess

import pytest
from playwright.sync_api import expect

from hack import tools
from hack.processes import fetch, free_port
from tests.support import browser
from tests.support.launching import Team
from tests.support.stack import Stack
from troupe_core import API_VERSION

pytestmark = pytest.mark.long
TOKEN = "a-token-for-a-webhook"
REFUSED = object()
# Each row has the parameter's type, what a person types, the value in JSON or YAML, and what the playbook must get.
VALUES = [
    ("string", "1.10", "1.10", "1.10"),
    ("string", "1e3", "1e3", "1e3"),
    ("string", "12345678901234567890123", "12345678901234567890123", "12345678901234567890123"),
    ("string", "true", "true", "true"),
    ("string", "007", '"007"', "007"),
    ("string", " a=b, {{ 1 + 1 }} é ", '" a=b, {{ 1 + 1 }} é "', " a=b, {{ 1 + 1 }} é "),
    ("text", "one\n two\n", r'"one\n two\n"', "one\n two\n"),
    ("integer", "0", "0", 0),
    ("integer", "8", '"8"', 8),
    ("integer", "8.0", "8.0", 8),
    ("integer", "1e3", "1e3", 1000),
    ("integer", "9007199254740993", "9007199254740993", 9007199254740993),
    ("number", "1.10", "1.10", 1.1),
    ("number", "-2.0", "-2.0", -2),
    ("boolean", "false", "false", False),
    ("boolean", "yes", '"yes"', True),
    ("list", "1.10,web", '[1.10, "web"]', ["1.10", "web"]),
    ("list", "web", '"web"', ["web"]),
    ("integer", "1.5", "1.5", REFUSED),
    ("integer", "9223372036854775808", "9223372036854775808", REFUSED),
    ("number", "1e19", "1e19", REFUSED),
    ("number", "1e999", "1e999", REFUSED),
]
ROWS = {f"p{number:02}": row for number, row in enumerate(VALUES)}
EXPECTED = {name: row[3] for name, row in ROWS.items() if row[3] is not REFUSED}
CASES = [[*EXPECTED], *([name] for name in ROWS if name not in EXPECTED)]
"""The groups of parameters that are sent together: all valid values at once, and then each invalid one alone."""


@pytest.fixture(scope="module")
def pool(servers):
    with Stack.open(servers) as stack:
        port = free_port()
        stack.hook = f"http://127.0.0.1:{port}/hooks/{stack.namespace}/echo/call"
        stack.start(operator={"WEBHOOK_PORT": port})
        stack.team = Team(stack, stack.user_env)
        hook = {"name": "call", "type": "Token", "secretRef": stack.secret("hook", {"token": TOKEN}, use="webhook")}
        declared = [{"name": name, "type": row[0], "optional": True} for name, row in ROWS.items()]
        stack.team.template(
            {"set_stats": {"data": {name: f"{{{{ {name} }}}}" for name in [*EXPECTED, "usual"]}}},
            name="echo",
            parameters=[*declared, {"name": "usual", "default": "untouched"}],
            webhooks=[hook | {"parameters": {name: f"/{name}" for name in ROWS}}],
        )
        stack.team.state("echo", "Ready")
        yield stack


def literals(names):
    return "{" + ", ".join(f'"{name}": {ROWS[name][2]}' for name in names) + "}"


def by_webhook(pool):
    for names in CASES:
        status, text = fetch(pool.hook, "POST", {"Authorization": f"Bearer {TOKEN}"}, literals(names).encode())
        yield json.loads(text)["launch" if status == 201 else "message"]


def by_command(pool):
    for number, names in enumerate(CASES):
        flags = [f"--parameter={name}={ROWS[name][1]}" for name in names]
        done = pool.team.result("launch", "echo", "--name", f"command-{number}", *flags)
        yield done.stderr if done.returncode else f"command-{number}"


def by_kubectl(pool):
    """YAML loses how a value was spelt, so a value of another type is refused and must be written in the right one."""

    def manifest(name, values):
        spec = f"{{templateRef: {{name: echo}}, by: owner, parameters: {values}}}"
        return f"apiVersion: {API_VERSION}\nkind: Launch\nmetadata: {{name: {name}}}\nspec: {spec}\n"

    mistyped = [name for name in EXPECTED if json.loads(ROWS[name][2]) != EXPECTED[name]]
    valid = ", ".join(
        f"{name}: {json.dumps(EXPECTED[name]) if name in mistyped else ROWS[name][2]}" for name in EXPECTED
    )
    wrong = [*mistyped, *(name for (name,) in CASES[1:])]
    documents = [manifest("valid", f"{{{valid}}}"), *(manifest(name, literals([name])) for name in wrong)]
    argv = [tools.program("kubectl"), "--as=owner", "create", "--validate=false", "-f", "-"]
    subprocess.run(argv, input="---\n".join(documents), env=pool.user_env, text=True, check=True, timeout=120)
    messages = {name: pool.team.outcome(name)["message"] for name in wrong}
    assert all(f"the parameter '{name}' " in messages[name] and "must be" in messages[name] for name in mistyped)
    return ["valid", *(messages[name] for (name,) in CASES[1:])]


def by_console(pool):
    with browser.served(pool) as ui, browser.Browsers.started() as browsers, browsers.page(ui.link) as page:
        browser.visit(page, f"templates/{pool.namespace}/echo")
        for name, (kind, text, _, expected) in ROWS.items():
            if kind == "boolean":
                page.get_by_label(name).select_option(label="Yes" if expected else "No")
            else:
                page.get_by_label(name).fill(text.replace(",", "\n") if kind == "list" else text)
        page.get_by_role("button", name="Launch").click()
        expect(page.get_by_label(CASES[1][0])).to_be_focused()
        expect(page.locator(".help.bad")).to_have_count(len(CASES) - 1)
        problems = [page.locator(f"#parameter-{name}-help").inner_text() for (name,) in CASES[1:]]
        for (name,) in CASES[1:]:
            page.get_by_label(name).fill("")
        page.get_by_label("usual").press("Enter")
        expect(browser.state(page)).to_have_text("Succeeded")
        return [page.get_by_role("heading", level=1).inner_text(), *problems]


@pytest.mark.parametrize("route", [by_webhook, by_command, by_kubectl, by_console])
def test_a_value_means_the_same_by_every_route_and_an_untouched_default_is_not_sent(pool, route):
    launch, *refusals = route(pool)
    got = pool.team.outcome(launch)["outputs"]
    assert json.dumps(got, sort_keys=True) == json.dumps(EXPECTED | {"usual": "untouched"})
    assert pool.get(launch, "launches")["spec"]["parameters"].keys() == EXPECTED.keys()
    for (name,), refusal in zip(CASES[1:], refusals, strict=True):
        assert f"must be {'a whole number' if ROWS[name][0] == 'integer' else 'a number'}" in refusal

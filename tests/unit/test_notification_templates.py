"""Tests a Notifier's title and body: what they may use, how their values are quoted, and their limits."""

import asyncio

import pytest

from tests.support.database import resource
from troupe_core.api.notifier import EventType, Notifier
from troupe_operator.notifiers import template_process, wording
from troupe_operator.notifiers.formatting import Message, as_chat_line, as_line, format_message
from troupe_operator.notifiers.samples import sample_payload
from troupe_operator.notifiers.wording import Rendered, Renderer, Wording

MARKUP = "@channel <!here> [x](https://a.example) *b*\0\r\nBcc: a@b.example"


def notifier(**spec):
    return resource(Notifier, "chat", secretRef={"name": "chat"}, **spec)


def failure(**facts):
    return sample_payload(notifier(), EventType.FAILED, "https://troupe.example").model_copy(update=facts)


def render_here(payload, **templates):
    """Renders harmless templates in this process, which is quicker than starting one."""
    texts = template_process.answer(templates, payload.model_dump(mode="json"), only_compile=False)
    return Rendered(**texts, own_values=(payload.url, payload.command))


def test_the_teams_text_is_sent_as_it_is_and_each_value_is_quoted_as_in_the_standard_text():
    payload = failure(message=MARKUP, by="- x", parameters={"a": "https:", "b": "//a.example"})
    body = "@oncall *{{ message }}*\n{{ by }}\n{{ parameters.a }}{{ parameters.b }}\n{{ url }}"
    rendered = render_here(payload, title="{{ message }}\nnow", body=body)
    for quote, line_start in ((as_chat_line, "\u200b"), (as_line, "")):
        message, quoted = rendered.format_message(payload, quote), quote(MARKUP, 300)
        assert (message.title, message.severity, message.closing) == (f"{quoted} now", "failure", [])
        assert message.lines == [f"@oncall *{quoted}*", f"{line_start}- x", quote("https://a.example", 99), payload.url]


def test_a_fact_that_does_not_apply_prints_nothing_and_an_empty_text_means_the_standard_one():
    payload = failure()
    body = "{{ approval.instructions }}{{ labels.team }}{{ parameters.x | default('none') }}"
    body += "{% for one in ['a', 'b'] %}{{ ', ' }}{{ one }}{% endfor %}"
    rendered = render_here(payload, title="{% if check %}Drift{% endif %}", body=body)
    assert rendered.as_plain_text(payload) == (format_message(payload, as_line).title, "none, a, b")


@pytest.mark.parametrize(("tag", "text"), [("{% endfor %}", "abnext"), ("{% endfor +%}", "ab\nnext")])
def test_the_newline_after_a_tag_is_dropped_unless_the_tag_keeps_it(tag, text):
    body = "{% for one in ['a', 'b'] %}{{ one }}" + tag + "\nnext"
    assert render_here(payload := failure(), body=body).as_plain_text(payload)[1] == text


@pytest.mark.parametrize(
    ("body", "problem"),
    [
        ("a\n{{ name", "body, line 2: unexpected end of template"),
        ("{{ nmae }}", "there is no variable 'nmae'"),
        ("{{ hosts.faild }}", "has no attribute 'faild'"),
        ("{{ name | shout }}", "No filter named 'shout'"),
        ("{{ name.__class__ }}", "is unsafe"),
        ("{% include 'other' %}", "no loader"),
        ("{% filter replace('x', message) %}x{% endfilter %}", "blocks are not available"),
        ("{% for n in range(9999) %}ab{% endfor %}", "longer than 16,000 characters"),
    ],
)
def test_a_mistake_is_named_and_leaves_the_standard_text(body, problem):
    rendered = render_here(payload := failure(), title="Ours", body=body)
    assert problem in rendered.problem
    assert rendered.format_message(payload, as_line) == format_message(payload, as_line)


def test_a_body_that_is_too_long_for_the_service_keeps_its_beginning():
    assert Message("t", "info", ["x" * 30], []).body(12, "\n") == "x" * 10 + "\n…"
    assert Message("t", "info", ["one", "two", "three"], ["end"]).body(13, "\n") == "one\ntwo\n…\nend"


def slow(body, problem):
    return pytest.param(body, problem, marks=pytest.mark.endurance)


@pytest.mark.parametrize(
    ("body", "problem"),
    [
        ("{{ 9 ** (9 ** (7 + hosts.total)) }}", "CPU time"),
        ("{{ name | center(10 ** 9) }}", "MiB of memory"),
        slow("{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}", "CPU time"),
        slow("{{ 9 ** (9 ** 9) }}", "CPU time"),
        slow("{{ 'x' * 10 ** 9 }}", "MiB of memory"),
        slow("{{ [name] * 10 ** 9 }}", "MiB of memory"),
        slow("{{ '%1000000000s' % name }}", "MiB of memory"),
        slow("{{ '{:>1000000000}'.format(name) }}", "MiB of memory"),
        slow("{{ name.zfill(10 ** 9) }}", "MiB of memory"),
        slow("{{ 'a\nb' | indent(10 ** 9) }}", "MiB of memory"),
        slow("{{ lipsum(10 ** 9) }}", "CPU time"),
    ],
)
def test_the_limits_on_time_and_memory_hold(monkeypatch, body, problem):
    if problem == "CPU time":
        monkeypatch.setattr(wording, "CPU_SECONDS", 0.1)
    assert problem in asyncio.run(Renderer().render({"body": body}, failure())).problem


def test_a_failure_for_one_event_shows_until_that_event_renders_or_the_templates_change():
    async def render_each():
        await own.set_templates(notifier(title="{{ 1 // hosts.ok }}"))
        none_ok = failure().hosts.model_copy(update={"ok": 0})
        for payload in (failure(hosts=none_ok), failure(events=["Recovered"]), failure()):
            await own.render(payload)
            yield own.problem
        await own.set_templates(notifier(title="{{"))
        yield own.problem
        await own.set_templates(notifier())
        yield own.problem or await own.render(failure())

    async def collect():
        return [problem async for problem in render_each()]

    own = Wording(Renderer(), lambda: None)
    failed, still_failed, cured, mistyped, removed = asyncio.run(collect())
    assert failed == still_failed and failed.startswith("for Failed, title: ") and "by zero" in failed
    assert (cured, removed) == (None, None) and mistyped.startswith("title, line 1: ")


@pytest.mark.parametrize("event", EventType)
def test_each_event_has_a_sample_that_the_standard_text_can_describe(event):
    message = format_message(sample_payload(notifier(), event, None), as_line)
    assert "a/example" in message.title and message.lines and "example" in message.closing[0]

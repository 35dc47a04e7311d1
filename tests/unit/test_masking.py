"""Secrets are masked however they are quoted or encoded, and however the pipe splits Ansible's output into chunks."""

import base64
import functools
import html
import json
import random
import shlex
import textwrap
from urllib.parse import quote
from xml.sax import saxutils

import jinja2
import markupsafe
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from troupe_engine.masking import MASK, Masker
from troupe_rte.output.events import EventStream


def masker(*values):
    return Masker(value.encode() for value in values)


def marker(data):
    """Returns the invisible marker that Troupe prints around each Ansible event."""
    text = base64.b64encode(json.dumps(data).encode()).decode()
    return f"\x1b[K{text}\x1b[{len(text)}D\x1b[K"


def replay(stream, data, sizes):
    """Feeds the data to the stream in chunks of the given sizes, and returns all events."""
    events, position = [], 0
    while position < len(data):
        events += stream.feed(data[position : (position := position + next(sizes))])
    return events + stream.finish()


def test_short_secrets_are_masked_only_as_whole_words():
    mask = masker("a", "ok", "true", "pass").text
    assert mask('ok: {"changed": true} password passes') == 'ok: {"changed": true} password passes'
    assert mask(r'"pass" \x1b pass_ a\npass') == rf'"{MASK}" \x1b {MASK}_ a\n{MASK}'
    assert mask("\x1b[0;32mpass\x1b[0m") == f"\x1b[0;32m{MASK}\x1b[0m"


def test_each_line_of_a_key_and_overlapping_values_are_masked():
    assert masker("first-line-of-key\r\nsecond-line-of-key\n").text("second-line-of-key!") == f"{MASK}!"
    assert masker("abcdefgh12", "gh12345678").text("<abcdefgh12345678>") == f"<{MASK}>"


@given(st.text(st.characters(codec="utf-8", exclude_categories=["Z", "C"]), min_size=8, max_size=40))
def test_a_value_is_masked_as_ansible_prints_it(value):
    mask = masker(value).text
    for printed in (value, json.dumps(value), json.dumps(value, ensure_ascii=False), repr(value)):
        assert mask(f"<{printed}>").strip("<>\"'") == MASK


QUOTINGS = [json.dumps, functools.partial(json.dumps, ensure_ascii=False), repr, shlex.quote]


@given(st.text(st.sampled_from("a '\"\\é$\t"), max_size=6), st.lists(st.sampled_from(QUOTINGS), max_size=4))
def test_a_value_is_masked_inside_nested_quotings(middle, quotings):
    printed = f"login --password {(value := f'BEGIN{middle}END')} --now"
    for quoting in quotings:
        printed = quoting(printed)
    assert f"--password {MASK} --now" in masker(value).text(printed)


def wrapped(separator):
    return lambda data: separator.join(textwrap.wrap(base64.b64encode(data).decode(), 7))


BASE64_LAYOUTS = {
    "standard": lambda data: base64.b64encode(data).decode(),
    "url-safe": lambda data: base64.urlsafe_b64encode(data).decode().rstrip("="),
    "in a url": lambda data: quote(base64.b64encode(data), safe=""),
    "wrapped": wrapped("\r\n  "),
    "wrapped in json": wrapped("\\n"),
    "wrapped in a diff": wrapped("\x1b[0m\n\x1b[0;32m+"),
}


@pytest.mark.parametrize("layout", BASE64_LAYOUTS)
@pytest.mark.parametrize("before", ["the user ", "the user a", "the user ab"])
@pytest.mark.parametrize("pair", [("pa>>?~wörd??", "XYZABCDEFGHIJ"), ("s3cr3t>", "ZYXWVUT"), ("pin4", "ZQXW")])
def test_base64_of_a_longer_text_shows_no_bit_of_the_secret(layout, before, pair):
    first, second = (
        masker(value).text(f"auth: {BASE64_LAYOUTS[layout](f'{before}{value} and more text'.encode())} end")
        for value in pair
    )
    assert first == second and first.count(MASK) == 1 and first.startswith("auth: dGhlIHV") and first.endswith(" end")


@pytest.mark.parametrize("before", ["", "a", "ab"])
def test_a_secret_is_masked_in_base64_of_json_of_utf_16_and_of_base64(before):
    value = 'made-up"Password-42'
    login = f"{before}:{value}"
    for data in (json.dumps(login).encode(), login.encode("utf-16-le"), b"auth=" + base64.b64encode(login.encode())):
        assert len(masker(value).text(base64.b64encode(data).decode()).replace(MASK, "")) < 20


ESCAPINGS = [
    html.escape,
    saxutils.escape,
    lambda text: saxutils.escape(text, {"'": "&apos;", '"': "&quot;"}),
    lambda text: str(markupsafe.escape(text)),
    lambda text: html.escape(text).replace("&#x27;", "&#039;").replace("é", "&eacute;"),
    lambda text: html.escape(text).encode("ascii", "xmlcharrefreplace").decode(),
    lambda text: "".join(one if one.isalnum() else f"&#x{ord(one):X};" for one in text),
    lambda text: html.escape(html.escape(text)),
    lambda text: str(jinja2.utils.htmlsafe_json_dumps(text))[1:-1],
]


@pytest.mark.parametrize("escape", ESCAPINGS)
@pytest.mark.parametrize("value", ["made-up&Password-42", "<a href='é'>\"x\" &amp; y&", "a&b<c"])
def test_a_value_is_masked_when_it_is_escaped_for_xml_or_html(escape, value):
    printed = f"<a>&lt;</a><password>{escape(value)}</password>&gt;"
    expected = f"<a>&lt;</a><password>{MASK}</password>&gt;"
    assert masker(value).text(printed) == expected
    assert masker(value).text(json.dumps(printed)) == json.dumps(expected)


@given(st.lists(st.tuples(st.booleans(), st.text(st.sampled_from("ab é\n\r\u2028🙂")))), st.integers(1, 50))
def test_the_events_together_contain_exactly_what_was_printed(parts, size):
    data = "".join(marker({"event": "runner_on_ok"}) + text + marker({}) if marked else text for marked, text in parts)
    events = replay(EventStream(masker(), 2**30), data.encode(), iter(lambda: size, 0))
    assert "".join(event.stdout for event in events) == "".join(text for _, text in parts)


@settings(max_examples=8)
@given(st.integers(0, 1000), st.sampled_from([12, 5000, 30_000]))
def test_a_secret_is_masked_across_the_pieces_of_a_huge_event(seed, length):
    chance = random.Random(seed)
    secret = chance.randbytes(length // 2).hex()
    gaps = ["." * chance.randrange(1, 9000) for _ in range(60)]
    data = marker({"event": "runner_on_ok"}) + secret.join(gaps) + marker({})
    events = replay(EventStream(masker(secret), 2**30), data.encode(), iter(lambda: chance.randrange(1, 65536), 0))
    assert len(events) > 1 and "".join(event.stdout for event in events) == MASK.join(gaps)


def test_a_secret_in_a_form_body_is_masked():
    (masker := Masker()).add([b"p@ss w0rd/&x"])
    assert masker.text("p=p%40ss+w0rd%2F%26x") == "p=********"

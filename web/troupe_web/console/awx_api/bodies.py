"""Reads a request's body, and the `extra_vars` in it. No error quotes the body, which may hold a secret."""

import asyncio
import json
from typing import Any
from urllib.parse import parse_qsl

import pydantic_core
import yaml
from aiohttp import web

from troupe_core.api.resource import Body
from troupe_core.launching.parameters import MAX_VALUES_BYTES
from troupe_core.values.nesting import load_yaml
from troupe_web.app import MAX_BODY_BYTES
from troupe_web.console.awx_api.errors import RefusalError

READ_SECONDS = 30


class _VariablesLoader(yaml.CSafeLoader):
    """Keeps a date as the text that was written, because parameters have no type for dates."""


_VariablesLoader.add_constructor(
    "tag:yaml.org,2002:timestamp", _VariablesLoader.yaml_constructors["tag:yaml.org,2002:str"]
)


async def _read_text(request: web.Request) -> str:
    too_large = RefusalError(413, f"the body is larger than {MAX_BODY_BYTES // 1024} KiB")
    if (request.content_length or 0) > MAX_BODY_BYTES:
        raise too_large
    try:
        async with asyncio.timeout(READ_SECONDS):
            return (await request.read()).decode("utf-8-sig").strip()
    except web.HTTPRequestEntityTooLarge:
        raise too_large from None
    except (UnicodeDecodeError, web.RequestPayloadError):
        raise RefusalError(400, "the body is not text in UTF-8") from None
    except TimeoutError:
        raise RefusalError(408, f"the body did not arrive within {READ_SECONDS} seconds") from None


def _parse_object(text: str) -> Body:
    try:
        parsed = pydantic_core.from_json(text or "{}", allow_inf_nan=False)
    except ValueError as error:
        raise RefusalError(400, f"the body is not valid JSON: {error}") from None
    if not isinstance(parsed, dict):
        raise RefusalError(400, "the body must be a JSON object")
    return parsed


async def read_json(request: web.Request) -> Body:
    """Reads JSON whatever the Content-Type says, because `curl -d` calls everything a form."""
    return _parse_object(await _read_text(request))


async def read_json_or_form(request: web.Request) -> Body:
    text = await _read_text(request)
    return _parse_object(text) if text.startswith("{") else dict(parse_qsl(text))


def _parse_variables_text(text: str) -> Any:
    try:
        return pydantic_core.from_json(text, allow_inf_nan=False)
    except ValueError:
        # With aliases, a short text could stand for gigabytes.
        if any(isinstance(event, yaml.AliasEvent) for event in yaml.parse(text, yaml.CBaseLoader)):
            raise RefusalError(400, "extra_vars must not use YAML aliases") from None
        # The round trip refuses what only YAML can hold, such as binary data, and turns every key into text.
        return json.loads(json.dumps(load_yaml(text, _VariablesLoader), allow_nan=False))


def parse_variables(given: Body | str | None) -> Body:
    """Returns `extra_vars`, which clients send as an object, or as text in JSON or YAML."""
    if isinstance(given, str) and len(given) > MAX_VALUES_BYTES:
        raise RefusalError(400, f"extra_vars is longer than {MAX_VALUES_BYTES // 1024} KiB")
    try:
        parsed = _parse_variables_text(given) if isinstance(given, str) else given
    # PyYAML raises the last three for a value that does not fit its explicit tag, as in `!!bool maybe`.
    except (yaml.YAMLError, TypeError, ValueError, LookupError, OverflowError):
        raise RefusalError(400, "extra_vars is neither valid JSON nor YAML with plain values") from None
    if not isinstance(parsed, dict | None):
        raise RefusalError(400, 'extra_vars must map names to values, as in {"name": "value"}')
    return parsed or {}

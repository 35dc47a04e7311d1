"""Describes the routes to clients: in OpenAPI, and in the answers to OPTIONS from which `awx` builds its flags."""

import functools
import inspect
import re
from typing import Any, get_args, get_type_hints

from aiohttp import web
from pydantic import TypeAdapter

from troupe_core.api.resource import Body
from troupe_web.console.awx_api.handlers.discovery import AWX_VERSION
from troupe_web.console.awx_api.listing import COMPARISONS, MAX_PAGE_SIZE
from troupe_web.console.awx_api.models import V2
from troupe_web.console.awx_api.prompts import FIXED_FIELDS, PROMPTS, LaunchBody
from troupe_web.console.awx_api.routes import ROUTES, Route

OPENAPI_PATH = f"{V2}/openapi.json"
JSON_TYPES: dict[type, str] = {int: "integer", bool: "boolean", str: "string"}
# `awx` silently drops a flag that is not listed here, so the fields that a launch refuses are listed too.
LAUNCH_FIELD_TYPES = dict.fromkeys((*PROMPTS, *FIXED_FIELDS, "labels"), "string") | {
    "extra_vars": "json",
    "inventory": "id",
    "verbosity": "integer",
    "diff_mode": "boolean",
}
PAGING = {
    "page": {"type": "integer", "minimum": 1},
    "page_size": {"type": "integer", "minimum": 1, "maximum": MAX_PAGE_SIZE},
    "order_by": {"type": "string"},
}
ERROR = {"type": "object", "required": ["detail"], "properties": {"detail": {"type": "string"}}}


def describe_options(routes: list[Route]) -> Body:
    """Returns the answer to OPTIONS on a path with these routes.

    It depends on no token and no template. `awx` asks about the template with the id 1, whichever it launches, and if
    that fails it launches without `--limit`.
    """
    actions = {}
    for route in routes:
        if route.method == "GET":
            actions["GET"] = {name: {"type": JSON_TYPES[kind]} for name, kind in (route.filters or {}).items()}
        elif route.body is LaunchBody:
            actions["POST"] = {name: {"type": kind} for name, kind in LAUNCH_FIELD_TYPES.items()}
    return {"actions": actions}


def _json_content(model: Any, schemas: Body) -> Body:
    schema = TypeAdapter(model).json_schema(ref_template="#/components/schemas/{model}")
    schemas |= schema.pop("$defs", {})
    return {"application/json": {"schema": schema}}


def _describe_answer(route: Route, schemas: Body) -> Body:
    """Describes the body from the handler's return type. A handler that builds its own response says nothing of it."""
    returned = get_type_hints(route.handler)["return"]
    if web.StreamResponse in get_args(returned):
        returned = get_args(returned)[0]
    has_model = returned not in (type(None), web.Response, web.StreamResponse)
    return {"description": "Success"} | ({"content": _json_content(returned, schemas)} if has_model else {})


def _describe_operation(route: Route, schemas: Body) -> Body:
    parameters = [
        {"name": name, "in": "path", "required": True, "schema": {"type": "integer" if name == "id" else "string"}}
        for name in re.findall(r"\{(\w+)\}", route.path)
    ]
    if route.filters:
        filters = {name: {"type": JSON_TYPES[kind]} for name, kind in route.filters.items()}
        parameters += [{"name": name, "in": "query", "schema": schema} for name, schema in (filters | PAGING).items()]
    refusal = {"description": "Refusal", "content": {"application/json": {"schema": ERROR}}}
    return {
        "summary": (inspect.getdoc(route.handler) or "").partition("\n")[0],
        "parameters": parameters,
        "responses": {str(route.status): _describe_answer(route, schemas), "default": refusal},
        **({"security": []} if route.is_public else {}),
        **({"requestBody": {"content": _json_content(route.body, schemas)}} if route.body else {}),
    }


@functools.cache
def build_openapi() -> Body:
    paths: Body = {}
    schemas: Body = {}
    for route in ROUTES:
        paths.setdefault(route.path, {})[route.method.lower()] = _describe_operation(route, schemas)
    suffixes = ", ".join(f"`__{name}`" for name in COMPARISONS)
    description = f"A filter's name may start with `or__` or `not__`, and may end in {suffixes}."
    schemes = {name: {"type": "http", "scheme": name} for name in ("bearer", "basic")}
    return {
        "openapi": "3.1.0",
        "info": {"title": "Troupe's AWX launch API", "version": AWX_VERSION, "description": description},
        "paths": paths,
        "components": {"schemas": schemas, "securitySchemes": schemes},
        "security": [{name: []} for name in schemes],
    }

"""The calls with which clients find out what the server offers, and sign in."""

from aiohttp import web

from troupe_core.api.resource import Body
from troupe_web.console.awx_api.bodies import read_json_or_form
from troupe_web.console.awx_api.call import Call
from troupe_web.console.awx_api.catalog import derive_id
from troupe_web.console.awx_api.models import V2, Page, Token, User, Version
from troupe_web.console.awx_api.tokens import SESSION_COOKIE, find_token

# This is the release of AWX whose API is served. Clients choose their behaviour by it.
AWX_VERSION = "24.6.1"
# The `awx` command has a subcommand for each of these.
RESOURCES = (
    *("ping", "config", "me", "organizations", "job_templates", "workflow_job_templates", "unified_job_templates"),
    *("jobs", "workflow_jobs", "unified_jobs", "workflow_approvals"),
)


async def list_versions(_: Call) -> Body:
    """Lists the versions of the API."""
    return {
        "description": "Troupe's AWX launch API",
        "current_version": f"{V2}/",
        "available_versions": {"v2": f"{V2}/"},
    }


async def list_resources(_: Call) -> Body:
    """Lists the kinds of object that are served."""
    return {name: f"{V2}/{name}/" for name in RESOURCES} | {"inventory": f"{V2}/inventories/"}


async def get_version(_: Call) -> Version:
    """Gives the version of AWX whose API is served."""
    return Version(version=AWX_VERSION)


async def get_me(call: Call) -> Page[User]:
    """Names the token's ServiceAccount."""
    name = await call.viewer.get_username()
    return Page(count=1, results=[User(id=derive_id(name), username=name)])


async def log_in(call: Call) -> web.Response:
    """Takes a token as the `password` of a form, and returns it as a session cookie."""
    token = str((await read_json_or_form(call.request)).get("password", "")).strip()
    await call.backend.tokens.identify(token)
    response = web.json_response({})
    is_secure = call.request.headers.get("X-Forwarded-Proto") == "https"
    response.set_cookie(SESSION_COOKIE, token, path="/api/", secure=is_secure, httponly=True, samesite="Strict")
    return response


async def repeat_token(call: Call) -> Token:
    """Returns the token that was sent as the password, for clients that trade a password for a token."""
    return Token(id=1, token=find_token(call.request))


async def release_token(_: Call) -> None:
    """Does nothing, because only `troupe token revoke` ends a token."""

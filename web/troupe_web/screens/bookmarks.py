"""Keeps the favourite and recent Templates of `troupe ui` in a file on the user's machine.

The browser cannot keep them, because it has separate storage for each port, and the port changes at each start.
"""

import os
from pathlib import Path

from pydantic import BaseModel, ValidationError

from troupe_core.api.resource import Body
from troupe_core.runtime.tasks import log
from troupe_web.context import RequestContext
from troupe_web.viewer import ForbiddenError, Viewer


class Bookmarks(BaseModel):
    """Two lists of Templates, each written as `namespace/name`."""

    favourites: list[str] = []
    recent: list[str] = []


def _path() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state"), "troupe", "bookmarks.json")


def load_bookmarks(viewer: Viewer) -> Body | None:
    """Returns None in the console, whose users keep theirs in the browser, and if there is no readable file."""
    try:
        return None if viewer.is_console_user else Bookmarks.model_validate_json(_path().read_bytes()).model_dump()
    except (OSError, ValidationError):
        return None


async def save_bookmarks(context: RequestContext) -> None:
    if context.viewer.is_console_user:
        raise ForbiddenError("the console leaves favourites to the browser")
    bookmarks, path = await context.parse_body(Bookmarks), _path()
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.write_text(bookmarks.model_dump_json(), encoding="utf-8")
    except OSError as error:
        log.warning("cannot save the favourite and recent Templates in %s: %s", path, error.strerror)

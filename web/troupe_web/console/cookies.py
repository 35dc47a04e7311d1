"""Keeps a sign-in in the browser, sealed, so that replicas share it without a store."""

import base64
import zlib
from typing import Generic, TypeVar

from aiohttp import web
from cryptography.exceptions import InvalidTag
from pydantic import BaseModel

from troupe_core.security.sealing import Seal
from troupe_web.console.identity import SignInError

ContentT = TypeVar("ContentT", bound=BaseModel)
# A browser takes 4 KiB in a cookie, and servers and proxies 8 KiB in a header.
PIECE_CHARS, PIECES = 3500, 2


class Cookie(Generic[ContentT]):
    def __init__(self, name: str, model: type[ContentT], seal: Seal, same_site: str, *, is_secure: bool) -> None:
        # With this prefix, no other host of the domain can set it.
        self._name = "__Host-" * is_secure + name
        self._model, self._seal, self._same_site, self._is_secure = model, seal, same_site, is_secure
        self._pieces = [self._name + f"-{number}" * bool(number) for number in range(PIECES)]

    def read(self, request: web.Request) -> ContentT | None:
        text = "".join(request.cookies.get(name, "") for name in self._pieces)
        try:
            plain = self._seal.open(base64.urlsafe_b64decode(text + "=="), self._name)
            return self._model.model_validate_json(zlib.decompress(plain))
        except (InvalidTag, ValueError):
            return None

    def write(self, response: web.StreamResponse, content: ContentT | None, seconds: int | None = None) -> None:
        """Without seconds, it ends with the browser."""
        sealed = self._seal.close(zlib.compress(content.model_dump_json().encode()), self._name) if content else b""
        if len(text := base64.urlsafe_b64encode(sealed).decode().rstrip("=")) > PIECES * PIECE_CHARS:
            raise SignInError("you are in more groups than a cookie holds; the provider must send only those in use")
        for number, name in enumerate(self._pieces):
            piece = text[number * PIECE_CHARS :][:PIECE_CHARS]
            age = seconds if piece else 0
            response.set_cookie(
                name, piece, max_age=age, path="/", secure=self._is_secure, httponly=True, samesite=self._same_site
            )

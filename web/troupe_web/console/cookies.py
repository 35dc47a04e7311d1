"""Stores small pydantic models in encrypted cookies, which every console replica can read and nobody can forge."""

import base64
import zlib
from typing import Generic, TypeVar

from aiohttp import web
from cryptography.exceptions import InvalidTag
from pydantic import BaseModel

from troupe_core.security.encryption import Cipher

ContentT = TypeVar("ContentT", bound=BaseModel)


def encrypt_model(cipher: Cipher, name: str, content: BaseModel) -> str:
    """Returns URL-safe text. It decrypts only under the same `name`, so one cookie cannot be passed off as another."""
    encrypted = cipher.encrypt(zlib.compress(content.model_dump_json().encode()), name)
    return base64.urlsafe_b64encode(encrypted).decode().rstrip("=")


def decrypt_model(cipher: Cipher, name: str, model: type[ContentT], text: str) -> ContentT | None:
    """Returns None if the text is missing, was altered, or was encrypted with another key or name."""
    try:
        return model.model_validate_json(zlib.decompress(cipher.decrypt(base64.urlsafe_b64decode(text + "=="), name)))
    except (InvalidTag, ValueError):
        return None


class EncryptedCookie(Generic[ContentT]):
    """One named cookie, whose content is an instance of `model`. Scripts in the page cannot read it."""

    def __init__(self, name: str, model: type[ContentT], cipher: Cipher, same_site: str, *, is_secure: bool) -> None:
        # Browsers let no other host of the same domain set a cookie with this prefix. The prefix requires HTTPS.
        self._name = "__Host-" * is_secure + name
        self._model, self._cipher, self._same_site, self._is_secure = model, cipher, same_site, is_secure

    def read(self, request: web.Request) -> ContentT | None:
        return decrypt_model(self._cipher, self._name, self._model, request.cookies.get(self._name, ""))

    def encode(self, content: ContentT) -> str:
        return encrypt_model(self._cipher, self._name, content)

    def write(self, response: web.StreamResponse, content: ContentT | None, seconds: int | None = None) -> None:
        """Sets the cookie, or deletes it if `content` is None. Without `seconds`, it lasts until the browser closes."""
        text, age = (self.encode(content), seconds) if content else ("", 0)
        response.set_cookie(
            self._name, text, max_age=age, path="/", secure=self._is_secure, httponly=True, samesite=self._same_site
        )

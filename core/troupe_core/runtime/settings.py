"""What the settings of the operator and the RTE have in common."""

from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from troupe_core.values.sizes import memory_bytes


def _postgres_url(url: str) -> str:
    if not url.startswith(("postgresql://", "postgres://")):
        raise ValueError("must start with postgresql://")
    return url


def words(value: Any) -> Any:
    return value.replace(",", " ").split() if isinstance(value, str) else value


def _size(value: Any) -> Any:
    return memory_bytes(value) if isinstance(value, str) and not value.isdigit() else value


Size = Annotated[int, BeforeValidator(_size), Field(gt=0)]
DatabaseUrl = Annotated[str, AfterValidator(_postgres_url)]
Key = Annotated[str, Field(min_length=16)]
Port = Annotated[int, Field(ge=1, le=65535)]
Period = Annotated[float, Field(gt=0, le=86400)]
Words = Annotated[list[str], NoDecode, BeforeValidator(words)]


class Settings(BaseSettings):
    # A Secret made from a file usually ends in a newline that nobody meant.
    model_config = SettingsConfigDict(env_ignore_empty=True, str_strip_whitespace=True, use_attribute_docstrings=True)

    port: Port = 8000
    """The port for probes and metrics; on an RTE also for offers, and on the console for the page."""
    listen_host: str | None = None
    """The address to listen on. Omitted: all."""

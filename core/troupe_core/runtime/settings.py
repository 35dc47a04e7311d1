"""The base class and field types for settings, which Troupe's servers read from environment variables."""

from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from troupe_core.values.sizes import parse_quantity


def _check_postgres_url(url: str) -> str:
    if not url.startswith(("postgresql://", "postgres://")):
        raise ValueError("must start with postgresql://")
    return url


def split_words(value: Any) -> Any:
    return value.replace(",", " ").split() if isinstance(value, str) else value


def _parse_size(value: Any) -> Any:
    """Accepts a Kubernetes quantity, such as `2Gi`, as well as a number of bytes."""
    return parse_quantity(value) if isinstance(value, str) and not value.isdigit() else value


Size = Annotated[int, BeforeValidator(_parse_size), Field(gt=0)]
DatabaseUrl = Annotated[str, AfterValidator(_check_postgres_url)]
Key = Annotated[str, Field(min_length=16)]
Port = Annotated[int, Field(ge=1, le=65535)]
Period = Annotated[float, Field(gt=0, le=86400)]
Words = Annotated[list[str], NoDecode, BeforeValidator(split_words)]


class Settings(BaseSettings):
    """The settings that every server has. A field's docstring becomes its entry in docs/reference/settings.md."""

    # Values are stripped because a Secret that was made from a file usually ends in a newline.
    model_config = SettingsConfigDict(env_ignore_empty=True, str_strip_whitespace=True, use_attribute_docstrings=True)

    port: Port = 8000
    """The port for probes and metrics. An RTE also receives offers of work there, and the console serves its page."""
    listen_host: str | None = None
    """The address to listen on. Omitted: all."""

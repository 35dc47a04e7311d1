"""The console's settings. Each is read from the environment variable with its name in upper case.

The docstrings of the fields are published in docs/reference/settings.md.
"""

from typing import Annotated, Self

from pydantic import AfterValidator, BeforeValidator, Field, FilePath, IPvAnyNetwork, model_validator
from pydantic_settings import NoDecode
from yarl import URL

from troupe_core.runtime.settings import Key, Period, Settings, Words, split_words

LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "::1")
NEEDED_BY_PAGE = ("console_url", "cookie_secret", "oidc_issuer", "oidc_client_id")


def require_https(url: str) -> str:
    """Allows plain HTTP only on loopback."""
    address = URL(url)
    if not (address.scheme == "https" or (address.scheme == "http" and address.host in LOOPBACK_HOSTS)):
        raise ValueError("must start with https://, or others on the network could take over a sign-in")
    return url


Address = Annotated[str, Field(pattern=r"^https?://[^\s#?]+$"), AfterValidator(require_https)]


class ConsoleSettings(Settings):
    console_url: Address = Field("", validate_default=False)
    """The page needs it: its URL in browsers. The provider must allow redirects to `/auth/callback` under it."""
    cookie_secret: Key = Field("", validate_default=False)
    """The page needs it: 16 characters or more that encrypt sign-ins. Replicas share it, and a new one ends them."""
    oidc_issuer: Address = Field("", validate_default=False)
    """The provider, exactly as its tokens name it. If `API_ENABLED` is set, omitting this turns the page off."""
    oidc_client_id: str = ""
    """The page needs it: the console's client ID at the provider."""
    oidc_client_secret: str | None = None
    """The client's secret. Omit it for a public client."""
    oidc_ca_file: FilePath | None = None
    """A file with the CA of the provider's certificate. If omitted, the system's CAs are used."""
    oidc_scopes: Words = []  # noqa: RUF012
    """Omitted: `openid`, `email`, and those of `profile`, `groups` and `offline_access` that the provider grants."""
    oidc_username_claim: str = "email"
    """The claim with the user's name. Without a verified `email`, the name is the issuer, `#` and `sub`."""
    oidc_username_prefix: str | None = None
    """The user name's prefix; `-` is none. As in Kubernetes, the default is the issuer and `#`, or none for `email`."""
    oidc_groups_claim: str = "groups"
    """The claim with the user's groups."""
    oidc_groups_prefix: str = "oidc:"
    """The prefix of each group's name, or `-` for none."""
    session_seconds: Period = 8 * 3600
    """The longest that a sign-in lasts."""
    idle_seconds: Period = 1800
    """A sign-in ends after so long without a key, a click or a scroll."""
    watch_namespaces: Words = []  # noqa: RUF012
    """Namespaces to show besides its own, or `*`."""
    sign_outs: str = "troupe-console"
    """The ConfigMap, in its own namespace, in which replicas share sign-outs and the API's next job id."""
    api_enabled: bool = False
    """Serve [AWX's launch API](awx-api.md) at `/api/v2/`."""
    api_trusted_proxies: Annotated[list[IPvAnyNetwork], NoDecode, BeforeValidator(split_words)] = []  # noqa: RUF012
    """The networks of the proxies whose `X-Forwarded-For` a provisioning callback believes."""

    @property
    def serves_page(self) -> bool:
        return bool(self.oidc_issuer) or not self.api_enabled

    @model_validator(mode="after")
    def _check_page_settings(self) -> Self:
        if self.serves_page and (missing := [name for name in NEEDED_BY_PAGE if not getattr(self, name)]):
            raise ValueError("; ".join(f"{name.upper()}: is required" for name in missing))
        return self

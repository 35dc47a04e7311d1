"""Parses an OpenID Connect provider's discovery document, and picks the scopes and options that suit the provider."""

from typing import Annotated

from pydantic import AfterValidator, BaseModel, Field
from yarl import URL

from troupe_web.console.settings import require_https

GOOGLE = "https://accounts.google.com"
# This scope lets the console read an Entra ID user's groups from Microsoft Graph.
GRAPH_SCOPE = "User.Read"
# Unlike an issuer, an endpoint may have a query (RFC 6749, section 3.1).
Endpoint = Annotated[str, Field(pattern=r"^https?://[^\s#]+$"), AfterValidator(require_https)]


class Discovery(BaseModel):
    """The fields of `/.well-known/openid-configuration` that the console uses."""

    issuer: str
    authorization_endpoint: Endpoint
    token_endpoint: Endpoint
    jwks_uri: Endpoint
    userinfo_endpoint: Endpoint | None = None
    revocation_endpoint: Endpoint | None = None
    end_session_endpoint: str | None = None
    msgraph_host: str | None = None
    """The host of Microsoft Graph. Only Entra ID sends this field."""
    scopes_supported: list[str] = []
    token_endpoint_auth_methods_supported: list[str] = ["client_secret_basic"]

    def scope_choices(self) -> list[list[str]]:
        """Returns the default scopes, followed by smaller sets to try if the provider refuses those.

        A provider lists every scope that it knows, including ones that this client is not allowed to request.
        """
        listed = [scope for scope in ("profile", "groups", "offline_access") if scope in self.scopes_supported]
        # Keycloak issues a refresh token even without `offline_access`. With that scope, the token would keep working
        # after the user has signed out of Keycloak.
        is_keycloak = URL(self.authorization_endpoint).path.endswith("/protocol/openid-connect/auth")
        usual = ["openid", "email", *(scope for scope in listed if not (is_keycloak and scope == "offline_access"))]
        omissions = [set(), {"groups"}, {"offline_access"}, {"groups", "offline_access"}]
        return [[scope for scope in usual if scope not in omit] for omit in omissions if omit <= set(usual)]

    def authorization_options(self, *, ask_again: bool) -> dict[str, str]:
        """Returns extra parameters for the authorization URL. `ask_again` forces a login despite an open session."""
        if self.issuer == GOOGLE:
            # Google has neither `offline_access` nor `prompt=login`, and gives a refresh token only after a consent.
            return {"access_type": "offline", "prompt": "select_account consent" if ask_again else "consent"}
        return {"prompt": "login"} if ask_again else {}

    def may_have_replaced_token(self, error_code: str) -> bool:
        """Whether a later sign-in of the same user can explain this refusal of a refresh token.

        Dex keeps one refresh token for each user, and answers `invalid_request` for an earlier one. A provider that
        can end a single session answers `invalid_grant` for that session's token, and that refusal must stand.
        """
        return error_code == "invalid_request" or (error_code == "invalid_grant" and not self.end_session_endpoint)

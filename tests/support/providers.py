"""Variants of the fake OpenID Connect provider that imitate real products, following their documentation or source."""

from hack.provider import REFUSED, FakeProvider


class Okta(FakeProvider):
    """Okta's ID token is minimal: only the userinfo endpoint has `email_verified` and the groups."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.discovery["scopes_supported"] = ["openid", "email", "profile", "phone", "offline_access", "groups"]

    def id_claims(self, user):
        return {name: self.users[user][name] for name in ("sub", "email")}


class Keycloak(FakeProvider):
    """Keycloak lists every scope of the realm, but refuses one that the client lacks before it shows its login page."""

    AUTHORIZATION = "/protocol/openid-connect/auth"

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.client_scopes = {"openid", "email", "profile", "offline_access"}
        self.discovery["scopes_supported"] = [*self.client_scopes, "groups", "roles"]
        self.discovery["authorization_endpoint"] = self.issuer + self.AUTHORIZATION
        self.discovery["end_session_endpoint"] = f"{self.issuer}/logout"

    def answer(self, path, params, authorization):
        if path == self.AUTHORIZATION and not set(params["scope"].split()) <= self.client_scopes:
            return self.redirect_to_client(params, error="invalid_scope", error_description="Invalid scopes")
        return super().answer(path.replace(self.AUTHORIZATION, "/authorization"), params, authorization)


class Dex(FakeProvider):
    """Dex keeps one refresh token for each user, and answers 500 if its connector no longer finds the user."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.discovery["scopes_supported"] = ["openid", "email", "groups", "profile", "offline_access"]
        del self.discovery["revocation_endpoint"]

    def issue_tokens(self, params):
        if token := params.get("refresh_token"):
            if token not in self.refresh_tokens:
                return 400, {"error": "invalid_request", "error_description": "Refresh token is invalid"}
            if self.refresh_tokens[token]["user"] not in self.users:
                return 500, {"error": "invalid_request"}
        if (answer := super().issue_tokens(params)) != REFUSED:
            user = self.refresh_tokens[latest := answer[1]["refresh_token"]]["user"]
            for other, request in list(self.refresh_tokens.items()):
                if request["user"] == user and other != latest:
                    del self.refresh_tokens[other]
        return answer


class Entra(FakeProvider):
    """Entra ID has long tokens and verifies no email address. Beyond 200 groups, only Microsoft Graph lists them."""

    token_bytes = 1500

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.allows_graph = True
        self.discovery["scopes_supported"] = ["openid", "profile", "email", "offline_access"]
        self.discovery["msgraph_host"] = self.issuer.removeprefix("http://")
        self.discovery["end_session_endpoint"] = f"{self.issuer}/logout"
        del self.discovery["revocation_endpoint"]

    def id_claims(self, user):
        claims = {name: self.users[user][name] for name in ("sub", "email", "groups")}
        if len(claims["groups"]) > 200:
            del claims["groups"]
            retired = {"endpoint": f"{self.issuer}/tenant/users/id/getMemberObjects"}
            claims |= {"_claim_names": {"groups": "src1"}, "_claim_sources": {"src1": retired}}
        return claims

    def answer(self, path, params, authorization):
        request = self.access_tokens.get(authorization.removeprefix("Bearer "))
        if request and path == "/userinfo":
            return 200, {name: self.users[request["user"]][name] for name in ("sub", "email")}
        if request and path == "/v1.0/me/getMemberObjects":
            if self.allows_graph and "User.Read" in request["scope"].split():
                return 200, {"value": self.users[request["user"]]["groups"]}
            return 403, {"error": {"code": "Authorization_RequestDenied", "message": "Insufficient privileges"}}
        return super().answer(path, params, authorization)

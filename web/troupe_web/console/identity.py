"""Maps the claims of an OpenID Connect token to the user name and groups that Kubernetes RBAC knows.

The rules follow the API server's own OIDC options, so that a person has one name in kubectl and in the console.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from troupe_core import MAX_NAME_CHARS
from troupe_web.console.settings import ConsoleSettings

# No user or group may pose as one of Kubernetes' own identities, or as a schedule, webhook or Template of Troupe.
RESERVED_PREFIXES = ("system:", "cronjob:", "webhook:", "template:")


class SignInError(Exception):
    """A sign-in is refused or has ended. The message is shown to the user."""


class Identity(NamedTuple):
    user: str
    groups: tuple[str, ...]


def _add_prefix(prefix: str, name: str) -> str:
    """As in the API server's options, the prefix `-` means no prefix."""
    return name if prefix == "-" else prefix + name


def identity_from_claims(claims: Mapping[str, Any], settings: ConsoleSettings) -> Identity:
    claim, prefix = settings.oidc_username_claim, settings.oidc_username_prefix
    is_verified = claims.get("email_verified") is True or claims.get("email_verified") == "true"
    if claim == "email" and claims.get("email") and claims.get("email_verified") is None:
        # Kubernetes accepts an address whose `email_verified` is absent. If the console fell back to `sub` here, one
        # person would have two names and could approve their own Launch.
        advice = "an admin can set console.oidc.usernameClaim to the claim that the cluster uses, or to sub"
        raise SignInError(f"the provider does not say whether your email address is verified; {advice}")
    if claim == "email" and not (is_verified and claims.get("email")):
        # An unverified address may be someone else's, and some providers, such as Authentik, verify none. The subject
        # is safe: no user can choose it, and with the issuer in front it cannot equal any address.
        claim, prefix = "sub", None
    name = claims.get(claim)
    if not (isinstance(name, str) and name.strip() and name.isprintable()):
        raise SignInError(f"the provider has given no name in the claim '{claim}'")
    user = _add_prefix(prefix or ("-" if claim == "email" else f"{settings.oidc_issuer}#"), name)
    if user.startswith(RESERVED_PREFIXES) or len(user) > MAX_NAME_CHARS:
        raise SignInError(f"the name '{user[:80]}' is reserved or too long")
    return Identity(user, groups_from_claims(claims, settings))


def groups_from_claims(claims: Mapping[str, Any], settings: ConsoleSettings) -> tuple[str, ...]:
    groups = claims.get(settings.oidc_groups_claim) or []
    groups = [groups] if isinstance(groups, str) else groups
    if not (isinstance(groups, list) and all(isinstance(group, str) for group in groups)):
        raise SignInError(f"the claim '{settings.oidc_groups_claim}' is no list of names")
    named = {_add_prefix(settings.oidc_groups_prefix, group) for group in groups if group.strip()}
    return tuple(sorted(group for group in named if not group.startswith(RESERVED_PREFIXES)))

"""Turns a token's claims into the name and groups by which Kubernetes knows the user."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from troupe_core import MAX_NAME_CHARS
from troupe_web.console.settings import ConsoleSettings

# Kubernetes' own identities, and the names under which schedules, webhooks and Templates act.
RESERVED = ("system:", "cronjob:", "webhook:", "template:")


class SignInError(Exception):
    """The user is not let in. The message is for them."""


class Identity(NamedTuple):
    user: str
    groups: tuple[str, ...]


def _prefixed(prefix: str, name: str) -> str:
    return name if prefix == "-" else prefix + name


def identity_of(claims: Mapping[str, Any], settings: ConsoleSettings) -> Identity:
    claim, prefix = settings.oidc_username_claim, settings.oidc_username_prefix
    is_verified = claims.get("email_verified") is True or claims.get("email_verified") == "true"
    if claim == "email" and claims.get("email") and claims.get("email_verified") is None:
        # Kubernetes would take this address for the name. With two names, one person could approve their own Launch.
        advice = "an admin can set console.oidc.usernameClaim to the claim that the cluster uses, or to sub"
        raise SignInError(f"the provider does not say whether your email address is verified; {advice}")
    if claim == "email" and not (is_verified and claims.get("email")):
        # The address may be someone else's, and Authentik verifies none. No user can choose a subject, and the
        # issuer before it keeps it apart from every address, whatever prefix those have.
        claim, prefix = "sub", None
    name = claims.get(claim)
    if not (isinstance(name, str) and name.strip() and name.isprintable()):
        raise SignInError(f"the provider has given no name in the claim '{claim}'")
    user = _prefixed(prefix or ("-" if claim == "email" else f"{settings.oidc_issuer}#"), name)
    if user.startswith(RESERVED) or len(user) > MAX_NAME_CHARS:
        raise SignInError(f"the name '{user[:80]}' is reserved or too long")
    return Identity(user, groups_of(claims, settings))


def groups_of(claims: Mapping[str, Any], settings: ConsoleSettings) -> tuple[str, ...]:
    groups = claims.get(settings.oidc_groups_claim) or []
    groups = [groups] if isinstance(groups, str) else groups
    if not (isinstance(groups, list) and all(isinstance(group, str) for group in groups)):
        raise SignInError(f"the claim '{settings.oidc_groups_claim}' is no list of names")
    named = {_prefixed(settings.oidc_groups_prefix, group) for group in groups if group.strip()}
    return tuple(sorted(group for group in named if not group.startswith(RESERVED)))

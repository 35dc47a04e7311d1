"""Has the provider confirm a stored sign-in, also when a later sign-in has replaced its refresh token."""

import asyncio
import time

from troupe_web.console.grants import Grant, GrantStore
from troupe_web.console.identity import SignInError
from troupe_web.console.provider import Provider, ReplacedError

# A provider replaces the token shortly before the replica that handles the later sign-in has stored it.
STORE_DELAY_SECONDS = 2


async def _later_sign_in(store: GrantStore, refused: Grant) -> str | None:
    """The user's latest sign-in, if it began after the refused token last worked. Only such a one explains it."""
    for delay in (0, STORE_DELAY_SECONDS):
        await asyncio.sleep(delay)
        later = [
            (grant.began, name)
            for name, grant in (await store.of_user(refused.who.user)).items()
            if grant.subject == refused.subject and grant.refresh_token and grant.began > refused.checked
        ]
        if later:
            return max(later)[1]
    return None


async def renew_grant(store: GrantStore, provider: Provider, name: str, max_age: float) -> tuple[str, float]:
    """Returns the name of the grant to use from now on, and when the provider last confirmed it.

    With a provider that keeps one refresh token for each user, all of the user's devices come to share the latest
    grant. Each renewal still asks the provider, so a user who is removed there loses access on all of them.
    """
    try:
        async with store.locked(name) as grant:
            if time.time() - grant.checked > max_age:
                await provider.confirm(grant)
        return name, grant.checked
    except SignInError as error:
        # A replaced grant stays until it expires, because other devices may have to find their way from it too.
        if isinstance(error, ReplacedError) and (later := await _later_sign_in(store, grant)):
            return await renew_grant(store, provider, later, max_age)
        await store.delete(name)
        raise

"""Renews a console sign-in: asks the OpenID Connect provider whether the user still exists, and in which groups.

A grant is the stored part of a sign-in, with its refresh token. Some providers, such as Dex, keep one refresh token for
each user, so signing in on a second device invalidates the first device's token. The first device then switches to the
second one's grant, and is not signed out.
"""

import asyncio
import time

from troupe_web.console.grants import Grant, GrantStore
from troupe_web.console.identity import SignInError
from troupe_web.console.provider import OidcProvider, TokenReplacedError

# The provider invalidates the old token shortly before the replica that handles the new sign-in has stored its grant.
STORE_DELAY_SECONDS = 2


async def _find_later_grant(store: GrantStore, refused: Grant) -> str | None:
    """Returns the name of the user's newest grant, if it began after the refused token last worked.

    An earlier sign-in cannot be the reason for the refusal.
    """
    for delay in (0, STORE_DELAY_SECONDS):
        await asyncio.sleep(delay)
        later = [
            (grant.began, name)
            for name, grant in (await store.list_for_user(refused.who.user)).items()
            if grant.subject == refused.subject and grant.refresh_token and grant.began > refused.checked
        ]
        if later:
            return max(later)[1]
    return None


async def renew_grant(store: GrantStore, provider: OidcProvider, name: str, max_age: float) -> tuple[str, float]:
    """Has the provider confirm the grant, unless it has done so within `max_age` seconds. A refused grant is deleted.

    Returns the name that the browser's cookie must hold from now on, and when the provider last confirmed that grant.
    A grant that several devices share is still confirmed with the provider, so a removed user loses access on all.
    """
    try:
        async with store.locked(name) as grant:
            if time.time() - grant.checked > max_age:
                await provider.confirm(grant)
        return name, grant.checked
    except SignInError as error:
        # The replaced grant is left to expire, because other devices may still name it and need to switch too.
        if isinstance(error, TokenReplacedError) and (later := await _find_later_grant(store, grant)):
            return await renew_grant(store, provider, later, max_age)
        await store.delete(name)
        raise

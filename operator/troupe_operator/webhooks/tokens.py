"""Reads each webhook's token from its Secret, and reports in a Template's status whether its webhooks can work.

Tokens are cached for a few seconds, so that unauthenticated requests cannot keep the API server busy.
"""

import asyncio

from troupe_core.api.states import Reason
from troupe_core.api.template import Template, Webhook, WebhookStatus
from troupe_core.kube.client import ApiError, Kube
from troupe_core.runtime.errors import NotUsableError
from troupe_operator.control.references import read_token

CACHE_SECONDS, CACHE_ERROR_SECONDS = 10, 1
OFF = "the operator does not listen for webhooks; set the chart's webhooks.enabled"
TokenOrError = str | NotUsableError | ApiError


class WebhookTokens:
    def __init__(self, kube: Kube, *, is_listening: bool) -> None:
        self._kube, self._is_listening = kube, is_listening
        self._reads: dict[tuple[str, str], asyncio.Task[TokenOrError]] = {}

    async def of(self, namespace: str, hook: Webhook) -> TokenOrError:
        if (key := (namespace, hook.secret_ref.name)) not in self._reads:
            self._reads[key] = asyncio.create_task(self._read(key))
        return await asyncio.shield(self._reads[key])

    async def _read(self, key: tuple[str, str]) -> TokenOrError:
        seconds = CACHE_ERROR_SECONDS
        try:
            token, seconds = await read_token(self._kube, *key, "webhook"), CACHE_SECONDS
            return token
        except (NotUsableError, ApiError) as problem:
            return problem
        finally:
            asyncio.get_running_loop().call_later(seconds, self._reads.pop, key)

    async def describe(self, template: Template) -> list[WebhookStatus]:
        described = []
        for hook in template.spec.webhooks or []:
            off = NotUsableError(Reason.WEBHOOKS_OFF, OFF)
            if isinstance(found := await self.of(template.namespace, hook) if self._is_listening else off, ApiError):
                raise found
            reason, message = (Reason.READY, None) if isinstance(found, str) else (found.reason, str(found))
            path = f"/hooks/{template.webhook_key(hook)}"
            described.append(WebhookStatus(name=hook.name, path=path, reason=reason, message=message))
        return described

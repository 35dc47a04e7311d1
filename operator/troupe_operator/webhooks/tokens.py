"""The webhooks' tokens. Each is read at most once in a while, so that strangers cannot keep the API server busy."""

import asyncio

from troupe_core.api.states import Reason
from troupe_core.api.template import Template, Webhook, WebhookStatus
from troupe_core.kube.client import ApiError, Kube
from troupe_core.runtime.errors import NotUsableError
from troupe_operator.control.references import read_token

KEEP_SECONDS, KEEP_PROBLEM_SECONDS = 10, 1
OFF = "the operator does not listen for webhooks; set the chart's webhooks.enabled"
Reading = str | NotUsableError | ApiError


class Tokens:
    def __init__(self, kube: Kube, *, is_listening: bool) -> None:
        self._kube, self._is_listening = kube, is_listening
        self._readings: dict[tuple[str, str], asyncio.Task[Reading]] = {}

    async def of(self, namespace: str, hook: Webhook) -> Reading:
        if (key := (namespace, hook.secret_ref.name)) not in self._readings:
            self._readings[key] = asyncio.create_task(self._read(key))
        return await asyncio.shield(self._readings[key])

    async def _read(self, key: tuple[str, str]) -> Reading:
        seconds = KEEP_PROBLEM_SECONDS
        try:
            token, seconds = await read_token(self._kube, *key, "webhook"), KEEP_SECONDS
            return token
        except (NotUsableError, ApiError) as problem:
            return problem
        finally:
            asyncio.get_running_loop().call_later(seconds, self._readings.pop, key)

    async def describe(self, template: Template) -> list[WebhookStatus]:
        described = []
        for hook in template.spec.webhooks or []:
            off = NotUsableError(Reason.WEBHOOKS_OFF, OFF)
            if isinstance(found := await self.of(template.namespace, hook) if self._is_listening else off, ApiError):
                raise found
            reason, message = (Reason.READY, None) if isinstance(found, str) else (found.reason, str(found))
            path = f"/hooks/{template.place_of(hook)}"
            described.append(WebhookStatus(name=hook.name, path=path, reason=reason, message=message))
        return described

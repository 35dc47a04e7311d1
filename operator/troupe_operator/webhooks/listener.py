"""Serves the operator's webhook port: authenticates each delivery, launches for it, and answers the sender.

The port may be open to the internet. An unauthenticated sender therefore cannot tell which webhooks exist, and costs
the operator only a read of limited size and a hash.
"""

import asyncio
import contextlib
import json
import secrets
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

from aiohttp import web
from aiohttp.http import HttpProcessingError

from troupe_core.api.states import FINAL_PHASES
from troupe_core.api.template import Template, Webhook
from troupe_core.database import webhook_deliveries
from troupe_core.kube.client import ApiError
from troupe_core.runtime.errors import UnavailableError
from troupe_core.runtime.tasks import report_failure
from troupe_operator.control.conditions import post_event
from troupe_operator.control.context import Component, Context
from troupe_operator.webhooks import matching, senders
from troupe_operator.webhooks.launcher import KeyReusedError, Launcher, LaunchResult
from troupe_operator.webhooks.tokens import WebhookTokens

MAX_BODY_BYTES = 5 * 2**20
MAX_BUFFERED_BYTES, SMALL_BYTES = 64 * 2**20, 64 * 1024
READ_SECONDS = 10
NAME = "[a-z0-9][-a-z0-9.]{0,62}"
HOOK = f"/hooks/{{namespace:{NAME}}}/{{template:{NAME}}}/{{hook:{NAME}}}"
UNKNOWN = "there is no such webhook, or its token or signature is wrong"
KEY_REUSED = "this Idempotency-Key was used before with another body, so nothing ran; use a new key"
# GitLab disables a webhook after four errors in a row, and Alertmanager sends again only after a 5xx.
STATUS_OVERRIDES = {"GitLab": {400: 200, 422: 200, 429: 200}, "Alertmanager": {429: 503}}
SHOWN_STATUS_FIELDS = ("phase", "reason", "startTime", "completionTime", "outputs")
Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]


class EarlyResponseError(Exception):
    """Stops the handling of a request, and carries the error response to send."""

    def __init__(self, status: int, message: str, wait: int = 0) -> None:
        self.response = _json_response(status, message, wait)


def _json_response(status: int, message: str | None, wait: int = 0, **more: Any) -> web.Response:
    headers = {"X-Content-Type-Options": "nosniff", "Cache-Control": "no-store"}
    headers |= {"Retry-After": str(wait)} if wait else {}
    headers |= {"WWW-Authenticate": 'Basic realm="troupe"'} if status == 401 else {}
    fields = {name: value for name, value in (more | {"message": message}).items() if value is not None}
    return web.json_response(text=json.dumps(fields) + "\n", status=status, headers=headers)


@web.middleware
async def _errors_as_json(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except EarlyResponseError as early:
        return early.response
    except web.HTTPException as no_route:
        return _json_response(no_route.status, "send a POST to /hooks/NAMESPACE/TEMPLATE/NAME")
    except UnavailableError as error:
        report_failure("a webhook", error)
        return _json_response(503, "the operator cannot reach the cluster or the database; send it again", wait=5)


class WebhookListener(Component):
    def __init__(self, context: Context, tokens: WebhookTokens) -> None:
        super().__init__(context)
        self._templates, self._tokens, self._launcher = self.stores[Template], tokens, Launcher(context)
        self._buffered_bytes = 0
        self._large_body_lock = asyncio.Lock()

    def application(self) -> web.Application:
        app = web.Application(middlewares=[_errors_as_json])
        app.router.add_post(HOOK + "{slash:/?}", self._receive_delivery)
        app.router.add_get(f"{HOOK}/{{launch:{NAME}}}", self._get_launch_status)
        return app

    @contextlib.asynccontextmanager
    async def _read_body(self, request: web.Request) -> AsyncIterator[bytes]:
        too_large, chunks, size = EarlyResponseError(413, f"the body is over {MAX_BODY_BYTES // 2**20} MiB"), [], 0
        if (request.content_length or 0) > MAX_BODY_BYTES:
            raise too_large
        try:
            try:
                async with asyncio.timeout(READ_SECONDS):
                    async for chunk in request.content.iter_any():
                        chunks.append(chunk)
                        size, self._buffered_bytes = size + len(chunk), self._buffered_bytes + len(chunk)
                        if size > MAX_BODY_BYTES:
                            raise too_large
                        # A small body is always accepted, so that a flood of large ones cannot block a git push.
                        if self._buffered_bytes > MAX_BUFFERED_BYTES and size > SMALL_BYTES:
                            raise EarlyResponseError(503, "too many large bodies at once; send it again", wait=5)
            except TimeoutError:
                raise EarlyResponseError(408, f"the body did not arrive within {READ_SECONDS} seconds") from None
            except (HttpProcessingError, web.RequestPayloadError):
                raise EarlyResponseError(400, "the body is not encoded as its headers say") from None
            body, chunks = b"".join(chunks), []
            yield body
        finally:
            self._buffered_bytes -= size

    async def _find_template(self, key: str) -> Template | None:
        if self._templates.is_listed or not self.scope.serves(key):
            return self._templates.cached.get(key)
        # The operator has just started and not yet listed the Templates. Most senders would not retry after a 401.
        return await self._templates.get(key)

    async def _authenticate(self, request: web.Request, body: bytes) -> tuple[Template, Webhook]:
        path = request.match_info
        template = await self._find_template(f"{path['namespace']}/{path['template']}")
        hook = template and template.webhook(path["hook"])
        if isinstance(token := hook and await self._tokens.of(path["namespace"], hook), ApiError):
            raise token
        # A missing webhook is checked against a random token, so that the timing does not reveal that it is missing.
        kind, secret = (hook.type, token) if hook and isinstance(token, str) else ("GitHub", secrets.token_hex())
        if senders.is_authentic(kind, secret, request.headers, body) and template and hook:
            return template, hook
        if template and hook:
            self._count(template, "unauthorized")
        raise EarlyResponseError(401, UNKNOWN)

    def _count(self, template: Template, result: str) -> None:
        self.metrics.deliveries.labels(template.namespace, template.name, result).inc()

    async def _receive_delivery(self, request: web.Request) -> web.Response:
        async with self._read_body(request) as body:
            template, hook = await self._authenticate(request, body)
            # Large bodies are processed one at a time, because a parsed body can take thirty times its size in memory.
            async with self._large_body_lock if len(body) > SMALL_BYTES else contextlib.nullcontext():
                processing = asyncio.create_task(self._process(template, hook, request.headers, body))
                try:
                    result, response = await asyncio.shield(processing)
                finally:
                    # If the sender disconnects, the work still finishes, and the lock is held until it does.
                    await asyncio.wait([processing])
        self._count(template, result)
        return response

    async def _process(
        self, template: Template, hook: Webhook, headers: senders.Headers, body: bytes
    ) -> tuple[str, web.Response]:
        try:
            events, why_not = await self._matching_events(template, hook, headers, body)
            if not events:
                return "ignored", _json_response(200, f"nothing ran: {why_not}")
            outcome = await self._launcher.launch(template, hook, events)
        except senders.BadDeliveryError as bad:
            return "invalid", await self._refuse(template, hook, 400, str(bad))
        except KeyReusedError:
            return "invalid", await self._refuse(template, hook, 422, KEY_REUSED)
        except ApiError as error:
            if not (error.is_permanent or error.status == 403):
                raise
            outcome = LaunchResult(refusal=f"the API server refused the Launch: {error}")
        return await self._reply(template, hook, outcome)

    async def _matching_events(
        self, template: Template, hook: Webhook, headers: senders.Headers, body: bytes
    ) -> tuple[list[senders.WebhookEvent], str]:
        found = senders.parse_events(hook.type, headers, body)
        events, why_not = await asyncio.to_thread(matching.select_matching, hook, found)
        if not events:
            await self._launcher.check_keys(template, hook, found)
        return events, why_not

    async def _reply(self, template: Template, hook: Webhook, outcome: LaunchResult) -> tuple[str, web.Response]:
        names = outcome.created or outcome.earlier
        named: dict[str, Any] = {"launch": names[0], "launches": names if len(names) > 1 else None} if names else {}
        if outcome.refusal and (outcome.created or outcome.wait):
            await self._post_refusal(template, hook, 422, outcome.refusal)
        if outcome.wait:
            limit = f"the webhook has had its {hook.launches_per_minute} Launches for this minute (launchesPerMinute)"
            return "limited", await self._refuse(template, hook, 429, limit, outcome.wait, **named)
        if outcome.created:
            also = f"; not for all: {outcome.refusal}" if outcome.refusal else ""
            message = f"launched the Template '{template.name}'{also}"
            result, response = "launched", _json_response(201, message, **named)
        elif outcome.refusal:
            return "invalid", await self._refuse(template, hook, 422, outcome.refusal)
        else:
            what = "Idempotency-Key" if hook.type == "Token" else "delivery"
            result, response = "repeated", _json_response(200, f"nothing ran: this {what} has launched before", **named)
        if hook.type == "Token":
            response.headers["Location"] = f"/hooks/{template.webhook_key(hook)}/{names[0]}"
        return result, response

    async def _refuse(
        self, template: Template, hook: Webhook, status: int, why: str, wait: int = 0, **more: Any
    ) -> web.Response:
        await self._post_refusal(template, hook, status, why)
        sent = STATUS_OVERRIDES.get(hook.type, {}).get(status, status)
        return _json_response(sent, f"nothing ran: {why}" if sent == 200 else why, wait, **more)

    async def _post_refusal(self, template: Template, hook: Webhook, status: int, why: str) -> None:
        """Reports a refusal as a Kubernetes Event, because few people read the sender's log.

        The Event's name allows only one an hour for each HTTP status, so that a sender cannot fill etcd.
        """
        name = f"{hook.name}.{status}.{int(time.time() // 3600)}"
        message = f"the webhook '{hook.name}' refused a delivery: {why}"
        await post_event(self.kube, template, "DeliveryRefused", message, warning=True, name=name)

    async def _get_launch_status(self, request: web.Request) -> web.Response:
        template, hook = await self._authenticate(request, b"")
        name, progress = request.match_info["launch"], None
        if hook.type == "Token":
            progress = await webhook_deliveries.load_launch_status(
                self.db, template.webhook_key(hook), hook.actor, name
            )
        if not progress:
            return _json_response(404, "this webhook has made no such Launch, or is not of the type Token")
        shown = {key: value for key, value in progress.wire().items() if key in SHOWN_STATUS_FIELDS}
        return _json_response(200, progress.message, launch=name, done=progress.phase in FINAL_PHASES, **shown)

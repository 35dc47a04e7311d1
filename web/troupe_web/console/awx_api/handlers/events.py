"""The calls that read a job's output, as events or as text."""

import json
import math
from collections.abc import AsyncIterator
from datetime import datetime

from aiohttp import web

from troupe_core.client import logs
from troupe_core.kube.client import ApiError
from troupe_core.protocol.task_results import strip_colours
from troupe_core.runtime.tasks import report_failure
from troupe_web.console.awx_api import job_ids
from troupe_web.console.awx_api.call import Call
from troupe_web.console.awx_api.errors import RefusalError
from troupe_web.console.awx_api.listing import MAX_PAGE_SIZE, Fields, Filter, ListQuery, parse_number
from troupe_web.console.awx_api.models import JobEvent, Page, format_time
from troupe_web.console.awx_api.output import Output, OutputEvent, Position

POSITIONS_CACHE_SECONDS = 600
# Sorting by any of these fields gives the order of the output.
RISING_FIELDS = ("id", "counter", "start_line", "end_line")
EVENT_FIELDS: Fields = {
    **dict.fromkeys(RISING_FIELDS, int),
    **dict.fromkeys(("event", "host_name", "task", "created"), str),
    **dict.fromkeys(("failed", "changed"), bool),
}
FORMATS = ("txt", "ansi", "txt_download", "ansi_download", "json")


async def _open_output(call: Call) -> Output:
    found = None if job_ids.is_workflow_id(call.id) else await call.find_launch(call.id)
    if found and not found.log_of(call.id):
        # The client may have seen the job end on a replica that is a moment ahead of this one.
        found = await call.find_launch(call.id, is_current=True)
    if not found or call.id not in (found.id, *found.steps):
        raise call.no_such("job")
    viewer = call.viewer.in_namespace(found.launch.namespace)
    if not (log := found.log_of(call.id)):
        return Output(viewer, None, [])

    async def no_positions() -> list[Position]:
        return []

    positions = await call.cluster.cached(POSITIONS_CACHE_SECONDS, ("positions", log.uid), no_positions)
    return Output(viewer, await logs.authorize(viewer, log), positions)


def _describe(job_id: int, event: OutputEvent) -> JobEvent:
    source = event.source
    return JobEvent(
        id=event.counter,
        job=job_id,
        counter=event.counter,
        created=format_time(datetime.fromisoformat(source["at"])),
        event="verbose" if source["kind"] == "troupe" else source["kind"],
        event_data={name: value for name, value in (("host", source["host"]), ("task", source["task"])) if value},
        host_name=source["host"] or "",
        task=source["task"] or "",
        failed=source["failed"],
        changed=source["changed"],
        # AWX reads Ansible's output from a terminal, so its clients split lines at CRLF.
        stdout=event.text.removesuffix("\n").replace("\n", "\r\n"),
        start_line=event.start_line,
        end_line=event.end_line,
    )


async def _stream(call: Call, content_type: str, parts: AsyncIterator[str]) -> web.StreamResponse:
    """Sends the parts as they come, so that no output has to fit in memory."""
    first = await anext(parts, "")
    response = web.StreamResponse(headers={"Content-Type": f"{content_type}; charset=utf-8"})
    await response.prepare(call.request)
    try:
        await response.write(first.encode())
        async for part in parts:
            await response.write(part.encode())
    except (ApiError, ConnectionError) as error:
        if isinstance(error, ApiError):
            report_failure("an output was cut off", error)
        # The status has been sent, so only a broken connection can tell the client that the output is not whole.
        if call.request.transport:
            call.request.transport.abort()
    return response


def _is_lower_bound(one: Filter) -> bool:
    return one.is_binding and one.comparison in ("gt", "gte") and one.field in ("id", "counter", "start_line")


def _lower_bound(query: ListQuery, *fields: str) -> int:
    bounds = (one for one in query.filters if _is_lower_bound(one) and one.field in fields)
    return max((one.wanted + (one.comparison == "gt") for one in bounds), default=0)


async def _all_as_one_page(job_id: int, batches: AsyncIterator[list[OutputEvent]]) -> AsyncIterator[str]:
    """Yields the JSON of a page with all events. Those of a large batch are merged, which keeps the page small."""
    count, opening = 0, '{"next":null,"previous":null,"results":['
    async for batch in batches:
        if len(batch) > MAX_PAGE_SIZE:
            batch = [batch[-1]._replace(start_line=batch[0].start_line, text="".join(one.text for one in batch))]
        yield ("," if count else opening) + ",".join(_describe(job_id, one).model_dump_json() for one in batch)
        count += len(batch)
    yield f'{"" if count else opening}],"count":{count}}}'


async def _page_from(call: Call, query: ListQuery, output: Output, first: int) -> Page[JobEvent]:
    """Returns a page of the events from the counter `first` on, without reading those that are not on the page."""
    results: list[JobEvent] = []
    async for batch in output.read(from_counter=first + query.offset):
        results += [_describe(call.id, one) for one in batch[: query.page_size - len(results)]]
        if len(results) == query.page_size:
            return query.answer(results, await output.count() - first + 1)
    return query.answer(results, query.offset + len(results) if results else max(await output.count() - first + 1, 0))


async def _filtered_page(call: Call, query: ListQuery, batches: AsyncIterator[list[OutputEvent]]) -> Page[JobEvent]:
    results, count = [], 0
    async for batch in batches:
        for event in (_describe(call.id, one) for one in batch):
            if query.matches(vars(event)):
                results += [event] if query.offset <= count < query.offset + query.page_size else []
                count += 1
    return query.answer(results, count)


async def list_events(call: Call) -> Page[JobEvent] | web.StreamResponse:
    """Lists the events of a job's output, in order."""
    query, asked = ListQuery(call.request, EVENT_FIELDS, MAX_PAGE_SIZE), call.request.query
    if not {*query.order} <= {*RISING_FIELDS, "created"}:
        raise RefusalError(400, f"events come only in the order of the output, as with {', '.join(RISING_FIELDS)}")
    output = await _open_output(call)
    first, line = max(_lower_bound(query, "id", "counter"), 1), _lower_bound(query, "start_line")
    batches = output.read(from_counter=first, from_line=line)
    if not all(map(_is_lower_bound, query.filters)):
        return await _filtered_page(call, query, batches)
    # This is how `awx --monitor` asks. It reads a single page after the job has ended, and never follows `next`.
    if "no_truncate" in asked and query.order == ["start_line"] and not {"page", "page_size"} & asked.keys():
        return await _stream(call, "application/json", _all_as_one_page(call.id, batches))
    if line:
        if not (batch := await anext(batches, None)):
            return query.answer([], 0)
        first = batch[0].counter
    return await _page_from(call, query, output, first)


async def _texts(output: Output, *, has_colours: bool) -> AsyncIterator[str]:
    async for batch in output.read():
        text = "".join(one.text for one in batch)
        yield text if has_colours else strip_colours(text)


async def _lines_as_json(output: Output, start: int, end: float) -> AsyncIterator[str]:
    total, opening = 0, '{"content":"'
    async for text in _texts(output, has_colours=True):
        lines = text.split("\n")[:-1]
        wanted = "".join(f"{line}\n" for number, line in enumerate(lines, total) if start <= number < end)
        yield opening + json.dumps(wanted)[1:-1]
        total, opening = total + len(lines), ""
    lines_sent = {"start": min(start, total), "end": min(max(start, end), total), "absolute_end": total}
    yield f'{opening}","range":{json.dumps(lines_sent)}}}'


async def get_stdout(call: Call) -> web.StreamResponse:
    """Gets a job's output as text. `format` is txt, ansi, txt_download, ansi_download or json."""
    query = call.request.query
    if (chosen := query.get("format", "txt")) not in FORMATS:
        raise RefusalError(400, f"format must be one of {', '.join(FORMATS)}")
    output = await _open_output(call)
    if chosen != "json":
        return await _stream(call, "text/plain", _texts(output, has_colours=chosen.startswith("ansi")))
    start = parse_number("start_line", query.get("start_line", "0"))
    end = parse_number("end_line", query["end_line"]) if "end_line" in query else math.inf
    return await _stream(call, "application/json", _lines_as_json(output, start, end))

"""Words a Notifier's messages with its `title` and `body` templates, and remembers which of them have failed.

The template's own text is the team's, and is sent as it is. Each value that it prints may come from a playbook or a
user, and is quoted for the service as in the standard text. If a template fails, the standard text is sent.
"""

import asyncio
import contextlib
import dataclasses
import json
import re
import signal
import sys
from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

from troupe_core.api.notifier import Notifier, SampleMessage
from troupe_operator.notifiers import formatting, template_process
from troupe_operator.notifiers.formatting import Message, Quote, as_chat_line, as_line
from troupe_operator.notifiers.payload import Payload
from troupe_operator.notifiers.samples import sample_payload
from troupe_operator.notifiers.template_process import MAX_VALUE_CHARS, VALUE_MARK

CPU_SECONDS = 1.0
# The limit on CPU time ends a slow template. This one only ends a process that gets no CPU at all.
WALL_SECONDS = 30
MAX_TITLE_CHARS = 200
MAX_PROBLEM_CHARS = 200


class Rendered(NamedTuple):
    """The texts of the two templates, with their values marked. An empty one stands for the standard text."""

    title: str = ""
    body: str = ""
    problem: str | None = None
    own_values: tuple[str | None, ...] = ()
    """The link and the command. Troupe itself writes them, and quoting would make them unusable."""

    def format_message(self, payload: Payload, quote: Quote) -> Message:
        """Returns the message with these texts in place of the standard ones."""
        standard = formatting.format_message(payload, quote)
        title, body = (_quote_values(text, self.own_values, quote).strip() for text in (self.title, self.body))
        message = dataclasses.replace(standard, lines=body.splitlines(), closing=[]) if body else standard
        title = formatting.shorten(" ".join(title.split()), MAX_TITLE_CHARS)
        return dataclasses.replace(message, title=title or standard.title)

    def as_plain_text(self, payload: Payload) -> tuple[str, str]:
        """Returns the title and the body for a reader that interprets no markup."""
        message = self.format_message(payload, as_line)
        return message.title, "\n".join([*message.lines, *message.closing])


def _quote_values(marked: str, own_values: tuple[str | None, ...], quote: Quote) -> str:
    text = ""
    # Adjacent values are quoted as one, since together they could form a link or a mention.
    for index, part in enumerate(marked.replace(2 * VALUE_MARK, "").split(VALUE_MARK)):
        if index % 2 == 0 or part in own_values:
            text += part
            continue
        quoted = quote(part, MAX_VALUE_CHARS)
        # At the start of a line, a dash or a number would begin a list in chat, and a slash a command.
        if quote is as_chat_line and re.match(r"[-+=/:!]|\d+[.)]", quoted) and not text.rpartition("\n")[2].strip():
            quoted = "\u200b" + quoted
        text += " " * part[:1].isspace() + quoted + " " * bool(quoted and part[-1].isspace())
    return text


class Renderer:
    """Runs one `template_process` at a time, which bounds the memory and the CPU that all templates take together."""

    def __init__(self) -> None:
        self._turn = asyncio.Lock()
        # A namespace waits for only one turn at a time, so that its many slow templates cannot delay another's.
        self._namespace_turns: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def render(self, templates: dict[str, str], payload: Payload, *, only_compile: bool = False) -> Rendered:
        facts = payload.model_dump(mode="json", exclude={"title", "body"})
        facts |= {"event": payload.events[0], "summary": formatting.format_title(payload)}
        request = {"templates": templates, "facts": facts, "only_compile": only_compile, "cpu_seconds": CPU_SECONDS}
        try:
            async with self._namespace_turns[payload.namespace], self._turn, asyncio.timeout(WALL_SECONDS):
                rendered = await _run_process(json.dumps(request).encode())
        except OSError as error:
            rendered = Rendered(problem=f"the templates could not be run: {str(error) or 'timed out'}")
        problem = rendered.problem and as_line(rendered.problem, MAX_PROBLEM_CHARS)
        return rendered._replace(problem=problem, own_values=(payload.url, payload.command))


async def _run_process(request: bytes) -> Rendered:
    pipe, devnull = asyncio.subprocess.PIPE, asyncio.subprocess.DEVNULL
    # The environment is empty, because the operator's has the database's password and the encryption secret.
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-I", template_process.__file__, stdin=pipe, stdout=pipe, stderr=devnull, env={}
    )
    try:
        answer, _ = await process.communicate(request)
    finally:
        with contextlib.suppress(ProcessLookupError):
            process.kill()
    if process.returncode == -signal.SIGPROF:
        return Rendered(problem=f"the templates need more than {CPU_SECONDS:g} s of CPU time")
    if process.returncode:
        return Rendered(problem=f"the process that renders the templates ended with the code {process.returncode}")
    return Rendered(**json.loads(answer))


class Wording:
    """The templates of one Notifier, which all its destinations share."""

    def __init__(self, renderer: Renderer, on_problem_change: Callable[[], None]) -> None:
        self._renderer, self._on_problem_change = renderer, on_problem_change
        self._templates: dict[str, str] = {}
        self._compile_problem: str | None = None
        # A template may fail for only one type of event, and a success for another type must not hide that.
        self._problems: dict[str, str] = {}

    @property
    def problem(self) -> str | None:
        """Why messages are sent with the standard text, if they are."""
        by_event = (f"for {event}, {problem}" for event, problem in self._problems.items())
        return self._compile_problem or next(by_event, None)

    async def set_templates(self, notifier: Notifier) -> None:
        """Takes the templates from the spec, and compiles them so that a mistake shows before the first message."""
        given = {"title": notifier.spec.title, "body": notifier.spec.body}
        templates = {name: source for name, source in given.items() if source}
        if templates != self._templates:
            self._templates, self._problems, self._compile_problem = templates, {}, None
            if templates:
                sample = sample_payload(notifier, notifier.spec.when[0], None)
                self._compile_problem = (await self._renderer.render(templates, sample, only_compile=True)).problem

    async def render(self, payload: Payload) -> Rendered | None:
        """Returns None if the Notifier has no templates."""
        if not (templates := self._templates):
            return None
        rendered, before = await self._renderer.render(templates, payload), self.problem
        if templates is self._templates:
            if rendered.problem:
                self._problems[payload.events[0]] = rendered.problem
            else:
                self._compile_problem = None
                self._problems.pop(payload.events[0], None)
        if self.problem != before:
            self._on_problem_change()
        return rendered

    async def render_samples(
        self, notifier: Notifier, console_url: str | None
    ) -> tuple[list[SampleMessage], Rendered | None]:
        """Returns a sample message for each event that the Notifier reports, and the first one's texts as a test."""
        samples, test = [], None
        for event in dict.fromkeys(notifier.spec.when):
            if rendered := await self.render(payload := sample_payload(notifier, event, console_url)):
                title, body = rendered.as_plain_text(payload)
                samples.append(SampleMessage(event=event, title=title, body=body, problem=rendered.problem))
                test = test or rendered._replace(title=rendered.title and f"Test: {rendered.title}")
        return samples, test

"""The program that renders a Notifier's templates. It reads one JSON request on stdin, and prints one JSON answer.

Jinja's sandbox keeps a template away from Python's internals, but not from using any amount of time or memory: `**`,
`*`, `center` and `format` each do so within one call that nothing can interrupt. So the templates run in a process of
their own, which the kernel limits. It imports only Jinja and the standard library, so that it starts quickly.
"""

import json
import resource
import signal
import sys
from pathlib import Path
from typing import Any

from jinja2 import ChainableUndefined, StrictUndefined, Template, TemplateError, TemplateSyntaxError, meta, nodes
from jinja2.sandbox import ImmutableSandboxedEnvironment

# Each value that a template prints stands between two of these, so that the operator can quote it for each service.
VALUE_MARK = "\0"
MAX_VALUE_CHARS = 4000
MAX_TEXT_CHARS = 16_000
MAX_MEMORY_BYTES = 32 * 2**20
# These blocks process text that has been printed, which would remove or move the marks around its values.
CAPTURING_BLOCKS = (nodes.AssignBlock, nodes.CallBlock, nodes.FilterBlock, nodes.Macro)


class _UserKeys(dict[str, Any]):
    """Parameters or labels. Their keys differ from one Job to the next, so a missing one is no mistake."""

    def __missing__(self, key: str) -> ChainableUndefined:
        return ChainableUndefined(name=key)


def _mark_value(value: object) -> str:
    text = "" if value is None else str(value).replace(VALUE_MARK, "")
    return VALUE_MARK + (text if len(text) <= MAX_VALUE_CHARS else text[: MAX_VALUE_CHARS - 1] + "…") + VALUE_MARK


def _compile(source: str, known_names: set[str]) -> Template:
    environment = ImmutableSandboxedEnvironment(undefined=StrictUndefined, finalize=_mark_value, trim_blocks=True)
    tree = environment.parse(source.replace(VALUE_MARK, ""))
    if block := tree.find(CAPTURING_BLOCKS):  # type: ignore[arg-type]
        raise TemplateSyntaxError("macro, call, filter and set blocks are not available", block.lineno)
    assigned = {name.name for name in tree.find_all(nodes.Name) if name.ctx != "load"}
    if unknown := meta.find_undeclared_variables(tree) - known_names - assigned:
        raise TemplateError(f"there is no variable '{min(unknown)}'")
    return environment.from_string(tree)


def _render(template: Template, facts: dict[str, Any]) -> str:
    variables = {name: ChainableUndefined(name=name) if value is None else value for name, value in facts.items()}
    variables |= {name: _UserKeys(facts[name] or {}) for name in ("parameters", "labels")}
    text = ""
    for piece in template.generate(variables):
        if len(text := text + piece) > MAX_TEXT_CHARS:
            raise TemplateError(f"its text is longer than {MAX_TEXT_CHARS:,} characters")
    return text


def answer(templates: dict[str, str], facts: dict[str, Any], *, only_compile: bool) -> dict[str, str]:
    """Returns the text of each template under its name, or else only a `problem`."""
    texts = {}
    for name, source in templates.items():
        try:
            template = _compile(source, {*facts})
            texts[name] = "" if only_compile else _render(template, facts)
        except TemplateSyntaxError as error:
            return {"problem": f"{name}, line {error.lineno}: {error.message}"}
        except MemoryError:
            return {"problem": f"{name}: it needs more than {MAX_MEMORY_BYTES // 2**20} MiB of memory"}
        except Exception as error:  # An expression can raise anything.
            return {"problem": f"{name}: {str(error)[:MAX_VALUE_CHARS] or type(error).__name__}"}
    return texts


def _limit_this_process(cpu_seconds: float) -> None:
    pages_in_use = int(Path("/proc/self/statm").read_text().split()[0])
    memory = pages_in_use * resource.getpagesize() + MAX_MEMORY_BYTES
    resource.setrlimit(resource.RLIMIT_AS, (memory, memory))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # SIGPROF has no handler, so the kernel ends the process even in the middle of a computation in C.
    signal.setitimer(signal.ITIMER_PROF, cpu_seconds)


if __name__ == "__main__":
    request = json.load(sys.stdin)
    _limit_this_process(request.pop("cpu_seconds"))
    print(json.dumps(answer(**request)))

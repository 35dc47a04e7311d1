"""Learns the secrets that turn up during a run, and masks results before a callback can fold, split or escape them."""

import bisect
import contextlib
import functools
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import yaml

from troupe_core import MASK
from troupe_rte.engine.masking import WHOLE_WORD_BELOW, Masker, masked
from troupe_rte.engine.patches.patching import Wrapper, around
from troupe_rte.engine.patches.signatures import HAS_OWN_MASKS
from troupe_rte.engine.secret_list import SecretList

# A larger file is data: Ansible shows no diff of it, and keeping it to compare with would cost the RTE its size.
MAX_VAULT_BYTES = 4 * 2**20
ASSIGNED = re.compile(rb"""=[ \t]*(?:"([^"\n]*)"|'([^'\n]*)'|(\S+))""")
REST_OF_LINE = re.compile(rb"(?m)^[^=:\n]*[=:][ \t]*(.*)")


class Hiding:
    def __init__(self, workspace: str) -> None:
        self._list, self._masker = SecretList(workspace), Masker()
        self._masker.follow(self._list.news)

    def install(self) -> None:
        from ansible.executor.task_result import CallbackTaskResult
        from ansible.parsing.vault import VaultLib

        @around(VaultLib, "decrypt_and_get_vault_id")
        def _(decrypt: Wrapper, *args: Any, **kwargs: Any) -> Any:
            answer = decrypt(*args, **kwargs)
            self._note(_values_in_vault(bytes(answer[0])))
            return answer

        result: functools.cached_property[Any] = vars(CallbackTaskResult)["result"]

        @around(result, "func")
        def _(read: Wrapper, owner: Any) -> Any:
            return self._shown(read(owner)) if self._masker.has_secrets() else read(owner)

        if HAS_OWN_MASKS:
            self._follow_ansibles_masks()

    def _follow_ansibles_masks(self) -> None:
        """They do not reach a task's name or an output, which status shows."""
        from ansible.module_utils._internal._secrets import SecretMasker

        @around(SecretMasker, "register_secret_texts")
        def _(register: Wrapper, masker: Any, secrets: Iterable[str]) -> None:
            register(masker, texts := list(secrets))
            self._list.add(text.strip().encode(errors="replace") for text in texts if len(text) <= MAX_VAULT_BYTES)

    def hide(self, value: Any) -> None:
        self._note(str(leaf).encode(errors="replace") for leaf in _leaves(value))

    def _note(self, values: Iterator[bytes]) -> None:
        self._list.add(value for value in values if len(value.strip()) >= WHOLE_WORD_BELOW)

    def _shown(self, result: Any) -> Any:
        """As one text, since Ansible splits a value into lines, and a command into words."""
        texts = [leaf for leaf in _leaves(result) if isinstance(leaf, str)]
        if not (spans := self._masker.spans("\n".join(texts))):
            return result
        ends, shown, offset = [end for _, end in spans], [], 0
        for text in texts:
            first = last = bisect.bisect(ends, offset)
            while text and last < len(spans) and spans[last][0] < offset + len(text):
                last += 1
            shown.append(masked(text, ((max(start - offset, 0), end - offset) for start, end in spans[first:last])))
            offset += len(text) + 1
        hidden = _with_texts(result, iter(shown))
        self._keep_differences(result.get("diff"), hidden.get("diff"))
        return hidden

    def _keep_differences(self, true: Any, shown: Any) -> None:
        """One secret in the place of another must not look like no change, so the old one's mask is a star longer."""
        for was, diff in zip(true, shown, strict=True) if isinstance(true, list) else [(true, shown)]:
            if isinstance(was, dict) and isinstance(was.get("before"), str) and isinstance(was.get("after"), str):
                before, parts, position = was["before"], list[str](), 0
                for start, end in self._masker.spans(before):
                    parts += before[position:start], MASK + "*" * (before[start:end] not in was["after"])
                    position = end
                diff["before"] = "".join(parts) + before[position:]


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _leaves(item)
    else:
        yield value


def _with_texts(value: Any, texts: Iterator[str]) -> Any:
    if isinstance(value, Mapping):
        return {key: _with_texts(item, texts) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_with_texts(item, texts) for item in value]
    return next(texts) if isinstance(value, str) else value


def _values_in_vault(plain: bytes) -> Iterator[bytes]:
    """A vault may hold one value, a file of any kind, or variables as YAML, JSON or INI."""
    if len(plain) <= MAX_VAULT_BYTES:
        yield plain
    nodes, seen = [], set()
    with contextlib.suppress(yaml.YAMLError):
        nodes = [node for node in yaml.compose_all(plain, yaml.CBaseLoader) if isinstance(node, yaml.CollectionNode)]
    if not nodes and len(plain) <= MAX_VAULT_BYTES:
        yield from map(b"".join, ASSIGNED.findall(plain))
        yield from REST_OF_LINE.findall(plain)
    for node in nodes:
        if isinstance(node, yaml.ScalarNode):
            yield node.value.encode(errors="replace")
        elif node not in seen:
            seen.add(node)
            nodes += [item for _, item in node.value] if isinstance(node, yaml.MappingNode) else node.value

"""Collects the secrets that turn up during a run, such as decrypted vault values, and masks them in task results.

Results are masked inside Ansible, before any callback plugin sees them. The printed output is masked again later, but
by then a callback may have folded, split or escaped a secret beyond recognition.
"""

import bisect
import contextlib
import re
from collections.abc import Iterator, Mapping
from typing import Any

import yaml

from troupe_core import MASK
from troupe_engine.masking import WHOLE_WORD_BELOW, Masker, leaves, mask_spans
from troupe_engine.patches.wrappers import Wrapper, around
from troupe_engine.secret_list import SecretList
from troupe_engine.versions.callback_results import filter_callback_results
from troupe_engine.versions.registered_secrets import watch_registered_secrets

# A decrypted file larger than this is not masked as a whole. Ansible shows no diff of such a file, and masking it would
# take that much memory.
MAX_VAULT_BYTES = 4 * 2**20
# These two patterns find the values in `key=value` and `key: value` lines of a file that is not YAML.
ASSIGNED = re.compile(rb"""=[ \t]*(?:"([^"\n]*)"|'([^'\n]*)'|(\S+))""")
REST_OF_LINE = re.compile(rb"(?m)^[^=:\n]*[=:][ \t]*(.*)")


class ResultMasker:
    """Patches Ansible to add new secrets to the run's shared list, and to mask task results for callback plugins."""

    def __init__(self, workspace: str) -> None:
        self._secrets, self._masker = SecretList(workspace), Masker()
        self._masker.set_secret_source(self._secrets.read_new)

    def install(self) -> None:
        from ansible.parsing.vault import VaultLib

        @around(VaultLib, "decrypt_and_get_vault_id")
        def _(decrypt: Wrapper, *args: Any, **kwargs: Any) -> Any:
            answer = decrypt(*args, **kwargs)
            self._add_secrets(_values_in_vault(bytes(answer[0])))
            return answer

        filter_callback_results(lambda result: self._mask_result(result) if self._masker.has_secrets() else result)
        watch_registered_secrets(self._copy_ansibles_secrets)

    def _copy_ansibles_secrets(self, texts: list[str]) -> None:
        """Ansible masks these only in what it prints. The Job's status also shows task names and `set_stats` data."""
        self._secrets.add(text.strip().encode(errors="replace") for text in texts if len(text) <= MAX_VAULT_BYTES)

    def add_secret(self, value: Any) -> None:
        """Treats every value within a nested structure as a secret from now on."""
        self._add_secrets(str(leaf).encode(errors="replace") for leaf in leaves(value))

    def _add_secrets(self, values: Iterator[bytes]) -> None:
        """Adds values to the shared list. Short ones are skipped, since they are likely to be ordinary words."""
        self._secrets.add(value for value in values if len(value.strip()) >= WHOLE_WORD_BELOW)

    def _mask_result(self, result: Any) -> Any:
        """Returns the result with its secrets masked.

        All its strings are searched as one text, because Ansible may have split a secret over several of them, as in
        `stdout_lines` or the words of `cmd`.
        """
        texts = [leaf for leaf in leaves(result) if isinstance(leaf, str)]
        if not (spans := self._masker.spans("\n".join(texts))):
            return result
        ends, shown, offset = [end for _, end in spans], [], 0
        for text in texts:
            first = last = bisect.bisect(ends, offset)
            while text and last < len(spans) and spans[last][0] < offset + len(text):
                last += 1
            shown.append(mask_spans(text, ((max(start - offset, 0), end - offset) for start, end in spans[first:last])))
            offset += len(text) + 1
        masked_result = _replace_strings(result, iter(shown))
        self._mark_changed_secrets(result.get("diff"), masked_result.get("diff"))
        return masked_result

    def _mark_changed_secrets(self, originals: Any, diffs: Any) -> None:
        """Adds a star to the mask of each secret that a diff removes.

        Otherwise a changed secret would look unchanged.
        """
        pairs = zip(originals, diffs, strict=True) if isinstance(originals, list) else [(originals, diffs)]
        for original, diff in pairs:
            if isinstance(original, dict) and all(isinstance(original.get(side), str) for side in ("before", "after")):
                before, parts, position = original["before"], list[str](), 0
                for start, end in self._masker.spans(before):
                    parts += before[position:start], MASK + "*" * (before[start:end] not in original["after"])
                    position = end
                diff["before"] = "".join(parts) + before[position:]


def _replace_strings(value: Any, texts: Iterator[str]) -> Any:
    """Copies nested dicts and lists, and replaces each string in turn with the next of `texts`."""
    if isinstance(value, Mapping):
        return {key: _replace_strings(item, texts) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_replace_strings(item, texts) for item in value]
    return next(texts) if isinstance(value, str) else value


def _values_in_vault(plain: bytes) -> Iterator[bytes]:
    """Yields what to mask of a decrypted vault, which may be one value, any file, or YAML, JSON or INI variables."""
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

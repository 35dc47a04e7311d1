"""Builds and expands `$(TROUPE_FILE:name/key)`, which stands for the content of one of a Job's `filesFrom` files.

With such a reference, a ConfigMap's file or an `env` value can include a secret. Only the secret is then masked in the
output, and not the text around it.
"""

import re
from collections.abc import Mapping

REFERENCE = re.compile(rb"\$\(TROUPE_FILE:([-.\w]+)/([-.\w]+)\)")


def reference_to(name: str, key: str) -> str:
    return f"$(TROUPE_FILE:{name}/{key})"


def expand(text: bytes, files: Mapping[str, Mapping[str, bytes]]) -> bytes:
    """Replaces each reference in the text, and raises ValueError for one that names no file.

    `files` maps the name of each Secret and ConfigMap in `filesFrom` to its data.
    """

    def content(found: re.Match[bytes]) -> bytes:
        name, key = found[1].decode(), found[2].decode()
        if key not in files.get(name, {}):
            raise ValueError(f"{found[0].decode()} names no key of a Secret or ConfigMap in filesFrom")
        return files[name][key]

    return REFERENCE.sub(content, text)

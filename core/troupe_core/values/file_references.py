"""`$(TROUPE_FILE:name/key)` stands for the content of one of a Job's `filesFrom` files.

It lets a ConfigMap's file or a value of `env` hold a secret while the text around that stays unmasked.
"""

import re
from collections.abc import Mapping

REFERENCE = re.compile(rb"\$\(TROUPE_FILE:([-.\w]+)/([-.\w]+)\)")


def reference_to(name: str, key: str) -> str:
    return f"$(TROUPE_FILE:{name}/{key})"


def expand(text: bytes, files: Mapping[str, Mapping[str, bytes]]) -> bytes:
    """`files` has the keys of each Secret and ConfigMap in `filesFrom`. A ValueError names a key that is missing."""

    def content(found: re.Match[bytes]) -> bytes:
        name, key = found[1].decode(), found[2].decode()
        if key not in files.get(name, {}):
            raise ValueError(f"{found[0].decode()} names no key of a Secret or ConfigMap in filesFrom")
        return files[name][key]

    return REFERENCE.sub(content, text)

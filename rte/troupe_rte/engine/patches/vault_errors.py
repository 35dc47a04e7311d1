"""Makes a failure to decrypt name the file or variable, and the Secrets that were tried."""

import contextlib
import os
import re
from pathlib import Path
from typing import Any

from troupe_rte.engine.patches.patching import Wrapper, around

VARIABLE = re.compile(r"""([\w.-]+)["']?\s*:\s*$""")


def install(workspace: str) -> None:
    from ansible._internal._datatag._tags import Origin
    from ansible.parsing.vault import AnsibleVaultError, VaultLib, is_encrypted

    @around(VaultLib, "decrypt_and_get_vault_id")
    def _(decrypt: Wrapper, vault: Any, vaulttext: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            return decrypt(vault, vaulttext, *args, **kwargs)
        except AnsibleVaultError as error:
            files = [getattr(secret, "filename", None) for _, secret in vault.secrets or ()]
            if not (is_encrypted(vaulttext) and all(files)):  # The `unvault` filter brings its own password.
                raise
            subject = _subject(Origin.get_tag(vaulttext), workspace)
            message = f"Decryption failed for {subject}: {_tried([*map(str, files)], workspace)}."
            raise AnsibleVaultError(message, obj=error.obj) from None


def _shown(path: str, workspace: str) -> str:
    return path.removeprefix(f"{workspace}/").removeprefix("project/")


def _subject(origin: Any, workspace: str) -> str:
    if not (origin and origin.path):
        return "a value"
    is_input = os.path.dirname(origin.path) == workspace
    place = "the Job's variables" if is_input else f"'{_shown(origin.path, workspace)}'"
    if not origin.line_num:
        return f"the file {place}"
    name = None
    with contextlib.suppress(OSError, IndexError):
        line = Path(origin.path).read_text(errors="replace").splitlines()[origin.line_num - 1]
        name = VARIABLE.search(line[: (origin.col_num or 1) - 1])
    return (f"the variable '{name[1]}'" if name else "a value") + f" in {place}"


def _tried(files: list[str], workspace: str) -> str:
    if not files:
        return "the Job has no vault password; name a Secret in credentials.vaultSecretRefs"
    sources = (
        f"the Secret '{os.path.basename(path)}'"
        if os.path.dirname(path) == f"{workspace}/passwords"
        else f"the password file '{_shown(path, workspace)}'"
        for path in files
    )
    return f"no vault password fits; tried {', '.join(dict.fromkeys(sources))}"

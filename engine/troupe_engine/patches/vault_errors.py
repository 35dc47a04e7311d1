"""Improves Ansible's vault error, so that it names the file or variable and the password Secrets that were tried."""

import contextlib
import os
import re
from pathlib import Path
from typing import Any

from troupe_engine.patches.wrappers import Wrapper, around
from troupe_engine.versions.errors import Place, place_of_vault

# This matches the YAML key at the end of the text that precedes a `!vault` tag.
VARIABLE = re.compile(r"""([\w.-]+)["']?\s*:\s*$""")


def install(workspace: str) -> None:
    from ansible.parsing.vault import AnsibleVaultError, VaultLib, is_encrypted

    @around(VaultLib, "decrypt_and_get_vault_id")
    def _(decrypt: Wrapper, vault: Any, vaulttext: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            return decrypt(vault, vaulttext, *args, **kwargs)
        except AnsibleVaultError as error:
            files = [getattr(secret, "filename", None) for _, secret in vault.secrets or ()]
            # Keep Ansible's error for malformed vaults, and for the `unvault` filter, which is given its own password.
            if not (is_encrypted(vaulttext) and all(files)):
                raise
            subject = _describe_value(place_of_vault(vaulttext, *args, **kwargs), workspace)
            message = f"Decryption failed for {subject}: {_describe_passwords([*map(str, files)], workspace)}."
            raise AnsibleVaultError(message, obj=error.obj) from None


def _relative_path(path: str, workspace: str) -> str:
    return path.removeprefix(f"{workspace}/").removeprefix("project/")


def _describe_value(origin: Place | None, workspace: str) -> str:
    """Describes what could not be decrypted, from Ansible's record of the file and line that the value came from."""
    if not origin:
        return "a value"
    is_input = os.path.dirname(origin.path) == workspace
    place = "the Job's variables" if is_input else f"'{_relative_path(origin.path, workspace)}'"
    if not origin.line:
        return f"the file {place}"
    name = None
    with contextlib.suppress(OSError, IndexError):
        line = Path(origin.path).read_text(errors="replace").splitlines()[origin.line - 1]
        name = VARIABLE.search(line[: (origin.column or 1) - 1])
    return (f"the variable '{name[1]}'" if name else "a value") + f" in {place}"


def _describe_passwords(files: list[str], workspace: str) -> str:
    """Describes the password files that were tried. Those in the workspace's `passwords` folder come from Secrets."""
    if not files:
        return "the Job has no vault password; name a Secret in credentials.vaultSecretRefs"
    sources = (
        f"the Secret '{os.path.basename(path)}'"
        if os.path.dirname(path) == f"{workspace}/passwords"
        else f"the password file '{_relative_path(path, workspace)}'"
        for path in files
    )
    return f"no vault password fits; tried {', '.join(dict.fromkeys(sources))}"

"""`make vendor` downloads the console's JavaScript libraries at the versions named here. It needs npm."""

import subprocess
import tarfile
import tempfile
from pathlib import Path

FOLDER = Path(__file__).parent.parent / "web/troupe_web/static/vendor"
PACKAGES = {
    "preact@11.3.0": {"dist/preact.mjs": "preact.js", "hooks/dist/hooks.mjs": "hooks.js", "LICENSE": "preact.LICENSE"},
    "htm@3.1.1": {"dist/htm.mjs": "htm.js", "LICENSE": "htm.LICENSE"},
}


def main() -> None:
    FOLDER.mkdir(exist_ok=True)
    for package, files in PACKAGES.items():
        with tempfile.TemporaryDirectory() as scratch:
            name = subprocess.check_output(["npm", "pack", "--silent", package], cwd=scratch, text=True).strip()
            with tarfile.open(Path(scratch, name)) as archive:
                for source, target in files.items():
                    member = archive.extractfile(f"package/{source}")
                    assert member
                    text = member.read().decode().partition("//# sourceMappingURL")[0]
                    if target.endswith(".js"):
                        # A bare name would need an import map, which the content security policy forbids.
                        text = f"// {package}; its licence is beside this file.\n" + text.replace(
                            '"preact"', '"./preact.js"'
                        )
                    (FOLDER / target).write_text(text)


if __name__ == "__main__":
    main()

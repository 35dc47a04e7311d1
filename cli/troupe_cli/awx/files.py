"""Writes the files of an AWX import into a folder, without overwriting anything that the user may have edited."""

from pathlib import Path

from troupe_cli.awx import report
from troupe_cli.awx.output import ImportOutput
from troupe_cli.awx.yaml_io import dump
from troupe_cli.errors import CommandError
from troupe_core.api.awx import NAME_ANNOTATION

# `--replace` applies only to these. `secrets/` is never overwritten, since the user fills it in.
REPLACEABLE = ("manifests", "drafts", "report.md", report.VALUES_FILE)
VALUES_HEADING = "# Values for Troupe's Helm chart, with a pool for each of AWX's execution environments.\n"


def render_files(out: ImportOutput) -> dict[str, str]:
    """Return the text of every output file, by its path within the folder. A draft starts with why it is not ready."""
    files = {"report.md": report.build_report(out)}
    for manifest in out.manifests.values():
        heading = "".join(f"# Not ready: {' '.join(out.detector.mask(text).split())}\n" for text in manifest.blockers)
        files[manifest.path] = f"{heading}---\n{dump(manifest.body)}"
    if out.pools:
        files[report.VALUES_FILE] = VALUES_HEADING + out.detector.mask(dump({"runners": out.pools}))
    if any(name.startswith("secrets/") for name in files):
        files["secrets/.gitignore"] = "*\n"
    return files | ({report.MISSING_FILE: text} if (text := report.build_stubs(out)) else {})


def _is_imported(path: Path, folder: Path) -> bool:
    """Return whether an earlier import wrote this file. Its manifests carry an annotation with their AWX name."""
    marks = f"{NAME_ANNOTATION}:", VALUES_HEADING
    return path == folder / report.MISSING_FILE or any(mark.encode() in path.read_bytes() for mark in marks)


def write_files(files: dict[str, str], folder: Path, *, replace: bool) -> list[str]:
    """Write the files. Return the paths in `secrets/` that were kept although they differ from this import's."""
    contents = {folder / name: text.encode(errors="replace") for name, text in files.items()}
    try:
        found = (path for name in REPLACEABLE for path in (folder / name, *(folder / name).rglob("*")))
        # The user's own files may be in the same folders, and are left alone.
        earlier = [path for path in found if path.is_file() and (path in contents or _is_imported(path, folder))]
        if not replace and (changed := [path for path in earlier if path.read_bytes() != contents.get(path)]):
            raise CommandError(f"{changed[0]} differs from this import's; choose another folder, or add --replace")
        for path in earlier:
            path.unlink()
        kept = {path for path in contents if path.is_relative_to(folder / "secrets") and path.exists()}
        for path in contents.keys() - kept:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch(0o600 if path.is_relative_to(folder / "secrets") else 0o666)
            path.write_bytes(contents[path])
        return sorted(str(path) for path in kept if path.read_bytes() != contents[path])
    except OSError as error:
        raise CommandError(f"cannot write {error.filename or folder}: {error.strerror}") from None

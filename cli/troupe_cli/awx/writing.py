"""Puts an import's files in a folder, and overwrites nothing that someone may have edited."""

from pathlib import Path

from troupe_cli.awx import report
from troupe_cli.awx.documents import dump
from troupe_cli.awx.outcome import AWX, Outcome
from troupe_cli.errors import CommandError

REPLACEABLE = ("manifests", "drafts", "report.md")


def files_of(out: Outcome) -> dict[str, str]:
    files = {"report.md": report.report(out)}
    for manifest in out.manifests.values():
        heading = "".join(f"# Not ready: {' '.join(out.hider.scrubbed(text).split())}\n" for text in manifest.obstacles)
        files[manifest.path] = f"{heading}---\n{dump(manifest.body)}"
    if any(name.startswith("secrets/") for name in files):
        files["secrets/.gitignore"] = "*\n"
    return files | ({report.MISSING_FILE: text} if (text := report.missing(out)) else {})


def _is_imported(path: Path, folder: Path) -> bool:
    return path == folder / report.MISSING_FILE or f"{AWX}/name:".encode() in path.read_bytes()


def write(files: dict[str, str], folder: Path, *, replace: bool) -> list[str]:
    """Returns the Secrets that are there already, and differ."""
    contents = {folder / name: text.encode(errors="replace") for name, text in files.items()}
    try:
        found = (path for name in REPLACEABLE for path in (folder / name, *(folder / name).rglob("*")))
        # Others' files may stand beside them.
        earlier = [path for path in found if path.is_file() and (path in contents or _is_imported(path, folder))]
        if not replace and (other := next((path for path in earlier if path.read_bytes() != contents.get(path)), None)):
            raise CommandError(f"{other} is not what this import gives; choose another folder, or add --replace")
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

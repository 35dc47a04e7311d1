"""Tests the tar files that carry sources between runners: they round-trip, and cannot write outside their folder."""

import io
import os
import tarfile
from pathlib import Path

import pytest

from tests.support.remotes import write_files
from troupe_core.runtime.errors import PermanentError
from troupe_rte.prepare import bundles


def list_contents(folder):
    return {
        str(path.relative_to(folder)): (
            path.lstat().st_mode,
            path.readlink() if path.is_symlink() else path.is_file() and path.read_bytes(),
        )
        for path in folder.rglob("*")
    }


def test_a_folder_survives_a_round_trip_and_always_gets_the_same_digest(tmp_path):
    odd = os.fsdecode(b"latin-\xe9")
    write_files(
        source := tmp_path / "in", {"a/b/é": "text", "run": "#!", odd: "", "x" * 200: b"\0", "out": Path("/etc")}
    )
    (source / "run").chmod(0o755)
    (source / "empty").mkdir()
    os.link(source / "run", source / "twin")
    bundles.pack(source, first := tmp_path / "first")
    bundles.unpack(first, tmp_path / "out", 2**20)
    assert list_contents(tmp_path / "out") == list_contents(source)
    digest = bundles.compute_digest(first)
    bundles.pack(tmp_path / "out", first)
    assert bundles.compute_digest(first) == digest


FILE, LINK = tarfile.REGTYPE, tarfile.SYMTYPE


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ([("../escaped", FILE)], "outside its folder"),
        ([("/escaped", FILE)], "outside its folder"),
        ([("a", tarfile.DIRTYPE), ("a/../../escaped", FILE)], "outside its folder"),
        ([("up", LINK, ".."), ("up/escaped", FILE)], "outside its folder"),
        ([("it", LINK, "../escaped"), ("it", FILE)], "one name twice"),
        ([("up", LINK, ".."), ("up", tarfile.DIRTYPE)], "one name twice"),
        ([("it", tarfile.LNKTYPE, "../bundle")], "no file, folder or symlink"),
        ([("it", tarfile.FIFOTYPE)], "no file, folder or symlink"),
        ([(str(number), FILE) for number in range(6)], "RTE_SOURCE_SIZE"),
        ([(str(number), tarfile.DIRTYPE) for number in range(20)], "RTE_SOURCE_SIZE"),
    ],
)
def test_a_hostile_bundle_is_refused(tmp_path, entries, message):
    with tarfile.open(tmp_path / "bundle", "w:gz") as archive:
        for name, kind, *target in entries:
            entry = tarfile.TarInfo(name)
            entry.type, entry.linkname, entry.size = kind, "".join(target), 1000 * (kind == FILE)
            archive.addfile(entry, io.BytesIO(bytes(1000)))
    with pytest.raises(PermanentError, match=message):
        bundles.unpack(tmp_path / "bundle", tmp_path / "tree", 5000)
    assert sorted(os.listdir(tmp_path)) == ["bundle", "tree"]

"""Which files of `troupe_artifacts` are stored, what they are called, and where the command may save them."""

import asyncio
import base64
import bz2
import gzip
import hashlib
import io
import json
import lzma
import os
import random
import tarfile
import time
import tracemalloc
import zipfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from troupe_cli import artifact_files
from troupe_cli.errors import CommandError
from troupe_core.client import artifacts as client
from troupe_core.client.logs import AuthorizedLog
from troupe_core.protocol import link
from troupe_core.runtime.errors import DeclinedError
from troupe_core.values.artifact_names import RunFile, assign_paths, find_name_problem
from troupe_engine.checkpoints import files as checkpoints
from troupe_engine.masking import Masker
from troupe_rte.output import artifacts, secret_search
from troupe_rte.output.secret_search import CHUNK_BYTES, SecretSearch, WithheldError

SECRET = 'pa"ss<wörd>-1234'
BINARY_SECRET = random.Random(1).randbytes(70_000)
MASKER = Masker([SECRET.encode(), b"s3cr", BINARY_SECRET])


def zipped(content, name="member", method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", method) as archive:
        archive.writestr("first", "nothing")
        archive.writestr(name, content)
    return buffer.getvalue()


def tarred(content, name="member"):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        (member := tarfile.TarInfo(name)).size = len(content)
        archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def verdict(content, folder, masker=MASKER):
    try:
        SecretSearch(masker, folder).check(io.BytesIO(content))
    except WithheldError as error:
        return str(error)
    return None


FORMS = {
    "plain": str.encode,
    "json": lambda text: json.dumps({"value": text}).encode(),
    "html": lambda text: text.replace("<", "&lt;").replace('"', "&quot;").encode(),
    "base64": lambda text: base64.encodebytes(text.encode()),
    "utf-16": lambda text: text.encode("utf-16"),
    "gzip": lambda text: gzip.compress(b"first") + gzip.compress(text.encode()),
    "bzip2": lambda text: bz2.compress(text.encode()),
    "xz": lambda text: lzma.compress(text.encode(), preset=0),
    "zip": lambda text: zipped(text),
    "name in a tar.gz": lambda text: gzip.compress(tarred(b"", name=text[-30:])),
    "gzip in a tar.gz": lambda text: gzip.compress(tarred(gzip.compress(text.encode()))),
    "utf-16 in a zip in a tar": lambda text: tarred(zipped(text.encode("utf-16"))),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_secret_is_found_however_it_is_encoded_or_packed(form, tmp_path):
    assert verdict(FORMS[form](f"{'a line ' * 50}{SECRET} end"), tmp_path) == "it contains one of the Job's secrets"
    assert verdict(FORMS[form](f"{'a line ' * 50}harmless end"), tmp_path) is None


def test_a_secret_is_found_across_chunks_and_a_cut_makes_no_word_of_a_part_of_one(tmp_path):
    def at_cut(content, before):
        return verdict(b"." * (CHUNK_BYTES - before) + content + b".", tmp_path)

    assert at_cut(SECRET.encode(), 9) and at_cut(b"s3cr", 4) and at_cut(b"s3cr", 2) and at_cut(BINARY_SECRET, 69_000)
    assert not at_cut(b"s3crets", 4) and not at_cut(b"xs3cr", secret_search.HELD_BACK_CHARS + 1)


def test_a_file_that_cannot_be_searched_is_withheld_only_if_the_job_has_secrets(tmp_path, monkeypatch):
    monkeypatch.setattr(secret_search, "MAX_SEARCHED_BYTES", 100_000)
    encrypted, nested = bytearray(zipped("text")), b"text"
    encrypted[encrypted.rindex(b"PK\x01\x02") + 8] |= 1
    for _ in range(6):
        nested = gzip.compress(nested)
    causes = {
        gzip.compress(b"text" * 100)[:-12]: "its gzip data cannot be unpacked",
        zipped("text")[:-30]: "its zip data cannot be unpacked",
        bytes(encrypted): "it is encrypted",
        zipped("text", method=zipfile.ZIP_BZIP2): "another method than deflate",
        b"\x28\xb5\x2f\xfd....": "it is packed with zstd",
        nested: "it is packed more than 5 times",
        gzip.compress(bytes(200_000)): "the run's artifacts unpack to more than",
    }
    for content, cause in causes.items():
        assert cause in verdict(content, tmp_path)
        assert verdict(content, tmp_path, Masker()) is None


def collect(workspace, masker=MASKER, *, is_preview=False):
    """Returns the size of each file that is sent, and the lines of output."""
    sizes, lines = {}, []

    async def write(events):
        for event in events:
            if event.progress:
                sizes[event.progress.artifact.name] = event.progress.artifact.size
            else:
                lines.append(event.stdout.strip())

    asyncio.run(artifacts.collect_artifacts(workspace, masker, write, is_preview=is_preview))
    return sizes, lines


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "artifacts").mkdir()
    return tmp_path / "artifacts"


def test_only_regular_files_with_safe_names_are_sent(folder, tmp_path):
    (tmp_path / "outside").write_text("outside")
    (folder / "sub").mkdir()
    for name in ("sub/über <b>.html", "..\\up", "line\nbreak", os.fsdecode(b"\xff"), f"for {SECRET}.txt"):
        (folder / name).write_text("text")
    (folder / "twin").hardlink_to(folder / "sub/über <b>.html")
    (folder / "hard").hardlink_to(tmp_path / "outside")
    (folder / "soft").symlink_to("twin")
    (folder / "sub/up").symlink_to(tmp_path)
    os.mkfifo(folder / "pipe")
    (folder / ("d" * 255) / ("d" * 255) / "deep").mkdir(parents=True)
    bad_name = "refused: its name has a control character or a backslash, or is not UTF-8]"
    sizes, lines = collect(tmp_path)
    assert sizes == {"sub/über <b>.html": 4, "twin": 4}
    assert lines[0].endswith("[cut]' refused: its name is longer than 512 characters]")
    assert lines[1:] == [
        "[artifact 'pipe' refused: it is not a regular file]",
        "[artifact 'soft' refused: it is a symbolic link]",
        "[artifact 'sub/up' refused: it is a symbolic link]",
        f"[artifact '..\ufffdup' {bad_name}",
        "[artifact 'for ********.txt' withheld: its name contains one of the Job's secrets]",
        "[artifact 'hard' refused: it is a hard link to a file outside the folder]",
        f"[artifact 'line\ufffdbreak' {bad_name}",
        f"[artifact '\ufffd' {bad_name}",
        "[the playbook left 2 artifacts]",
    ]
    assert collect(tmp_path, is_preview=True) == ({}, ["[artifacts are not stored for a preview]"])


def test_a_folder_that_is_empty_or_gone_is_silent_and_one_that_became_a_link_is_refused(folder, tmp_path):
    assert collect(tmp_path) == collect(tmp_path) == ({}, [])
    folder.symlink_to(tmp_path)
    assert collect(tmp_path) == ({}, ["[artifact '.' refused: it is a symbolic link]"])


def test_files_past_the_limits_are_refused_with_a_limited_number_of_lines(folder, tmp_path, monkeypatch):
    monkeypatch.setattr(link, "MAX_ARTIFACTS", 2)
    monkeypatch.setattr(artifacts, "MAX_LINES", 2)
    for name in "abcdef":
        (folder / name).touch()
    os.truncate(folder / "a", 2**40)
    assert collect(tmp_path) == (
        {"b": 0, "c": 0},
        [
            "[artifact 'a' refused: the artifacts of a Job may total 100Mi]",
            "[artifact 'd' refused: a Job may have 2 artifacts]",
            "[2 more artifacts refused or withheld]",
            "[the playbook left 2 artifacts]",
        ],
    )
    monkeypatch.setattr(artifacts, "MAX_ENTRIES", 3)
    assert "[further artifacts refused: the folder has more than 3 entries]" in collect(tmp_path)[1]


@pytest.mark.endurance
def test_memory_does_not_grow_with_a_files_size(folder, tmp_path):
    (folder / "large.gz").write_bytes(gzip.compress(b"a line of the report\n" * 2**20, compresslevel=0))
    tracemalloc.start()
    try:
        assert collect(tmp_path)[0]["large.gz"] > 20 * 2**20 > 12 * 2**20 > tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.fixture
def written(folder, tmp_path, monkeypatch):
    """Collects the workspace's files for checkpoints, with room for 100 bytes."""
    monkeypatch.setattr(checkpoints, "MAX_BYTES", 100)
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: 0)  # The file system's clock may lag behind the system's.
        return checkpoints.WrittenFiles(str(tmp_path))


def test_a_retry_does_not_store_the_earlier_version_of_a_file_that_has_grown_too_large(written, folder, tmp_path):
    for name in ("grown", "kept"):
        (folder / name).write_text("first")
    first = written.collect()
    ctime = (folder / "grown").stat().st_ctime_ns
    while (folder / "grown").stat().st_ctime_ns == ctime:
        (folder / "grown").write_bytes(bytes(101))
    (folder / "large").write_bytes(bytes(101))
    second = written.collect(are_artifacts_optional=True)
    assert (first["lost"], second["lost"]) == (None, None)
    for name, entry in [*first["files"].items(), *second["files"].items()]:
        checkpoints.restore_file(str(tmp_path / "retry"), name, *entry)
    assert (tmp_path / "retry/artifacts/grown").read_text() == "first"
    assert collect(tmp_path / "retry")[0] == {"kept": 5}


def test_the_artifacts_of_the_last_play_take_no_room_from_the_files_that_a_retry_needs(written, folder, tmp_path):
    (folder / "report").write_bytes(bytes(90))
    assert written.collect(are_artifacts_optional=True)["files"]["artifacts/report"][1] == bytes(90)
    (tmp_path / "tmp").mkdir()
    (tmp_path / "tmp/needed").write_bytes(bytes(90))
    found = written.collect(are_artifacts_optional=True)
    assert (list(found["files"]), found["lost"]) == (["tmp/needed"], None)


def test_a_name_gets_a_label_only_if_several_runs_have_left_it():
    files = [("a.tar.gz", 1, 1), ("a.tar.gz", 2, 1), ("logs/.b", 1, 1), ("logs/.b", 1, 2), ("c", 2, 1)]
    paths = ["a.slice-1.tar.gz", "a.slice-2.tar.gz", "logs/.b.attempt-1", "logs/.b", "c"]
    assert assign_paths([RunFile(*file) for file in files]) == paths


NAMES = st.sampled_from(["a", "a/b", "a.slice-1", "a.attempt-1", "a.slice-1/b", "a.1", "a.2", "é" * 127, "é" * 126])


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.lists(st.builds(RunFile, NAMES, st.integers(0, 2), st.integers(1, 2)), unique=True))
def test_the_paths_of_a_job_can_always_be_saved_side_by_side(files):
    paths = assign_paths(files)
    assert len(set(paths)) == len(files) and not set(paths) & set(map(os.path.dirname, paths))
    assert not any(map(find_name_problem, paths)) and all(len(path.encode()) <= 255 for path in paths)


def test_a_download_stays_in_its_folder_and_replaces_nothing_unasked(tmp_path, monkeypatch):
    served, target, outside = b"new", tmp_path / "target", tmp_path / "outside"

    async def read_part(*_):
        return {"contents": {"1": base64.b64encode(served).decode()}}

    def download(*paths, force=False):
        about = {"number": 1, "size": 3, "sha256": hashlib.sha256(b"new").hexdigest()}
        files = [
            artifact_files.RemoteFile(path, None, AuthorizedLog("uid", None, None), about | {"path": path})
            for path in paths
        ]
        asyncio.run(artifact_files.download_all(None, files, target, force=force))

    monkeypatch.setattr(client, "read_part", read_part)
    for made in (target, outside):
        made.mkdir()
        (made / "mine").write_text("mine")
    (target / "linked").symlink_to(outside)
    (target / "link").symlink_to(outside / "mine")
    for path in ("../outside/x", f"{outside}/x", "a/../../x", "..\\x", "linked/x", "linked/sub/x"):
        with pytest.raises(CommandError, match="cannot save the artifact"):
            download("fine", path, force=True)
    with pytest.raises(CommandError, match="already has mine, link; choose another folder, or add --force"):
        download("fine", "mine", "link")
    with pytest.raises(CommandError, match=r"cannot save .*mine: File exists"):
        download("mine/below")
    assert sorted(os.listdir(target)) == ["link", "linked", "mine"] and (target / "mine").read_text() == "mine"

    download("sub/fine", "mine", "link", force=True)
    download("sub/fine", "mine", "link")
    assert {(target / name).read_text() for name in ("sub/fine", "mine", "link")} == {"new"}
    assert os.listdir(outside) == ["mine"] and (outside / "mine").read_text() == "mine"
    for served, problem in ((b"bad", "is damaged"), (b"", "is no longer kept")):  # noqa: B007
        with pytest.raises(DeclinedError, match=problem):
            download("sub/other")
    assert os.listdir(target / "sub") == ["fine"]

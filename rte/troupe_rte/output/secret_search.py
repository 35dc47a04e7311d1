"""Searches files for a run's secrets, in every form that would be masked in its output.

A file is read in overlapping chunks, so memory does not grow with its size. Compressed files and archives are unpacked
as they are read, and their content is searched too.
"""

import bz2
import codecs
import gzip
import io
import lzma
import re
import tarfile
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, cast

from troupe_core.protocol.link import MAX_ARTIFACTS_BYTES
from troupe_core.values.sizes import format_quantity
from troupe_engine.masking import WHOLE_WORD_BELOW, Masker
from troupe_rte.output.events import HELD_BACK_CHARS

CHUNK_BYTES = 256 * 1024
# These limit the time and memory that one run's files can cost, however well they are compressed.
MAX_SEARCHED_BYTES = 2**30
MAX_DEPTH = 5
BYTES_PER_MEMBER = 8192
FORMATS = {
    "gzip": rb"\x1f\x8b\x08",
    "bzip2": rb"BZh[1-9]1AY&SY",
    "xz": rb"\xfd7zXZ\0",
    "zip": rb"PK\x03\x04",
    "tar": rb"(?s:.{257})ustar(?:\0|  \0)",
    "zstd": rb"\x28\xb5\x2f\xfd",
    "lz4": rb"\x04\x22\x4d\x18",
    "7z": rb"7z\xbc\xaf\x27\x1c",
    "rar": rb"Rar!\x1a\x07",
}
DECOMPRESSORS: dict[str, Any] = {"gzip": gzip.open, "bzip2": bz2.open, "xz": lzma.open}
ZIP_DIRECTORY_ENTRY, ZIP_ENCRYPTED = b"PK\x01\x02", 1
UTF16_MARKS = codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE


class WithheldError(Exception):
    """A file must not be stored. The message says why."""


class SecretFoundError(WithheldError):
    def __init__(self) -> None:
        super().__init__("it contains one of the Job's secrets")


class UnsearchableError(WithheldError):
    def __init__(self, cause: str) -> None:
        super().__init__(f"it cannot be searched for the Job's secrets, because {cause}")


class SecretSearch:
    """Searches the files of one run. `temporary_folder` takes copies of zip archives, which cannot be streamed."""

    def __init__(self, masker: Masker, temporary_folder: Path) -> None:
        self._masker, self._temporary_folder = masker, temporary_folder
        self._bytes_left = MAX_SEARCHED_BYTES

    def check(self, file: IO[bytes]) -> None:
        """Raises WithheldError if the file contains a secret, or if it could and cannot be searched."""
        if self._masker.has_secrets():
            self._search(file, depth=0)

    def _search(self, stream: IO[bytes], depth: int, *, is_in_tar: bool = False) -> None:
        head = stream.read(CHUNK_BYTES)
        packing = next((name for name, signature in FORMATS.items() if re.match(signature, head)), None)
        if is_in_tar and not packing and not head.startswith(UTF16_MARKS):
            return  # These bytes are searched as a part of the tar archive itself.
        chunks = self._search_chunks(head, stream)
        if packing:
            if depth == MAX_DEPTH:
                raise UnsearchableError(f"it is packed more than {MAX_DEPTH} times")
            try:
                for member in self._unpack(packing, chunks):
                    self._search(member, depth + 1, is_in_tar=packing == "tar")
            except WithheldError:
                raise
            except Exception:  # Damaged data makes these libraries raise many kinds of error.
                raise UnsearchableError(f"its {packing} data cannot be unpacked") from None
        for _ in chunks:
            pass

    def _search_chunks(self, chunk: bytes, stream: IO[bytes]) -> Iterator[bytes]:
        """Yields `chunk` and the rest of the stream, and searches each chunk first."""
        encodings = ["utf-8", "utf-16"] if chunk.startswith(UTF16_MARKS) else ["utf-8"]
        texts = [_TextSearch(self._masker, encoding) for encoding in encodings]
        binary_secrets, window = self._masker.binary_secrets, b""
        overlap = max(map(len, binary_secrets), default=1)
        while True:
            self._spend(len(chunk))
            window, is_last = window[-overlap:] + chunk, len(chunk) < CHUNK_BYTES
            if any(secret in window for secret in binary_secrets) or any(text.finds(chunk, is_last) for text in texts):
                raise SecretFoundError
            yield chunk
            if is_last:
                return
            chunk = stream.read(CHUNK_BYTES)

    def _spend(self, size: int) -> None:
        if size > self._bytes_left:
            raise UnsearchableError(f"the run's artifacts unpack to more than {format_quantity(MAX_SEARCHED_BYTES)}")
        self._bytes_left -= size

    def _unpack(self, packing: str, chunks: Iterator[bytes]) -> Iterator[IO[bytes]]:
        """Yields the files within a compressed file or an archive."""
        reader = io.BufferedReader(_ChunkReader(chunks))
        if packing in DECOMPRESSORS:
            with DECOMPRESSORS[packing](reader) as content:
                yield content
        elif packing == "tar":
            with tarfile.open(fileobj=reader, mode="r|", ignore_zeros=True) as archive:
                for member in archive:
                    self._spend(BYTES_PER_MEMBER)
                    if member.isfile():
                        yield cast(IO[bytes], archive.extractfile(member))
        elif packing == "zip":
            yield from self._unzip(chunks)
        else:
            raise UnsearchableError(f"it is packed with {packing}; use gzip, bzip2, xz or zip")

    def _unzip(self, chunks: Iterator[bytes]) -> Iterator[IO[bytes]]:
        with tempfile.SpooledTemporaryFile(CHUNK_BYTES, dir=str(self._temporary_folder)) as copy:
            for chunk in chunks:
                # The members are counted in advance, because opening the archive loads the list of all of them.
                self._spend(chunk.count(ZIP_DIRECTORY_ENTRY) * BYTES_PER_MEMBER)
                copy.write(chunk)
                if copy.tell() > MAX_ARTIFACTS_BYTES:
                    raise UnsearchableError(f"it holds a zip archive of over {format_quantity(MAX_ARTIFACTS_BYTES)}")
            with zipfile.ZipFile(copy) as archive:
                for member in archive.infolist():
                    if member.flag_bits & ZIP_ENCRYPTED:
                        raise UnsearchableError("it is encrypted")
                    # Python unpacks the other methods without a limit on memory.
                    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                        raise UnsearchableError("it is a zip archive that uses another method than deflate")
                    with archive.open(member) as content:
                        yield content


class _TextSearch:
    """Decodes a file chunk by chunk, and searches each chunk together with the end of the one before."""

    def __init__(self, masker: Masker, encoding: str) -> None:
        self._masker, self._decoder = masker, codecs.getincrementaldecoder(encoding)("replace")
        self._overlap = ""

    def finds(self, chunk: bytes, is_last: bool) -> bool:
        is_first, text = not self._overlap, self._overlap + self._decoder.decode(chunk, is_last)
        self._overlap = text[-HELD_BACK_CHARS:]
        # A short secret counts only as a whole word. At a cut, the neighbouring search sees whether the word goes on.
        return any(
            end - start >= WHOLE_WORD_BELOW or ((start > 0 or is_first) and (end < len(text) or is_last))
            for start, end in self._masker.spans(text)
        )


class _ChunkReader(io.RawIOBase):
    """Presents an iterator of chunks as a file."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks, self._current = chunks, io.BytesIO()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if count := self._current.readinto(buffer):
            return count
        self._current = io.BytesIO(next(self._chunks, b""))
        return self._current.readinto(buffer)

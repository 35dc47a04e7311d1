"""Writes self-signed TLS certificates for the servers that the demo and the tests run on loopback."""

from pathlib import Path

from troupe_core.security.certificates import self_signed


def write_certificate(folder: Path, name: str) -> tuple[Path, Path]:
    certificate, key = folder / f"{name}.crt", folder / f"{name}.key"
    for path, text in zip((certificate, key), self_signed(["localhost", "127.0.0.1"]), strict=True):
        path.touch(0o600)
        path.write_text(text)
    return certificate, key

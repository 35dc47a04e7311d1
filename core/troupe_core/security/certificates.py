"""Creates a self-signed TLS certificate. There is no CA, so each client is given the certificate itself to trust."""

import ipaddress
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

LIFETIME = timedelta(days=3650)


def _to_alternative_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def self_signed(hosts: list[str]) -> tuple[str, str]:
    """Returns a certificate for these host names or IP addresses, and its private key, both as PEM."""
    key = ec.generate_private_key(ec.SECP256R1())
    serial, now = x509.random_serial_number(), datetime.now(UTC)
    # The subject is unique, because a CA file cannot make a client trust two certificates with the same subject.
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, f"troupe-{serial:x}")])
    certificate = (
        x509.CertificateBuilder(subject, subject, key.public_key(), serial, now - timedelta(days=1), now + LIFETIME)
        .add_extension(x509.SubjectAlternativeName(map(_to_alternative_name, hosts)), critical=False)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption())
    return certificate.public_bytes(pem).decode(), private.decode()

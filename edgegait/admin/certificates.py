"""A certificate authority for one broker, and a certificate for a console that is given none."""

import ipaddress
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

# A board with no battery clock boots in the past, and must still reach its broker.
VALID_FROM = datetime(1970, 1, 1, tzinfo=timezone.utc)
VALID_FOR = timedelta(days=20 * 365)


@dataclass(frozen=True, slots=True)
class KeyPair:
    """A certificate and its private key, in PEM."""

    certificate: str
    key: str


def new_authority() -> KeyPair:
    key = ec.generate_private_key(ec.SECP256R1())
    name = _name("edgegait authority")
    # Digital signature, then signing certificates and revocation lists; nothing else.
    usage = x509.KeyUsage(True, False, False, False, False, True, True, False, False)
    builder = (
        _builder(name, key).add_extension(x509.BasicConstraints(True, 0), True).add_extension(usage, True)
    )
    return _signed(builder.issuer_name(name), key, key)


def new_server(authority: KeyPair, host: str) -> KeyPair:
    """For the host, and for the loopback interface, where the broker's own machine reaches it."""
    signer = serialization.load_pem_private_key(authority.key.encode(), None)
    assert isinstance(signer, ec.EllipticCurvePrivateKey)
    key = ec.generate_private_key(ec.SECP256R1())
    issuer = x509.load_pem_x509_certificate(authority.certificate.encode()).subject
    return _signed(_server(_name("edgegait broker"), key, [host]).issuer_name(issuer), key, signer)


def self_signed(hosts: Iterable[str]) -> KeyPair:
    """It is no authority, so a browser that is told to trust it trusts nothing else by it."""
    key, name = ec.generate_private_key(ec.SECP256R1()), _name("edgegait console")
    return _signed(_server(name, key, hosts).issuer_name(name), key, key)


def fingerprint(pem: bytes) -> str:
    """Of the first certificate, as browsers show it."""
    return x509.load_pem_x509_certificate(pem).fingerprint(hashes.SHA256()).hex(":").upper()


def _server(
    name: x509.Name, key: ec.EllipticCurvePrivateKey, hosts: Iterable[str]
) -> x509.CertificateBuilder:
    names = map(_alternative_name, dict.fromkeys([*hosts, "localhost", "127.0.0.1", "::1"]))
    return (
        _builder(name, key)
        .add_extension(x509.BasicConstraints(False, None), True)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), False)
        .add_extension(x509.SubjectAlternativeName(list(names)), False)
    )


def _name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, text)])


def _alternative_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host.encode("idna").decode())


def _builder(subject: x509.Name, key: ec.EllipticCurvePrivateKey) -> x509.CertificateBuilder:
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(VALID_FROM)
        .not_valid_after(datetime.now(timezone.utc) + VALID_FOR)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False)
    )


def _signed(
    builder: x509.CertificateBuilder, key: ec.EllipticCurvePrivateKey, signer: ec.EllipticCurvePrivateKey
) -> KeyPair:
    issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key())
    certificate = builder.add_extension(issuer, False).sign(signer, hashes.SHA256())
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return KeyPair(certificate.public_bytes(pem).decode(), private.decode())

"""The operator's signature on a layer of config, by which a node can pass one on and cannot make one up."""

import hmac

import msgspec
from msgspec.structs import replace

from edgegait.mqtt.protocol import Desired

SIGNATURE_BYTES = 64


class Signer:
    """Its key comes from the operator's password, so whoever may push can sign, with no further secret.

    That password must be too random to guess, since a signature would confirm a guess.
    """

    def __init__(self, password: str) -> None:
        # It is large, and most nodes never need it.
        from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
        from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

        seed = hmac.digest(password.encode(), b"edgegait signing 1", "sha256")
        self._key = Ed25519PrivateKey.from_private_bytes(seed)
        self.public_key = self._key.public_key().public_bytes(Encoding.Raw, PublicFormat.Raw).hex()

    def signed(self, topic: str, desired: Desired) -> Desired:
        return replace(desired, signature=self._key.sign(_content(topic, desired)))


def is_signed(topic: str, desired: Desired, public_key: str) -> bool:
    """Whether the operator sent exactly this to that layer's topic."""
    from cryptography.exceptions import InvalidSignature
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

    try:
        key = Ed25519PublicKey.from_public_bytes(bytes.fromhex(public_key))
        key.verify(desired.signature or b"", _content(topic, desired))
    except (InvalidSignature, OverflowError, RecursionError):  # the last two are for what cannot be encoded
        return False
    return True


def _content(topic: str, desired: Desired) -> bytes:
    fields = desired.version, desired.config, desired.targets, desired.previous, desired.pushed_ms
    return msgspec.msgpack.encode([topic, *fields], order="sorted")

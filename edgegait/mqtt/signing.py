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
        from nacl.signing import SigningKey  # most nodes never need it

        self._key = SigningKey(hmac.digest(password.encode(), b"edgegait signing 1", "sha256"))  # Ed25519
        self.public_key = bytes(self._key.verify_key).hex()

    def signed(self, topic: str, desired: Desired) -> Desired:
        return replace(desired, signature=self._key.sign(_content(topic, desired)).signature)


def is_signed(topic: str, desired: Desired, public_key: str) -> bool:
    """Whether the operator sent exactly this to that layer's topic."""
    from nacl.exceptions import CryptoError
    from nacl.signing import VerifyKey

    try:
        VerifyKey(bytes.fromhex(public_key)).verify(_content(topic, desired), desired.signature or b"")
    except (CryptoError, OverflowError, RecursionError):  # the last two are for what cannot be encoded
        return False
    return True


def _content(topic: str, desired: Desired) -> bytes:
    fields = desired.version, desired.config, desired.targets, desired.previous, desired.pushed_ms
    return msgspec.msgpack.encode([topic, *fields], order="sorted")

"""Authenticated encryption, for backups and for what nodes share."""

import hmac
import os
from typing import TypeVar

import msgspec

_NONCE_BYTES = 12

T = TypeVar("T")


class Seal:
    """ChaCha20-Poly1305 over MessagePack, since a Pi before the 5 has no AES instructions.

    `secret` must be too random to guess. What is sealed for one `place` opens at no other.
    """

    def __init__(self, secret: bytes) -> None:
        # It is large, and a node that shares nothing never needs it.
        from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305

        self._cipher = ChaCha20Poly1305(hmac.digest(secret, b"edgegait seal 1", "sha256"))

    def close(self, value: object, place: bytes) -> bytes:
        nonce = os.urandom(_NONCE_BYTES)
        return nonce + self._cipher.encrypt(nonce, msgspec.msgpack.encode(value), place)

    def open(self, sealed: bytes, place: bytes, kind: type[T]) -> T | None:
        """None unless it is whole, of this kind, and was sealed with this secret for this place."""
        from cryptography.exceptions import InvalidTag

        try:
            plain = self._cipher.decrypt(sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:], place)
            return msgspec.msgpack.decode(plain, type=kind)
        except (InvalidTag, ValueError, msgspec.DecodeError, RecursionError):
            return None

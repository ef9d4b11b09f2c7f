"""Authenticated encryption, for backups and for what nodes share.

It uses libsodium, which takes 5 MiB less of a node's memory than `cryptography`, and only once it is needed.
"""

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
        self._key = hmac.digest(secret, b"edgegait seal 1", "sha256")

    def close(self, value: object, place: bytes) -> bytes:
        from nacl.bindings import crypto_aead_chacha20poly1305_ietf_encrypt as encrypt

        nonce = os.urandom(_NONCE_BYTES)
        return nonce + encrypt(msgspec.msgpack.encode(value), place, nonce, self._key)

    def open(self, sealed: bytes, place: bytes, kind: type[T]) -> T | None:
        """None unless it is whole, of this kind, and was sealed with this secret for this place."""
        from nacl.bindings import crypto_aead_chacha20poly1305_ietf_decrypt as decrypt
        from nacl.exceptions import CryptoError

        try:
            plain = decrypt(sealed[_NONCE_BYTES:], place, sealed[:_NONCE_BYTES], self._key)
            return msgspec.msgpack.decode(plain, type=kind)
        except (CryptoError, ValueError, msgspec.DecodeError, RecursionError):
            return None

"""A `Recording` as bytes, without loss: a version byte, then deflated MessagePack."""

import zlib

import msgspec
import numpy as np

from edgegait.errors import GalleryError
from edgegait.gait.view.optics import Optics
from edgegait.gait.walk import Recording
from edgegait.vision.silhouette import Silhouette

_VERSION = b"\x01"


class _Mask(msgspec.Struct, array_like=True):
    frame: int
    time_s: float
    left: int
    top: int
    height: int
    width: int
    bits: bytes  # each row starts on a byte, so that deflate finds the rows that repeat


class _Stored(msgspec.Struct, array_like=True):
    frame_size: tuple[int, int]
    masks: list[_Mask]
    optics: Optics = msgspec.field(default_factory=Optics)


def encode(recording: Recording) -> bytes:
    width, height = recording.frame_size
    stored = _Stored(
        (int(width), int(height)), [_pack(each) for each in recording.silhouettes], recording.optics
    )
    return _VERSION + zlib.compress(msgspec.msgpack.encode(stored))


def decode(data: bytes) -> Recording:
    if not data.startswith(_VERSION):
        raise GalleryError("a stored walk is damaged, or was written by a newer edgegait")
    try:
        stored = msgspec.msgpack.decode(zlib.decompress(data[len(_VERSION) :]), type=_Stored)
        return Recording(stored.frame_size, tuple(map(_unpack, stored.masks)), stored.optics)
    except (zlib.error, msgspec.DecodeError, ValueError) as error:
        raise GalleryError(f"a stored walk is damaged: {error}") from error


def _pack(each: Silhouette) -> _Mask:
    height, width = each.mask.shape
    bits = np.packbits(each.mask, axis=1).tobytes()
    return _Mask(int(each.frame), float(each.time_s), int(each.left), int(each.top), height, width, bits)


def _unpack(mask: _Mask) -> Silhouette:
    rows = np.frombuffer(mask.bits, np.uint8).reshape(mask.height, (mask.width + 7) // 8)
    pixels = np.unpackbits(rows, axis=1, count=mask.width)
    return Silhouette(mask.frame, mask.time_s, mask.left, mask.top, pixels)

"""Keeps what a camera has learned in the gallery's file, under its name. It is never shared or backed up."""

import logging
import math
import zlib

import msgspec
import numpy as np

from edgegait.clock import Moment
from edgegait.gait.camera.model import CameraModel, Learned
from edgegait.gait.camera.passers import Passers, Sum
from edgegait.gallery.database import Database
from edgegait.gallery.notes import Note

log = logging.getLogger(__name__)

WRITE_INTERVAL_S = 3600.0  # for the card's sake; a power cut loses no more than this
SETTLE_S = 60.0  # until a new placement is first written


class _Record(msgspec.Struct, frozen=True):
    since: str
    picture: str
    placement: int
    walks: int
    focal: float
    pixel_aspect: float
    sums: dict[str, bytes]  # little-endian doubles
    passers: tuple[str, bytes, float] = ("", b"", 0.0)  # the key, and the `crowd` of `Passers`


class _Checked(msgspec.Struct, frozen=True):
    """SQLite does not notice damage inside a value."""

    record: bytes = b""
    checksum: int = 0


class CameraNote:
    """It never creates the file: only an enrolment does."""

    def __init__(self, database: Database, name: str) -> None:
        self._name = name
        self._database = database
        self._note = Note(database, f"camera {name}", _Checked())
        self._kept = Learned()
        self._value = _Checked()
        self._placement = 0
        self._due_s = -math.inf
        self.since = ""  # when the placement began, in RFC 3339

    def load(self) -> CameraModel:
        """The camera as it was kept, or a new one if its record is missing, damaged or of another form."""
        value, self._due_s = self._note.read(), Moment.now().uptime_s + WRITE_INTERVAL_S
        try:
            if value.record:
                self._kept, self.since = _decode(value)
                self._value, self._placement = value, self._kept.placement
        except (ValueError, msgspec.DecodeError) as error:
            log.warning("what was learned of the camera is passed over, and is learned again: %s", error)
        return CameraModel(self._name, self._kept)

    def keep(self, learned: Learned, now: Moment, *, at_once: bool = False) -> None:
        """Call regularly, and `at_once` before a walk is enrolled, since that refers to the placement."""
        if learned.placement != self._placement:
            self._placement, self.since, self._due_s = learned.placement, now.text, now.uptime_s + SETTLE_S
        if learned is not self._kept and learned.placement and (at_once or now.uptime_s >= self._due_s):
            self._kept, self._value = learned, _encode(learned, self.since)
            self._due_s = now.uptime_s + WRITE_INTERVAL_S
        if self._database.inode is not None:  # a look at the path could raise an `OSError`, and end a node
            self._note.keep(self._value)


def _encode(learned: Learned, since: str) -> _Checked:
    sums = {name: each.astype("<f8").tobytes() for name, each in learned.sums.items()}
    key, crowd = learned.passers.key, learned.passers.crowd
    record = msgspec.msgpack.encode(
        _Record(
            since,
            learned.picture,
            learned.placement,
            learned.walks,
            learned.focal,
            learned.pixel_aspect,
            sums,
            (key, crowd.total.astype("<f8").tobytes(), crowd.people) if crowd.people else ("", b"", 0.0),
        )
    )
    return _Checked(record, zlib.crc32(record))


def _decode(value: _Checked) -> tuple[Learned, str]:
    if zlib.crc32(value.record) != value.checksum:
        raise ValueError("its record is damaged")
    record = msgspec.msgpack.decode(value.record, type=_Record)
    sums = Learned().sums  # one that was not kept starts empty
    for name in sums.keys() & record.sums.keys():
        sums[name] = np.frombuffer(record.sums[name], "<f8").reshape(sums[name].shape)
    if not all(np.isfinite(each).all() for each in sums.values()):
        raise ValueError("its sums are not finite")
    key, total, people = record.passers
    crowd = Sum(np.frombuffer(total, "<f8"), people)
    # Any other is none that was written; the geometry may well be sound.
    passers = Passers(key, crowd, Sum(np.zeros_like(crowd.total))) if crowd.anonymous else Passers()
    learned = Learned(
        record.picture, record.placement, record.walks, record.focal, record.pixel_aspect, passers, sums
    )
    return learned, record.since

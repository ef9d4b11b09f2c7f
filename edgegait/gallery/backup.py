"""A gallery in one encrypted file, written and read an enrolment at a time.

After a header with the salt come sealed parts, each behind its length and bound to its position: the
contents, then as many enrolments as the contents announce.
"""

import hashlib
import os
import unicodedata
from pathlib import Path
from typing import BinaryIO, TypeVar

import msgspec

from edgegait import files
from edgegait.errors import GalleryError
from edgegait.gallery import replica
from edgegait.gallery.database import explained
from edgegait.gallery.records import MAX_ENROLMENT_BYTES, Bundle, Erasure, Label
from edgegait.gallery.seal import Seal
from edgegait.gallery.store import Gallery
from edgegait.names import check_clean

MIN_PASSPHRASE_LENGTH = 8
_MAGIC = b"edgegait backup 1\n"
_SALT_BYTES = 16
_LENGTH_BYTES = 4
_MAX_PART_BYTES = 4 * MAX_ENROLMENT_BYTES

T = TypeVar("T")


class _Contents(msgspec.Struct, frozen=True):
    erasures: list[Erasure]
    labels: list[Label]
    enrolments: int


def check_free(path: Path, *, replace: bool) -> None:
    """Even with `replace`, only a backup is written over."""
    with explained(f"cannot write {path}"):
        if path.exists() and not _is_backup(path):
            raise GalleryError(f"{path} is there already and is no backup, so it is not replaced")
        if path.exists() and not replace:
            raise GalleryError(f"{path} is an earlier backup: choose another name, or give --replace")


def export(gallery: Gallery, path: Path, passphrase: str, *, replace: bool = False) -> int:
    """Write the file whole or not at all. Returns how many enrolments it holds."""
    if len(passphrase) < MIN_PASSPHRASE_LENGTH:
        raise GalleryError(f"a passphrase has at least {MIN_PASSPHRASE_LENGTH} characters")
    salt = os.urandom(_SALT_BYTES)
    seal = _seal(passphrase, salt)
    check_free(path, replace=replace)
    try:
        with files.replacing(path) as file, gallery.database.snapshot():
            held = replica.holdings(gallery)
            contents = _Contents(list(held.erasures()), list(held.labels.values()), len(held.enrolments))
            file.write(_MAGIC + salt)
            _write(file, seal, contents)
            for enrolment in held.enrolments:
                _write(file, seal, replica.bundle(gallery, enrolment))
    except OSError as error:
        raise GalleryError(f"cannot write {path}: {error.strerror}") from error
    return contents.enrolments


def restore(gallery: Gallery, path: Path, passphrase: str) -> tuple[int, int]:
    """Merge the file into the gallery, whole or not at all. Returns the enrolments added, and in the file."""
    try:
        if not _is_backup(path):
            raise GalleryError(f"{path} is not a backup from `edgegait export`")
        with path.open("rb") as file:
            file.seek(len(_MAGIC))
            seal = _seal(passphrase, file.read(_SALT_BYTES))
            contents = _read(file, seal, _Contents, f"the passphrase is wrong, or {path} is damaged")
            damaged = f"{path} is damaged or cut short, so nothing was imported"
            bundles = (_read(file, seal, Bundle, damaged) for _ in range(contents.enrolments))
            labels = {label.person: label for label in contents.labels}
            try:
                for label in contents.labels:
                    check_clean(label.name, label.tags)
                added = replica.merge(gallery, contents.erasures, labels, bundles, "backup")
            except (ValueError, KeyError):  # the second is for an enrolment with no label
                raise GalleryError(damaged) from None
            return added, contents.enrolments
    except OSError as error:
        raise GalleryError(f"cannot read {path}: {error.strerror}") from error


def _is_backup(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(_MAGIC)) == _MAGIC


def _seal(passphrase: str, salt: bytes) -> Seal:
    text = unicodedata.normalize("NFC", passphrase).encode(errors="surrogateescape")
    # 32 MiB, which a Zero 2 W can spare beside a running node; `p` makes up the work.
    return Seal(hashlib.scrypt(text, salt=salt, n=2**15, r=8, p=3, maxmem=2**26))


def _write(file: BinaryIO, seal: Seal, part: object) -> None:
    sealed = seal.close(part, b"%d" % file.tell())
    file.write(len(sealed).to_bytes(_LENGTH_BYTES, "big") + sealed)


def _read(file: BinaryIO, seal: Seal, kind: type[T], complaint: str) -> T:
    place = b"%d" % file.tell()
    length = int.from_bytes(file.read(_LENGTH_BYTES), "big")
    if length > _MAX_PART_BYTES or (part := seal.open(file.read(length), place, kind)) is None:
        raise GalleryError(complaint)
    return part

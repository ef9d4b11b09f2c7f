"""Names, which are labels, and ids, which are what everything refers to."""

import hashlib
import os
import re
import unicodedata
from collections.abc import Iterable
from typing import Literal

from edgegait.errors import GalleryError

MAX_NAME_LENGTH = 128
MAX_TAGS = 32
SHORT_ID = 8  # the digits of an id that are shown, and that are enough to type
_COUNTER_DIGITS = 6
# In the id, because that reaches every copy of a gallery unchanged, even by way of a node of 0.1.0.
_CONFIRMED = "c0f1c0f1"
_RECEIPT_DIGITS = 10
_CONTROL_CATEGORIES = frozenset({"Cc", "Cs", "Zl", "Zp"})
# These reorder the text around a name. Other format characters stay: Persian and Indic names need joiners.
_BIDI_CONTROLS = frozenset(map(chr, [*range(0x202A, 0x202F), *range(0x2066, 0x206A)]))
# Every space, and the invisible marks that come along with text from a file or a web page.
_OUTER = "".join(filter(str.isspace, map(chr, range(0x3001)))) + "\ufeff\u200b\u200e\u200f\u2060"
# Other spaces, ligatures, and wide and narrow letters. NFKC of the rest would respell Thai, and "Mª".
_SHAPES = re.compile("[\u00a0\u2000-\u200a\u202f\u205f\u3000\ufb00-\uffef]{1,64}")


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def new_id() -> str:
    """An id that says nothing about its owner, and that no other node will pick."""
    return os.urandom(16).hex()


def next_enrolment_id(earlier: Iterable[str]) -> str:
    """It starts with a counter, so that a person's enrolments sort alike in whatever order they arrive."""
    counter = max(map(counter_of, earlier), default=0) + 1
    return f"{counter:0{_COUNTER_DIGITS}x}{new_id()[_COUNTER_DIGITS:]}"


def counter_of(enrolment: str) -> int:
    return int(enrolment[:_COUNTER_DIGITS], 16)


def next_confirmation_id(earlier: Iterable[str], ending: str | None) -> str:
    """An enrolment's id that marks it as confirmed, and not deliberate. `ending` is a `receipt`."""
    id_ = next_enrolment_id(earlier)
    id_ = id_[:_COUNTER_DIGITS] + _CONFIRMED + id_[_COUNTER_DIGITS + len(_CONFIRMED) :]
    return id_[:-_RECEIPT_DIGITS] + ending if ending else id_


def is_confirmation(enrolment: str) -> bool:
    return enrolment.startswith(_CONFIRMED, _COUNTER_DIGITS)


def receipt(event: str, by: str) -> str:
    """By it, whoever confirmed an event finds that enrolment again, on any node and after any time."""
    return hashlib.sha256(f"{event} {by}".encode(errors="replace")).hexdigest()[:_RECEIPT_DIGITS]


def with_id(name: str, id_: str) -> str:
    """Tells one of several people with this name from the others."""
    return f"{name} ({id_[:SHORT_ID]})"


def trimmed(text: str) -> str:
    return text.strip(_OUTER)


def spelled(text: str) -> str:
    """The same for all Unicode forms of a text, whatever spaces stand around it."""
    return trimmed(_normal("NFC", _SHAPES.sub(lambda found: _normal("NFKC", found[0]), trimmed(text))))


def folded(text: str) -> str:
    """Looser, for a name that was typed elsewhere: also without letter case, spacing or curly apostrophes."""
    if text.isascii():  # the same, and several times as fast
        return " ".join(text.lower().split())
    caseless = _normal("NFKC", _normal("NFKC", trimmed(text)).casefold())
    return " ".join(caseless.replace("\N{RIGHT SINGLE QUOTATION MARK}", "'").split())


def namesake(name: str, others: Iterable[str]) -> str | None:
    """One of the other names that a reader, or an alert rule, would take for this one."""
    wanted = folded(name)
    return min((other for other in others if folded(other) == wanted), default=None)


def clean_name(text: str, noun: str = "name") -> str:
    """The one spelling of a name that the gallery stores and looks up."""
    name = spelled(text)
    if not name:
        raise GalleryError(f"a {noun} cannot be empty")
    if len(name) > MAX_NAME_LENGTH:
        raise GalleryError(f"a {noun} has at most {MAX_NAME_LENGTH} characters, not {len(name)}")
    for character in name:
        if character in _BIDI_CONTROLS or unicodedata.category(character) in _CONTROL_CATEGORIES:
            raise GalleryError(f"a {noun} cannot hold the control character U+{ord(character):04X}")
    return name


def clean_tags(texts: Iterable[str]) -> tuple[str, ...]:
    """Tags in their one spelling, which has no letter case, and in order."""
    tags = {clean_name(spelled(text).casefold(), "tag") for text in texts}
    if len(tags) > MAX_TAGS:
        raise GalleryError(f"there may be at most {MAX_TAGS} tags, not {len(tags)}")
    return tuple(sorted(tags))


def check_clean(name: str, tags: Iterable[str]) -> None:
    """For decoding another gallery's record. Under any other spelling, nobody could forget the person."""
    try:
        clean_tags(tags)
        if clean_name(name) != name:
            raise ValueError("a name is not spelled as a gallery spells it")
    except GalleryError as error:
        raise ValueError(str(error)) from None


def _normal(form: Literal["NFC", "NFKC"], text: str) -> str:
    """What is too long for a name in any form stays as it is, since sorting its accents is quadratic."""
    return unicodedata.normalize(form, text) if len(text) <= 4 * MAX_NAME_LENGTH else text

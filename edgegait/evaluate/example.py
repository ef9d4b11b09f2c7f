"""One walk of a known person, as fitting takes it."""

from dataclasses import dataclass
from typing import Literal

from edgegait.evaluate.entry import ENROLLED_ENDING, PROBED_ENDING, Entry
from edgegait.match.features import Features

Variant = Literal["", "sparse", "distorted"]


@dataclass(frozen=True, slots=True)
class Example:
    person: str
    site: str  # people of different sites never share a gallery
    setting: (
        str  # within a site: one camera, view and kind of outfit; how these differ says nothing of people
    )
    features: Features
    variant: Variant = ""  # how it was altered, if it is a copy of a walk
    original: Features | None = None  # of that walk


def labels_of(entry: Entry) -> tuple[str, str, str]:
    """An example's person, site and setting."""
    return entry.who, entry.dataset, entry.condition.removesuffix(ENROLLED_ENDING).removesuffix(PROBED_ENDING)

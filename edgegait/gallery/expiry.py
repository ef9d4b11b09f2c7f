"""When a person stops being recognised, as users give it."""

from datetime import date, datetime, time

from msgspec import UnsetType

from edgegait.clock import Moment
from edgegait.errors import GalleryError
from edgegait.gallery.records import LAST_EXPIRY_S

Expiry = datetime | date | None | UnsetType  # None is never


def instant(expires: date) -> datetime:
    """A date lasts through its last second. Whatever has no zone has this machine's."""
    moment = expires if isinstance(expires, datetime) else datetime.combine(expires, time(23, 59, 59))
    return moment if moment.tzinfo else moment.astimezone()


def expiry_s(expires: date | None) -> int | None:
    if expires is None:
        return None
    try:
        seconds = instant(expires).timestamp()
    except (ValueError, OverflowError):
        seconds = -1
    if not 0 <= seconds <= LAST_EXPIRY_S:
        raise GalleryError("an expiry lies between now and the year 9999")
    if seconds <= (now := Moment.now()).wall_s:
        raise GalleryError(f"the expiry is in the past, as it is now {now.text}: give a later one")
    return int(seconds)

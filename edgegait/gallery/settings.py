"""The `[gallery]` table."""

from typing import Annotated

from msgspec import Meta

from edgegait.types import Section


class GallerySettings(Section, frozen=True):
    """Where enrolled people are kept."""

    path: Annotated[str, Meta(min_length=1, description="The SQLite file. The first write creates it.")] = (
        "~/.local/share/edgegait/gallery.db"
    )
    outbox_limit: Annotated[
        int,
        Meta(ge=1, le=1_000_000, description="Most events that wait for the broker; the oldest go first."),
    ] = 50_000
    expiry_grace_days: Annotated[
        float,
        Meta(
            ge=0, le=3650, description="Days from a person's expiry, which suspends them, to their erasure."
        ),
    ] = 30.0

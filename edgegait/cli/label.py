"""`edgegait label`."""

import click

from edgegait.cli import options
from edgegait.cli.wording import person_line
from edgegait.gallery.store import Expiry, Tags


@click.command("label")
@click.argument("person")
@options.db
@options.tags
@options.expires
def command(person: str, tags: Tags, expires: Expiry) -> None:
    """Replace PERSON's tags, which alert rules choose by, or their expiry.

    Someone who has expired is not recognised, and is erased after gallery.expiry_grace_days.
    """
    options.require_label(tags, expires)
    with options.gallery_to_read(options.config()) as gallery:
        print(person_line(gallery.relabel(person, tags=tags, expires=expires)))

"""`edgegait enroll`."""

import click

from edgegait.api import Engine
from edgegait.cli import options, progress
from edgegait.cli.process import note
from edgegait.cli.wording import counted
from edgegait.gallery.store import Expiry, Tags


@click.command("enroll")
@click.argument("person")
@options.paths
@options.db
@options.masks
@options.fps
@options.tags
@options.expires
def command(person: str, paths: tuple[str, ...], masks: bool, tags: Tags, expires: Expiry) -> None:
    """Store every usable walk in the PATHs, videos or folders of images, as PERSON's.

    The walks are stored together or not at all, and add to any that PERSON has. A walk with someone else
    in view is left out, since it could be theirs.
    """
    with Engine(options.config(), progress.reading) as engine:
        enrolled = engine.enroll(person, *paths, masks=masks, tags=tags, expires=expires)
    for remark in enrolled.remarks:
        note(remark)
    print(
        f"Enrolled {counted(enrolled.walks, 'walk')} for {enrolled.person.name}, who now has "
        f"{enrolled.person.walks} (enrolment {enrolled.enrolment})."
    )

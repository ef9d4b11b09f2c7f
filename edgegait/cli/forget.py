"""`edgegait forget`."""

import click

from edgegait.cli import options
from edgegait.cli.wording import counted
from edgegait.errors import GalleryError
from edgegait.gallery import copies
from edgegait.gallery.store import Gallery


@click.command("forget")
@click.argument("person")
@options.db
@click.option("--last", is_flag=True, help="Erase only their latest enrolment.")
@click.option("--enrolment", metavar="ID", help="Erase only this one; `people --enrolments` lists them.")
def command(person: str, last: bool, enrolment: str | None) -> None:
    """Erase PERSON from the gallery for good, with their walks and their undelivered events."""
    if last and enrolment is not None:
        raise click.UsageError("give --last or --enrolment, not both")
    with Gallery(options.config().gallery.path) as gallery:
        if not gallery.exists and not copies.every(gallery.database.file):
            raise GalleryError(f"there is no gallery at {gallery.database.path}, so nobody was erased")
        if last or enrolment is not None:
            before = gallery.person(person)
            erased = gallery.undo(person, enrolment).walks
            left = before.walks - erased
            outcome = f"has {left} left" if left else "is no longer enrolled"
            print(f"Erased {counted(erased, 'walk')} of {before.name}, who {outcome}.")
        else:
            gone = gallery.forget(person)
            print(f"Forgot {gone.name} and their {counted(gone.walks, 'walk')}.")

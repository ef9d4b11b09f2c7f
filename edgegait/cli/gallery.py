"""`edgegait people`, `forget`, `rename`, `label`, `export` and `import`."""

from pathlib import Path

import click

from edgegait.cli import options
from edgegait.cli.output import as_json, counted, person_line
from edgegait.cli.process import printable
from edgegait.errors import GalleryError
from edgegait.gallery import backup, recovery
from edgegait.gallery.store import Expiry, Gallery, Tags


@click.command()
@options.db
@click.option("--enrolments", is_flag=True, help="Also list each enrolment, with the id that `forget` takes.")
@click.option("--log", is_flag=True, help="List each enrolment and erasure instead, by ids alone.")
@click.option("--json", is_flag=True, help="Print one JSON array, enrolments included.")
def people(enrolments: bool, log: bool, json: bool) -> None:
    """List who is enrolled."""
    with options.gallery_to_read(options.config()) as gallery:
        enrolled, changes = ([], gallery.history()) if log else (gallery.people(), [])
    if json:
        print(as_json(changes or enrolled))
        return
    for change in changes:
        print(f"{change.time}  {change.action:<8}  {change.person}  {change.enrolment}  {change.origin}")
    for person in enrolled:
        print(person_line(person))
        if enrolments:
            for enrolment in person.enrolments:
                print(f"  {enrolment.id}  {enrolment.time}  {counted(enrolment.walks, 'walk')}")


@click.command()
@click.argument("person")
@options.db
@click.option("--last", is_flag=True, help="Erase only their latest enrolment.")
@click.option("--enrolment", metavar="ID", help="Erase only this one; `people --enrolments` lists them.")
def forget(person: str, last: bool, enrolment: str | None) -> None:
    """Erase PERSON from the gallery for good, with their walks and their undelivered events."""
    if last and enrolment is not None:
        raise click.UsageError("give --last or --enrolment, not both")
    with Gallery(options.config().gallery.path) as gallery:
        if not gallery.exists and not recovery.all_copies(gallery.database.file):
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


@click.command()
@click.argument("person")
@click.argument("new_name")
@options.db
def rename(person: str, new_name: str) -> None:
    """Give PERSON another name. Their walks, tags and expiry stay."""
    with options.gallery_to_read(options.config()) as gallery:
        print(person_line(gallery.relabel(person, to=new_name)))


@click.command()
@click.argument("person")
@options.db
@options.tags
@options.expires
def label(person: str, tags: Tags, expires: Expiry) -> None:
    """Replace PERSON's tags, which alert rules choose by, or their expiry.

    Someone who has expired is not recognised, and is erased after gallery.expiry_grace_days.
    """
    options.require_label(tags, expires)
    with options.gallery_to_read(options.config()) as gallery:
        print(person_line(gallery.relabel(person, tags=tags, expires=expires)))


@click.command()
@click.argument("file", type=click.Path(path_type=Path))
@options.db
def export(file: Path) -> None:
    """Write the people, their walks and the erasures to FILE, encrypted.

    The passphrase comes from EDGEGAIT_PASSPHRASE, or is asked for.
    """
    with Gallery(options.config().gallery.path) as gallery:
        if not gallery.exists:
            raise GalleryError(f"there is no gallery at {gallery.database.path}, so nothing was written")
        enrolments = backup.export(gallery, file, options.passphrase(twice=True))
    print(printable(f"Wrote {counted(enrolments, 'enrolment')} to {file}."))


@click.command("import")
@click.argument("file", type=click.Path(path_type=Path))
@options.db
def import_(file: Path) -> None:
    """Merge a FILE from `export` into the gallery. Whoever was erased, in either, stays erased.

    The passphrase comes from EDGEGAIT_PASSPHRASE, or is asked for.
    """
    with Gallery(options.config().gallery.path) as gallery:
        added, offered = backup.restore(gallery, file, options.passphrase(twice=False))
    rest = "; the rest were here already, or have been erased" if added < offered else ""
    print(f"Added {added} of {counted(offered, 'enrolment')}{rest}.")

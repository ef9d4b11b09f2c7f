"""`edgegait people`, `forget`, `rename`, `label`, `join`, `keep`, `export` and `import`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from edgegait.cli import options
from edgegait.cli.output import as_json, note_unsettled, person_line, undone_line
from edgegait.cli.process import note, printable
from edgegait.errors import GalleryError
from edgegait.gallery import backup, recovery
from edgegait.gallery.store import Expiry, Gallery, Tags
from edgegait.names import counted


@click.command()
@options.db
@click.option("--enrolments", is_flag=True, help="Also list each enrolment, with the id that `forget` takes.")
@click.option("--log", is_flag=True, help="List each enrolment and erasure instead, by ids alone.")
@click.option("--json", is_flag=True, help="Print one JSON array, enrolments included.")
def people(enrolments: bool, log: bool, json: bool) -> None:
    """List who is enrolled."""
    with _reviewed() as gallery:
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
                walks = counted(enrolment.walks, "confirmed walk" if enrolment.confirmed else "walk")
                print(f"  {enrolment.id}  {enrolment.time}  {walks}")
    note_unsettled(enrolled)


@click.command()
@click.argument("person")
@options.db
@options.everyone
@click.option("--last", is_flag=True, help="Erase only their latest enrolment.")
@click.option("--enrolment", metavar="ID", help="Erase only this one; `people --enrolments` lists them.")
def forget(person: str, everyone: bool, last: bool, enrolment: str | None) -> None:
    """Erase PERSON from the gallery for good, with their walks and their undelivered events.

    Where several people have the name, give the id of one as `people` shows it, or --all.
    """
    if everyone + last + (enrolment is not None) > 1:
        raise click.UsageError("give only one of --all, --last and --enrolment")
    with Gallery(options.config().gallery.path) as gallery:
        if not gallery.exists and not recovery.all_copies(gallery.database.file):
            raise GalleryError(f"there is no gallery at {gallery.database.path}, so nobody was erased")
        gallery.repair()  # a damaged index could hide who is meant
        _join_agreeing(gallery)
        if last or enrolment is not None:
            before, chosen = gallery.enrolment(person, enrolment)
            print(undone_line(before, gallery.undo(before.id, chosen.id).walks))
        else:
            gone = gallery.forget(person, everyone=everyone)
            who = f"everyone named {gone.name}" if everyone else gone.unique_name
            print(f"Forgot {who} and their {counted(gone.walks, 'walk')}.")


@click.command()
@click.argument("person")
@click.argument("new_name")
@options.db
@options.split
def rename(person: str, new_name: str, enrolment: str | None) -> None:
    """Give PERSON another name. Their walks, tags and expiry stay."""
    with _reviewed() as gallery:
        if enrolment is None:
            print(person_line(gallery.relabel(person, to=new_name)))
        else:
            print(person_line(gallery.split(person, enrolment, new_name)))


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
    with _reviewed() as gallery:
        print(person_line(gallery.relabel(person, tags=tags, expires=expires)))


@click.command()
@click.argument("person")
@click.argument("other", required=False)
@options.db
def join(person: str, other: str | None) -> None:
    """Make the two people who are named PERSON one, or PERSON and OTHER. Each is a name or an id.

    They get PERSON's name, the walks and tags of both, and the later expiry.
    """
    with options.gallery_to_read(options.config()) as gallery:
        print(person_line(gallery.join(person, other)))


@click.command()
@click.argument("person", required=False)
@options.db
@options.all_held
def keep(person: str | None, everyone: bool) -> None:
    """Let PERSON be recognised, who is held because their name may have been erased."""
    options.require_one(person, everyone)
    with options.gallery_to_read(options.config()) as gallery:
        print("\n".join(map(person_line, gallery.keep(person))) or "Nobody is held.")


@click.command()
@click.argument("file", type=click.Path(path_type=Path))
@options.replace
@options.db
def export(file: Path, replace: bool) -> None:
    """Write the people, their walks and the erasures to FILE, encrypted.

    The passphrase comes from EDGEGAIT_PASSPHRASE, or is asked for.
    """
    with Gallery(options.config().gallery.path) as gallery:
        if not gallery.exists:
            raise GalleryError(f"there is no gallery at {gallery.database.path}, so nothing was written")
        backup.check_free(file, replace=replace)  # before the passphrase is typed
        enrolments = backup.export(gallery, file, options.passphrase(twice=True), replace=replace)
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
        _join_agreeing(gallery)
        unsettled = [person for person in gallery.people() if person.conflicts or person.held]
    rest = "; the rest were here already, or have been erased" if added < offered else ""
    print(f"Added {added} of {counted(offered, 'enrolment')}{rest}.")
    for person in unsettled:
        note(person_line(person))
    note_unsettled(unsettled)


@contextmanager
def _reviewed() -> Iterator[Gallery]:
    with options.gallery_to_read(options.config()) as gallery:
        _join_agreeing(gallery)
        yield gallery


def _join_agreeing(gallery: Gallery) -> None:
    """As a node would. The recogniser is loaded only if there are namesakes."""
    if gallery.with_repair(gallery.namesakes):
        from edgegait.gallery.namesakes import Namesakes
        from edgegait.match.default import DefaultRecogniser
        from edgegait.match.parameters import load_parameters

        recogniser = DefaultRecogniser(load_parameters(options.config().match.parameters))
        Namesakes(gallery, lambda: recogniser).try_joining()

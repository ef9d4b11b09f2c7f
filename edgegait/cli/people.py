"""`edgegait people`."""

import click

from edgegait.cli import options
from edgegait.cli.wording import as_json, counted


@click.command("people")
@options.db
@click.option("--enrolments", is_flag=True, help="Also list each enrolment, with the id that `forget` takes.")
@click.option("--json", is_flag=True, help="Print one JSON array, enrolments included.")
def command(enrolments: bool, json: bool) -> None:
    """List who is enrolled."""
    with options.gallery_to_read(options.config()) as gallery:
        people = gallery.people()
    if json:
        print(as_json(people))
        return
    for person in people:
        print(f"{person.name}: {counted(person.walks, 'walk')}")
        if enrolments:
            for enrolment in person.enrolments:
                print(f"  {enrolment.id}  {enrolment.time}  {counted(enrolment.walks, 'walk')}")

"""`edgegait people`."""

import click

from edgegait.cli import options
from edgegait.cli.wording import as_json, counted, person_line


@click.command("people")
@options.db
@click.option("--enrolments", is_flag=True, help="Also list each enrolment, with the id that `forget` takes.")
@click.option("--log", is_flag=True, help="List each enrolment and erasure instead, by ids alone.")
@click.option("--json", is_flag=True, help="Print one JSON array, enrolments included.")
def command(enrolments: bool, log: bool, json: bool) -> None:
    """List who is enrolled."""
    with options.gallery_to_read(options.config()) as gallery:
        people, changes = ([], gallery.history()) if log else (gallery.people(), [])
    if json:
        print(as_json(changes or people))
        return
    for change in changes:
        print(f"{change.time}  {change.action:<8}  {change.person}  {change.enrolment}  {change.origin}")
    for person in people:
        print(person_line(person))
        if enrolments:
            for enrolment in person.enrolments:
                print(f"  {enrolment.id}  {enrolment.time}  {counted(enrolment.walks, 'walk')}")

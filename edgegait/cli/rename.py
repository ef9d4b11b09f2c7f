"""`edgegait rename`."""

import click

from edgegait.cli import options
from edgegait.cli.wording import person_line


@click.command("rename")
@click.argument("person")
@click.argument("new_name")
@options.db
def command(person: str, new_name: str) -> None:
    """Give PERSON another name. Their walks, tags and expiry stay."""
    with options.gallery_to_read(options.config()) as gallery:
        print(person_line(gallery.relabel(person, to=new_name)))

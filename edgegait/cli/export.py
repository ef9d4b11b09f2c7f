"""`edgegait export`."""

from pathlib import Path

import click

from edgegait.cli import options
from edgegait.cli.process import printable
from edgegait.cli.wording import counted
from edgegait.errors import GalleryError
from edgegait.gallery import backup
from edgegait.gallery.store import Gallery


@click.command("export")
@click.argument("file", type=click.Path(path_type=Path))
@options.db
def command(file: Path) -> None:
    """Write the people, their walks and the erasures to FILE, encrypted.

    The passphrase comes from EDGEGAIT_PASSPHRASE, or is asked for.
    """
    with Gallery(options.config().gallery.path) as gallery:
        if not gallery.exists:
            raise GalleryError(f"there is no gallery at {gallery.database.path}, so nothing was written")
        enrolments = backup.export(gallery, file, options.passphrase(twice=True))
    print(printable(f"Wrote {counted(enrolments, 'enrolment')} to {file}."))

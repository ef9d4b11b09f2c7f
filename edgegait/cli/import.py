"""`edgegait import`."""

from pathlib import Path

import click

from edgegait.cli import options
from edgegait.cli.wording import counted
from edgegait.gallery import backup
from edgegait.gallery.store import Gallery


@click.command("import")
@click.argument("file", type=click.Path(path_type=Path))
@options.db
def command(file: Path) -> None:
    """Merge a FILE from `export` into the gallery. Whoever was erased, in either, stays erased.

    The passphrase comes from EDGEGAIT_PASSPHRASE, or is asked for.
    """
    with Gallery(options.config().gallery.path) as gallery:
        added, offered = backup.restore(gallery, file, options.passphrase(twice=False))
    rest = "; the rest were here already, or have been erased" if added < offered else ""
    print(f"Added {added} of {counted(offered, 'enrolment')}{rest}.")

"""`edgegait identify`."""

import click

from edgegait.api import Engine, Event
from edgegait.cli import options, progress
from edgegait.cli.process import note, printable
from edgegait.cli.wording import as_json, verdict


@click.command("identify")
@options.paths
@options.db
@options.masks
@options.fps
@click.option("--json", is_flag=True, help="Print each event as a line of JSON.")
def command(paths: tuple[str, ...], masks: bool, json: bool) -> None:
    """Say who walks in each PATH, a video or a folder of images. Nothing is stored about the walkers."""
    config = options.config()
    silent = dict.fromkeys(paths)
    with Engine(config, progress.reading) as engine:
        events = engine.identify(*paths, masks=masks)
        options.gallery_to_read(config).close()  # for its note
        for event in events:
            print(as_json(event) if json else _line(event))
            silent.pop(event.source, None)
    for path in () if json else silent:
        note(f"{path}: no walker was seen")


def _line(event: Event) -> str:
    return f"{printable(event.source)}  frames {event.first_frame}-{event.last_frame}  {verdict(event)}"

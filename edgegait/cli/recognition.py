"""`edgegait enroll` and `identify`."""

import click

from edgegait.api import Engine, Event
from edgegait.cli import options, output
from edgegait.cli.output import as_json, verdict
from edgegait.cli.process import note, printable
from edgegait.gallery.store import Expiry, Tags
from edgegait.names import counted
from edgegait.workers import usable_cores

_camera = click.option("--camera", metavar="NAME", help="The PATHs come from this fixed camera, in order.")


@click.command()
@click.argument("person")
@options.paths
@options.db
@options.masks
@options.fps
@_camera
@options.tags
@options.expires
@options.anyway
def enroll(
    person: str,
    paths: tuple[str, ...],
    masks: bool,
    camera: str | None,
    tags: Tags,
    expires: Expiry,
    anyway: bool,
) -> None:
    """Store the walks in the PATHs, videos or folders of images, as PERSON's.

    The walks are stored together or not at all, and add to any that PERSON has. A walk with someone else
    in view is left out, as is one that is unlike the rest of its PATH. Someone who is enrolled under another
    name is refused.
    """
    with Engine(options.config(), output.reading) as engine:
        enrolled = engine.enroll(
            person, *paths, masks=masks, tags=tags, expires=expires, anyway=anyway, camera=camera
        )
    for remark in enrolled.remarks:
        note(remark)
    print(
        f"Enrolled {counted(enrolled.walks, 'walk')} for {enrolled.person.name}, who now has "
        f"{enrolled.person.walks} (enrolment {enrolled.enrolment})."
    )


@click.command()
@options.paths
@options.db
@options.masks
@options.fps
@_camera
@click.option("--json", is_flag=True, help="Print each event as a line of JSON.")
def identify(paths: tuple[str, ...], masks: bool, camera: str | None, json: bool) -> None:
    """Say who walks in each PATH, a video or a folder of images. Nothing is stored about the walkers."""
    config = options.config()
    silent = dict.fromkeys(paths)
    with Engine(config, output.reading) as engine:
        events = engine.identify(*paths, masks=masks, camera=camera, cores=usable_cores())
        options.gallery_to_read(config).close()  # for its note
        for event in events:
            print(as_json(event) if json else _line(event))
            silent.pop(event.source, None)
    for path in () if json else silent:
        note(f"{path}: no walker was seen")


def _line(event: Event) -> str:
    return f"{printable(event.source)}  frames {event.first_frame}-{event.last_frame}  {verdict(event)}"

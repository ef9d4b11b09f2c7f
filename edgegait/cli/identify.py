"""`edgegait identify`."""

import click

from edgegait.capture.source import open_clip
from edgegait.cli import options, progress
from edgegait.cli.process import note, printable
from edgegait.cli.walks import sightings
from edgegait.cli.wording import as_json, verdict
from edgegait.fleet.messages import Event
from edgegait.match import load_recogniser
from edgegait.match.judge import Judge
from edgegait.node.roster import Roster, new_report


@click.command("identify")
@options.paths
@options.db
@options.masks
@options.fps
@click.option("--json", is_flag=True, help="Print each event as a line of JSON.")
def command(paths: tuple[str, ...], masks: bool, json: bool) -> None:
    """Say who walks in each PATH, a video or a folder of images. Nothing is stored about the walkers."""
    config = options.config()
    clips = [open_clip(path, config.camera.fps) for path in paths]
    recogniser = load_recogniser(config.match)
    with options.gallery_to_read(config) as gallery:
        lineup = Roster(gallery, recogniser).lineup()

    with progress.reading(clips) as frames:
        for clip in clips:
            judge, silent = Judge(recogniser, config.match), True
            for sighting in sightings(frames(clip), config, masks=masks):
                decision = judge.consider(sighting, lineup.index)
                event = decision and lineup.event(new_report(decision, node=config.node.id, source=clip.name))
                if event:
                    print(as_json(event) if json else _line(event))
                    silent = False
            if silent and not json:
                note(f"{clip.name}: no walker was seen")


def _line(event: Event) -> str:
    return f"{printable(event.source)}  frames {event.first_frame}-{event.last_frame}  {verdict(event)}"

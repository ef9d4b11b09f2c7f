"""`edgegait inspect`."""

from collections import defaultdict
from pathlib import Path

import click

from edgegait.capture.source import open_clip
from edgegait.cli import options, output, progress
from edgegait.cli.process import printable
from edgegait.cli.wording import counted
from edgegait.evaluate.inspection import inspect, nearest_warp
from edgegait.evaluate.pages.inspection import inspection_page
from edgegait.gait.finder import WalkFinder
from edgegait.gait.normalise import to_walk
from edgegait.match import load_default, load_recogniser
from edgegait.match.judge import Judge
from edgegait.node.roster import Roster


@click.command("inspect")
@click.argument("path")
@click.option("--out", type=Path, metavar="FILE", default="inspect.html", show_default=True, help="The page.")
@options.db
@options.masks
@options.fps
def command(path: str, out: Path, masks: bool) -> None:
    """Write one HTML page that shows what each stage makes of PATH, a video or a folder of images.

    The page shows the people in the recording, so only its owner may read it.
    """
    config = options.config()
    output.check_writable(out, ".html")
    clip = open_clip(path, config.camera.fps)
    recogniser = load_recogniser(config.match)
    default = load_default(config.match)
    enrolled = defaultdict(list)  # by name, since a person whom two nodes enrolled has two ids
    with options.gallery_to_read(config) as gallery:
        names = gallery.names()
        for person, template in gallery.templates(
            default.key, lambda stored: default.template(to_walk(stored))
        ):
            enrolled[names.get(person)].append(template)
        lineup = Roster(gallery, recogniser).lineup()

    finder = WalkFinder(config.vision, config.gait, masks=masks)
    with progress.reading([clip]) as frames:
        found = inspect(frames(clip), finder, Judge(recogniser, config.match), lineup.index)
    page = inspection_page(
        found,
        clip.name,
        config,
        recogniser.threshold,
        lineup.names,
        lambda walk, person: nearest_warp(default.template(walk), enrolled[names.get(person)]),
    )
    output.write(out, page)
    print(f"Wrote {printable(str(out))}, with {counted(len(found.walks) + len(found.further), 'walk')}.")

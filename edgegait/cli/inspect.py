"""`edgegait inspect`."""

from pathlib import Path

import click

from edgegait.capture.source import open_clip
from edgegait.cli import options, output, progress
from edgegait.cli.process import printable
from edgegait.cli.wording import counted
from edgegait.evaluate.inspection import inspect, warping
from edgegait.evaluate.pages.inspection import inspection_page
from edgegait.gait.finder import WalkFinder
from edgegait.gallery.index import GalleryIndex
from edgegait.match import load_default, load_recogniser
from edgegait.match.decision import Judge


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
    finder = WalkFinder(config.vision, config.gait, masks=masks)
    with options.gallery_to_read(config) as gallery:
        lineup = GalleryIndex(gallery, recogniser).lineup()
        with progress.reading([clip]) as frames:
            found = inspect(frames(clip), finder, Judge(recogniser, config.match), lineup.index)
        warp = warping(gallery, load_default(config.match), lineup.names)
        page = inspection_page(found, clip.name, config, recogniser.threshold, lineup.names, warp)
    output.write(out, page)
    print(f"Wrote {printable(str(out))}, with {counted(len(found.walks) + len(found.further), 'walk')}.")

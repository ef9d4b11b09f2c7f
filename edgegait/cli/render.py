"""`edgegait render`."""

from pathlib import Path

import click

from edgegait.capture.source import open_clip
from edgegait.cli import options, output, progress
from edgegait.cli.process import printable
from edgegait.cli.walks import usable_walks
from edgegait.cli.wording import counted
from edgegait.errors import EdgegaitError
from edgegait.evaluate.turning import as_mp4, turned

MAX_AZIMUTH_DEG = 65  # nearer to frontal, a flat walker is a sliver


@click.command("render")
@click.argument("path")
@click.option("--out", type=Path, metavar="FILE.mp4", required=True, help="The video.")
@click.option("--replace", is_flag=True, help="Write over FILE.mp4 if it exists.")
@click.option(
    "--azimuth",
    type=click.FloatRange(-MAX_AZIMUTH_DEG, MAX_AZIMUTH_DEG),
    default=0,
    show_default=True,
    metavar="DEGREES",
    help="0 is the side view; above it the walker comes nearer.",
)
@options.masks
@options.fps
def command(path: str, out: Path, replace: bool, azimuth: float, masks: bool) -> None:
    """Draw the longest walk in PATH, a video or a folder of images, as if seen from another azimuth.

    The video shows the walker, so only its owner may read it.
    """
    config = options.config()
    output.check_writable(out, ".mp4")
    clip = open_clip(path, config.camera.fps)
    if out.exists() and out.samefile(path):
        raise EdgegaitError(f"{out} is the recording itself: choose another --out")
    if out.exists() and not replace:  # recordings end in .mp4 too
        raise EdgegaitError(f"{out} exists: choose another --out, or give --replace")
    with progress.reading([clip]) as frames:
        walk = max(usable_walks(clip, frames(clip), config, masks=masks), key=lambda each: each.rhythm.steps)
    video, count = as_mp4(turned(walk, clip.frames(), azimuth, masks=masks), walk)
    output.write(out, video)
    print(f"Wrote {printable(str(out))}, with {counted(count, 'frame')}.")

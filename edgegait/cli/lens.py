"""`edgegait lens`."""

import math
from statistics import geometric_mean

import click
from msgspec.structs import replace

from edgegait.capture.source import open_clip
from edgegait.cli import options, progress
from edgegait.cli.walks import usable_walks
from edgegait.cli.wording import counted
from edgegait.errors import EdgegaitError
from edgegait.gait.view.lens import TELLING_DEG, TELLING_STEPS, Lens, calibrated_optics, is_telling
from edgegait.gait.view.optics import Optics

AZIMUTHS_DEG = (20, 70)  # outside these the azimuth hardly depends on the lens


@click.command("lens")
@options.paths
@click.option(
    "--azimuth",
    type=click.FloatRange(*AZIMUTHS_DEG),
    metavar="DEGREES",
    help="How far the path is from a side view, if it was measured on the floor.",
)
@options.masks
@options.fps
def command(paths: tuple[str, ...], azimuth: float | None, masks: bool) -> None:
    """Find the field of view of the camera that took each PATH, from walks that come nearer or go away."""
    config = options.config()
    clips = [open_clip(path, config.camera.fps) for path in paths]
    lens, focals, count = Lens(replace(config.gait, fov_deg=None)), [], 0
    with progress.reading(clips) as frames:
        walks = (walk for clip in clips for walk in usable_walks(clip, frames(clip), config, masks=masks))
        for walk in filter(is_telling, walks):
            count += 1
            if azimuth is None:
                lens.learn(walk)
            else:
                focals.append(calibrated_optics(walk, azimuth).focal)
    if not count:
        raise EdgegaitError(
            f"no walk shows the lens: it takes {TELLING_STEPS:.0f} steps in a straight line, "
            f"at least {TELLING_DEG:.0f} degrees from a side view"
        )
    optics = Optics(geometric_mean(focals)) if focals else lens.optics
    within = "" if focals else f", the focal length is known to about {100 * math.expm1(optics.doubt):.0f}%"
    print(f"# From {counted(count, 'walk')}{within}.\n[gait]\nfov_deg = {optics.fov_deg:.1f}")

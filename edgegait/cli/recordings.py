"""`edgegait segment`, `render`, `lens` and `inspect`: what the stages make of a recording."""

import math
from collections.abc import Iterable, Iterator
from pathlib import Path
from statistics import geometric_mean

import click
import cv2
import numpy as np

from edgegait.capture.frame import Clip, Frame
from edgegait.capture.source import open_clip
from edgegait.cli import options, output
from edgegait.cli.process import printable
from edgegait.config.load import Config
from edgegait.errors import EdgegaitError
from edgegait.evaluate.inspection import inspect, warping
from edgegait.evaluate.turning import as_mp4, turned
from edgegait.gait.camera.lens import (
    FOCAL_SHAPE,
    TELLING_DEG,
    TELLING_STEPS,
    calibrated_optics,
    focal_vote,
    is_telling,
    with_learned_focal,
)
from edgegait.gait.view.optics import Optics
from edgegait.gait.walk import Walk
from edgegait.gallery.index import GalleryIndex
from edgegait.match import default_of, load_recogniser
from edgegait.names import counted
from edgegait.pipeline.pipeline import Pipeline
from edgegait.vision.watcher import Watcher

MASK_NAMES = "[0-9]" * 6 + ".png"
MAX_AZIMUTH_DEG = 65  # nearer to frontal, a flat walker is a sliver
AZIMUTHS_DEG = (20, 70)  # outside these the azimuth hardly depends on the lens


@click.command()
@click.argument("path")
@click.option("--out", type=Path, metavar="DIR", required=True, help="Where to write; made if need be.")
@click.option("--replace", is_flag=True, help="First delete the masks that DIR holds from an earlier run.")
@options.fps
def segment(path: str, out: Path, replace: bool) -> None:
    """Write the foreground of each frame of PATH to DIR/000000.png and so on, white on black."""
    config = options.config()
    clip = open_clip(path, config.camera)
    watcher, written = Watcher(config.vision), 0
    try:
        out.mkdir(parents=True, exist_ok=True)
        if out.samefile(path):
            raise EdgegaitError(f"{out} holds the frames themselves: choose another --out")
        for old in list(out.glob(MASK_NAMES)):
            # Left there, the tail of a longer recording would pass for part of this one.
            if not replace:
                raise EdgegaitError(f"{out} holds masks already: choose another --out, or give --replace")
            old.unlink()
        with output.reading([clip]) as frames:
            for frame in frames(clip):
                watcher.feed(frame)
                png = cv2.imencode(".png", watcher.foreground())[1]
                (out / f"{frame.index:06d}.png").write_bytes(png.tobytes())
                written += 1
    except OSError as error:
        raise EdgegaitError(f"cannot write to {out}: {error.strerror}") from None
    print(f"Wrote {counted(written, 'mask')} to {printable(str(out))}.")


@click.command()
@click.argument("path")
@click.option("--out", type=Path, metavar="FILE.mp4", required=True, help="The video.")
@options.replace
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
def render(path: str, out: Path, replace: bool, azimuth: float, masks: bool) -> None:
    """Draw the longest walk in PATH, a video or a folder of images, as if seen from another azimuth.

    The video shows the walker, so only its owner may read it.
    """
    config = options.config()
    clip = open_clip(path, config.camera)
    if out.exists() and out.samefile(path):
        raise EdgegaitError(f"{out} is the recording itself: choose another --out")
    output.check_writable(out, ".mp4", replace=replace)
    with output.reading([clip]) as frames:
        walk = max(_usable_walks(clip, frames(clip), config, masks=masks), key=lambda each: each.rhythm.steps)
    video, count = as_mp4(turned(walk, clip.frames(), azimuth, masks=masks), walk)
    output.write(out, video)
    print(f"Wrote {printable(str(out))}, with {counted(count, 'frame')}.")


@click.command()
@options.paths
@click.option(
    "--azimuth",
    type=click.FloatRange(*AZIMUTHS_DEG),
    metavar="DEGREES",
    help="How far the path is from a side view, if it was measured on the floor.",
)
@options.masks
@options.fps
def lens(paths: tuple[str, ...], azimuth: float | None, masks: bool) -> None:
    """Find the field of view of the camera that took each PATH, from walks that come nearer or go away."""
    config = options.config()
    clips = [open_clip(path, config.camera) for path in paths]
    votes, focals, count = np.zeros(FOCAL_SHAPE), [], 0
    with output.reading(clips) as frames:
        walks = (walk for clip in clips for walk in _usable_walks(clip, frames(clip), config, masks=masks))
        for walk in filter(is_telling, walks):
            count += 1
            if azimuth is None:
                votes += focal_vote(walk)
            else:
                focals.append(calibrated_optics(walk, azimuth).focal)
    if not count:
        raise EdgegaitError(
            f"no walk shows the lens: it takes {TELLING_STEPS:.0f} steps in a straight line, "
            f"at least {TELLING_DEG:.0f} degrees from a side view"
        )
    optics = Optics(geometric_mean(focals)) if focals else with_learned_focal(Optics(), votes)
    within = "" if focals else f", the focal length is known to about {100 * math.expm1(optics.doubt):.0f}%"
    print(f"# From {counted(count, 'walk')}{within}.\n[gait]\nfov_deg = {optics.fov_deg:.1f}")


@click.command("inspect")
@click.argument("path")
@click.option("--out", type=Path, metavar="FILE", default="inspect.html", show_default=True, help="The page.")
@options.replace
@options.db
@options.masks
@options.fps
def inspect_(path: str, out: Path, replace: bool, masks: bool) -> None:
    """Write one HTML page that shows what each stage makes of PATH, a video or a folder of images.

    The page shows the people in the recording, so only its owner may read it.
    """
    from edgegait.evaluate.pages.inspection import inspection_page  # matplotlib takes seconds to load

    config = options.config()
    output.check_writable(out, ".html", replace=replace)
    clip = open_clip(path, config.camera)
    recogniser = load_recogniser(config.match)
    pipeline = Pipeline(config, clip.name, masks=masks)
    with options.gallery_to_read(config) as gallery:
        snapshot = GalleryIndex(gallery, recogniser).refresh()
        with output.reading([clip]) as frames:
            found = inspect(frames(clip), pipeline, snapshot)
        warp = warping(gallery, default_of(recogniser, config.match), snapshot.names)
        page = inspection_page(found, clip.name, config, recogniser.threshold, snapshot.names, warp)
    output.write(out, page)
    print(f"Wrote {printable(str(out))}, with {counted(len(found.walks) + len(found.further), 'walk')}.")


def _usable_walks(clip: Clip, frames: Iterable[Frame], config: Config, *, masks: bool) -> Iterator[Walk]:
    """Each whole walk in a clip's frames, as it ends. There must be one."""
    found, reason = False, None
    for each in Pipeline(config.with_every_frame(), masks=masks).scan(frames):
        reason = reason or each.reason
        if each.ended and each.walk:
            found = True
            yield each.walk
    if not found:
        cause = reason.advice if reason else "no walker was seen"
        raise EdgegaitError(f"{clip.name} holds no usable walk, as {cause}")

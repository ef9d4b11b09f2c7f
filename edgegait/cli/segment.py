"""`edgegait segment`."""

from pathlib import Path

import click
import cv2

from edgegait.capture.source import open_clip
from edgegait.cli import options, progress
from edgegait.cli.process import printable
from edgegait.cli.wording import counted
from edgegait.errors import EdgegaitError
from edgegait.vision.watcher import Watcher

MASK_NAMES = "[0-9]" * 6 + ".png"


@click.command("segment")
@click.argument("path")
@click.option("--out", type=Path, metavar="DIR", required=True, help="Where to write; made if need be.")
@click.option("--replace", is_flag=True, help="First delete the masks that DIR holds from an earlier run.")
@options.fps
def command(path: str, out: Path, replace: bool) -> None:
    """Write the foreground of each frame of PATH to DIR/000000.png and so on, white on black."""
    config = options.config()
    clip = open_clip(path, config.camera.fps)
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
        with progress.reading([clip]) as frames:
            for frame in frames(clip):
                watcher.feed(frame)
                png = cv2.imencode(".png", watcher.foreground())[1]
                (out / f"{frame.index:06d}.png").write_bytes(png.tobytes())
                written += 1
    except OSError as error:
        raise EdgegaitError(f"cannot write to {out}: {error.strerror}") from None
    print(f"Wrote {counted(written, 'mask')} to {printable(str(out))}.")

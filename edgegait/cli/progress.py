"""A progress bar over recordings, for a person who watches."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from edgegait.capture.frame import Clip, Frame
from edgegait.cli.process import printable

REFRESHES_PER_S = 5
NAME_COLUMNS = 32


@contextmanager
def reading(clips: Sequence[Clip]) -> Iterator[Callable[[Clip], Iterator[Frame]]]:
    """Gives a function from each of `clips` to its frames, which moves the bar as they are read."""
    if not sys.stderr.isatty():
        yield lambda clip: clip.frames()
        return

    from rich import progress
    from rich.console import Console

    bar = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(),
        console=Console(stderr=True, soft_wrap=True),
        refresh_per_second=REFRESHES_PER_S,
        transient=True,
        redirect_stdout=sys.stdout.isatty(),  # on a terminal results go above the bar; a pipe keeps its own
    )
    hints = [clip.length_hint or 0 for clip in clips]
    task = bar.add_task("", total=sum(hints) if all(hints) else None)

    def frames(clip: Clip) -> Iterator[Frame]:
        bar.update(task, description=printable(clip.name)[-NAME_COLUMNS:])
        left = clip.length_hint or 0  # each clip fills its own share exactly, however wrong the hint
        for frame in clip.frames():
            yield frame
            if left:
                bar.advance(task)
                left -= 1
        bar.advance(task, left)

    with bar:
        yield frames

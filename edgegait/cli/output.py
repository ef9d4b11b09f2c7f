"""What a command prints and writes: lines of text, a progress bar, and files."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Protocol

import msgspec

from edgegait import files
from edgegait.capture.frame import Clip, Frame, Wanted, always
from edgegait.cli.process import note, printable
from edgegait.errors import EdgegaitError
from edgegait.events import CameraAlert, Event
from edgegait.gallery.people import Person
from edgegait.names import SHORT_ID, counted, with_id

REFRESHES_PER_S = 5
NAME_COLUMNS = 32


class _Frames(Protocol):
    def __call__(self, clip: Clip, wanted: Wanted = always, /) -> Iterator[Frame]: ...


def as_json(value: object) -> str:
    return msgspec.json.encode(value).decode()


def person_line(person: Person) -> str:
    details = [counted(person.walks, "walk")]
    if person.confirmed_walks:
        details[0] += f", {person.confirmed_walks} of them confirmed"
    if person.tags:
        details.append(f"tagged {', '.join(person.tags)}")
    if person.expires:
        details.append(f"{'expired' if person.suspended else 'expires'} {person.expires.astimezone():%F %R}")
    if person.conflicts:
        details.append(f"name in conflict with {', '.join(each[:SHORT_ID] for each in person.conflicts)}")
    if person.held:
        details.append("held")
    return f"{person.unique_name}: {'; '.join(details)}"


def undone_line(before: Person, walks: int) -> str:
    outcome = f"has {before.walks - walks} left" if walks < before.walks else "is no longer enrolled"
    return f"Erased {counted(walks, 'walk')} of {before.unique_name}, who {outcome}."


def note_unsettled(people: Sequence[Person], command: str = "") -> None:
    """Say how to settle whatever waits for the operator. `command` stands before each one that is named."""
    if any(person.conflicts for person in people):
        note(
            f"people with one name are kept apart: `{command}join` them if they are one, "
            f"or else `{command}rename` or `{command}forget` one, by the id in brackets"
        )
    if any(person.held for person in people):
        note(
            "whoever is held is not recognised, since their name may have been erased while their node was "
            f"cut off: `{command}keep` or `{command}forget` them"
        )


def verdict(event: Event | CameraAlert) -> str:
    """What an event says, without where and when."""
    if isinstance(event, CameraAlert):
        detail: str = event.camera
    elif event.result == "match":
        name = with_id(str(event.person), event.namesake) if event.namesake else event.person
        detail = f"{name} ({event.score or 0:.2f})"
    elif event.reason:
        detail = event.reason.advice
    elif event.candidates:
        detail = f"nearest is {event.candidates[0].person} ({event.candidates[0].score:.2f})"
    else:
        detail = ""
    if isinstance(event, Event) and event.fallback:
        detail += f", by the default method, as {event.fallback.explanation}"
    return printable(f"{event.result:<8}  {detail}".rstrip())


@contextmanager
def reading(clips: Sequence[Clip]) -> Iterator[_Frames]:
    """Gives a function from each of `clips` to its frames, which moves the bar as they are read."""
    if not sys.stderr.isatty():
        yield lambda clip, wanted=always: clip.frames(wanted)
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

    def frames(clip: Clip, wanted: Wanted = always) -> Iterator[Frame]:
        bar.update(task, description=printable(clip.name)[-NAME_COLUMNS:])
        shown, share = 0, clip.length_hint or 0  # each clip fills its own exactly, however wrong the hint
        for frame in clip.frames(wanted):
            yield frame
            bar.advance(task, min(frame.index + 1, share) - shown)
            shown = min(frame.index + 1, share)
        bar.advance(task, share - shown)

    with bar:
        yield frames


def check_writable(path: Path, ending: str, *, replace: bool) -> None:
    """Call before the work. The ending is fixed so that a slip cannot overwrite a recording or a gallery."""
    if path.suffix.lower() != ending:
        raise EdgegaitError(f"cannot write {path}: its name must end in {ending}")
    if path.is_dir() or not path.parent.is_dir() or not os.access(path.parent, os.W_OK):
        raise EdgegaitError(f"cannot write {path}: it must be a file in a folder that exists and is writable")
    if path.exists() and not replace:
        raise EdgegaitError(f"{path} exists: choose another name, or give --replace")


def write(path: Path, content: str | bytes) -> None:
    """Whole or not at all, and for its owner's eyes only, whatever the mode of the file that it replaces."""
    try:
        with files.replacing(path) as file:
            file.write(content.encode(errors="backslashreplace") if isinstance(content, str) else content)
    except OSError as error:
        raise EdgegaitError(f"cannot write {path}: {error.strerror}") from None

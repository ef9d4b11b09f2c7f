"""Results as lines of text."""

import msgspec

from edgegait.cli.process import printable
from edgegait.events import CameraAlert, Event
from edgegait.gallery.store import Person


def as_json(value: object) -> str:
    return msgspec.json.encode(value).decode()


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def person_line(person: Person) -> str:
    details = [counted(person.walks, "walk")]
    if person.tags:
        details.append(f"tagged {', '.join(person.tags)}")
    if person.expires:
        details.append(f"{'expired' if person.suspended else 'expires'} {person.expires.astimezone():%F %R}")
    return f"{person.name}: {'; '.join(details)}"


def verdict(event: Event | CameraAlert) -> str:
    """What an event says, without where and when."""
    if isinstance(event, CameraAlert):
        detail: str = event.camera
    elif event.result == "match":
        detail = f"{event.person} ({event.score or 0:.2f})"
    elif event.reason:
        detail = event.reason.advice
    elif event.candidates:
        detail = f"nearest is {event.candidates[0].person} ({event.candidates[0].score:.2f})"
    else:
        detail = ""
    if isinstance(event, Event) and event.fallback:
        detail += f", by the default method, as {event.fallback.explanation}"
    return printable(f"{event.result:<8}  {detail}".rstrip())

"""Plain words on how a camera hangs, from one walk and from a node's status."""

from typing import Literal, NamedTuple

from edgegait.events import Reason
from edgegait.mqtt.protocol import Status, Verdict

GOOD_HEIGHT = 80  # pixels of the working resolution; silhouettes are compared at 64 rows
MAX_HEIGHT_SHARE = 0.85  # of the picture, above which a head or a foot is soon cut off
GOOD_STEPS = 4
MAX_AZIMUTH_DEG = 60
MAX_TILT_DEG = 30
MIN_FPS = 5

Tone = Literal["ok", "warn", "bad", "plain"]

_TITLES = {
    Reason.NOT_A_WALKER: "Not a person",
    Reason.NO_STEADY_WALK: "No steady walk",
    Reason.UNDECIDED: "Still on the move",
    Reason.TOO_SMALL: "Too small",
    Reason.TOO_SHORT: "Too short",
    Reason.CUT_OFF: "Cut off",
    Reason.SEVERAL_PEOPLE: "Several people",
    Reason.LEGS_HIDDEN: "Legs hidden",
    Reason.TOO_STEEP: "Too steep",
    Reason.TOO_FEW_FRAMES: "Too few frames",
    Reason.NOT_UPRIGHT: "Not upright",
}


class Judged(NamedTuple):
    tone: Tone
    title: str
    advice: list[str]


class Check(NamedTuple):
    name: str
    value: str
    tone: Tone
    advice: str | None = None


def judge(walk: Verdict, picture_height: int, scale: int) -> Judged:
    if walk.reason is Reason.NOT_A_WALKER:
        return Judged("plain", _TITLES[walk.reason], ["if it keeps moving there, draw a mask over it"])
    advice = [walk.reason.placing_advice] if walk.reason else []
    if small := height_advice(walk.height_px, scale):
        advice = [small] if walk.reason is Reason.TOO_SMALL else [*advice, small]
    if walk.reason:
        return Judged("bad", _TITLES[walk.reason], advice)
    if walk.height_px > MAX_HEIGHT_SHARE * picture_height:
        advice.append("walkers nearly fill the picture: move the camera back")
    if walk.steps is not None and walk.steps < GOOD_STEPS:
        advice.append(
            f"only {walk.steps} steps are in view; {GOOD_STEPS} or more is good: show more of the path"
        )
    if abs(walk.azimuth_deg or 0) > MAX_AZIMUTH_DEG:
        advice.append("the path runs along the line of sight: a walk is known best from the side")
    title = f"Recognised {walk.person}" if walk.person else "Usable walk, not recognised"
    return Judged("warn" if advice else "ok", title, advice)


def height_advice(height_px: int, scale: int) -> str | None:
    if height_px >= GOOD_HEIGHT * scale:
        return None
    more = ", or raise vision.max_pixels" if scale > 1 else ""
    return f"walkers are {height_px} pixels tall; {GOOD_HEIGHT * scale} is good: move closer or zoom in{more}"


def checks(status: Status, scale: int) -> list[Check]:
    """What the node has made of its latest visits."""
    found = []
    if placed := status.placement:
        usable = f"{round(placed.usable * placed.visits)} of {placed.visits}"
        found.append(Check("Usable visits", usable, "bad" if status.advice else "ok", status.advice))
        found.append(_check("Height", f"{placed.height_px} px", height_advice(placed.height_px, scale)))
    if status.learned and (tilt := status.learned.tilt_deg) is not None:
        steep = f"too steep: up to {MAX_TILT_DEG}° is good, so hang it lower or aim further off"
        angle = f"{abs(tilt):.0f}° {'up' if tilt < 0 else 'down'}"
        found.append(_check("Tilt", angle, steep if tilt > MAX_TILT_DEG else None))
    if status.fps:
        slow = Reason.TOO_FEW_FRAMES.advice if status.fps < MIN_FPS else None
        found.append(_check("Frames a second", f"{status.fps:.0f}", slow))
    return found


def _check(name: str, value: str, advice: str | None) -> Check:
    return Check(name, value, "warn" if advice else "ok", advice)

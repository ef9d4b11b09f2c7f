"""Frames in, tracks out: the whole of the vision stage for one camera."""

import cv2
import numpy as np

from edgegait.capture.frame import Frame
from edgegait.config.stages import VisionSettings
from edgegait.types import U8, Polygon
from edgegait.vision.background import Background
from edgegait.vision.blobs import Blob, Figure, Labeller, assemble
from edgegait.vision.box import Box
from edgegait.vision.census import Census
from edgegait.vision.planes import Planes, to_planes, working_size
from edgegait.vision.refiner import Refiner
from edgegait.vision.tracker import Track, Tracker

MAX_GAP_S = 2.0  # after a longer gap between frames, nothing known of the scene is trusted
QUIET_S = 1.0  # with no track for this long, the scene is quiet
QUIET_INTERVAL_S = 0.06  # then closer frames are passed over: every other one, at 25 or 30 a second
REFINED_HEIGHT = 20  # pixels
REFINED_WIDTH = 1.5  # in heights; wider than this is no person, even with a shadow
OFF_CENTRE = (0.2, 0.1)  # across and down, in heights; further from its crop, a figure gets another
HOLD_MARGIN = 0.08  # in heights
ROOTED_S = 2.0  # a track that goes nowhere in this time, such as a waving tree, is learned as background
STILL_PATCH_S = 0.7  # when something that appeared in place, and does not stir, joins the background
STILL_TRAVELLER_S = 10.0  # the same for something that came and stopped
STILL_PERSON_S = 300.0  # and for a person; what never stirs in this time is a coat on a hook


class Watcher:
    """Finds and follows what moves. With `masks`, the frames are silhouettes already."""

    def __init__(self, settings: VisionSettings, masks: bool = False) -> None:
        self._settings = settings
        self._masks = masks
        self._refiner = None if masks or settings.refiner == "none" else Refiner(settings.refiner)
        self._scene: _Scene | None = None

    @property
    def size(self) -> tuple[int, int]:
        """(width, height) of the working resolution."""
        return (self._scene.view.width, self._scene.view.height) if self._scene else (0, 0)

    @property
    def tracks(self) -> list[Track]:
        """Those alive after the last frame, oldest first."""
        return self._scene.tracker.tracks if self._scene else []

    @property
    def pictures(self) -> tuple[U8, U8] | None:
        """The luma of the last frame and of its background; None where the frames are silhouettes."""
        return self._scene.pictures if self._scene else None

    def feed(self, frame: Frame) -> list[Track]:
        """The tracks that are alive after this frame. One that is no longer among them has ended."""
        scene = self._scene
        if scene and not self._masks and scene.can_skip(frame):
            return []
        image = _binary(frame.image) if self._masks else frame.image
        planes = to_planes(image, self._settings.max_pixels, frame.chroma)
        if not scene or scene.kind != _kind(frame) or not 0 < frame.time_s - scene.time_s < MAX_GAP_S:
            scene = self._scene = _Scene(frame, planes, self._settings, self._masks, self._refiner)
            if not self._masks:
                return []
        if planes.luma.size:
            scene.advance(frame, planes)
        return self.tracks

    def reset(self) -> None:
        """Forget the scene and its tracks."""
        self._scene = None

    def foreground(self) -> U8:
        """The last frame's foreground as 0 and 255, at the size of that frame."""
        assert self._scene, "no frame has been fed"
        height, width = self._scene.kind[0][:2]
        factor = working_size(width, height, self._settings.max_pixels)[0]
        full = np.zeros((height, width), np.uint8)
        if self._scene.mask.size:
            grown = cv2.resize(self._scene.mask * np.uint8(255), None, fx=factor, fy=factor)
            full[: grown.shape[0], : grown.shape[1]][grown > 127] = 255
        return full


def _kind(frame: Frame) -> tuple[tuple[int, ...], bool]:
    return frame.image.shape, frame.chroma is None


def _binary(image: U8) -> U8:
    """A silhouette as 0 and 255, whether saved with a codec's noise, or as a label such as 1 or red."""
    grey = image if image.ndim == 2 else cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)
    most = grey.max()
    label = most < 128 and np.count_nonzero(grey == most) == np.count_nonzero(grey)
    return np.asarray(cv2.threshold(grey, 0 if label else 127, 255, cv2.THRESH_BINARY)[1])


def watched_area(polygons: tuple[Polygon, ...], view: Box) -> U8:
    mask = np.ones((view.height, view.width), np.uint8)
    for polygon in polygons:
        cv2.fillPoly(mask, [(np.array(polygon) * (view.width, view.height)).round().astype(np.int32)], (0,))
    return mask


class _Scene:
    """What is known of one unbroken run of frames."""

    def __init__(
        self, frame: Frame, planes: Planes, settings: VisionSettings, masks: bool, refiner: Refiner | None
    ) -> None:
        self.kind = _kind(frame)
        self.time_s = self._busy_s = frame.time_s
        self.mask = np.zeros_like(planes.luma)
        self.view = Box(0, 0, *self.mask.shape[::-1])
        self._labeller = Labeller(self.mask.size)
        self.tracker = Tracker(self._labeller, self.view)
        self._census = Census()
        self._background = None if masks else Background(planes, settings.min_contrast)
        self._refiner, self._max_refined = refiner, settings.max_refined
        self._previous = planes.luma
        self._watched = (
            watched_area(settings.ignore, self.view) if settings.ignore and self.mask.size else None
        )

    @property
    def pictures(self) -> tuple[U8, U8] | None:
        return (self._previous, self._background.picture) if self._background else None

    def can_skip(self, frame: Frame) -> bool:
        """Nobody gets far into an empty view between two looks."""
        quiet = self.time_s - self._busy_s > QUIET_S
        return quiet and 0 < frame.time_s - self.time_s < QUIET_INTERVAL_S and self.kind == _kind(frame)

    def advance(self, frame: Frame, planes: Planes) -> None:
        self.tracker.predict(frame.time_s, frame.time_s - self.time_s)
        if self._background:
            blobs = self._subtract(self._background, planes, frame.time_s)
        else:
            np.right_shift(planes.luma, 7, out=self.mask)
            blobs = self._blobs()
        if blobs or self.tracker.tracks:
            if self._refiner and self._background:
                figures = self._refine(self._refiner, self._background, planes, blobs)
            else:
                figures = self._figures(blobs)
            self.tracker.update(figures, frame.index, frame.time_s)
        if self.tracker.tracks:
            self._busy_s = frame.time_s
        self.time_s, self._previous = frame.time_s, planes.luma
        self._census.update(
            self.tracker.tracks, frame.time_s, (self.view.width, self.view.height), self.pictures
        )

    def _blobs(self, pictures: tuple[U8, U8, U8] | None = None) -> list[Blob]:
        if self._watched is not None:
            self.mask &= self._watched
        return self._labeller.find(self.mask, pictures)

    def _subtract(self, background: Background, planes: Planes, time_s: float) -> list[Blob]:
        held, still = [], []
        for track in self.tracker.tracks:
            margin = 2 + int(HOLD_MARGIN * track.box.height)
            patience_s = (
                STILL_PERSON_S if track.people else STILL_TRAVELLER_S if track.travelled else STILL_PATCH_S
            )
            young = track.seen_s == self.time_s and time_s - track.born_s < ROOTED_S
            if time_s - track.stirred_s > patience_s:
                still.append(track.box.padded(2, 2))
            elif track.people or track.travelled or young:
                held.append(track.expected.padded(margin, margin))
        some = background.subtract(planes, self._previous, time_s - self.time_s, held, self.mask)
        for box in still:
            background.absorb(planes, box)
        if not some:
            return []

        blobs = []
        for blob in self._blobs((planes.luma, self._previous, background.picture)):
            if blob.ghost:
                ghost = self._labeller.paint([blob], blob.box)
                background.absorb(planes, blob.box, ghost)
                self.mask[blob.box.pixels] &= 1 - ghost
            else:
                blobs.append(blob)
        return blobs

    def _figures(self, blobs: list[Blob]) -> list[Figure]:
        return assemble(blobs, [track.expected for track in self.tracker.tracks if track.settled])

    def _refine(
        self, refiner: Refiner, background: Background, planes: Planes, blobs: list[Blob]
    ) -> list[Figure]:
        """The figures, once the mask is redrawn where the tallest tracks are expected.

        One more crop goes to a newcomer, or to someone who is not where they were expected.
        """
        boxes = [track.expected for track in self.tracker.tracks if _may_be_person(track.expected)]
        boxes = sorted(boxes, key=lambda box: -box.height)[: self._max_refined]
        drawn = [refiner.refine(planes, background, box) for box in boxes]
        figures = self._figures(self._redraw(drawn) if drawn else blobs)
        missed = self._missed(figures[: self._max_refined], boxes)
        if missed is None:
            return figures
        others = [each for box, each in zip(boxes, drawn, strict=True) if not box.shared(missed)]
        return self._figures(self._redraw([*others, refiner.refine(planes, background, missed)]))

    def _redraw(self, drawn: list[tuple[Box, U8]]) -> list[Blob]:
        for window, _ in drawn:
            self.mask[window.pixels] = 0
        for window, mask in drawn:
            self.mask[window.pixels] |= mask
        return self._blobs()

    def _missed(self, figures: list[Figure], refined: list[Box]) -> Box | None:
        """The largest upright body in full view that no crop was centred on."""
        for figure in figures:
            box = figure.box
            if box.height < REFINED_HEIGHT or any(_centred_on(box, crop) for crop in refined):
                continue
            # Without its lowest quarter, where a shadow on the floor would widen it.
            columns = np.flatnonzero(self._labeller.paint(figure.blobs, box)[: box.height * 3 // 4].any(0))
            body = Box(box.left + int(columns[0]), box.top, box.left + int(columns[-1]) + 1, box.bottom)
            if body.width < body.height and body.left > 0 and body.right < self.view.right:
                return body
        return None


def _may_be_person(box: Box) -> bool:
    return box.height >= max(REFINED_HEIGHT, box.width / REFINED_WIDTH)


def _centred_on(box: Box, crop: Box) -> bool:
    """Whether a crop around one box shows the other at about the place and size that the refiner knows."""
    across = abs(box.left + box.right - crop.left - crop.right) / 2
    down = max(abs(box.top - crop.top), abs(box.bottom - crop.bottom))
    return across < OFF_CENTRE[0] * crop.height and down < OFF_CENTRE[1] * crop.height

"""What a node does by itself about namesakes, enrolments made while it was cut off, and surplus walks."""

import logging
import time

from edgegait.gallery.database import Retry
from edgegait.gallery.holding import Unshared
from edgegait.gallery.index import SLICE_S, GalleryIndex
from edgegait.gallery.namesakes import Namesakes
from edgegait.gallery.store import Gallery
from edgegait.gallery.thinning import thin
from edgegait.match import default_of
from edgegait.match.default import DefaultRecogniser
from edgegait.mqtt.link import Connection
from edgegait.mqtt.sync import GallerySync
from edgegait.node.rollout import Rollout
from edgegait.pipeline.alerts import Cooldowns

log = logging.getLogger(__name__)

REMIND_S = 86_400.0


class PeopleReview:
    """Belongs to the storage thread."""

    def __init__(
        self, gallery: Gallery, index: GalleryIndex, rollout: Rollout, sync: GallerySync | None
    ) -> None:
        self._gallery = gallery
        self._index = index
        self._sync = sync
        self._rollout = rollout
        self._namesakes = Namesakes(gallery, self._recogniser)
        self._unshared = Unshared(gallery)
        self._joining, self._thinning = Retry(), Retry()
        self._reminded = Cooldowns()

    def work(self, connection: Connection | None = None) -> None:
        sync = self._sync
        caught_up = sync is None or sync.state in ("synced", "full")
        if sync is not None:
            self._unshared.update(connection, sync.listed if caught_up else ())
        if not caught_up and connection is not None:  # more walks or an erasure may be on their way
            return
        if self._index.latest.census.conflicts:
            joins = self._namesakes.joins
            self._joining.attempt(lambda: self._namesakes.join_agreeing(SLICE_S))
            if self._namesakes.joins != joins:
                self._index.refresh()  # so that the status shows no conflict that has gone
        if overfull := self._index.latest.overfull:  # nodes that were apart have each added some
            self._thinning.attempt(lambda: self._thin(overfull[0]))
        _, conflicts, held = self._index.latest.census
        if (conflicts or held) and self._reminded.admit((conflicts, held), REMIND_S, time.monotonic()):
            log.warning("people with a name in conflict: %d; held: %d. `people` shows them", conflicts, held)

    def _recogniser(self) -> DefaultRecogniser:
        return default_of(self._index.recogniser, self._rollout.config.match)

    def _thin(self, id_: str) -> None:
        for person in self._gallery.people(id_):
            thin(self._gallery, person, self._recogniser())

"""What a node sees to by itself: namesakes, held enrolments, surplus walks and stale rules."""

import logging
import time
from collections.abc import Sequence

from edgegait.config.alerts import BY_ID, STALE_RULE, Rule, digest_of
from edgegait.gallery.database import Retry
from edgegait.gallery.holding import Unshared
from edgegait.gallery.index import SLICE_S, GalleryIndex, Snapshot
from edgegait.gallery.namesakes import Namesakes
from edgegait.gallery.store import Gallery
from edgegait.gallery.thinning import thin
from edgegait.match import default_of
from edgegait.match.default import DefaultRecogniser
from edgegait.mqtt.link import Connection
from edgegait.mqtt.sync import GallerySync
from edgegait.names import folded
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
        self._checked: tuple[object, object] = None, None  # the rules and the snapshot
        self.stale_rules: tuple[int, ...] = ()  # by number, since a rule is often called after a person

    def work(self, connection: Connection | None = None) -> None:
        sync = self._sync
        caught_up = sync is None or sync.state in ("synced", "full")
        if sync is not None:
            self._unshared.update(connection, sync.listed if caught_up else (), alone=sync.is_alone)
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
        self._check_rules(self._rollout.config.alerts.rules, self._index.latest)

    def _check_rules(self, rules: Sequence[Rule], snapshot: Snapshot) -> None:
        if self._checked[0] is rules and self._checked[1] is snapshot:
            return
        absent = self._absent({person for rule in rules for person in rule.people}, snapshot)
        stale = tuple(number for number, rule in enumerate(rules, 1) if absent.intersection(rule.people))
        for number in sorted(set(stale).difference(self.stale_rules)):
            log.warning("alert rule %d %s", number, STALE_RULE)
        self._checked, self.stale_rules = (rules, snapshot), stale

    def _absent(self, listed: set[str], snapshot: Snapshot) -> set[str]:
        """Those that pick nobody. An id that was never here may be meant for another gallery."""
        ids = {each for each in listed if each.startswith(BY_ID) and digest_of(each) == each}
        absent = {each for each in ids if self._gallery.was_erased(each.removeprefix(BY_ID))}
        if names := listed - ids:
            shared = {folded(snapshot.names[each]) for each in snapshot.namesakes if each in snapshot.names}
            present = {digest_of(each) for each in snapshot.names.values() if folded(each) not in shared}
            absent |= {each for each in names if digest_of(each) not in present}
        return absent

    def _recogniser(self) -> DefaultRecogniser:
        return default_of(self._index.recogniser, self._rollout.config.match)

    def _thin(self, id_: str) -> None:
        for person in self._gallery.people(id_):
            thin(self._gallery, person, self._recogniser())

"""One enrolment in front of the camera: which walks count, and why the others do not."""

import time

from edgegait.events import Reason
from edgegait.gait.walk import Sighting, Walk
from edgegait.gallery.index import Snapshot, sample_of
from edgegait.gallery.store import Sample
from edgegait.match.agreement import agreeing
from edgegait.match.recogniser import Recogniser
from edgegait.mqtt.protocol import Progress

MAX_DISAGREEING = 8  # kept, because the first walkers may turn out to be the passers-by
BEGAN_EARLY = "began_early", "the walk began before the request: walk again"
DISAGREES = "disagrees", "the walk does not look like the others: the same person must walk again, alone"
SOMEONE_ELSE = "someone_else", "the walk looks like someone else's: walk again to confirm it"


class LiveEnrolment:
    """Collects walks in memory until enough of them look like one person. It stores nothing."""

    def __init__(
        self,
        recogniser: Recogniser,
        name: str,
        *,
        wanted: int,
        timeout_s: float,
        camera: str,
        after_frame: int,
    ) -> None:
        self.name = name
        self.samples: list[Sample] = []  # those that agree
        self._recogniser = recogniser  # kept through a change of method, so that the walks compare
        self._wanted = wanted
        self._deadline_s = time.monotonic() + timeout_s
        self._camera = camera
        self._after_frame = after_frame
        self._seen: list[Sample] = []
        self._problem: tuple[str, str] | None = None

    @property
    def complete(self) -> bool:
        return len(self.samples) >= self._wanted

    @property
    def remaining_s(self) -> float:
        return max(self._deadline_s - time.monotonic(), 0.0)

    def progress(self) -> Progress:
        problem, advice = self._problem or (None, None)
        return Progress(
            self.name, len(self.samples), self._wanted, round(self.remaining_s, 1), problem, advice
        )

    def offer(self, sighting: Sighting, snapshot: Snapshot) -> None:
        """Consider a walk that has ended."""
        if sighting.first_frame <= self._after_frame:
            self._problem = BEGAN_EARLY
        elif sighting.walk is None or not sighting.alone:
            reason = sighting.reason or Reason.SEVERAL_PEOPLE
            self._problem = reason.value, reason.advice
        elif self._wanted == 1:
            self._take_one(sighting.walk, snapshot)
        else:
            before = len(self.samples)
            self._add(sample_of(sighting.walk, self._recogniser, self._camera))
            self._problem = None if len(self.samples) > before else DISAGREES

    def _take_one(self, walk: Walk, snapshot: Snapshot) -> None:
        """It has no others to agree with, so it needs a second where the gallery speaks against it."""
        sample = sample_of(walk, self._recogniser, self._camera)
        best = snapshot.index.rank(snapshot.recogniser.template(walk))[:1]
        named = [
            snapshot.names.get(each.person) for each in best if each.score >= snapshot.recogniser.threshold
        ]
        if named == [self.name] or not (named or self.name in snapshot.names.values()):
            self.samples = [sample]
            return
        self._add(sample)
        if len(self.samples) < 2:
            self.samples, self._problem = [], SOMEONE_ELSE

    def _add(self, sample: Sample) -> None:
        self._seen.append(sample)
        chosen = agreeing(self._recogniser, [each.template for each in self._seen])
        self.samples = [self._seen[position] for position in sorted(chosen)]
        others = [position for position in range(len(self._seen)) if position not in chosen]
        if len(others) > MAX_DISAGREEING:
            del self._seen[others[0]]

"""Runs the requests that reach a node, each transaction once."""

import logging
import time
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass

import msgspec

from edgegait.errors import EdgegaitError, EnrolmentError, GalleryError, SourceError
from edgegait.gait.walk import Sighting
from edgegait.gallery.index import GalleryIndex
from edgegait.gallery.ledger import Ledger, Outcome
from edgegait.gallery.store import Gallery
from edgegait.match import load_default
from edgegait.mqtt.protocol import Enrolled, Erased, Response, Roll
from edgegait.mqtt.requests import (
    Cancel,
    Enroll,
    Forget,
    Layers,
    People,
    Relabel,
    Rename,
    Request,
    Snapshot,
    Undo,
)
from edgegait.names import clean_name
from edgegait.node import still
from edgegait.node.frames import Enrolling, FrameLoop, WantStill
from edgegait.node.inbox import Inbox, Job
from edgegait.node.publisher import Publisher
from edgegait.node.rollout import Rollout
from edgegait.pipeline.enrolment import LiveEnrolment

log = logging.getLogger(__name__)

SNAPSHOT_TIMEOUT_S = 5.0
MAX_WAITING_SNAPSHOTS = 8
ORPHANED = "the person was forgotten or renamed"


@dataclass(frozen=True, slots=True)
class _Running:
    job: Job
    request: Enroll
    enrolment: LiveEnrolment
    adds_to: str | None  # the id of the person who had the name when it began

    def is_orphaned(self, names: Mapping[str, str]) -> bool:
        return self.adds_to is not None and names.get(self.adds_to) != self.enrolment.name


class Commands:
    """Belongs to the storage thread. It logs no names, because a log cannot forget them."""

    def __init__(
        self,
        gallery: Gallery,
        index: GalleryIndex,
        rollout: Rollout,
        inbox: Inbox,
        frames: FrameLoop,
        publisher: Publisher,
    ) -> None:
        self._gallery = gallery
        self._index = index
        self._rollout = rollout
        self._inbox = inbox
        self._frames = frames
        self._publisher = publisher
        self._ledger = Ledger(gallery.database)
        self._running: _Running | None = None  # set only by `_set_running`
        self._snapshots: deque[tuple[Job, float]] = deque()  # each with its deadline

    def work(self) -> None:
        """Take what the inbox holds for it, and see to the deadlines."""
        for _ in range(len(self._inbox.refusals)):
            self._publisher.refuse(*self._inbox.refusals.popleft())
        for _ in range(len(self._inbox.jobs)):
            self._handle(self._inbox.jobs.popleft())
        while self._inbox.walks:
            self._offer(self._inbox.walks.popleft())
        self._send_snapshots()
        self._check_enrolment()

    def _handle(self, job: Job) -> None:
        try:
            if isinstance(job.request, People | Layers | Snapshot):
                self._look_up(job)
            elif job.key is not None and (outcome := self._ledger.outcome(job.key)) is not None:
                self._reply(job, self._repeat(job, job.key, outcome), repeat=True)
            else:
                self._run(job)
        except EdgegaitError as error:
            self._reply(job, Response("error", error=str(error)))

    def _offer(self, sighting: Sighting) -> None:
        """Show a walk that has ended to the enrolment, if one is running."""
        if (running := self._running) is None:
            return
        try:
            running.enrolment.offer(sighting, self._index.latest)
            if running.enrolment.complete:
                self._gallery.with_repair(lambda: self._store(running))
            else:
                self._reply(running.job, Response("progress", running.enrolment.progress()))
        except EdgegaitError as error:
            self.abort(str(error))

    def _check_enrolment(self) -> None:
        if (running := self._running) is None:
            return
        if not running.enrolment.remaining_s:
            progress = running.enrolment.progress()
            advice = f"; {progress.advice}" if progress.advice else ""
            self.abort(f"the time ran out with {progress.walks} of {progress.wanted} walks{advice}")
        elif running.is_orphaned(self._index.refresh().names):
            self.abort(ORPHANED)

    def abort(self, cause: str) -> None:
        """End the running enrolment, if there is one, and store nothing."""
        if (running := self._running) is not None:
            self._set_running(None)
            self._fail(running.job, f"nothing was enrolled: {cause}")

    def _set_running(self, running: _Running | None) -> None:
        """The pipeline hears of it before the reply goes out, so before any walk that follows the reply."""
        self._running = running
        self._frames.send(Enrolling(running is not None))

    def _look_up(self, job: Job) -> None:
        """These change nothing, so a repeat just gets a fresh answer, and no reply is remembered."""
        if isinstance(job.request, People):
            self._reply(job, Response("ok", Roll(self._gallery.people())))
        elif isinstance(job.request, Layers):
            self._reply(job, Response("ok", self._rollout.good))
        else:
            still.check_allowed(self._rollout.config.privacy)
            if len(self._snapshots) == MAX_WAITING_SNAPSHOTS:
                raise SourceError("too many snapshots are waiting for a frame")
            self._snapshots.append((job, time.monotonic() + SNAPSHOT_TIMEOUT_S))
            self._frames.send(WantStill())

    def _send_snapshots(self) -> None:
        if self._inbox.stills:
            drawn = still.draw(self._inbox.stills.popleft(), self._rollout.config)
            while self._snapshots:
                self._reply(self._snapshots.popleft()[0], Response("ok", drawn))
        while self._snapshots and time.monotonic() > self._snapshots[0][1]:
            self._reply(self._snapshots.popleft()[0], Response("error", error="the camera gives no frames"))

    def _run(self, job: Job) -> None:
        if job.key is not None:
            self._ledger.begin(job.key, job.fields)
        try:
            if isinstance(job.request, Enroll):
                self._begin(job, job.request)
            else:
                self._succeed(job, self._change(job.request))
        except EdgegaitError as error:
            self._fail(job, str(error))

    def _change(self, request: Request) -> object:
        """Returns the reply's data."""
        match request:
            case Cancel():
                if self._running is None:
                    raise EnrolmentError("no enrolment is running")
                self.abort("it was cancelled")
            case Forget(person=name):
                if self._running is not None and self._running.enrolment.name == clean_name(name):
                    self.abort(ORPHANED)
                return Erased(self._gallery.forget(name, missing_ok=request.missing_ok).walks)
            case Undo(person=name, enrolment=enrolment):
                return Erased(self._gallery.undo(name, enrolment).walks)
            case Rename(person=name, to=to):
                self._gallery.relabel(name, to=to)
            case Relabel(person=name, tags=tags, expires=expires):
                self._gallery.relabel(name, tags=tags, expires=expires)
        return {}

    def _begin(self, job: Job, request: Enroll) -> None:
        name = clean_name(request.person)
        if self._running is not None:
            raise EnrolmentError("another enrolment is running: wait for it, or cancel it")
        self._gallery.check_enrolment(name, request.tags, request.expires)
        config = self._rollout.config
        enrolment = LiveEnrolment(
            # The other methods' thresholds are so strict that one person's walks seldom agree.
            self._index.recogniser if config.match.methods == ("default",) else load_default(config.match),
            name,
            wanted=request.walks or config.enroll.walks,
            timeout_s=request.timeout_s or config.enroll.timeout_s,
            camera=config.node.id,
            after_frame=job.frame,
        )
        known = (person for person, label in self._gallery.names().items() if label == name)
        self._set_running(_Running(job, request, enrolment, next(known, None)))
        self._reply(job, Response("progress", enrolment.progress()))

    def _store(self, running: _Running) -> None:
        # One transaction, so that an erasure by another process cannot fall between the two writes.
        with self._gallery.database.writing():
            if running.is_orphaned(self._gallery.names()):
                raise EnrolmentError(ORPHANED)
            request, samples = running.request, running.enrolment.samples
            person = self._gallery.enrol(request.person, samples, tags=request.tags, expires=request.expires)
            added = person.enrolments[-1]
            data = Enrolled(person.name, added.id, added.walks, person.walks)
            self._record(running.job, Outcome(True, msgspec.json.encode(data)))
        self._set_running(None)
        self._confirm(running.job, data)

    def _repeat(self, job: Job, key: bytes, outcome: Outcome) -> Response:
        if (
            self._running is not None
            and self._running.job.fields == job.fields
            and self._running.job.key == key
        ):
            return Response("progress", self._running.enrolment.progress())
        same = self._ledger.began_with(key, job.fields)
        if same is None and isinstance(job.request, Forget):
            same = not self._gallery.people(job.request.person)  # what it asks for holds, or does not
        if not same:
            how = "before an erasure, which cleared its fields" if same is None else "with other fields"
            return Response(
                "error", error=f"this transaction was used {how}, so nothing was run: use a new one"
            )
        if outcome.succeeded:
            return Response("ok", outcome.data and msgspec.Raw(outcome.data))
        how = "was interrupted" if outcome.succeeded is None else "failed"
        return Response("error", error=f"this transaction {how} earlier: use a new one to try again")

    def _succeed(self, job: Job, data: object) -> None:
        self._record(job, Outcome(True, msgspec.json.encode(data)))
        self._confirm(job, data)

    def _confirm(self, job: Job, data: object) -> None:
        try:
            self._index.refresh()  # so that each event after the `ok` reflects the change
        except GalleryError as error:
            log.warning("%s", error)
        log.info("%s is done", job.command)
        self._reply(job, Response("ok", data))

    def _fail(self, job: Job, error: str) -> None:
        self._record(job, Outcome(False, None))
        self._reply(job, Response("error", error=error))

    def _record(self, job: Job, outcome: Outcome) -> None:
        try:
            if job.key is not None:
                self._ledger.end(job.key, outcome)
        except GalleryError as error:  # the reply must still tell what happened
            log.warning("a transaction's outcome was not remembered: %s", error)

    def _reply(self, job: Job, response: Response, *, repeat: bool = False) -> None:
        self._publisher.reply(
            job.command, msgspec.structs.replace(response, transaction=job.request.transaction, repeat=repeat)
        )

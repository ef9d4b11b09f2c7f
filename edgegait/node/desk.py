"""Runs the requests that reach a node, each transaction once."""

import logging
from collections.abc import Callable
from dataclasses import dataclass

import msgspec

from edgegait.errors import EdgegaitError, EnrolmentError, GalleryError
from edgegait.fleet.messages import Enrolled, Erased, Response
from edgegait.fleet.requests import Cancel, Enroll, Forget, People, Request, Undo
from edgegait.gait.walk import Sighting
from edgegait.gallery.ledger import Ledger, Outcome
from edgegait.gallery.names import clean_name
from edgegait.node.enrolment import LiveEnrolment
from edgegait.node.roster import Roster
from edgegait.node.settings import EnrollSettings

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Job:
    """A request as it arrived."""

    command: str
    request: Request
    frame: int  # the index of the latest frame at that moment

    @property
    def key(self) -> bytes | None:
        """What makes a second arrival a repeat."""
        transaction = self.request.transaction
        return None if transaction is None else msgspec.json.encode([self.command, transaction])


@dataclass(frozen=True, slots=True)
class _Running:
    job: Job
    enrolment: LiveEnrolment
    adds_to: str | None  # the id of the person who had the name when it began


class Desk:
    """Belongs to the gallery's thread. It logs no names, because a log cannot forget them."""

    def __init__(
        self, roster: Roster, settings: EnrollSettings, camera: str, respond: Callable[[str, Response], None]
    ) -> None:
        self._roster = roster
        self._gallery = roster.gallery
        self._ledger = Ledger(roster.gallery.database)
        self._settings = settings
        self._camera = camera
        self._respond = respond
        self._running: _Running | None = None

    @property
    def enrolling(self) -> bool:
        return self._running is not None

    def handle(self, job: Job) -> None:
        try:
            if isinstance(job.request, People):  # it changes nothing, so a repeat just gets a fresh answer
                self._reply(job, Response("ok", {"people": self._gallery.people()}))
            elif job.key is not None and (outcome := self._ledger.outcome(job.key)) is not None:
                self._reply(job, self._repeat(job, outcome), repeat=True)
            else:
                if job.key is not None:
                    self._ledger.begin(job.key, msgspec.json.encode(job.request))
                self._run(job)
        except EdgegaitError as error:
            self._fail(job, str(error))

    def offer(self, sighting: Sighting) -> None:
        """Show a walk that has ended to the enrolment, if one is running."""
        if (running := self._running) is None:
            return
        try:
            running.enrolment.offer(sighting)
            if running.enrolment.complete:
                self._store(running)
            else:
                self._reply(running.job, Response("progress", running.enrolment.progress()))
        except EdgegaitError as error:
            self.abort(str(error))

    def tick(self) -> None:
        if (running := self._running) is None:
            return
        if not running.enrolment.remaining_s:
            progress = running.enrolment.progress()
            advice = f"; {progress.advice}" if progress.advice else ""
            self.abort(f"the time ran out with {progress.walks} of {progress.wanted} walks{advice}")
        elif running.adds_to is not None and running.adds_to not in self._roster.lineup().names:
            self.abort("the person was forgotten")

    def abort(self, cause: str) -> None:
        """End the running enrolment, if there is one, and store nothing."""
        running, self._running = self._running, None
        if running is not None:
            self._fail(running.job, f"nothing was enrolled: {cause}")

    def _run(self, job: Job) -> None:
        match job.request:
            case Enroll() as request:
                self._begin(job, request)
            case Cancel():
                if self._running is None:
                    raise EnrolmentError("no enrolment is running")
                self.abort("it was cancelled")
                self._succeed(job, {})
            case Forget(person=name):
                if self._running is not None and self._running.enrolment.name == clean_name(name):
                    self.abort("the person was forgotten")
                self._succeed(job, Erased(self._gallery.forget(name).walks))
            case Undo(person=name, enrolment=enrolment):
                self._succeed(job, Erased(self._gallery.undo(name, enrolment).walks))

    def _begin(self, job: Job, request: Enroll) -> None:
        name = clean_name(request.person)
        if self._running is not None:
            raise EnrolmentError("another enrolment is running: wait for it, or cancel it")
        enrolment = LiveEnrolment(
            self._roster,
            name,
            wanted=request.walks or self._settings.walks,
            timeout_s=request.timeout_s or self._settings.timeout_s,
            camera=self._camera,
            after_frame=job.frame,
        )
        known = (person for person, label in self._gallery.names().items() if label == name)
        self._running = _Running(job, enrolment, next(known, None))
        self._reply(job, Response("progress", enrolment.progress()))

    def _store(self, running: _Running) -> None:
        # One transaction, so that an erasure by another process cannot fall between the two writes.
        with self._gallery.database.writing():
            if running.adds_to is not None and running.adds_to not in self._gallery.names():
                raise EnrolmentError("the person was forgotten")
            person = self._gallery.enrol(running.enrolment.name, running.enrolment.samples)
            added = person.enrolments[-1]
            data = Enrolled(person.name, added.id, added.walks, person.walks)
            self._record(running.job, Outcome(True, msgspec.json.encode(data)))
        self._running = None
        self._confirm(running.job, data)

    def _repeat(self, job: Job, outcome: Outcome) -> Response:
        if self._running is not None and self._running.job.key == job.key:
            return Response("progress", self._running.enrolment.progress())
        if outcome.succeeded:
            return Response("ok", outcome.data and msgspec.Raw(outcome.data))
        how = "was interrupted" if outcome.succeeded is None else "failed"
        return Response("error", error=f"this transaction {how} earlier: use a new one to try again")

    def _succeed(self, job: Job, data: object) -> None:
        self._record(job, Outcome(True, msgspec.json.encode(data)))
        self._confirm(job, data)

    def _confirm(self, job: Job, data: object) -> None:
        try:
            self._roster.lineup()  # so that each event after the `ok` reflects the change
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
        self._respond(
            job.command, msgspec.structs.replace(response, transaction=job.request.transaction, repeat=repeat)
        )

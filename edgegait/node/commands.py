"""Runs the requests that reach a node, each transaction once."""

import logging
import math
import time
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import msgspec

from edgegait.clock import Moment
from edgegait.errors import ConfigError, EdgegaitError, EnrolmentError, GalleryError, SourceError
from edgegait.events import Reason, Report
from edgegait.gait.walk import Sighting
from edgegait.gallery.index import GalleryIndex
from edgegait.gallery.ledger import Ledger, Outcome
from edgegait.gallery.store import Gallery
from edgegait.match import default_of
from edgegait.mqtt.protocol import Confirmed, Enrolled, Erased, Kept, KnownView, Progress, Response, Roll
from edgegait.mqtt.requests import (
    Aim,
    Cancel,
    Check,
    Confirm,
    Enroll,
    Forget,
    Join,
    Keep,
    Layers,
    People,
    Recent,
    Relabel,
    Rename,
    Request,
    Snapshot,
    Undo,
    Views,
    expiry_of,
)
from edgegait.names import clean_name
from edgegait.node import lookups, sight, still
from edgegait.node.aim import Aiming, with_names
from edgegait.node.frames import Enrolling, FrameLoop, GiveName, PasserBy, TakeBack, WantStill
from edgegait.node.inbox import Inbox, Job
from edgegait.node.publisher import Publisher
from edgegait.node.rollout import Applier, Rollout
from edgegait.pipeline.confirmation import Confirmations
from edgegait.pipeline.enrolment import BEGAN_EARLY, Advice, Enrolment
from edgegait.pipeline.recent import Seen
from edgegait.pipeline.reporter import Update

log = logging.getLogger(__name__)

SNAPSHOT_TIMEOUT_S = 5.0
MAX_WAITING_SNAPSHOTS = MAX_WAITING_CHECKS = 8
HOLD_S = 600.0  # for which the walks of an enrolment that ran out of time wait in memory
NOBODY_PASSED = "no walker was seen: check the camera in the node's status, and walk across its view"
ORPHANED = "the person was forgotten or renamed"
SOMEONE_ELSE = Advice("someone_else", "the walk looks like someone else's")
_REASONS = [each.value for each in Reason]


@dataclass(slots=True)
class _Running:
    job: Job
    request: Enroll
    enrolment: Enrolment
    adds_to: str | None  # the id of the person who had the name when it began
    deadline_s: float
    advice: Advice | None = None  # after the latest walk
    # By serial: the unknown walkers whom the alert rules have not seen, as each may be this person.
    unalerted: dict[int, Report] = field(default_factory=dict)
    visits: dict[int, str | None] = field(default_factory=dict)  # by the serials of their walks

    @property
    def counted_visits(self) -> set[str]:
        return {visit for serial in self.enrolment.serials if (visit := self.visits.get(serial))}

    def is_orphaned(self, names: Mapping[str, str]) -> bool:
        return self.adds_to is not None and names.get(self.adds_to) != self.enrolment.name

    def progress(self, fault: Reason | None) -> Progress:
        """Until a walk counts, the camera's `fault` is the advice: a spoilt walk may blame the walker."""
        enrolment, remaining_s = self.enrolment, round(max(self.deadline_s - time.monotonic(), 0.0), 1)
        problem, advice = self.advice or (None, None)
        if fault and not enrolment.serials and problem in (None, *_REASONS):
            problem, advice = fault.value, fault.advice
        return Progress(
            enrolment.name, len(enrolment.serials), enrolment.wanted, remaining_s, problem, advice
        )


class Commands:
    """Belongs to the storage thread. It logs no names, because a log cannot forget them."""

    def __init__(
        self,
        gallery: Gallery,
        index: GalleryIndex,
        rollout: Rollout,
        applier: Applier,
        inbox: Inbox,
        frames: FrameLoop,
        publisher: Publisher,
    ) -> None:
        self._gallery = gallery
        self._index = index
        self._rollout = rollout
        self._applier = applier
        self._inbox = inbox
        self._frames = frames
        self._publisher = publisher
        self._ledger = Ledger(gallery.database)
        self._confirmations = Confirmations(gallery, rollout.config.privacy.recent_minutes)
        self._running: _Running | None = None  # set only by `_set_running`
        self._held: dict[str, _Running] = {}  # by name: those that ran out of time
        self._snapshots: deque[tuple[Job, float]] = deque()  # each with its deadline
        # Look-ups that take long, each with its steps and the data that they leave for its reply.
        self._checks: deque[tuple[Job, Iterator[None], object]] = deque()
        self._aiming: tuple[Job, float] | None = None  # with its deadline

    def work(self) -> None:
        """Take what the inbox holds for it, and see to the deadlines."""
        for _ in range(len(self._inbox.refusals)):
            self._publisher.refuse(*self._inbox.refusals.popleft())
        for _ in range(len(self._inbox.jobs)):
            self._handle(self._inbox.jobs.popleft())
        while self._inbox.walks:
            self._offer(self._inbox.walks.popleft())
        self._send_snapshots()
        if self._aiming is not None:
            self._send_aimed(*self._aiming)
        self._advance_check()
        self._check_enrolment()

    def hold_recent(self) -> None:
        """Take in the latest walks, and drop those whose time is over."""
        events, walks = self._inbox.recent_events, self._inbox.recent_walks
        items: list[Report | Seen] = [events.popleft() for _ in range(len(events))]
        items += [walks.popleft() for _ in range(len(walks))]
        self._confirmations.hold(items, Moment.now())

    def _handle(self, job: Job) -> None:
        try:
            if isinstance(job.request, People | Layers | Snapshot | Check | Aim | Recent | Views):
                self._look_up(job)
            elif job.key is not None and (outcome := self._ledger.outcome(job.key)) is not None:
                self._reply(job, self._repeat(job, job.key, outcome), repeat=True)
            else:
                self._run(job)
        except EdgegaitError as error:
            self._reply(job, Response("error", error=str(error)))

    def _offer(self, update: Update) -> None:
        """Show a walk that has ended to the enrolment, if one is running."""
        if (running := self._running) is None:
            return
        sighting, enrolment, camera = update.sighting, running.enrolment, self._rollout.config.node.id
        try:
            if sighting.first_frame <= running.job.frame:
                running.advice = BEGAN_EARLY
            else:
                if update.report is not None and update.report.result == "unknown" and sighting.alone:
                    running.unalerted[sighting.serial] = update.report
                running.visits[sighting.serial] = update.visit
                running.advice = enrolment.add_pass(sighting, camera, self._gallery, self._index.latest)
            if len(enrolment.serials) > 1:  # of two walks that disagree, either may be the passer-by's
                self._alert_passers_by(running)
            if enrolment.complete:
                self._gallery.with_repair(lambda: self._store(running, sighting))
            else:
                self._reply(running.job, Response("progress", running.progress(self._frames.state.fault)))
        except EdgegaitError as error:
            self.abort(str(error))
        if running.advice and running.advice.problem == SOMEONE_ELSE.problem:
            running.advice = SOMEONE_ELSE  # a later reply must not repeat a name that is forgotten by then

    def _alert_passers_by(self, running: _Running) -> None:
        for serial in sorted(running.unalerted.keys() & running.enrolment.passers_by):
            self._frames.send(PasserBy(running.unalerted.pop(serial)))

    def _check_enrolment(self) -> None:
        now_s, running = time.monotonic(), self._running
        self._held = {
            name: held
            for name, held in self._held.items()
            if now_s < held.deadline_s + HOLD_S and not held.is_orphaned(self._index.latest.names)
        }
        if running is None:
            return
        if now_s >= running.deadline_s:
            progress = running.progress(self._frames.state.fault)
            causes = [f"the time ran out with {progress.walks} of {progress.wanted} walks"]
            if progress.problem and progress.advice:
                causes.append(progress.advice)
            elif not progress.walks:
                causes.append(NOBODY_PASSED)
            if progress.walks:
                self._held[progress.person] = running
                causes.append(f"ask again within {HOLD_S / 60:.0f} minutes to go on from there")
            self.abort("; ".join(causes))
        elif running.is_orphaned(self._index.refresh().names):
            self.abort(ORPHANED)

    def abort(self, cause: str) -> None:
        """End the running enrolment, if there is one, and store nothing."""
        if (running := self._running) is not None:
            self._set_running(None)
            self._fail(running.job, f"nothing was enrolled: {cause}")

    def _set_running(self, running: _Running | None) -> None:
        """The pipeline hears of it before the reply goes out, so before any walk that follows the reply."""
        if self._running is not None:
            self._alert_passers_by(self._running)
        self._running = running
        self._frames.send(Enrolling(running.deadline_s if running else -math.inf))

    def _look_up(self, job: Job) -> None:
        """These change nothing, so a repeat just gets a fresh answer, and no reply is remembered."""
        if isinstance(job.request, People):
            self._reply(job, Response("ok", Roll(self._gallery.people(), self._gallery.forgotten_ids())))
        elif isinstance(job.request, Layers):
            self._reply(job, Response("ok", self._rollout.good))
        elif isinstance(job.request, Check):
            self._queue_check(
                job, self._rollout.check(job.request.layer, job.request.config, self._applier), {}
            )
        elif isinstance(job.request, Views):
            person, views = self._gallery.person(job.request.person), list[KnownView]()
            self._queue_check(job, lookups.count_views(self._gallery, person, views), views)
        elif isinstance(job.request, Recent):
            self.hold_recent()
            recent, snapshot = self._confirmations.recent, self._index.latest
            enrolling = self._running.counted_visits if self._running else ()
            visits = lookups.recent_visits(recent, self._gallery, snapshot, Moment.now(), enrolling)
            self._reply(job, Response("ok", visits))
        elif isinstance(job.request, Aim):
            self._end_aiming()
            self._aiming = job, time.monotonic() + job.request.seconds
            self._frames.send(Aiming(self._aiming[1]))
        else:
            if refusal := still.refusal(self._rollout.config.privacy):
                raise ConfigError(refusal)
            if len(self._snapshots) == MAX_WAITING_SNAPSHOTS:
                raise SourceError("too many snapshots are waiting for a frame")
            self._snapshots.append((job, time.monotonic() + SNAPSHOT_TIMEOUT_S))
            self._frames.send(WantStill())

    def _queue_check(self, job: Job, steps: Iterator[None], data: object) -> None:
        if len(self._checks) == MAX_WAITING_CHECKS:
            raise ConfigError("too many checks are waiting")
        self._checks.append((job, steps, data))

    def _advance_check(self) -> None:
        if not self._checks:
            return
        self._inbox.wake()
        job, steps, data = self._checks[0]
        try:
            if not sight.advance(steps):
                return
            response = Response("ok", data)
        except Exception as error:  # no pushed value may end the node
            cause = str(error) if isinstance(error, EdgegaitError) else f"it raised {type(error).__name__}"
            response = Response("error", error=cause)
        self._checks.popleft()
        self._reply(job, response)

    def _send_snapshots(self) -> None:
        if self._inbox.stills:
            seen = self._inbox.stills.popleft()
            while self._snapshots:
                job, _ = self._snapshots.popleft()
                plain = isinstance(job.request, Snapshot) and job.request.plain
                self._reply(job, Response("ok", still.draw(seen, self._rollout.config, plain=plain)))
        while self._snapshots and time.monotonic() > self._snapshots[0][1]:
            self._reply(self._snapshots.popleft()[0], Response("error", error="the camera gives no frames"))

    def _send_aimed(self, job: Job, deadline_s: float) -> None:
        """A slow link drops these, and keeps its room for alerts."""
        while self._inbox.aimed:
            aimed = with_names(self._inbox.aimed.popleft(), self._index.latest.names)
            aimed = msgspec.structs.replace(aimed, snapshots=not still.refusal(self._rollout.config.privacy))
            response = Response("progress", aimed, transaction=job.request.transaction)
            self._publisher.reply_if_room(job.command, response)
        if time.monotonic() > deadline_s:
            self._end_aiming()
            self._inbox.aimed.clear()

    def _end_aiming(self) -> None:
        if self._aiming is not None:
            self._reply(self._aiming[0], Response("ok", {}))
            self._aiming = None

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
                if self._running is None and not self._held:
                    raise EnrolmentError("no enrolment is running")
                self._held.clear()
                self.abort("it was cancelled")
            case Confirm():
                return self._gallery.with_repair(lambda: self._answer(request))
            case Forget(person=name):
                self.hold_recent()
                self._confirmations.recent.clear()  # even if the name is not enrolled: a passer may ask
                if self._running is not None and self._running.enrolment.name == clean_name(name):
                    self.abort(ORPHANED)
                held = self._held.pop(clean_name(name), None) is not None
                missing_ok, everyone = request.missing_ok or held, request.all is True
                return Erased(self._gallery.forget(name, missing_ok=missing_ok, everyone=everyone).walks)
            case Undo(person=name, enrolment=enrolment):
                undone = self._gallery.undo(name, enrolment)
                return Erased(undone.walks, (undone.id,) if undone.confirmed else ())
            case Rename(person=name, to=to, enrolment=str(enrolment)):
                self._gallery.split(name, enrolment, to)
            case Rename(person=name, to=to):
                self._gallery.relabel(name, to=to)
            case Relabel(person=name, tags=tags, expires=expires):
                self._gallery.relabel(name, tags=tags, expires=expiry_of(expires))
            case Join(person=name, other=other):
                self._gallery.join(name, other)
            case Keep(person=who):
                return Kept(len(self._gallery.keep(who)))
        return {}

    def _answer(self, request: Confirm) -> Confirmed | Erased:
        self.hold_recent()
        confirmations = self._confirmations
        event, person, by = request.event or "", request.person, request.by
        if request.undo and by:
            undone = tuple(confirmations.made_by(event, by))
            return Erased(confirmations.undo(event, by), undone)
        snapshot, now = self._index.refresh(), Moment.now()
        recogniser = default_of(snapshot.recogniser, self._rollout.config.match)
        if person is None:
            done = confirmations.wrong(event, snapshot, recogniser, now)
            self._frames.send(TakeBack(done.visit, done.person.id))
        elif request.within_s:
            done = confirmations.confirm_arrival(request.within_s, person, snapshot, recogniser, now, by=by)
        else:
            done = confirmations.confirm(
                event, person, snapshot, recogniser, now, anyway=request.anyway, by=by
            )
        who, wrong = done.person, person is None
        return Confirmed(
            done.event,
            done.visit,
            who.name,
            done.enrolment,
            done.walks,
            who.walks,
            done.erased,
            who.id,
            wrong,
        )

    def _begin(self, job: Job, request: Enroll) -> None:
        config, anyway = self._rollout.config, request.anyway is True
        recogniser = default_of(self._index.recogniser, config.match)
        enrolment = Enrolment(
            request.person, recogniser, wanted=request.walks or config.enroll.walks, anyway=anyway
        )
        if self._running is not None:
            raise EnrolmentError("another enrolment is running: wait for it, or cancel it")
        enrolment.check(self._gallery, request.tags, expiry_of(request.expires))
        names = self._gallery.names()
        held = self._held.pop(enrolment.name, None)
        if held is not None and held.enrolment.wanted == enrolment.wanted and not held.is_orphaned(names):
            enrolment = held.enrolment
            enrolment.anyway = anyway
        adds_to = next((person for person, name in names.items() if name == enrolment.name), None)
        deadline_s = time.monotonic() + (request.timeout_s or config.enroll.timeout_s)
        self._set_running(running := _Running(job, request, enrolment, adds_to, deadline_s))
        running.visits |= held.visits if held else {}
        self._reply(job, Response("progress", running.progress(self._frames.state.fault)))

    def _store(self, running: _Running, latest: Sighting) -> None:
        def undo(id_: str) -> str:
            return f'undo this with the request `undo` and "enrolment": "{id_}"'

        request, snapshot = running.request, self._index.refresh()
        # One transaction, so that an erasure by another process cannot fall between the two writes.
        with self._gallery.database.writing():
            if running.is_orphaned(self._gallery.names()):
                raise EnrolmentError(ORPHANED)
            done = running.enrolment.store(
                self._gallery, snapshot, undo, request.tags, expiry_of(request.expires)
            )
            data = Enrolled(done.person.name, done.enrolment, done.walks, done.person.walks, done.remarks)
            self._record(running.job, Outcome(True, msgspec.json.encode(data)))
        self.hold_recent()
        self._confirmations.recent.note_enrolled(running.counted_visits)
        self._refresh()  # the pipeline keeps no name that its snapshot lacks
        if latest.stay is not None and latest.serial in running.enrolment.serials:
            self._frames.send(GiveName(latest.stay, done.person.id))
        self._set_running(None)
        self._reply_ok(running.job, data)

    def _repeat(self, job: Job, key: bytes, outcome: Outcome) -> Response:
        if (
            self._running is not None
            and self._running.job.fields == job.fields
            and self._running.job.key == key
        ):
            return Response("progress", self._running.progress(self._frames.state.fault))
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
        self._reply_ok(job, data)

    def _refresh(self) -> None:
        try:
            self._index.refresh()
        except GalleryError as error:  # the change is made, so its reply must still say so
            log.warning("%s", error)

    def _reply_ok(self, job: Job, data: object) -> None:
        self._refresh()  # so that each event after the `ok` reflects the change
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

"""The enrolments that were begun in the console, followed walk by walk. They are in memory only."""

import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from edgegait.admin.client import Client
from edgegait.admin.fleet import data_of
from edgegait.console.context import Console
from edgegait.console.replies import later, node_of
from edgegait.errors import EdgegaitError, EnrolmentError
from edgegait.gallery.people import Person
from edgegait.mqtt import requests
from edgegait.mqtt.link import Message
from edgegait.mqtt.protocol import Enrolled, Progress, Topics
from edgegait.names import new_id

KEEP_S = 600.0  # after its end, for as long as a node holds the walks of one that ran out of time
SHOWN_WALKS = 20
LAST_REPLY_S = 3.0  # for which one may still come once the node's status says that it is not enrolling
LOST = "the node has ended it with no reply, as after a restart: see under People whether it was stored"


@dataclass
class Run:
    """One enrolment. Its thread writes it, and pages read it."""

    node: str
    request: requests.Enroll
    id: str = field(default_factory=new_id)
    progress: Progress | None = None  # before the node's first reply
    deadline_s: float = 0.0  # by the wall clock
    walks: list[tuple[int, Progress]] = field(default_factory=list)  # numbered, newest first
    done: Enrolled | None = None
    error: str | None = None
    listed: bool = False  # a page has found what it stored in a gallery
    answered: threading.Event = field(default_factory=threading.Event)

    @property
    def is_running(self) -> bool:
        return self.done is None and self.error is None

    @property
    def channel(self) -> str:
        return f"enrol/{self.id}"


class Enrolments:
    def __init__(self, console: Console) -> None:
        self._console = console
        self.runs: dict[str, Run] = {}  # by id
        console.live.listen("node/+/status", self._on_status)

    def running(self) -> list[Run]:
        return [each for each in list(self.runs.values()) if each.is_running]

    def start(self, node: str, request: requests.Enroll) -> Run:
        """Returns once the node is ready for walks, and raises if it refuses."""
        run = Run(node, request)
        threading.Thread(target=self._follow, args=(run,), name="enrolment", daemon=True).start()
        run.answered.wait()
        if run.error is not None and run.progress is None:
            raise EnrolmentError(run.error)
        return run

    def cancel(self, run: Run) -> None:
        if run.is_running:
            with self._console.fleet() as fleet:
                fleet.result(run.node, requests.Cancel(), object)

    def drop(self, person: Person) -> None:
        """They are forgotten. They may have been renamed since their enrolment."""
        enrolments = {each.id for each in person.enrolments}
        for run in list(self.runs.values()):
            if run.request.person == person.name or (run.done and run.done.enrolment in enrolments):
                self.runs.pop(run.id, None)

    def close(self) -> None:
        """As Ctrl-C does in `fleet enroll`: with nobody to see who walks, nothing is stored."""
        if running := self.running():
            # The console's own connection has been closed by now.
            with (
                suppress(EdgegaitError),
                Client(mqtt := self._console.config.mqtt, [f"{mqtt.prefix}/sync/+"]) as client,
            ):
                for run in running:
                    client.publish(Topics(mqtt.prefix, run.node)["request/cancel"], b"{}")
                client.flush()

    def _on_status(self, message: Message) -> None:
        def check(run: Run) -> None:
            view = self._console.live.nodes.get(run.node)
            if run.is_running and view and view.status and not view.status.enrolling:
                run.error = LOST
                self._console.updates.send(run.channel)

        for run in self.running():
            if run.node == node_of(message, 1):
                later(LAST_REPLY_S, partial(check, run))

    def _follow(self, run: Run) -> None:
        try:
            with self._console.fleet() as fleet:
                fleet.require_online(run.node)
                for _, response in fleet.ask([run.node], run.request):
                    if response.status == "progress":
                        self._advance(run, data_of(run.node, response, Progress))
                    elif response.status == "error":
                        run.error = response.error
                    else:
                        run.done = data_of(run.node, response, Enrolled)
        except EdgegaitError as error:
            run.error = str(error)
        finally:
            run.answered.set()
            self._console.updates.send(run.channel)
            later(KEEP_S, lambda: self.runs.pop(run.id, None))

    def _advance(self, run: Run, progress: Progress) -> None:
        if run.progress is not None:  # the first reply tells of no walk
            number = run.walks[0][0] + 1 if run.walks else 1
            run.walks = [(number, progress), *run.walks[: SHOWN_WALKS - 1]]
        else:
            self.runs[run.id] = run
        run.progress, run.deadline_s = progress, time.time() + progress.remaining_s
        run.answered.set()
        self._console.updates.send(run.channel)

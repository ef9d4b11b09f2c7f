"""The Review page: say who a recent visitor was, or that a name was wrong."""

import time
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from edgegait.admin import people as galleries
from edgegait.console.context import Console
from edgegait.console.replies import CHANGE_WAIT_S, plain_cause
from edgegait.console.rolls import Rolls
from edgegait.console.web import Page, Request, Response
from edgegait.errors import ANYWAY, NOT_HELD, FleetError
from edgegait.events import ASKING_RATIO, score_at
from edgegait.mqtt import requests
from edgegait.mqtt.protocol import Confirmed, Likely, RecentVisit
from edgegait.names import clean_name, folded

PER_PAGE = 20
OFFERED = 3  # names on a visit's buttons
MAX_STRANGERS = 4096
GONE = "the node no longer holds this visit: its time is over, or the node has restarted or forgotten someone"

page = Page("review", "Review")


class Strangers(OrderedDict[str, None]):
    """The visits that were said to be of nobody enrolled. No node is told, as there is nothing to store."""


class Shown(NamedTuple):
    node: str
    visit: RecentVisit
    time_s: float
    deadline_s: float
    hold_s: float
    stranger: bool

    @property
    def is_named(self) -> bool:
        return self.visit.match is not None and self.visit.match.id not in self.visit.wrong

    @property
    def is_open(self) -> bool:
        return not (self.is_named or self.visit.confirmed or self.stranger)

    @property
    def offered(self) -> list[tuple[Likely, bool]]:
        """Likeliest first, each with whether the walk speaks for them at all."""
        listed = self.visit.candidates
        least = score_at(ASKING_RATIO, max(len(listed), 1))
        return [(it, (it.score or 0) >= least) for it in listed if it.id not in self.visit.wrong][:OFFERED]


@page.service
@contextmanager
def _strangers(_: Console) -> Iterator[Strangers]:
    yield Strangers()


@page.get("/review")
def review(request: Request) -> Response:
    live, rolls, strangers = request.console.live, request.service(Rolls), request.service(Strangers)
    nodes, named = live.nodes, request.query.get("show") == "named"
    if live.problem:
        return request.render("review.html", away=True)
    online = [node for node, view in nodes.items() if view.online]
    found = rolls.recent(online)
    visits = [
        Shown(
            node,
            each,
            reply.heard_s - each.age_s,
            reply.heard_s + each.remaining_s,
            reply.data.hold_s,
            each.visit in strangers,
        )
        for node, reply in found.replies.items()
        for each in reply.data.visits
    ]
    now_s = time.time()
    visits = sorted((it for it in visits if it.deadline_s > now_s), key=lambda it: -it.time_s)
    # A visit stays under its tab once it is answered, so that nothing moves and the answer can be undone.
    listed = [each for each in visits if (each.visit.match is not None) == named]
    return request.render(
        "review.html",
        away=False,
        named=named,
        now_s=now_s,
        open_count=sum(each.is_open and each.visit.match is None for each in visits),
        named_count=sum(each.visit.match is not None for each in visits),
        names=sorted({it.person.unique_name for it in rolls.everyone(wait_s=0).people if it.person.active}),
        online=online,
        offline=sorted(nodes.keys() - found.replies.keys() - found.errors.keys() - {*found.waiting}),
        errors={node: plain_cause(error) for node, error in found.errors.items()},
        waiting=found.waiting,
        holding_none=sorted(node for node, reply in found.replies.items() if not reply.data.hold_s),
        hold_s=max((reply.data.hold_s for reply in found.replies.values()), default=0),
        **request.paged(listed, PER_PAGE),
    )


@page.post("/review/confirm")
def confirm(request: Request) -> Response:
    who = request.form.get("person") or _typed(request, clean_name(request.form["name"]))
    done = _answer(request, requests.Confirm(request.form["event"], who, anyway="anyway" in request.form))
    if done.enrolment is None:
        return request.done(f"{done.person} has this walk already.")
    erased = " An earlier answer that contradicts this was erased." if done.erased else ""
    return request.done(f"Stored as {done.person}.{erased}")


@page.post("/review/wrong")
def wrong(request: Request) -> Response:
    done = _answer(request, requests.Confirm(request.form["event"], wrong=True))
    return request.done(f"Taken back. {request.form['node']} now needs more evidence to name {done.person}.")


@page.post("/review/undo")
def undo(request: Request) -> Response:
    form = request.form
    with request.console.fleet() as fleet:
        list(galleries.undo(fleet, form["person"], form["enrolment"], form["node"]))
    _settle(request)
    return request.done("The walk is erased again.")


@page.post("/review/stranger")
def stranger(request: Request) -> Response:
    strangers, visit = request.service(Strangers), request.form["visit"][:32]
    if "undo" in request.form:
        strangers.pop(visit, None)
    else:
        strangers[visit] = None
        if len(strangers) > MAX_STRANGERS:
            strangers.popitem(last=False)
    request.console.updates.send("review")
    return request.done("Open again." if "undo" in request.form else "Nothing was stored.")


def _typed(request: Request, name: str) -> str:
    """The id of whoever is listed so. Of any other name, the node words the refusal."""
    everyone = request.service(Rolls).everyone([request.form["node"]], CHANGE_WAIT_S).people
    found = [each.person.id for each in everyone if folded(each.person.unique_name) == folded(name)]
    return found[0] if len(found) == 1 else name


def _answer(request: Request, answer: requests.Confirm) -> Confirmed:
    try:
        with request.console.fleet() as fleet:
            _, done = galleries.confirm(fleet, answer, request.form["node"])
    except FleetError as error:
        sure = "choose them under “Someone else”, and tick “I am sure”"
        raise FleetError(str(error).replace(ANYWAY, sure).replace(NOT_HELD, GONE)) from None
    _settle(request)
    return done


def _settle(request: Request) -> None:
    rolls, node = request.service(Rolls), request.form["node"]
    rolls.outdate(node)
    rolls.recent([node], CHANGE_WAIT_S)

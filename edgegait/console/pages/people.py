"""The People page: who is enrolled and where they are known, the changes to them, and the enrolment guide."""

from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import date
from typing import Annotated, Any

import msgspec
from msgspec import UNSET, Meta
from msgspec.structs import replace

from edgegait.admin import layers
from edgegait.admin import people as galleries
from edgegait.admin.fleet import Fleet, sees_config
from edgegait.admin.push import listed
from edgegait.config.node import MAX_WALKS
from edgegait.console.context import Console
from edgegait.console.enrolments import Enrolments, Run
from edgegait.console.history import History
from edgegait.console.replies import CHANGE_WAIT_S, plain_cause
from edgegait.console.rolls import Listed, Rolls
from edgegait.console.web import NotFound, Page, Request, Response
from edgegait.errors import ANYWAY, EnrolmentError, GalleryError
from edgegait.events import WAYS
from edgegait.gallery.people import Person
from edgegait.mqtt import requests
from edgegait.mqtt.protocol import KnownView, Layer
from edgegait.names import clean_name, clean_tags, folded, trimmed

PER_PAGE = 50
SHOWN_CAMERAS = 8  # of those that know nothing of a person
ENROL_S = 300.0  # longer than a node's default, as the person is still being told what to do
OVER = "this enrolment is over, and no longer shown"

_Walks = Annotated[int, Meta(ge=1, le=MAX_WALKS)] | None

page = Page("people", "People")


@page.service
@contextmanager
def _rolls(console: Console) -> Iterator[Rolls]:
    yield Rolls(console)


@page.service
@contextmanager
def _enrolments(console: Console) -> Iterator[Enrolments]:
    with closing(Enrolments(console)) as enrolments:
        yield enrolments


@page.get("/people")
def people(request: Request) -> Response:
    if request.console.live.problem:
        return request.render("people.html", everyone=None)
    everyone, search = request.service(Rolls).everyone(), request.query.get("q", "")
    wanted = folded(search)
    found = [it for it in everyone.people if wanted in folded(it.person.name) or wanted in it.person.tags]
    found.sort(key=lambda each: not (each.person.conflicts or each.person.held))
    return request.render(
        "people.html",
        everyone=everyone,
        unsettled=sum(bool(each.person.conflicts or each.person.held) for each in everyone.people),
        running=request.service(Enrolments).running(),
        search=search,
        **request.paged(found, PER_PAGE),
    )


@page.get("/people/enrol")
def guide(request: Request) -> Response:
    nodes, known = request.console.live.nodes, None
    if "person" in request.query and not request.console.live.problem:
        known = request.service(Rolls).everyone(wait_s=CHANGE_WAIT_S).find(request.query["person"])
    return request.render(
        "enrol.html",
        nodes=sorted(node for node, view in nodes.items() if view.online),
        chosen=request.query.get("node", ""),
        known=known.person if known else None,
        max_walks=MAX_WALKS,
    )


@page.post("/people/enrol")
def enrol(request: Request) -> Response:
    form = request.form
    if form.get("consent") != "yes":
        raise EnrolmentError("nobody is enrolled without their consent")
    try:
        walks = msgspec.convert(form.get("walks") or None, _Walks, strict=False)
    except msgspec.ValidationError:
        raise EnrolmentError(f"the number of walks is from 1 to {MAX_WALKS}") from None
    tags, expires = (
        _tags(form.get("tags", "")) or UNSET,
        requests.when_of(_day(form.get("expires", "")) or UNSET),
    )
    wanted = requests.Enroll(
        clean_name(form["name"]), walks, ENROL_S, tags, expires, "anyway" in form or UNSET
    )
    return _start(request, form["node"], wanted)


@page.get("/people/enrol/{run}")
def walking(request: Request) -> Response:
    run = _run(request)
    person = None
    if run.done and not request.console.live.problem:
        everyone, stored = request.service(Rolls).everyone([run.node]), run.done.enrolment
        mine = (it.person for it in everyone.people if any(e.id == stored for e in it.person.enrolments))
        person = next(mine, None)
        if run.listed and person is None and not everyone.waiting:  # it may have been erased elsewhere
            request.service(Enrolments).runs.pop(run.id, None)
            raise NotFound(OVER)
        run.listed |= person is not None
    return request.render(
        "enrol_walk.html",
        run=run,
        person=person,
        view=request.console.live.nodes.get(run.node),
        anyway=ANYWAY,
        undo_words=f'undo this with the request `undo` and "enrolment": "{run.done and run.done.enrolment}"',
    )


@page.post("/people/enrol/{run}/cancel")
def cancel(request: Request) -> Response:
    request.service(Enrolments).cancel(_run(request))
    return request.done("Cancelled. Nothing was stored.", to="/people")


@page.post("/people/enrol/{run}/again")
def again(request: Request) -> Response:
    run = _run(request)
    return _start(
        request, run.node, replace(run.request, anyway="anyway" in request.form or run.request.anyway)
    )


@page.get("/people/{id}")
def person(request: Request) -> Response:
    if request.console.live.problem:
        return request.render("person.html", everyone=None, found=None)
    rolls = request.service(Rolls)
    everyone = rolls.everyone()
    if (found := everyone.find(request.path["id"])) is None:
        return request.render("person.html", everyone=everyone, found=None)
    views = rolls.views(found)
    reply, error = views.replies.get(found.node), views.errors.get(found.node)
    return request.render(
        "person.html",
        everyone=everyone,
        found=found,
        namesakes=[each.person for id_ in found.person.conflicts if (each := everyone.find(id_))],
        expires=_expiry_day(found.person),
        ways=WAYS,
        present=found.person.id in request.service(History).opted_in(),
        known_error=error and plain_cause(error),
        **_known_at(request, found, reply.data if reply else None),
    )


@page.post("/people/{id}/edit")
def edit(request: Request) -> Response:
    """Only what differs is sent, so that an expiry with a time of day outlasts a change of name."""
    person, form = _person(request).person, request.form
    name, tags, expires = clean_name(form["name"]), _tags(form["tags"]), _day(form["expires"])
    label = (
        UNSET if form["tags"] == ", ".join(person.tags) else tags,
        UNSET if expires == _expiry_day(person) else requests.when_of(expires),
    )
    changes: list[requests.Rename | requests.Relabel] = []
    changes += [requests.Relabel(person.id, *label)] if label != (UNSET, UNSET) else []
    changes += [requests.Rename(person.id, name)] if name != person.name else []
    with _changing(request) as (fleet, notes):
        for change in changes:
            # An id is in one gallery, so it is no fault that another cannot be asked.
            if not (done := galleries.change(fleet, change)).nodes:
                done.require_whole()
    return request.done(" ".join(["Saved." if changes else "Nothing has changed.", *notes]))


@page.post("/people/{id}/undo")
def undo(request: Request) -> Response:
    person = _person(request).person
    with _changing(request) as (fleet, notes):
        undone = list(galleries.undo(fleet, person.id, request.form["enrolment"], None))
    if all(walks < before.walks for before, walks in undone):
        return request.done(" ".join(["Those walks are erased.", *notes]), to=f"/people/{person.id}")
    request.service(Enrolments).drop(person)
    return request.done(" ".join([f"{person.name} is no longer enrolled.", *notes]), to="/people")


@page.post("/people/{id}/join")
def join(request: Request) -> Response:
    person = _person(request).person
    with _changing(request) as (fleet, _):
        list(galleries.join(fleet, requests.Join(person.id, request.form["other"])))
    return request.done("They are one person now.")


@page.post("/people/{id}/keep")
def keep(request: Request) -> Response:
    person = _person(request).person
    with _changing(request) as (fleet, _):
        galleries.keep(fleet, requests.Keep(person.id))
    return request.done(f"{person.name} is recognised again.")


@page.post("/people/{id}/forget")
def forget(request: Request) -> Response:
    """By name where that can mean nobody else, since only then is the name also cleared from the rules."""
    person, everyone = _person(request).person, request.service(Rolls).everyone(wait_s=CHANGE_WAIT_S)
    alike = sum(folded(each.person.name) == folded(person.name) for each in everyone.people)
    with _changing(request) as (fleet, notes):
        who = person.name if alike == 1 and not everyone.waiting else person.id
        done = galleries.forget(fleet, request.console.config, who)
    request.service(Enrolments).drop(person)
    done._replace(name=person.name).require_whole()
    if done.later:
        notes.append(f"The erasure waits on the broker for {listed(done.later)}.")
    notes += [f"The settings of {layer.path} still hold the name." for layer in done.holding]
    return request.done(" ".join([f"{person.name} is forgotten.", *notes]), to="/people")


def _start(request: Request, node: str, wanted: requests.Enroll) -> Response:
    try:
        run = request.service(Enrolments).start(node, wanted)
    except EnrolmentError as error:
        raise EnrolmentError(str(error).replace(ANYWAY, "tick “Enrol anyway” under “More”")) from None
    return request.done(f"{node} is ready.", to=f"/people/enrol/{run.id}")


def _run(request: Request) -> Run:
    if (run := request.service(Enrolments).runs.get(request.path["run"])) is None:
        raise NotFound(OVER)
    return run


def _person(request: Request) -> Listed:
    if (found := request.service(Rolls).everyone(wait_s=CHANGE_WAIT_S).find(request.path["id"])) is None:
        raise NotFound("no online node has this person")
    return found


@contextmanager
def _changing(request: Request) -> Iterator[tuple[Fleet, list[str]]]:
    """Gives the fleet, and notes for the operator that are whole once it is left."""
    rolls, notes = request.service(Rolls), []

    def note_stale(layer: Layer, rule: str) -> None:
        notes.append(f"The alert rule {rule!r} in {layer.path} lists someone who is erased.")

    restore = layers.restore if sees_config(request.console.config.mqtt) else None
    try:
        with request.console.fleet() as fleet, galleries.minding_rules(fleet, restore, note_stale):
            yield fleet, notes
    finally:
        rolls.outdate()
    rolls.everyone(wait_s=CHANGE_WAIT_S)


def _known_at(request: Request, found: Listed, views: list[KnownView] | None) -> dict[str, Any]:
    """The walks by camera and way, and the cameras of the same gallery that have none."""
    nodes = request.console.live.nodes
    cameras: dict[str | None, Counter[str]] = {}  # None for recordings, and for nodes that are gone
    for each in views or ():
        cameras.setdefault(each.camera if each.camera in nodes else None, Counter())[each.way] += each.walks
    sharers = {node for node, view in nodes.items() if view.status and view.status.sharing != "off"}
    unseen = sorted((sharers if found.node in sharers else {found.node}) - cameras.keys())
    return {
        "cameras": None if views is None else cameras,
        "unseen": unseen[:SHOWN_CAMERAS],
        "more_unseen": len(unseen[SHOWN_CAMERAS:]),
    }


def _tags(text: str) -> tuple[str, ...]:
    return clean_tags(each for each in text.split(",") if trimmed(each))


def _day(text: str) -> date | None:
    try:
        return date.fromisoformat(text.strip()) if text.strip() else None
    except ValueError:
        raise GalleryError("an expiry is a date, such as 2030-12-31") from None


def _expiry_day(person: Person) -> date | None:
    return person.expires.astimezone().date() if person.expires else None

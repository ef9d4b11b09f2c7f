"""The Presence page: who is home, who is opted in, and which ways past a camera lead in and out."""

import re
from typing import get_args

from edgegait.config.node import LEVEL
from edgegait.console.history import History, HistoryError
from edgegait.console.history.store import Way
from edgegait.console.web import Page, Request, Response
from edgegait.events import Direction

CARDS = 48
DIRECTIONS: tuple[str, ...] = get_args(Direction)
WAYS: dict[str, Way] = {"in": "in", "out": "out"}

page = Page("history", None)


@page.get("/presence")
def presence(request: Request) -> Response:
    history = request.service(History)
    choices, opted_in, doors = history.choices(), history.opted_in(), history.doors()
    people = [each for each in choices.people if each.id in opted_in]
    paged = request.paged(people, CARDS)
    marked = sorted({node for node, _ in doors})
    return request.render(
        "presence.html",
        found=history.whereabouts({each.id for each in paged["shown"]}),
        others=[each for each in choices.people if each.id and each.id not in opted_in],
        doors={node: {each: doors.get((node, each)) for each in DIRECTIONS} for node in marked},
        unmarked=sorted({*choices.nodes, *request.console.live.nodes}.difference(marked)),
        ways=set(doors.values()),
        **paged,
    )


@page.post("/presence/people")
def opt_in(request: Request) -> Response:
    on = request.form["on"] == "1"
    request.service(History).opt_in(request.form["person"], on)
    return request.done("Presence is on for them." if on else "Presence is off for them.")


@page.get("/presence/doors/{node}")
def door(request: Request) -> Response:
    history, node = request.service(History), _node(request)
    doors = history.doors()
    ways = {each: doors.get((node, each)) for each in DIRECTIONS}
    return request.render("door.html", node=node, ways=ways, seen=history.directions(node))


@page.post("/presence/doors")
def choose_door(request: Request) -> Response:
    return request.done(to=f"/presence/doors/{_checked(request.form['node'])}")


@page.post("/presence/doors/{node}")
def mark(request: Request) -> Response:
    given = {each: request.form.get(each, "") for each in DIRECTIONS}
    if {*given.values()} - {"", *WAYS}:
        raise HistoryError("a direction leads `in`, `out` or neither")
    ways = {direction: WAYS[way] for direction, way in given.items() if way}
    request.service(History).mark(node := _node(request), ways)
    return request.done(f"Marked {node}." if ways else f"{node} is no door.", to="/presence")


def _node(request: Request) -> str:
    return _checked(request.path["node"])


def _checked(node: str) -> str:
    if not re.match(LEVEL, node):
        raise HistoryError("that is no node's id")
    return node

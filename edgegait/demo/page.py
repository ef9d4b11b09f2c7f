"""The Demo page of `demo --console`, from which people are sent past the cameras."""

import base64
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import get_args

import cv2

from edgegait.console.context import Console
from edgegait.console.web import Page, Request, Response
from edgegait.demo.house import ACTORS, Actor, Clothes, House, portrait
from edgegait.errors import ConsoleError

ROUTES = {"right": (1,), "left": (-1,), "both": (1, -1), "enrol": (1, -1, 1, -1)}


def demo_page(house: House) -> Page:
    """Its `send_past.html` also shows on the pages where one would wait for a walker."""
    page = Page("demo", "Demo", templates="edgegait.demo")

    @page.service
    @contextmanager
    def _house(_: Console) -> Iterator[House]:
        yield house

    @page.get("/demo")
    def demo(request: Request) -> Response:
        return request.render("demo.html", house=house, picture=_picture)

    @page.post("/demo/send")
    def send(request: Request) -> Response:
        form = request.form
        actor = next((each for each in ACTORS if str(each.seed) == form["who"]), None)
        clothes = next((each for each in get_args(Clothes) if each == form["clothes"]), None)
        if (
            actor is None
            or clothes is None
            or form["node"] not in house.cameras
            or form["route"] not in ROUTES
        ):
            raise ConsoleError("the demo has no such person, clothes, camera or route")
        house.send(actor, form["node"], clothes, ROUTES[form["route"]])
        return request.done(f"{actor.name} is on the way to {form['node']}.")

    @page.post("/demo/lively")
    def lively(request: Request) -> Response:
        house.lively = request.form["on"] == "yes"
        return request.done(
            "People come by themselves." if house.lively else "Nobody comes unless you send them."
        )

    return page


@cache
def _picture(actor: Actor) -> str:
    """As a URL."""
    scene = portrait(actor)
    jpeg = cv2.imencode(".jpg", scene.shot(len(scene) - 1).frame.image)[1]
    return f"data:image/jpeg;base64,{base64.b64encode(jpeg.tobytes()).decode()}"

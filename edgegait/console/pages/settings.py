"""The Settings page: layers of pushed config."""

from edgegait.console.context import Console
from edgegait.console.pushes import Pushes
from edgegait.console.web import Page, Request, Response
from edgegait.mqtt.protocol import Layer

page = Page("settings", None)


@page.service
def _pushes(console: Console) -> Pushes:
    return Pushes(console.config.mqtt, console.updates)


@page.post("/settings/dismiss")
def dismiss(request: Request) -> Response:
    request.service(Pushes).dismiss(Layer(request.form["layer"]))
    return request.done()

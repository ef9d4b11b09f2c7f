"""The Aim page: a node's live tracks and verdicts, and its zones and masks."""

from collections.abc import Iterator
from contextlib import contextmanager

import msgspec

from edgegait.admin.fleet import NodeView, decoded
from edgegait.admin.push import Plan, Push
from edgegait.config.alerts import Zone
from edgegait.console import placing
from edgegait.console.context import Console
from edgegait.console.pushes import Pushes
from edgegait.console.replies import listen_to_replies, node_of, plain_cause
from edgegait.console.web import NotFound, Page, Request, Response
from edgegait.errors import ConfigError
from edgegait.mqtt import requests
from edgegait.mqtt.link import Message
from edgegait.mqtt.protocol import Aimed, Layer, Still
from edgegait.names import clean_name, folded
from edgegait.types import Polygon

LEASE_S = 25.0  # a page asks again every 10 s while it is in view, so a node stops soon after the last look
PER_PAGE = 48

page = Page("aim", "Aim")


class _Reply(msgspec.Struct):
    status: str
    data: msgspec.Raw = msgspec.Raw(b"null")
    error: str | None = None


class _Shapes(msgspec.Struct, forbid_unknown_fields=True):
    """A list that is left out stays as it is, so that the node goes on inheriting it."""

    zones: tuple[Zone, ...] | None = None
    masks: tuple[Polygon, ...] | None = None


class Feeds:
    """Passes the nodes' replies to `aim` on to the pages, with each verdict put into words."""

    def __init__(self, console: Console) -> None:
        self._updates = console.updates
        self.shapes: dict[str, tuple[int, int, int]] = {}  # by node: the picture's width, height and scale
        listen_to_replies(console, ["aim"], self._hear)

    def _hear(self, message: Message) -> None:
        node, reply = node_of(message), decoded(message, _Reply)
        if reply and reply.error:
            self._updates.send(f"aim/{node}", {"error": plain_cause(reply.error)})
        elif reply and (aimed := decoded(Message(message.topic, bytes(reply.data)), Aimed)):
            self.shapes[node] = aimed.width, aimed.height, aimed.scale
            walks = [
                msgspec.to_builtins(each) | placing.judge(each, aimed.height, aimed.scale)._asdict()
                for each in aimed.walks
            ]
            more = {"walks": walks, "good_px": placing.GOOD_HEIGHT * aimed.scale}
            self._updates.send(f"aim/{node}", msgspec.to_builtins(aimed) | more)


@page.service
@contextmanager
def _feeds(console: Console) -> Iterator[Feeds]:
    yield Feeds(console)


@page.get("/aim")
def cameras(request: Request) -> Response:
    everyone, search = request.console.live.nodes, request.query.get("q", "")
    nodes = [view for node, view in everyone.items() if folded(search) in folded(node)]
    nodes.sort(key=lambda view: (not view.online, not (view.status and view.status.advice), view.node))
    return request.render(
        "aim_nodes.html", total=len(everyone), search=search, **request.paged(nodes, PER_PAGE)
    )


@page.get("/aim/{node}")
def aim(request: Request) -> Response:
    view = _view(request)
    width, height, scale = request.service(Feeds).shapes.get(view.node, (16, 9, 1))
    return request.render(
        "aim.html",
        view=view,
        size=(width, height),
        checks=placing.checks(view.status, scale) if view.status else [],
        shapes=_shapes(view),
        push=request.service(Pushes).latest(Layer(f"node/{view.node}")),
    )


@page.post("/aim/{node}/watch")
def watch(request: Request) -> Response:
    if (view := _view(request)).online:
        payload = msgspec.json.encode(requests.Aim(LEASE_S))
        request.console.live.publish(f"node/{view.node}/request/aim", payload)
    return request.json({})


@page.post("/aim/{node}/picture")
def picture(request: Request) -> Response:
    """It goes to the page as text in a reply to a POST, which no browser caches."""
    with request.console.fleet() as fleet:
        still = fleet.result(_view(request).node, requests.Snapshot(plain=True), Still)
    return request.json({"jpeg": still.jpeg})


@page.post("/aim/{node}/shapes")
def save(request: Request) -> Response:
    view, shapes = _view(request), request.body(_Shapes)
    values: dict[str, object] = {} if shapes.masks is None else {"vision.ignore": shapes.masks}
    lost = set()
    if shapes.zones is not None:
        zones = [Zone(clean_name(each.name, "zone's name"), each.polygon) for each in shapes.zones]
        values["alerts.zones"] = zones
        lost = {each["name"] for each in _shapes(view)["zones"]} - {each.name for each in zones}
    if not values:
        raise ConfigError("nothing has changed")

    def plan(push: Push) -> Plan:
        planned = push.plan_set(values)
        if lost:  # a rule of any layer, or of the node's own file, may need the zone
            push.check(planned)
        return planned

    request.service(Pushes).start(Layer(f"node/{view.node}"), plan)
    return request.json({})


def _view(request: Request) -> NodeView:
    if (view := request.console.live.nodes.get(node := request.path["node"])) is None:
        raise NotFound(f"the broker knows no node {node!r}")
    return view


def _shapes(view: NodeView) -> dict[str, list[dict[str, object]]]:
    config = view.config.config if view.config else {}
    return {
        "zones": config.get("alerts", {}).get("zones", []),
        "masks": config.get("vision", {}).get("ignore", []),
    }

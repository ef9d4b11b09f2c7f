"""The Nodes page: each node's health, and adding and revoking nodes in the fleet's folder."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from edgegait.admin import health
from edgegait.admin.credentials import Credentials
from edgegait.admin.fleet import NodeView
from edgegait.config.edit import edited
from edgegait.config.load import SETTINGS
from edgegait.console.context import Console
from edgegait.console.web import NotFound, Page, Request, Response
from edgegait.device import card
from edgegait.device.provision import card_values
from edgegait.errors import BrokerError, ConfigError, ConsoleError, FleetError
from edgegait.events import MIN_USABLE
from edgegait.mqtt.protocol import Layer
from edgegait.names import folded

PER_PAGE = 48
CAMERA_STATES = {
    "streaming": ("Online", "ok"),
    "opening": ("Starting", "info"),
    "lost": ("Camera lost", "bad"),
    "ended": ("Video ended", "warn"),
    "covered": ("Camera covered", "bad"),
    "moved": ("Camera moved", "warn"),
}

page = Page("nodes", "Nodes")


@dataclass(frozen=True, slots=True)
class Summary:
    """A node as the page shows it."""

    view: NodeView
    state: str
    tone: str
    config: str | None
    troubles: list[str]

    @property
    def needs_attention(self) -> bool:
        return self.tone in ("warn", "bad") or bool(self.troubles)


class Folder:
    """The fleet's folder. It is read for each request, since `fleet init` and `revoke` change it too."""

    def __init__(self, path: Path | None) -> None:
        self._path = path.resolve() if path else None
        self._lock = threading.Lock()

    @property
    def path(self) -> Path:
        if self._path is None:
            raise ConsoleError("this console has no fleet's folder: start it with --folder")
        return self._path

    def read(self) -> tuple[Credentials | None, str | None]:
        """The credentials, if there are any, and why they cannot be read."""
        try:
            return (Credentials.load(self._path) if self._path else None), None
        except FleetError as error:
            return None, str(error)

    @contextmanager
    def changing(self) -> Iterator[Credentials]:
        with self._lock:
            yield (credentials := Credentials.load(self.path))
            credentials.save(self.path)


@page.service
def _folder(console: Console) -> nullcontext[Folder]:
    return nullcontext(Folder(console.folder))


@page.get("/nodes")
def nodes(request: Request) -> Response:
    credentials, problem = request.service(Folder).read()
    everyone = list(_summaries(request.console, credentials).values())
    choices = {
        "all": everyone,
        "attention": [each for each in everyone if each.needs_attention],
        "offline": [each for each in everyone if not each.view.online],
    }
    show, text = request.query.get("show", "all"), folded(request.query.get("find", "").strip())
    found = [each for each in choices.get(show, everyone) if text in folded(_words_of(each.view))]
    return request.render(
        "nodes.html",
        counts={name: len(each) for name, each in choices.items()},
        show=show,
        credentials=credentials,
        folder_problem=problem,
        well_placed=MIN_USABLE,
        **request.paged(found, PER_PAGE),
    )


@page.get("/nodes/{node}")
def one_node(request: Request) -> Response:
    node, folder = request.path["node"], request.service(Folder)
    credentials, _ = folder.read()
    summary = _summaries(request.console, credentials).get(node)
    revoked = credentials is not None and node in credentials.revoked
    if summary is None and not revoked:
        raise NotFound(f"neither the broker nor the fleet's folder knows a node {node!r}")
    config = summary and summary.view.config
    return request.render(
        "node.html",
        node=summary or Summary(NodeView(node), "Revoked", "plain", None, []),
        layers=Layer.of_node(node, config.groups) if config else [],
        has_card=credentials is not None and node in credentials.node_keys,
        revoked=revoked,
        well_placed=MIN_USABLE,
        broker_step=credentials and credentials.broker_step(str(folder.path)),
    )


@page.post("/nodes/add")
def add(request: Request) -> Response:
    try:
        node = str(SETTINGS["node.id"].check(request.form["node"]))
    except ConfigError:
        raise ConsoleError("a node's id is up to 64 letters, digits, and - _ or . with no space") from None
    if not node.strip("."):
        raise ConsoleError("a node's id needs more than dots")  # a browser would read it as a folder
    with request.service(Folder).changing() as credentials:
        if node in credentials.node_keys:
            raise ConsoleError(f"the fleet has a node {node!r} already")
        credentials.signed = True
        credentials.add([node])
    request.console.updates.send("nodes")
    return request.done(f"{node} is added.", to=f"/nodes/{quote(node)}")


@page.post("/nodes/{node}/card")
def card_file(request: Request) -> Response:
    """What `edgegait provision` writes to an empty card. A POST, so that no link can fetch the secrets."""
    more: dict[str, object] = {}
    if groups := request.form.get("groups", "").replace(",", " ").split():
        try:
            more["node.groups"] = SETTINGS["node.groups"].check(groups)
        except ConfigError:
            raise ConsoleError("a node has up to 16 groups, each of letters, digits, and - _ or .") from None
    if source := request.form.get("source", "").strip():
        more["camera.source"] = SETTINGS["camera.source"].check(source)
    if "snapshots" in request.form:
        more["privacy.snapshots"] = "after_boot"
    values = card_values(request.service(Folder).path, request.path["node"], more)
    return request.json({"file": {"name": card.NAME, "text": edited("", values)}})


@page.post("/nodes/{node}/revoke")
def revoke(request: Request) -> Response:
    with request.service(Folder).changing() as credentials:
        credentials.revoke(node := request.path["node"])
    for channel in ("nodes", f"node/{node}"):
        request.console.updates.send(channel)
    return _send_key(request, credentials, f"{node} is revoked, and the other nodes have a new key.")


@page.post("/nodes/rekey")
def rekey(request: Request) -> Response:
    credentials = Credentials.load(request.service(Folder).path)
    return _send_key(request, credentials, f"Key {credentials.keys[-1].epoch} is on the broker.")


def _send_key(request: Request, credentials: Credentials, message: str) -> Response:
    try:
        credentials.send_key()
    except BrokerError as error:
        raise ConsoleError(
            f"the new key was not sent, so send it again once this is fixed: {error}"
        ) from None
    return request.done(message)


def _summaries(console: Console, credentials: Credentials | None) -> dict[str, Summary]:
    """Of the nodes on the broker and those in the folder, in the order of their ids."""
    key_epoch = credentials.keys[-1].epoch if credentials else console.config.fleet.key_epoch
    found = {}
    for view in console.live.views():
        camera = health.camera_state(view) or "opening"
        state, tone = CAMERA_STATES.get(camera, (camera, "warn")) if view.online else ("Offline", "bad")
        if credentials and view.node in credentials.revoked:
            state, tone = "Revoked, still on the broker", "bad"
        troubles = list(health.troubles(view, key_epoch))
        found[view.node] = Summary(view, state, tone, health.config_state(view), troubles)
    for node in credentials.node_keys.keys() - found if credentials else ():
        found[node] = Summary(NodeView(node), "Not seen yet", "plain", None, [])
    return dict(sorted(found.items(), key=lambda each: each[0].casefold()))


def _words_of(view: NodeView) -> str:
    return " ".join([view.node, *(view.config.groups if view.config else ())])

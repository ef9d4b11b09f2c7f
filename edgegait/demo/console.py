"""`demo --console`: a broker, two nodes and the console in one process, until it is stopped."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec.structs import replace

from edgegait import native
from edgegait.admin.client import Client
from edgegait.admin.credentials import Credentials
from edgegait.config.alerts import AlertSettings, Zone
from edgegait.config.load import Config, load_config
from edgegait.config.node import HomeAssistantSettings, MqttSettings, PrivacySettings
from edgegait.config.stages import GallerySettings
from edgegait.console.server import Server, running
from edgegait.demo.broker import embedded_broker
from edgegait.demo.house import Actor, House
from edgegait.demo.operator import PATIENCE_S, Operator, running_node
from edgegait.demo.page import demo_page
from edgegait.errors import EdgegaitError
from edgegait.mqtt.protocol import Status, Topics

WALKS = 4
PAUSE_S = 40  # of an empty house, before someone comes by themselves
TRIAL_S = STATUS_INTERVAL_S = 3.0
DOORSTEP = Zone("doorstep", ((0.68, 0.66), (0.93, 0.66), (0.98, 0.88), (0.7, 0.88)))


@dataclass(frozen=True)
class Demo:
    """While it runs."""

    server: Server
    house: House
    nodes: list[Future[None]]

    def keep_going(self, stopping: threading.Event) -> None:
        """Until `stopping` is set. Nobody comes by themselves during an enrolment or another's walk."""
        quiet_s = 0
        while not stopping.wait(1):
            for node in self.nodes:
                if node.done():
                    node.result()  # raises what ended it
            views = self.server.console.live.nodes.values()
            busy = self.house.walking or any(view.status and view.status.enrolling for view in views)
            quiet_s = 0 if busy or not self.house.lively else quiet_s + 1
            if quiet_s >= PAUSE_S:
                self.house.send_anyone()


@contextmanager
def running_demo(base: Config, say: Callable[[str], None]) -> Iterator[Demo]:
    """The residents are enrolled, and a few people have come, by the time that the block runs."""
    native.load(allow_jit=True)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory(prefix="edgegait-demo-")))
        house, fleet = House(), folder / "fleet"
        mqtt = MqttSettings(broker=stack.enter_context(embedded_broker()))
        credentials = Credentials.create("mosquitto", mqtt, HomeAssistantSettings().prefix)
        credentials.add(house.cameras)
        credentials.save(fleet)
        nodes = []
        with Client(mqtt, [(porch := Topics(mqtt.prefix, "porch"))["#"]]) as client:
            for node, camera in house.cameras.items():
                nodes.append(stack.enter_context(running_node(_node_config(base, folder, node), camera)))
            say("Starting two nodes, and enrolling the rendered residents.")
            _move_in(house, Operator(client, porch, nodes[0]))
        # Only now, or the history would begin with the residents as unknown walkers.
        console = replace(base.console, data=str(folder / "console"))
        config = replace(load_config(fleet / "operator.toml"), console=console)
        server = stack.enter_context(running(config, fleet, [demo_page(house)], ask_password=False))
        _first_visits(house)
        yield Demo(server, house, nodes)


def _node_config(base: Config, folder: Path, node: str) -> Config:
    """One shows its picture, and the other is as nodes are by default."""
    card = load_config(folder / "fleet" / "nodes" / f"{node}.toml")
    return replace(
        card,
        vision=base.vision,
        gait=base.gait,
        match=base.match,
        gallery=GallerySettings(path=str(folder / f"{node}.db")),
        mqtt=replace(card.mqtt, status_interval_s=STATUS_INTERVAL_S),
        fleet=replace(card.fleet, trial_s=TRIAL_S),
        alerts=AlertSettings(zones=(DOORSTEP,) if node == "porch" else ()),
        privacy=PrivacySettings(snapshots="always" if node == "porch" else "never"),
    )


def _move_in(house: House, porch: Operator) -> None:
    def walk(actor: Actor, take: int) -> None:
        house.send(actor, "porch", directions=[-1 if take % 2 else 1], hurried=True)

    next(porch.receive("status", Status))
    for actor in house.playing("resident"):
        porch.enrol(actor.name, WALKS, partial(walk, actor), tags=("family",))


def _first_visits(house: House) -> None:
    residents, strangers = house.playing("resident"), house.playing("stranger")
    first_visits = [
        house.send(strangers[0], "porch", hurried=True),
        house.send(residents[0], "hall", "coat", hurried=True),
        house.send(residents[-1], "hall", "new", [-1], hurried=True),
    ]
    if not all(each.wait(PATIENCE_S) for each in first_visits):
        raise EdgegaitError(f"a node took no frames for {PATIENCE_S:.0f} s")

"""The demo: enrols and recognises rendered walkers, and talks to the node only through MQTT."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from edgegait import native
from edgegait.admin.client import Client
from edgegait.config.load import Config
from edgegait.config.node import MqttSettings, NodeSettings
from edgegait.config.stages import GallerySettings
from edgegait.demo.broker import embedded_broker
from edgegait.demo.camera import RenderedCamera
from edgegait.demo.operator import MAX_TAKES, Operator, running_node
from edgegait.errors import EdgegaitError
from edgegait.events import Event, Reason
from edgegait.mqtt.protocol import Status, Topics
from edgegait.sim import Person, crossing

PEOPLE = {"Ada Lovelace": 1, "Grace Hopper": 2, "Alan Turing": 3}  # the seed of each one's build and gait
STRANGER = 6
WALKS = 3


def run_demo(base: Config, say: Callable[[str], None]) -> None:
    """Report each step through `say`. Raises if the node gets anyone wrong."""
    native.load(allow_jit=True)  # ahead of the node, which would refuse a desktop that has no linker
    with ExitStack() as stack:
        folder = stack.enter_context(TemporaryDirectory(prefix="edgegait-demo-"))
        config = Config(
            node=NodeSettings(id="demo"),
            vision=base.vision,
            gait=base.gait,
            match=base.match,
            gallery=GallerySettings(path=str(Path(folder, "gallery.db"))),
            mqtt=MqttSettings(broker=stack.enter_context(embedded_broker())),
        )
        topics = Topics(config.mqtt.prefix, config.node.id)
        client = stack.enter_context(Client(config.mqtt, [topics["#"]]))
        camera = RenderedCamera()
        operator = Operator(client, topics, stack.enter_context(running_node(config, camera)))
        shown = 0  # frames

        def walk(seed: int, take: int) -> range:
            """Returns the numbers that the walk's frames will have."""
            nonlocal shown
            scene = crossing(Person.from_seed(seed), take=take, direction=-1 if take % 2 else 1)
            camera.play(scene, hurried=True)
            return range(shown, shown := shown + len(scene))

        next(operator.receive("status", Status))
        say(f"A node is online at {config.mqtt.broker}, watching rendered walkers.")
        say(f"\nEnrolling by MQTT, on {topics['request/enroll']}")
        for name, seed in PEOPLE.items():
            operator.enrol(name, WALKS, partial(walk, seed))
            say(f"  {name:<14}ok        {WALKS} walks")
        say(f"\nEach walks past again, and then a stranger. From {topics['event']}")
        wrong = [
            name or "the stranger"
            for name, seed in [*PEOPLE.items(), (None, STRANGER)]
            if not _is_recognised(operator, name, walk(seed, MAX_TAKES), say)  # no enrolment had that take
        ]
    if wrong:
        raise EdgegaitError(f"the node was wrong about {', '.join(wrong)}")
    say("\nEveryone enrolled was recognised, and the stranger was not.")


def _is_recognised(operator: Operator, name: str | None, frames: range, say: Callable[[str], None]) -> bool:
    """Whether the node gives the walker in these frames the right name, or none if they have none."""
    events = (each for each in operator.receive("event", Event) if each.reason is not Reason.UNDECIDED)
    event = next(each for each in events if each.first_frame in frames)
    detail = f"{event.person} ({event.score:.2f})" if event.person else ""
    say(f"  {name or 'A stranger':<14}{event.result:<10}{detail}".rstrip())
    return (event.result, event.person) == ("match" if name else "unknown", name)

"""Two rendered cameras, and the people who walk past them."""

import itertools
import random
import threading
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

from edgegait.demo.camera import RenderedCamera
from edgegait.demo.script import PEOPLE, STRANGER
from edgegait.errors import EdgegaitError
from edgegait.sim import Backdrop, Camera, Outfit, Person, Scene, walk_across

FPS = 20.0
EMPTY_S = 0.4  # of frames that are repeated while nobody walks, so that they have a camera's noise
MAX_WAITING = 8  # walks at one camera

Clothes = Literal["usual", "coat", "new"]
Role = Literal["resident", "newcomer", "stranger"]


class Actor(NamedTuple):
    """A rendered person. The nodes know only the residents."""

    name: str
    seed: int
    role: Role

    def outfit(self, clothes: Clothes, take: int) -> Outfit:
        if clothes == "new":
            return Outfit.anything(1000 * self.seed + take, dark=True)
        if clothes == "coat":
            return Outfit.from_seed(100 + self.seed, coat="long", hat="beanie", bag="backpack")
        return Outfit.from_seed(self.seed)


ACTORS = (
    *(Actor(name, seed, "resident") for name, seed in PEOPLE.items()),
    Actor("Katherine Johnson", 4, "newcomer"),
    Actor("A stranger", 9, "stranger"),
    Actor("Another stranger", STRANGER, "stranger"),
)
VIEWS = {
    "porch": (
        Camera((480, 270), distance_m=6.5, elevation_deg=9.0, fov_deg=52.0),
        Backdrop(seed=3, wall_m=3.0, floor_luma=175.0, saturation=3.0, contrast=22.0, fittings=12),
    ),
    "hall": (Camera((320, 240)), Backdrop()),
}


class Pass(NamedTuple):
    """A walk that has been asked for."""

    actor: Actor
    node: str
    over: threading.Event


class House:
    """Any thread may `send` someone."""

    def __init__(self) -> None:
        self.cameras = {
            node: RenderedCamera(Scene([], *view, fps=FPS, duration_s=EMPTY_S))
            for node, view in VIEWS.items()
        }
        self.actors = ACTORS
        self.lively = True  # whether people come by themselves
        self._passes: list[Pass] = []
        self._takes = itertools.count()
        self._random = random.Random(0)
        self._lock = threading.Lock()

    @property
    def walking(self) -> list[Pass]:
        """The walks that are going on or waiting their turn."""
        return [each for each in self._passes if not each.over.is_set()]

    def send(
        self,
        actor: Actor,
        node: str,
        clothes: Clothes = "usual",
        directions: Sequence[int] = (1,),
        *,
        hurried: bool = False,
    ) -> threading.Event:
        """One walk for each direction: 1 is to the right. The event is set once the last is over."""
        camera, backdrop = VIEWS[node]
        with self._lock:
            self._passes = self.walking
            if sum(each.node == node for each in self._passes) + len(directions) > MAX_WAITING:
                raise EdgegaitError(f"enough people are waiting to walk past {node}: let them go first")
            takes = [next(self._takes) for _ in directions]
            person, outfit = Person.from_seed(actor.seed), actor.outfit(clothes, takes[0])
            for take, direction in zip(takes, directions, strict=True):
                walker = walk_across(person, camera, take=take, direction=direction, outfit=outfit)
                scene = Scene([walker], camera, backdrop, fps=FPS, seed=take)
                self._passes.append(Pass(actor, node, self.cameras[node].play(scene, hurried=hurried)))
            return self._passes[-1].over

    def playing(self, role: Role) -> list[Actor]:
        return [each for each in self.actors if each.role == role]

    def send_anyone(self) -> None:
        """Mostly a resident, and now and then in other clothes."""
        choose = self._random.choice
        actors = 3 * self.playing("resident") + self.playing("stranger")
        clothes: list[Clothes] = ["usual", "usual", "usual", "coat", "new"]
        self.send(choose(actors), choose(list(VIEWS)), choose(clothes), [choose((1, -1))])


def portrait(actor: Actor) -> Scene:
    """A scene whose last frame shows the actor in mid-stride."""
    camera, person = Camera((120, 200), fov_deg=12.0), Person.from_seed(actor.seed)
    walker = walk_across(person, camera, start_s=0.0)
    scene = Scene([walker], camera, Backdrop(fittings=0, tile_m=0.0), fps=FPS)
    return replace(scene, duration_s=walker.end_s / 2 + 1 / FPS)

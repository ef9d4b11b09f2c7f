"""Lists and changes the people in a fleet's galleries, for the `fleet` commands and the console."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple

import msgspec

from edgegait.admin import rule_people, shared_gallery
from edgegait.admin.fleet import Fleet, data_of, one_for_each_gallery, out_of_reach
from edgegait.admin.push import listed, with_causes
from edgegait.config.load import Config
from edgegait.errors import NOT_HELD, FleetError
from edgegait.gallery.people import Person, enrolment_of, named, nobody_named
from edgegait.mqtt import requests
from edgegait.mqtt.protocol import Confirmed, Erased, Kept, Layer, Roll
from edgegait.mqtt.sync_format import FleetKey, SyncFormat


class Forgotten(NamedTuple):
    """How far an erasure has got."""

    name: str
    found: bool
    online: list[str]
    later: list[str]  # offline nodes that share, for which it waits on the broker
    failed: dict[str, str]  # the causes by node
    holding: list[Layer]  # those whose config still has the name

    def require_whole(self) -> None:
        if self.failed:
            causes = with_causes(self.failed)
            raise FleetError(f"{self.name!r} may remain on {causes}: run this again when they answer")
        if not self.found:
            raise nobody_named(self.name)


class Changed(NamedTuple):
    """Where a new name or label was taken."""

    who: str
    nodes: list[str]
    failed: dict[str, str]  # the causes by node

    def require_whole(self) -> None:
        """Raises unless every gallery that may hold the person has the change."""
        if self.failed:
            raise FleetError(f"nothing was changed at {with_causes(self.failed)}")
        if not self.nodes:
            raise FleetError(str(nobody_named(self.who)))


@contextmanager
def minding_rules(
    fleet: Fleet, restore: Callable[[Fleet], object] | None, on_stale: Callable[[Layer, str], None]
) -> Iterator[None]:
    """Around what may end a name: no digest of it stays, and no rule falls silent unseen.

    The fleet must have `layers.topics`.
    """
    with suppress(FleetError):  # a node that does not answer must not hold up an erasure
        if restore is not None:
            restore(fleet)
        rule_people.replace_digests(fleet)
    yield
    with suppress(FleetError):
        for layer, rule in rule_people.stale_rules(fleet):
            on_stale(layer, rule)


def rolls(fleet: Fleet, node: str | None = None) -> dict[str, list[Person]]:
    """The people of one node, or of a node of each gallery."""
    if node is not None:
        fleet.require_online(node)
    nodes = [node] if node else _one_for_each_gallery(fleet)
    replies = dict(fleet.ask(nodes, requests.People()))
    return {each: data_of(each, replies[each], Roll).people for each in nodes}


def confirm(fleet: Fleet, request: requests.Confirm, node: str | None = None) -> tuple[str, Confirmed]:
    """An event's id does not tell its node, so each is asked, and all but one say that they lack it."""
    if node is not None:
        fleet.require_online(node)
    if not (nodes := [node] if node else fleet.online()):
        raise FleetError("no node is online")
    causes = {}
    for each, response in fleet.ask(nodes, request):
        if response.status == "ok":
            return each, data_of(each, response, Confirmed)
        if response.error != NOT_HELD:
            causes[each] = str(response.error)
    raise FleetError(f"nothing was changed at {with_causes(causes)}" if causes else NOT_HELD)


def undo(fleet: Fleet, who: str, enrolment: str | None, node: str | None) -> Iterator[tuple[Person, int]]:
    """Yields for each gallery the person as they were, and how many walks went."""
    everyone = rolls(fleet, node)
    if node is None and enrolment is None and (unseen := out_of_reach(fleet)):
        raise FleetError(f"give --node or --enrolment, as the latest may be at {with_causes(unseen)}")
    found = {each: people for each, roll in everyone.items() if (people := named(roll, who))}
    if enrolment is not None:  # a backup may have brought it to several galleries
        found = {each: people for each, people in found.items() if _has(people, enrolment)} or found
    elif len(found) > 1:
        raise FleetError(f"give --node: {who!r} is in the galleries of {listed(sorted(found))}")
    if not found:
        raise nobody_named(who)
    for each, people in found.items():
        before, chosen = enrolment_of(people, who, enrolment)
        yield before, fleet.result(each, requests.Undo(before.name, chosen.id), Erased).walks


def forget(fleet: Fleet, config: Config, name: str, *, everyone: bool = False) -> Forgotten:
    """From the broker, from every online node, and from the pushed rules."""
    found = False
    if config.fleet.key is not None:
        sync_format = SyncFormat(config.mqtt.prefix, FleetKey(config.fleet.key_epoch, config.fleet.key))
        found = shared_gallery.erase(config.mqtt, sync_format, name, everyone=everyone)
    # Each node is asked too: it may hold walks that it has not shared, and its answer is the proof.
    online, failed = fleet.online(), {}
    for node, response in fleet.ask(online, requests.Forget(name, True, everyone or msgspec.UNSET)):
        if response.status == "error":
            failed[node] = str(response.error)
        else:
            found |= data_of(node, response, Erased).walks > 0
    holding = [] if failed else rule_people.forget(fleet, name)  # a refusal changes no rule
    offline = {node: view.status for node, view in fleet.nodes.items() if node not in online}
    later = [node for node, status in offline.items() if found and status and status.sharing != "off"]
    failed |= {node: "offline" for node in offline if node not in later}
    return Forgotten(name, found, online, sorted(later), failed, holding)


def change(fleet: Fleet, request: requests.Rename | requests.Relabel) -> Changed:
    replies = dict(fleet.ask(_one_for_each_gallery(fleet), request))
    changed = sorted(node for node, reply in replies.items() if reply.status == "ok")
    absent = str(nobody_named(request.person))
    failed = {node: str(reply.error) for node, reply in replies.items() if reply.error not in (None, absent)}
    return Changed(request.person, changed, failed | out_of_reach(fleet))


def join(fleet: Fleet, request: requests.Join, node: str | None = None) -> Iterator[str]:
    """Yields each node at which it is done."""
    everyone = rolls(fleet, node)
    # Other galleries may have just one of the two, which is no fault.
    both = [each for each, roll in everyone.items() if _can_join(roll, request)]
    if len(both) > 1 and request.other is None:
        raise FleetError(f"give --node, or two ids: {listed(both)} each have several of that name")
    for each in both or list(everyone)[:1]:  # where none has both, a node words the refusal
        fleet.result(each, request, object)
        yield each


def keep(fleet: Fleet, request: requests.Keep) -> int:
    """Returns how many were held."""
    everyone, who = rolls(fleet), request.person
    meant = {each: named(roll, who) if who else roll for each, roll in everyone.items()}
    holding = [each for each, people in meant.items() if any(one.held for one in people)]
    return sum(fleet.result(each, request, Kept).people for each in holding or list(everyone)[:1])


def _has(people: Sequence[Person], enrolment: str) -> bool:
    return any(each.id == enrolment for person in people for each in person.enrolments)


def _can_join(roll: Sequence[Person], request: requests.Join) -> bool:
    people = named(roll, request.person)
    if request.other is None:
        return any(person.conflicts for person in people)
    return bool(people and named(roll, request.other))


def _one_for_each_gallery(fleet: Fleet) -> Sequence[str]:
    if not (nodes := one_for_each_gallery(fleet)):
        raise FleetError("no node is online")
    return nodes

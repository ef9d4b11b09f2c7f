"""The people in pushed rules: names for the operator, and random ids for the broker and the cards."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import cached_property
from typing import Any

import msgspec
from msgspec.structs import replace

from edgegait.admin import layers
from edgegait.admin.fleet import Fleet, data_of, decoded, one_for_each_gallery, out_of_reach
from edgegait.config.alerts import BY_DIGEST, BY_ID, FORGOTTEN, digest_of
from edgegait.config.pushed import ids_by_digest, people_in, with_people
from edgegait.errors import FleetError
from edgegait.mqtt.protocol import MAX_DESIRED_BYTES, Layer, Roll
from edgegait.mqtt.requests import People
from edgegait.names import folded, with_id
from edgegait.types import Tables

Edit = Callable[[Tables], Tables]
LookUp = Callable[[Collection[str]], Mapping[str, Roll]]  # the people of those nodes that tell them


class Directory:
    """Who is enrolled in the galleries of some nodes. Those are asked only once a rule lists someone."""

    def __init__(self, fleet: Fleet, nodes: Collection[str], look_up: LookUp | None = None) -> None:
        self._fleet, self._nodes, self._look_up = fleet, nodes, look_up or self._ask
        self._galleries: dict[str, dict[str, str]] | None = None  # by a node of each, the names by id
        self.unasked = sorted(out_of_reach(fleet).keys() & set(nodes))

    def with_ids(self, tables: Tables) -> Tables:
        """A digest stays where a gallery that may hold the person cannot be asked."""
        if not any(each.startswith(BY_DIGEST) for each in people_in(tables)):
            return tables
        ids = ids_by_digest(self._names())
        return with_people(tables, {it: [*each, it] if self.unasked else each for it, each in ids.items()})

    def with_names(self, tables: Tables) -> Tables:
        """As far as they are known."""
        if not people_in(tables):
            return tables
        return with_people(tables, self._name_of)

    @cached_property
    def _name_of(self) -> dict[str, list[str]]:
        """By all that stands for a person in a rule."""
        return {
            each: [name] for id_, name in self._names().items() for each in (BY_ID + id_, digest_of(name))
        }

    def lacking(self, name: str) -> list[str]:
        """A node of each gallery that has nobody of this name."""
        wanted = folded(name)
        return [node for node, names in self._asked().items() if wanted not in map(folded, names.values())]

    def require_one(self, name: str) -> None:
        """Raises if several people of one gallery have the name."""
        wanted = folded(name)
        if several := {it for id_, it in self._names().items() if folded(it) == folded(with_id(wanted, id_))}:
            raise FleetError(f"several people are named {name!r}: write {' or '.join(sorted(several))}")

    def stale_rules(self, tables: Tables) -> list[str]:
        """The names of the rules that list someone who is gone, if every gallery can be asked."""
        rules = [each for each in tables.get("alerts", {}).get("rules", ()) if each.get("people")]
        if not rules or not self._asked() or self.unasked:
            return []
        present = {BY_ID + id_ for id_ in self._names()}
        gone = {each for each in people_in(tables) if not each.startswith(BY_DIGEST)} - present
        return [rule["name"] for rule in rules if gone.intersection(rule["people"])]

    def knows(self, name: str) -> bool:
        return len(self.lacking(name)) < len(self._asked())

    def _names(self) -> dict[str, str]:
        return {id_: name for names in self._asked().values() for id_, name in names.items()}

    def _asked(self) -> dict[str, dict[str, str]]:
        if self._galleries is None:
            nodes = one_for_each_gallery(self._fleet, self._nodes)
            self._galleries = {
                node: {id_: each.unique_name for each in roll.people for id_ in each.ids}
                for node, roll in self._look_up(nodes).items()
            }
            self.unasked += [node for node in nodes if node not in self._galleries]
        return self._galleries

    def _ask(self, nodes: Collection[str]) -> dict[str, Roll]:
        return {node: data_of(node, reply, Roll) for node, reply in self._fleet.ask(nodes, People())}


def replace_digests(fleet: Fleet) -> None:
    """By ids, for those who have been enrolled since the push. Call it before a name changes or goes.

    The fleet must have `layers.topics`.
    """
    for state in _states(fleet, lambda text: text.startswith(BY_DIGEST)):
        if not state.has_old_nodes:
            with_ids = Directory(fleet, state.reports).with_ids
            _rewrite(state, with_ids, with_ids)


def stale_rules(fleet: Fleet) -> Iterator[tuple[Layer, str]]:
    """Each pushed rule that lists someone who is gone. The fleet must have `layers.topics`."""
    for state in _states(fleet, lambda text: text.startswith(BY_ID) or text == FORGOTTEN):
        yield from ((state.layer, rule) for rule in Directory(fleet, state.reports).stale_rules(state.config))


def forget(fleet: Fleet, name: str) -> list[Layer]:
    """Take a name and its digest out of every layer's people, and out of all that is not in force.

    Returns the layers that still hold it, such as in a rule's name, which subscribers may rely on.
    The fleet must have `layers.topics`.
    """
    left = []
    for state in _states(fleet, lambda text: _holds(text, name)):
        _rewrite(
            state, lambda it: with_people(it, {digest_of(name): [FORGOTTEN]}), lambda it: _without(it, name)
        )
        if _holds(decoded(fleet.extra_messages[state.topic], object) if state.retained else None, name):
            left.append(state.layer)
    return left


def _states(fleet: Fleet, wanted: Callable[[str], bool]) -> Iterator[layers.LayerState]:
    """Of the layers with such a text in their message or their log."""
    for layer in layers.on_broker(fleet):
        messages = map(fleet.extra_messages.get, (layer.topic(fleet.prefix), layer.log_topic(fleet.prefix)))
        if any(map(wanted, _texts([decoded(each, object) for each in messages if each]))):
            yield layers.LayerState(fleet, layer)


def _rewrite(state: layers.LayerState, in_force: Edit, earlier: Edit) -> None:
    """Under the same version number, which whoever publishes by hand counts on."""
    log = [replace(each, config=earlier(each.config)) for each in state.log]
    config, previous = in_force(state.config), earlier(state.previous)
    desired = None
    sent = state.retained and (state.retained.config, state.retained.previous)
    # New values must not replace some that cannot be read, or end a trial on canaries.
    if state.settled and not state.unread and (config, previous) != sent:
        desired = state.next_desired(config, previous, same_version=True)
        if len(msgspec.json.encode(desired)) > MAX_DESIRED_BYTES:
            desired = replace(desired, previous=None)
    state.publish(desired, log if log != state.log else None)


def _without(tables: Tables, name: str) -> Tables:
    """Rules, zones and tags that are called after the person get numbers, which keeps them apart."""
    tables = with_people(tables, {digest_of(name): [FORGOTTEN]})
    alerts = tables.get("alerts", {})
    titles: dict[str, str] = {}

    def renamed(text: str) -> str:
        taken = sum(each.startswith("forgotten ") for each in _texts(alerts))
        return (
            titles.setdefault(folded(text), f"forgotten {taken + len(titles) + 1}")
            if _holds(text, name)
            else text
        )

    def entry(item: dict[str, Any]) -> dict[str, Any]:
        lists = {key: list(map(renamed, item[key])) for key in ("zones", "tags") if key in item}
        return item | lists | {"name": renamed(item["name"])}

    changed = {key: list(map(entry, alerts[key])) for key in ("rules", "zones") if key in alerts}
    return tables | {"alerts": alerts | changed} if changed else tables


def _holds(value: object, name: str) -> bool:
    """Whether some text in decoded JSON is the name's digest, or has the name as whole words."""
    words = re.compile(rf"(?<!\w){re.escape(folded(name))}(?!\w)")
    return any(text == digest_of(name) or words.search(folded(text)) for text in _texts(value))


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for each in value.values() if isinstance(value, Mapping) else value:
            yield from _texts(each)

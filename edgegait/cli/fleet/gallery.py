"""`edgegait fleet enroll`, `confirm`, `undo`, `forget`, `people`, `rename`, `label`, `join` and `keep`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

import click
import msgspec

from edgegait.admin import layers, rule_people, shared_gallery
from edgegait.admin.fleet import Fleet, data_of, one_for_each_gallery, out_of_reach, sees_config
from edgegait.admin.push import listed, with_causes
from edgegait.cli import options
from edgegait.cli.fleet.config import note_stale, restore
from edgegait.cli.output import as_json, counted, note_unsettled, person_line, undone_line
from edgegait.cli.process import Stopped, note, printable
from edgegait.config.node import MAX_TIMEOUT_S, MAX_WALKS
from edgegait.errors import FleetError
from edgegait.gallery.people import Person, enrolment_of, named, nobody_named
from edgegait.gallery.store import Expiry, Tags
from edgegait.mqtt import requests
from edgegait.mqtt.protocol import Confirmed, Enrolled, Erased, Kept, Progress, Roll
from edgegait.mqtt.sync_format import FleetKey, SyncFormat
from edgegait.names import clean_name
from edgegait.pipeline.recent import NOT_HELD


@click.command()
@click.argument("person")
@options.broker
@click.option("--node", metavar="ID", help="Where they will walk. Needed if several nodes are online.")
@click.option("--walks", type=click.IntRange(1, MAX_WALKS), metavar="N", help="Walks to collect.")
@click.option("--timeout", type=click.FloatRange(1, MAX_TIMEOUT_S), metavar="S", help="Seconds allowed.")
@options.tags
@options.expires
@options.anyway
def enroll(
    person: str,
    node: str | None,
    walks: int | None,
    timeout: float | None,
    tags: Tags,
    expires: Expiry,
    anyway: bool,
) -> None:
    """Enrol PERSON as they walk past a node. Ctrl-C cancels, and stores nothing."""
    request = requests.Enroll(
        clean_name(person), walks, timeout, tags, requests.when_of(expires), anyway or msgspec.UNSET
    )
    with Fleet(options.config().mqtt) as fleet:
        if node is None and len(fleet.online()) != 1:
            raise FleetError(f"give --node: {counted(len(fleet.online()), 'node')} online")
        fleet.require_online(node := fleet.online()[0] if node is None else options.node_id(node))
        try:
            for _, response in fleet.ask([node], request):
                if response.status == "progress":
                    now = data_of(node, response, Progress)
                    note(f"{now.walks} of {now.wanted} walks: {now.advice or f'walk past {node}, alone'}")
        except Stopped:
            with suppress(FleetError):
                fleet.result(node, requests.Cancel(), object)
            raise
    done = data_of(node, response, Enrolled)
    for remark in done.remarks:
        note(remark)
    print(
        printable(
            f"Enrolled {counted(done.walks, 'walk')} for {done.person}, who now has {done.total_walks}."
        )
    )


@click.command()
@click.argument("event")
@click.argument("person", required=False)
@options.broker
@click.option("--wrong", is_flag=True, help="The event's match was someone else.")
@click.option("--node", metavar="ID", help="Where it was seen. Without it, every online node is asked.")
@options.anyway
def confirm(event: str, person: str | None, wrong: bool, node: str | None, anyway: bool) -> None:
    """Store the walks of a recent EVENT as those of PERSON, who is enrolled. `watch` shows the ids."""
    if wrong == (person is not None):
        raise click.UsageError("give PERSON or --wrong")
    request = requests.Confirm(event, None if person is None else clean_name(person), wrong, anyway=anyway)
    with Fleet(options.config().mqtt) as fleet:
        if node is not None:
            fleet.require_online(node := options.node_id(node))
        node, done = _ask_holder(fleet, [node] if node else fleet.online(), request)
    if done.erased:
        note(f"erased {counted(done.erased, 'walk')} of an earlier confirmation, which this contradicts")
    if wrong:
        print(printable(f"Took back the match: {node} now needs more evidence to name {done.person}."))
    elif done.enrolment is None:
        print(printable(f"{done.person} has these walks already."))
    else:
        walks = counted(done.walks, "walk")
        print(printable(f"Confirmed {walks} for {done.person}, who now has {done.total_walks}."))
        note(f"to take it back, give `fleet undo` their name and --enrolment {done.enrolment}")


def _ask_holder(fleet: Fleet, nodes: Sequence[str], request: requests.Confirm) -> tuple[str, Confirmed]:
    """An event's id does not tell its node, so each is asked, and all but one say that they lack it."""
    if not nodes:
        raise FleetError("no node is online")
    causes = {}
    for node, response in fleet.ask(nodes, request):
        if response.status == "ok":
            return node, data_of(node, response, Confirmed)
        if response.error != NOT_HELD:
            causes[node] = str(response.error)
    raise FleetError(f"nothing was changed at {with_causes(causes)}" if causes else NOT_HELD)


@click.command()
@click.argument("person")
@options.broker
@click.option("--enrolment", metavar="ID", help="This one; `fleet people --json` lists them.")
@click.option("--node", metavar="ID", help="Where it was made. Needed if several galleries have PERSON.")
def undo(person: str, enrolment: str | None, node: str | None) -> None:
    """Erase PERSON's latest enrolment, and keep their others. Their only one takes them with it."""
    who = clean_name(person)
    with _minding_rules() as fleet:
        rolls = _rolls(fleet, node)
        if node is None and enrolment is None and (unseen := out_of_reach(fleet)):
            raise FleetError(f"give --node or --enrolment, as the latest may be at {with_causes(unseen)}")
        found = {each: people for each, roll in rolls.items() if (people := named(roll, who))}
        if enrolment is not None:  # a backup may have brought it to several galleries
            found = {each: people for each, people in found.items() if _has(people, enrolment)} or found
        elif len(found) > 1:
            raise FleetError(f"give --node: {who!r} is in the galleries of {listed(sorted(found))}")
        if not found:
            raise nobody_named(who)
        for each, people in found.items():
            before, chosen = enrolment_of(people, who, enrolment)
            erased = fleet.result(each, requests.Undo(before.name, chosen.id), Erased)
            print(printable(undone_line(before, erased.walks)))
    if node is None and (unseen := out_of_reach(fleet)):
        note(f"not asked were {with_causes(unseen)}")


@click.command()
@click.argument("person")
@options.broker
@options.everyone
def forget(person: str, everyone: bool) -> None:
    """Erase PERSON from every node and from the broker. Nodes that share catch up when they are next on.

    Where several people have the name, give the id of one as `fleet people` shows it, or --all.
    """
    config, name = options.config(), clean_name(person)
    with _minding_rules() as fleet:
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
    for layer in holding:
        note(f"the config on {layer.topic(fleet.prefix)} holds the name: push it without, and run this again")
    if failed:
        raise FleetError(f"{name!r} may remain on {with_causes(failed)}: run this again when they answer")
    if not found:
        raise nobody_named(name)
    print(f"Forgot {name} on {counted(len(online), 'node')}.")
    if later:
        note(
            f"the erasure waits on the broker for {listed(sorted(later))}; "
            "if the name was first enrolled there while apart, it will be held: see `fleet people` then"
        )


@click.command()
@options.broker
@click.option("--node", metavar="ID", help="As this node has them.")
@click.option("--json", is_flag=True, help="Print one JSON array.")
def people(node: str | None, json: bool) -> None:
    """List who is enrolled in the shared gallery, and at each node that shares nothing."""
    with Fleet(options.config().mqtt) as fleet:
        rolls = _rolls(fleet, node)
    if node is None and (unseen := out_of_reach(fleet)):
        note(f"not listed are the people of {with_causes(unseen)}")
    found = [(each, person) for each, roll in rolls.items() for person in roll]
    if json:
        print(as_json([msgspec.to_builtins(person) | {"node": each} for each, person in found]))
        return
    for each, person in found:
        print(printable(f"{each}  {person_line(person)}" if len(rolls) > 1 else person_line(person)))
    note_unsettled([person for _, person in found], "fleet ")


@click.command()
@click.argument("person")
@click.argument("new_name")
@options.broker
@options.split
def rename(person: str, new_name: str, enrolment: str | None) -> None:
    """Give PERSON another name."""
    _change(
        requests.Rename(
            clean_name(person), clean_name(new_name), msgspec.UNSET if enrolment is None else enrolment
        )
    )


@click.command()
@click.argument("person")
@options.broker
@options.tags
@options.expires
def label(person: str, tags: Tags, expires: Expiry) -> None:
    """Replace PERSON's tags or expiry."""
    options.require_label(tags, expires)
    _change(requests.Relabel(clean_name(person), tags, requests.when_of(expires)))


@click.command()
@click.argument("person")
@click.argument("other", required=False)
@options.broker
@click.option("--node", metavar="ID", help="Only in this node's gallery.")
def join(person: str, other: str | None, node: str | None) -> None:
    """Make the two people who are named PERSON one, or PERSON and OTHER. Each is a name or an id."""
    request = requests.Join(clean_name(person), other and clean_name(other))
    with Fleet(options.config().mqtt) as fleet:
        rolls = _rolls(fleet, node)
        # Other galleries may have just one of the two, which is no fault.
        both = [each for each, roll in rolls.items() if _can_join(roll, request)]
        if len(both) > 1 and other is None:
            raise FleetError(f"give --node, or two ids: {listed(both)} each have several of that name")
        for each in both or list(rolls)[:1]:  # where none has both, a node words the refusal
            fleet.result(each, request, object)
            print(printable(f"Joined {request.person} at {each}."))


@click.command()
@click.argument("person", required=False)
@options.broker
@options.all_held
def keep(person: str | None, everyone: bool) -> None:
    """Let PERSON be recognised, who is held because their name may have been erased."""
    options.require_one(person, everyone)
    request = requests.Keep(person and clean_name(person), everyone)
    with Fleet(options.config().mqtt) as fleet:
        rolls = _rolls(fleet, None)
        meant = {each: named(roll, person) if person else roll for each, roll in rolls.items()}
        holding = [each for each, people in meant.items() if any(one.held for one in people)]
        kept = sum(fleet.result(each, request, Kept).people for each in holding or list(rolls)[:1])
    print(f"Kept {kept} who {'was' if kept == 1 else 'were'} held.")


@contextmanager
def _minding_rules() -> Iterator[Fleet]:
    """For a command that may end a name: no digest of it stays, and no rule falls silent unseen."""
    settings = options.config().mqtt
    with Fleet(settings, layers.topics(settings.prefix)) as fleet:
        with suppress(FleetError):  # a node that does not answer must not hold up an erasure
            if sees_config(settings):
                restore(fleet)
            rule_people.replace_digests(fleet)
        yield fleet
        with suppress(FleetError):
            for layer, rule in rule_people.stale_rules(fleet):
                note_stale(layer, rule)


def _rolls(fleet: Fleet, node: str | None) -> dict[str, list[Person]]:
    """The people of one node, or of a node of each gallery."""
    if node is not None:
        fleet.require_online(node := options.node_id(node))
    nodes = [node] if node else _one_for_each_gallery(fleet)
    replies = dict(fleet.ask(nodes, requests.People()))
    return {each: data_of(each, replies[each], Roll).people for each in nodes}


def _has(people: Sequence[Person], enrolment: str) -> bool:
    return any(each.id == enrolment for person in people for each in person.enrolments)


def _can_join(roll: Sequence[Person], request: requests.Join) -> bool:
    people = named(roll, request.person)
    if request.other is None:
        return any(person.conflicts for person in people)
    return bool(people and named(roll, request.other))


def _change(request: requests.Rename | requests.Relabel) -> None:
    """Fails unless every gallery that may hold the person has the change."""
    with _minding_rules() as fleet:
        replies = dict(fleet.ask(_one_for_each_gallery(fleet), request))
    changed = sorted(node for node, reply in replies.items() if reply.status == "ok")
    absent = str(nobody_named(request.person))
    failed = {node: str(reply.error) for node, reply in replies.items() if reply.error not in (None, absent)}
    if changed:
        print(printable(f"Changed {request.person} at {listed(changed)}."))
    if failed := failed | out_of_reach(fleet):
        raise FleetError(f"nothing was changed at {with_causes(failed)}")
    if not changed:
        raise FleetError(absent)


def _one_for_each_gallery(fleet: Fleet) -> Sequence[str]:
    if not (nodes := one_for_each_gallery(fleet)):
        raise FleetError("no node is online")
    return nodes

"""`edgegait fleet enroll`, `confirm`, `undo`, `forget`, `people`, `rename`, `label`, `join` and `keep`."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

import click
import msgspec

from edgegait.admin import layers
from edgegait.admin import people as galleries
from edgegait.admin.fleet import Fleet, data_of, out_of_reach, sees_config
from edgegait.admin.push import listed, with_causes
from edgegait.cli import options
from edgegait.cli.fleet.config import note_stale, restore
from edgegait.cli.output import as_json, note_unsettled, person_line, undone_line
from edgegait.cli.process import Stopped, note, printable
from edgegait.config.node import MAX_TIMEOUT_S, MAX_WALKS
from edgegait.errors import FleetError
from edgegait.gallery.store import Expiry, Tags
from edgegait.mqtt import requests
from edgegait.mqtt.protocol import Enrolled, Progress
from edgegait.names import clean_name, counted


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
        node, done = galleries.confirm(fleet, request, _node(node))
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


@click.command()
@click.argument("person")
@options.broker
@click.option("--enrolment", metavar="ID", help="This one; `fleet people --json` lists them.")
@click.option("--node", metavar="ID", help="Where it was made. Needed if several galleries have PERSON.")
def undo(person: str, enrolment: str | None, node: str | None) -> None:
    """Erase PERSON's latest enrolment, and keep their others. Their only one takes them with it."""
    who = clean_name(person)
    with _minding_rules() as fleet:
        for before, walks in galleries.undo(fleet, who, enrolment, _node(node)):
            print(printable(undone_line(before, walks)))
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
        done = galleries.forget(fleet, config, name, everyone=everyone)
    for layer in done.holding:
        note(f"the config on {layer.topic(fleet.prefix)} holds the name: push it without, and run this again")
    done.require_whole()
    print(f"Forgot {name} on {counted(len(done.online), 'node')}.")
    if done.later:
        note(
            f"the erasure waits on the broker for {listed(done.later)}; "
            "if the name was first enrolled there while apart, it will be held: see `fleet people` then"
        )


@click.command()
@options.broker
@click.option("--node", metavar="ID", help="As this node has them.")
@click.option("--json", is_flag=True, help="Print one JSON array.")
def people(node: str | None, json: bool) -> None:
    """List who is enrolled in the shared gallery, and at each node that shares nothing."""
    with Fleet(options.config().mqtt) as fleet:
        rolls = galleries.rolls(fleet, _node(node))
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
        for each in galleries.join(fleet, request, _node(node)):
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
        kept = galleries.keep(fleet, request)
    print(f"Kept {kept} who {'was' if kept == 1 else 'were'} held.")


@contextmanager
def _minding_rules() -> Iterator[Fleet]:
    settings = options.config().mqtt
    with (
        Fleet(settings, layers.topics(settings.prefix)) as fleet,
        galleries.minding_rules(fleet, restore if sees_config(settings) else None, note_stale),
    ):
        yield fleet


def _node(node: str | None) -> str | None:
    return None if node is None else options.node_id(node)


def _change(request: requests.Rename | requests.Relabel) -> None:
    with _minding_rules() as fleet:
        done = galleries.change(fleet, request)
    if done.nodes:
        print(printable(f"Changed {request.person} at {listed(done.nodes)}."))
    done.require_whole()

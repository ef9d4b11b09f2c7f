"""`edgegait watch`."""

from collections import deque
from contextlib import suppress

import click

from edgegait.admin.client import Client
from edgegait.admin.fleet import decoded
from edgegait.cli import options
from edgegait.cli.process import Stopped, note, printable
from edgegait.cli.wording import as_json, verdict
from edgegait.events import CameraAlert, Event
from edgegait.mqtt.protocol import Topics
from edgegait.payload import MessageError, decode

REMEMBERED_IDS = 4096  # a repeat follows its original by no more than the messages in flight


@click.command("watch")
@options.broker
@click.option("--node", metavar="ID", help="Only this node.")
@click.option("--alerts", is_flag=True, help="Only alerts, rather than every walk.")
@click.option("--json", is_flag=True, help="Print each event as a line of JSON.")
def command(node: str | None, alerts: bool, json: bool) -> None:
    """Print the walks that nodes report, until Ctrl-C. Nodes that come and go are noted too."""
    settings = options.config().mqtt
    topics = Topics(settings.prefix, "+" if node is None else options.node_id(node))
    walks = topics["alert" if alerts else "event"]
    seen: deque[str] = deque(maxlen=REMEMBERED_IDS)
    with suppress(Stopped), Client(settings, [walks, topics["availability"]]) as client:
        note(f"watching {walks}")
        for message in client.messages():
            *_, sender, leaf = message.topic.split("/")
            if not message.payload:  # someone cleared a retained message
                continue
            if leaf == "availability":
                note(f"{sender} is {message.payload.decode(errors='replace')}")
                continue
            try:
                event = decoded(message, CameraAlert) or decode(message.payload, Event)
            except MessageError as error:
                note(f"skipped a message on {message.topic}, which is not an event: {error}")
                continue
            if event.id not in seen:
                seen.append(event.id)
                print(as_json(event) if json else printable(f"{event.time}  {event.node}  {verdict(event)}"))

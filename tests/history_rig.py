"""Made-up events and replies, as nodes send them, and ways to put them into a history."""

import hashlib
import json
import time
from datetime import datetime, timezone

import msgspec

from edgegait.console.history import Filter, History, changes
from edgegait.mqtt.protocol import Confirmed
from edgegait.names import new_id


def id_of(name):
    return hashlib.sha256(name.encode()).hexdigest()[:32]


def event(person=None, time_s=None, **fields):
    """A match if it has a person, and otherwise unknown."""
    when = datetime.fromtimestamp(time.time() if time_s is None else time_s, timezone.utc).isoformat()
    usual = {"id": new_id(), "time": when, "clock_set": True, "visit": new_id(), "direction": "left"}
    named = {"result": "match", "person": person, "person_id": person and id_of(person), "score": 0.97}
    return usual | (named if person else {"result": "unknown", "score": 0.2}) | fields


def answer(about, person, enrolment=None, *, wrong=False):
    return Confirmed(about["id"], about["visit"], person, enrolment, 1, 5, 0, id_of(person), wrong)


def add(history, *items, node="gate"):
    """Events and answers."""
    with history.changing() as db:
        for item in items:
            if isinstance(item, Confirmed):
                changes.add_answer(db, node, item, time.time(), repeat=False)
            else:
                heard = msgspec.convert(item, changes.Heard)
                changes.add_event(db, node, heard, heard.time.timestamp(), time.time())


def send(client, *events, node="gate"):
    for each in events:
        client.publish(f"edgegait/node/{node}/event", json.dumps(each).encode())
    client.flush()


def history_of(console):
    return console.console.service(History)


def said(history, **wanted):
    """The person of each event, or else its result, oldest first. It leaves out those that are unusable."""
    parts = history.export(Filter(**wanted))
    return [each.person or each.result for part in parts for each in part if each.result != "unusable"]


def on_disk(history):
    """With the log and whatever else lies beside it. Call it only where no other process opens the file."""
    path = history.database.path
    return b"".join(file.read_bytes() for file in path.parent.glob(f"{path.name}*"))

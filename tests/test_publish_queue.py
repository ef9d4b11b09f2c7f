"""Delivery through a real link, while the broker and the card misbehave."""

import signal
import sqlite3
from contextlib import closing

import pytest
from msgspec.structs import replace

from edgegait.admin.client import Client
from edgegait.clock import Moment
from edgegait.config.node import MqttSettings
from edgegait.errors import GalleryError
from edgegait.events import Candidate, Report
from edgegait.gallery.outbox import Outbox
from edgegait.gallery.store import Gallery, Sample
from edgegait.mqtt import publish_queue
from edgegait.mqtt.link import Link
from edgegait.mqtt.publish_queue import PublishQueue


def report(number, **changes):
    return replace(
        Report(str(number), "gate", Moment.now(), "0", 1, 2, "unknown", None, 0, (), None), **changes
    )


def new_queue(gallery, limit=10_000, render=lambda report: report.id.encode()):
    return PublishQueue(Outbox(gallery.database, "event", limit), "event", render)


def listener(broker):
    return Client(MqttSettings(broker.url), ["event"])


def heard(client):
    """All that the broker had been given before this call."""
    client.publish("event", b"end")
    numbers = []
    for message in client.messages(30):
        if message.payload == b"end":
            return numbers
        numbers.append(int(message.payload))
    raise AssertionError("the broker did not answer")


@pytest.fixture
def gallery(tmp_path):
    with Gallery(tmp_path / "gallery.db") as gallery:
        yield gallery


@pytest.fixture
def link(mosquitto, eventually):
    link = Link(MqttSettings(mosquitto.url), "gate", ["none"], on_message=id, on_change=int, on_problem=id)
    with closing(link):
        link.start()
        eventually(lambda: link.connection)
        yield link


@pytest.fixture
def drain(link, eventually):
    return lambda queue: eventually(lambda: queue.pump(link.connection) or queue.idle)


def test_a_healthy_broker_costs_no_write(gallery, mosquitto, drain, monkeypatch):
    monkeypatch.setattr(publish_queue, "STORE_AFTER_S", 3600)
    queue = new_queue(gallery)
    with listener(mosquitto) as client:
        for number in range(200):
            queue.post(report(number))
        drain(queue)
        assert heard(client) == list(range(200))
    assert not gallery.exists


def test_a_report_leaves_while_the_card_is_locked(gallery, mosquitto, link):
    gallery.enrol("Ada", [Sample("gate", b"", "key", b"")])
    queue = new_queue(gallery)
    queue.pump(link.connection)
    with listener(mosquitto) as client, closing(sqlite3.connect(gallery.database.path)) as other:
        other.execute("BEGIN EXCLUSIVE")
        queue.post(report(1))
        assert next(client.messages(30)).payload == b"1"


def test_a_backlog_outlives_the_node_and_goes_first(gallery, mosquitto, link, drain):
    before = new_queue(gallery)
    for number in range(500):
        before.post(report(number))
    before.pump(None)
    after = new_queue(gallery)
    assert after.depth() == 500
    with listener(mosquitto) as client:
        for number in range(500, 520):
            after.post(report(number))
            after.pump(link.connection)
        drain(after)
        assert heard(client) == list(range(520))
    assert new_queue(gallery).depth() == 0


def test_what_a_hung_broker_swallowed_is_sent_again_once(gallery, mosquitto, link, drain, eventually):
    rendered = []
    queue = new_queue(gallery, render=lambda report: rendered.append(report) or report.id.encode())
    first = link.connection
    queue.pump(first)
    mosquitto.signal(signal.SIGSTOP)
    for number in range(300):
        queue.post(report(number))
    eventually(lambda: queue.pump(link.connection) or queue.backlog)
    assert len(rendered) == publish_queue.WINDOW
    mosquitto.stop()
    mosquitto.start()
    with listener(mosquitto) as client:
        eventually(lambda: link.connection not in (None, first))
        drain(queue)
        assert heard(client) == list(range(300))


def test_a_full_outbox_drops_the_oldest_and_says_so_once(gallery, mosquitto, drain, caplog):
    queue = new_queue(gallery, limit=3)
    for number in range(8):
        queue.post(report(number))
        queue.pump(None)
    assert (queue.depth(), queue.dropped, caplog.text.count("outbox is full")) == (3, 5, 1)
    with listener(mosquitto) as client:
        drain(queue)
        assert heard(client) == [5, 6, 7]


def test_reports_wait_in_memory_when_the_card_fails_too(gallery, mosquitto, drain, monkeypatch, caplog):
    monkeypatch.setattr(publish_queue, "MAX_HELD", 4)
    monkeypatch.setattr(publish_queue, "STORE_AFTER_S", 3600)
    gallery.enrol("Ada", [Sample("gate", b"", "key", b"")])
    with gallery.database.reading() as db:
        db.execute("PRAGMA query_only = ON")
    queue = new_queue(gallery)
    monkeypatch.setattr("edgegait.gallery.database.FIRST_PAUSE_S", 3600)
    queue.post(report(0))
    with pytest.raises(GalleryError, match="readonly"):
        queue.pump(None)
    for number in range(1, 6):
        queue.post(report(number))
        queue.pump(None)  # which spares the card another attempt
    assert caplog.text.count("the oldest are being dropped") == 1
    with listener(mosquitto) as client:
        drain(queue)
        assert (heard(client), queue.dropped) == ([2, 3, 4, 5], 2)


def test_skipped_reports_do_not_hold_up_the_rest(gallery, mosquitto, link):
    queue = new_queue(gallery, render=lambda report: b"499" if report.id == "499" else None)
    for number in range(500):
        queue.post(report(number))
    queue.pump(None)
    with listener(mosquitto) as client:
        queue.pump(link.connection)
        assert next(client.messages(30)).payload == b"499"


def test_an_erasure_reaches_stored_and_held_reports(gallery, mosquitto, drain):
    ada = gallery.enrol("Ada", [Sample("gate", b"", "key", b"")]).id
    rendered = []
    queue = new_queue(gallery, render=lambda report: rendered.append(report) or report.id.encode())
    queue.post(report(0, candidates=(Candidate(ada, 0.5),)))
    queue.post(report(1, person=ada))
    queue.pump(None)
    queue.post(report(2, person=ada))
    queue.post(report(3, candidates=(Candidate(ada, 0.5),)))
    gallery.forget("Ada")
    queue.keep_only(gallery.names())
    with listener(mosquitto) as client:
        drain(queue)
        assert heard(client) == [0, 3]
    assert ada not in repr(rendered)

"""The broker away, restarted or slow; the wall clock jumping; and what a quiet node writes meanwhile."""

import json
import os
import random
import signal
import socket
import threading
import time
from contextlib import closing, contextmanager, suppress
from datetime import datetime, timezone
from pathlib import Path

from drills import forkserver
from drills.board import KEY, WALKS, Testbed, enrol
from local_broker import eventually
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from edgegait.gallery.outbox import Outbox
from edgegait.gallery.store import Gallery

DAY_S = 86_400
YEAR_S = 365 * DAY_S
BATCH = 100  # walks that end in one frame
QUIET_WALKS = 100  # a day
QUIET_BYTES = 5_000_000


class Subscriber:
    """Has a persistent session, so the broker keeps for it what comes while it is away."""

    def __init__(self, testbed):
        self.events = []
        subscribed = threading.Event()
        self._client = client = Client(CallbackAPIVersion.VERSION2, "subscriber", clean_session=False)
        client.on_message = lambda _client, _data, message: self.events.append(json.loads(message.payload))
        client.on_subscribe = lambda *_: subscribed.set()
        client.reconnect_delay_set(0.1, 0.2)
        client.connect("127.0.0.1", testbed.broker.port)
        client.subscribe("edgegait/node/+/event", 1)
        client.loop_start()
        eventually(subscribed.is_set)

    def close(self):
        self._client.disconnect()
        self._client.loop_stop()

    def expect(self, ids, patience_s=30):
        """Exactly these, in this order, once repeats are dropped by id. Returns how many repeats came."""
        eventually(lambda: any(each["id"] == ids[-1] for each in self.events[:]), patience_s)
        assert list(dict.fromkeys(each["id"] for each in self.events)) == ids
        return len(self.events) - len(ids)


class Throttle:
    """A loopback proxy that passes on so many bytes a second towards the broker."""

    def __init__(self, port, bytes_per_s):
        self._port, self._rate = port, bytes_per_s
        self._server = socket.create_server(("127.0.0.1", 0))
        self.url = f"mqtt://127.0.0.1:{self._server.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        self._server.shutdown(socket.SHUT_RDWR)
        self._server.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                node, broker = self._server.accept()[0], socket.create_connection(("127.0.0.1", self._port))
                for way in [(node, broker, self._rate), (broker, node, float("inf"))]:
                    threading.Thread(target=self._pass_on, args=way, daemon=True).start()

    def _pass_on(self, source, sink, rate):
        with source, suppress(OSError):
            while data := source.recv(1024):
                time.sleep(len(data) / rate)
                sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)


@contextmanager
def _watched(folder, *settings):
    """A board with one person, under a broker that persists as `fleet init` sets it up to."""
    with Testbed(folder, "persistence true", f"persistence_location {folder}/") as testbed:
        board = testbed.board("gate", *settings)
        enrol(board.path, "Ada")
        yield testbed, board, testbed.enter_context(closing(Subscriber(testbed)))


def _stored(board):
    with Gallery(board.path) as gallery:
        return [report.id for _, report in Outbox(gallery.database, "event", 0).after(0, 10**6)]


def _walk_until_stored(board, walks):
    ids = [id_ for done in range(0, walks, BATCH) for id_ in board.node.walk(min(BATCH, walks - done))]
    assert len(ids) == walks
    eventually(lambda: _stored(board)[-1:] == ids[-1:])
    return ids


def broker_down_for_a_day(folder, seed, quick):
    walks = 150 if quick else 5000
    with _watched(folder) as (testbed, board, subscriber):
        board.start()
        ids = board.node.walk()
        subscriber.expect(ids)
        testbed.shut_down_broker()
        ids += _walk_until_stored(board, before := random.Random(seed).randrange(1, walks))
        board.node.kill()
        board.start()
        ids += _walk_until_stored(board, walks - before)
        testbed.start_broker()
        ids += board.node.walk()
        repeats = subscriber.expect(ids)
        assert {each["person"] for each in subscriber.events} == {"Ada"}
        eventually(lambda: not _stored(board))
    return (
        f"All {walks:,} events arrived in order with their ids, across a kill of the node ({repeats} repeats)"
    )


def broker_restarted(folder, seed, quick):
    restarts, chance, ids = 3 if quick else 50, random.Random(seed), []
    with _watched(folder) as (testbed, board, subscriber):
        board.start()
        for _ in range(restarts):
            ids += board.node.walk(chance.randrange(1, 40))
            time.sleep(chance.random() * 0.01)
            testbed.shut_down_broker()
            ids += board.node.walk(chance.randrange(1, 40))
            testbed.start_broker()
            if chance.random() < 0.7:  # otherwise the next restart meets a node that is still catching up
                subscriber.expect(ids)
        repeats = subscriber.expect(ids)
    return f"All {len(ids):,} events arrived in order through {restarts} restarts ({repeats} repeats)"


def broker_slow(folder, seed, quick):
    walks, rate, hang_s = (80, 100_000, 0) if quick else (500, 10_000, 15)
    with _watched(folder, "mqtt.keepalive_s=5") as (testbed, board, subscriber):
        throttle = testbed.enter_context(closing(Throttle(testbed.broker.port, rate)))
        board.settings.append(f"mqtt.broker={throttle.url}")
        ids = board.boot().node.walk(walks)
        time.sleep(random.Random(seed).random() * 0.2)
        testbed.broker.signal(signal.SIGSTOP)
        ids += _walk_until_stored(board, walks)
        time.sleep(hang_s)
        testbed.broker.signal(signal.SIGCONT)
        repeats = subscriber.expect(ids, patience_s=300)
    return (
        f"All {len(ids):,} events arrived in order at {rate // 1000} kB/s, and across a hang of over "
        f"{hang_s} s ({repeats} repeats)"
    )


def outbox_full(folder, seed, quick):
    limit = 20 if quick else 1000
    excess = random.Random(seed).randrange(limit // 2, limit)
    with _watched(folder, f"gallery.outbox_limit={limit}") as (testbed, board, subscriber):
        testbed.shut_down_broker()
        board.start()
        ids = _walk_until_stored(board, limit + excess)
        testbed.start_broker()
        subscriber.expect(ids[excess:])
        board.listen().status(dropped=excess, outbox=0)
        assert board.node.output.count("the oldest are being dropped") == 1
    return (
        f"Of {len(ids):,} events the newest {limit:,} arrived; one line of the log and the status told of "
        f"the {excess} others"
    )


def clock_jumps(folder, seed, quick):
    jumps, chance = 4 if quick else 100, random.Random(seed)
    rules = 'alerts.rules=[{name = "each"}, {name = "hourly", cooldown_s = 3600}]'
    with Testbed(folder) as testbed:
        board, answer = testbed.board("gate", rules), folder / "synchronized"
        enrol(board.path, "Ada", expires=datetime.fromtimestamp(time.time() + DAY_S, timezone.utc))
        answer.touch()
        node, operator = board.boot().node, board.operator
        node.call(forkserver.hurry, 10_000)  # so that it looks for someone to erase all the time

        def heard(leaf, id_):
            message = operator.next(leaf)
            assert message["id"] == id_ and 0 <= message["age_s"] < 60, message
            return message

        def walk_until(result):
            """A node takes a moment to notice a jump."""
            return eventually(lambda: (it := heard("event", *node.walk()))["result"] == result and it)

        first = walk_until("match")
        assert heard("alert", first["id"])["rules"] == ["each", "hourly"]
        for number in range(jumps):
            offset_s = chance.uniform(0.1, 50) * YEAR_S * (-1) ** number
            node.call(forkserver.set_clock, offset_s, answer)
            event = walk_until("unknown" if offset_s > 0 else "match")
            shown_s = datetime.fromisoformat(event["time"].replace("Z", "+00:00")).timestamp()
            assert abs(shown_s - offset_s - time.time()) < 60 and not event["clock_set"]
            if offset_s < 0:
                alert = operator.next("alert", lambda it, event=event: it["id"] == event["id"])
                assert alert["rules"] == ["each"]
            time.sleep(0.1)
            assert board.people() == {"Ada": WALKS}, "a wrong clock erased someone"

        testbed.broker.signal(signal.SIGSTOP)
        waiting = []
        for offset_s in (-DAY_S, -YEAR_S, 0):
            node.call(forkserver.set_clock, offset_s, answer)
            waiting += _walk_until_stored(board, 1)
        testbed.broker.signal(signal.SIGCONT)
        assert [heard("event", id_)["clock_set"] for id_ in waiting] == [False, False, True]

        node.call(forkserver.set_clock, YEAR_S, answer)
        os.utime(answer, (time.time() + YEAR_S,) * 2)
        eventually(lambda: board.people() == {})
    return (
        f"{jumps} jumps of up to 50 years, both ways: order, ages and cooldowns held. A visitor was "
        "suspended while the clock ran ahead, named again after, and erased only once a time server "
        "vouched for the date"
    )


def _written(process):
    """Bytes that the kernel will send to the card, which come in whole pages, and the log's."""
    counts = dict(line.split(": ") for line in Path(f"/proc/{process.pid}/io").read_text().splitlines())
    logged = len(process.output.encode())
    return max(int(counts["write_bytes"]) + logged, int(counts["wchar"]))  # a folder in memory has no pages


def quiet_day(folder, seed, quick):
    walks, day_s = (10, 1) if quick else (QUIET_WALKS, 60)
    totals = []
    with Testbed(folder) as testbed:
        board = testbed.board("gate", KEY)
        enrol(board.path, "Ada")
        board.boot().status(sharing="synced")
        node = board.node
        node.call(forkserver.hurry, DAY_S / day_s)
        for present in (True, False):
            if not present:
                testbed.broker.stop()
            before = _written(node)
            time.sleep(day_s)
            idle = _written(node) - before
            for _ in range(walks):
                if present:
                    node.walk()
                    assert board.operator.next("alert")["person"] == "Ada"
                else:
                    _walk_until_stored(board, 1)
            totals.append(idle + (_written(node) - before - idle) * QUIET_WALKS // walks)
    assert 0 < totals[1] < QUIET_BYTES and totals[0] < QUIET_BYTES, totals
    return (
        f"A day's timers in {day_s} s, and {QUIET_WALKS} recognised walks: {totals[0]:,} bytes written with "
        f"the broker there, and {totals[1] / 1e6:.1f} MB with it away, log included"
    )


FAULTS = [broker_down_for_a_day, broker_restarted, broker_slow, outbox_full, clock_jumps, quiet_day]

"""Makes a local broker treat retained messages as others may: late, shuffled or dropped."""

import random
import socket
import threading
from contextlib import suppress

PUBLISH, PUBACK, RETAIN = 0x30, 0x40, 0x01


class Relay:
    """Clients connect to `url`. `fate(topic)` is a retained message's delay in seconds, or None to drop it.

    `fate` may be changed at any time. With `live`, it decides on the messages that are not retained too.
    """

    def __init__(self, broker, fate=lambda _: 0, *, live=False):
        self.fate, self.live = fate, live
        self.published = []  # the topic and size of what the clients have sent
        self._broker_port = broker.port
        self._server = socket.create_server(("127.0.0.1", 0))
        self.url = f"mqtt://127.0.0.1:{self._server.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._server.shutdown(socket.SHUT_RDWR)
        self._server.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                client = _Peer(self._server.accept()[0])
                broker = _Peer(socket.create_connection(("127.0.0.1", self._broker_port)))
                for target in (self._upwards, self._downwards):
                    threading.Thread(target=target, args=(client, broker), daemon=True).start()

    def _upwards(self, client, broker):
        for head, body in client.packets():
            if head[0] & 0xF0 == PUBLISH:
                topic, _, payload = _fields(head, body)
                self.published.append((topic, len(payload)))
            broker.send(head + body)
        broker.close()

    def _downwards(self, client, broker):
        for head, body in broker.packets():
            delay_s = 0
            if head[0] & 0xF0 == PUBLISH and (head[0] & RETAIN or self.live):
                topic, packet_id, payload = _fields(head, body)
                if (delay_s := self.fate(topic)) != 0 and packet_id:
                    # It goes on at QoS 0, so that it holds no place among the broker's messages in flight.
                    broker.send(bytes([PUBACK, 2]) + packet_id)
                    body = body[: len(body) - len(payload) - 2] + payload
                    head = bytes([head[0] & ~0x06]) + _length(len(body))
            if delay_s:
                timer = threading.Timer(delay_s, client.send, [head + body])
                timer.daemon = True
                timer.start()
            elif delay_s is not None:
                client.send(head + body)
        client.close()


def shuffled(within_s, seed=0):
    """A fate that sends each retained message at some time within so many seconds."""
    chance = random.Random(seed)
    return lambda _: chance.uniform(within_s / 10, within_s)


class _Peer:
    def __init__(self, connection):
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._connection, self._lock = connection, threading.Lock()

    def packets(self):
        """Each as its fixed header and the rest, until the connection ends."""
        with self._connection, self._connection.makefile("rb") as stream, suppress(OSError, IndexError):
            while True:
                head = bytes([stream.read(1)[0], stream.read(1)[0]])
                while head[-1] & 0x80:
                    head += bytes([stream.read(1)[0]])
                yield head, stream.read(sum((byte & 0x7F) << 7 * at for at, byte in enumerate(head[1:])))

    def send(self, data):
        with self._lock, suppress(OSError):
            self._connection.sendall(data)

    def close(self):
        with suppress(OSError):
            self._connection.shutdown(socket.SHUT_RDWR)


def _fields(head, body):
    """The topic, packet id and payload of a PUBLISH."""
    end = 2 + int.from_bytes(body[:2], "big")
    start = end + (2 if head[0] & 0x06 else 0)
    return body[2:end].decode(), body[end:start], body[start:]


def _length(number):
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _length(number >> 7)

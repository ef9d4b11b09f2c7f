"""An MQTT broker inside this process, so that the demo needs none installed."""

import asyncio
import socket
import threading
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from typing import Any

from amqtt.broker import Broker

from edgegait.errors import BrokerError

HOST = "127.0.0.1"
PLUGINS = {"amqtt.plugins.authentication.AnonymousAuthPlugin": {"allow_anonymous": True}}


@contextmanager
def embedded_broker() -> Iterator[str]:
    """Serves on a free port of the loopback interface while the block runs, and gives its address."""
    listening: Future[int] = Future()
    over = threading.Event()
    with ThreadPoolExecutor(1, "broker") as pool:
        try:
            serving = pool.submit(asyncio.run, _serve(listening, over))
            either: list[Future[Any]] = [listening, serving]
            wait(either, return_when=FIRST_COMPLETED)
            if not listening.done():
                raise BrokerError(f"the demo's broker cannot start: {serving.exception()}")
            yield f"mqtt://{HOST}:{listening.result()}"
        finally:
            over.set()


async def _serve(listening: Future[int], over: threading.Event) -> None:
    # amqtt would accept port 0, but does not say which port it then got.
    with socket.create_server((HOST, 0)) as probe:
        port = probe.getsockname()[1]
    broker = Broker({"listeners": {"default": {"type": "tcp", "bind": f"{HOST}:{port}"}}, "plugins": PLUGINS})
    await broker.start()
    listening.set_result(port)
    await asyncio.to_thread(over.wait)
    await broker.shutdown()

"""An MQTT broker inside this process, so that the demo needs none installed."""

import asyncio
import socket
import threading
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from typing import Any

from amqtt.broker import Broker
from amqtt.session import Session

from edgegait.errors import BrokerError

HOST = "127.0.0.1"
PLUGINS = {"amqtt.plugins.authentication.AnonymousAuthPlugin": {"allow_anonymous": True}}


class _Broker(Broker):  # type: ignore[misc]
    """amqtt 0.12 sends each new client the retained messages of every other client's subscriptions too."""

    async def _publish_retained_messages_for_subscription(
        self, subscription: tuple[str, int], session: Session
    ) -> None:
        if any(each is session for each, _ in self.subscriptions.get(subscription[0], ())):
            await super()._publish_retained_messages_for_subscription(subscription, session)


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
    broker = _Broker(
        {"listeners": {"default": {"type": "tcp", "bind": f"{HOST}:{port}"}}, "plugins": PLUGINS}
    )
    await broker.start()
    listening.set_result(port)
    await asyncio.to_thread(over.wait)
    await broker.shutdown()

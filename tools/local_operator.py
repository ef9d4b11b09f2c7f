"""Someone at the broker who gives one node its orders, for the tests and the fault drills."""

import json
import time

from local_broker import PATIENCE_S


def is_decided(value):
    """All but the event that only says that a walker is in view."""
    return not (isinstance(value, dict) and value.get("reason") == "undecided")


class Operator:
    """Hears all that the node publishes, and reads each topic in order."""

    def __init__(self, client, node):
        self.client = client
        self._root = f"edgegait/node/{node}"
        self.unread = []

    def next(self, leaf, wanted=is_decided):
        arrivals, deadline_s = self.client.messages(PATIENCE_S), time.monotonic() + 2 * PATIENCE_S
        while True:
            for message in [each for each in self.unread if each.topic == f"{self._root}/{leaf}"]:
                self.unread.remove(message)
                value = message.payload.decode() if leaf == "availability" else json.loads(message.payload)
                if wanted(value):
                    return value
            self.unread.append(next(arrivals, None))
            assert self.unread[-1] and time.monotonic() < deadline_s, f"the node never sent that {leaf}"

    def online(self):
        self.next("availability", lambda value: value == "online")

    def send(self, command, payload):
        self.client.publish(f"{self._root}/request/{command}", payload)

    def ask(self, command, **request):
        self.send(command, json.dumps(request).encode())
        return self.next(f"response/{command}")

    def push(self, layer, version, config, **more):
        desired = json.dumps({"version": version, "config": config, **more})
        self.client.publish(f"edgegait/config/{layer}", desired.encode(), retained=True)

    def config(self, state, **versions):
        """The next report in that state, and with those versions if any are given."""
        return self.next(
            "config", lambda it: it["state"] == state and versions.items() <= it["versions"].items()
        )

    def has(self, leaf):
        return any(message.topic.endswith(f"/{leaf}") for message in self.unread)

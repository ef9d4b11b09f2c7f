"""The `[mqtt]`, `[fleet]` and `[homeassistant]` tables."""

from typing import Annotated

from msgspec import Meta

from edgegait.types import Section

# Bounds of an enrolment, whether a request or the config asks for it.
MAX_WALKS = 20
MAX_TIMEOUT_S = 3600

LEVEL = r"^[\w.-]{1,64}\Z"  # of a topic: a node's id or a group
LEVELS = r"^[\w.-]+(/[\w.-]+)*\Z"

Login = Annotated[str, Meta(max_length=16_000)] | None  # MQTT takes 65,535 bytes
Secret = Annotated[str, Meta(min_length=32)]


class MqttSettings(Section, frozen=True):
    """The broker, and what may be sent to it."""

    broker: Annotated[
        Login, Meta(description="mqtt://HOST:PORT, or mqtts://HOST:PORT for TLS. Unset: no MQTT.")
    ] = None
    prefix: Annotated[
        str,
        Meta(pattern=LEVELS, max_length=200, description="The start of every topic."),
    ] = "edgegait"
    username: Annotated[Login, Meta(description="The login at the broker.")] = None
    password: Annotated[Login, Meta(description="The login's password.")] = None
    ca_file: Annotated[
        str | None, Meta(description="PEM file of the broker's authority. Unset: the system's authorities.")
    ] = None
    ca: Annotated[str | None, Meta(description="The same as PEM text, so that one file sets up a node.")] = (
        None
    )
    cert_file: Annotated[str | None, Meta(description="PEM file of this client's certificate.")] = None
    key_file: Annotated[
        str | None, Meta(description="PEM file of that certificate's key, unless cert_file holds it.")
    ] = None
    allow_unencrypted: Annotated[
        bool, Meta(description="Allow mqtt:// to another host, so that names and the login travel in clear.")
    ] = False
    unknown_candidates: Annotated[
        bool, Meta(description="Publish whom an unknown walker resembles, as the command line prints it.")
    ] = False
    keepalive_s: Annotated[
        int, Meta(ge=5, le=3600, description="Seconds of silence after which the link is tested.")
    ] = 30
    status_interval_s: Annotated[
        float, Meta(ge=0.1, le=3600, description="Seconds between status messages while nothing changes.")
    ] = 30.0

    def __repr__(self) -> str:
        # Both the password and the address can hold a secret, and a repr ends up in logs.
        return "MqttSettings(...)"


class FleetSettings(Section, frozen=True):
    """What a node shares with others, and how it takes a pushed config. See [Fleet](fleet.md)."""

    key: Annotated[
        Secret | None,
        Meta(description="The random secret that encrypts shared people. Unset: nothing is shared."),
    ] = None
    key_epoch: Annotated[int, Meta(ge=1, lt=2**31, description="Which of the fleet's keys `key` is.")] = 1
    node_key: Annotated[
        Secret | None, Meta(description="This node's own secret, under which a new fleet key reaches it.")
    ] = None
    trial_s: Annotated[
        float,
        Meta(ge=0.1, le=3600, description="How long a pushed config is on trial, and frames may stop in it."),
    ] = 10.0

    def __repr__(self) -> str:
        return "FleetSettings(...)"


class HomeAssistantSettings(Section, frozen=True):
    """Home Assistant's MQTT discovery."""

    discovery: Annotated[bool, Meta(description="Announce the node as a device.")] = True
    prefix: Annotated[
        str, Meta(pattern=LEVELS, max_length=200, description="Home Assistant's discovery prefix.")
    ] = "homeassistant"

"""The `[mqtt]` table."""

from typing import Annotated

from msgspec import Meta

from edgegait.types import Section

# Bounds of an enrolment, whether a request or the config asks for it.
MAX_WALKS = 20
MAX_TIMEOUT_S = 3600


class MqttSettings(Section, frozen=True):
    """The broker, and what may be sent to it."""

    broker: Annotated[
        str | None, Meta(description="mqtt://HOST:PORT, or mqtts://HOST:PORT for TLS. Unset: no MQTT.")
    ] = None
    prefix: Annotated[
        str,
        Meta(pattern=r"^[\w.-]+(/[\w.-]+)*\Z", max_length=200, description="The start of every topic."),
    ] = "edgegait"
    username: Annotated[str | None, Meta(description="The login at the broker.")] = None
    password: Annotated[str | None, Meta(description="The login's password.")] = None
    ca_file: Annotated[
        str | None, Meta(description="PEM file of the broker's authority. Unset: the system's authorities.")
    ] = None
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

"""The doctor's checks of the clock, TLS and the broker."""

import socket
import ssl
import time
from collections.abc import Iterator
from datetime import datetime, timezone

from edgegait.admin.client import CONNECT_TIMEOUT_S, Client
from edgegait.clock import clock_is_set
from edgegait.config.node import MqttSettings
from edgegait.device.finding import Finding
from edgegait.errors import BrokerError
from edgegait.mqtt.broker import Broker, broker_from
from edgegait.mqtt.protocol import Layer

RENEW_DAYS = 30
DAY_S = 86400

_WRONG_NAME = "Write in mqtt.broker a name that the certificate lists, or issue one with this name."
# By OpenSSL's X509_V_ERR codes.
_CERTIFICATE_ADVICE = {
    9: "This board's clock is behind: give it a time server, or set it with `sudo date -s`.",
    10: "Renew the broker's certificate, unless this board's clock is wrong.",
    62: _WRONG_NAME,
    64: _WRONG_NAME,
}
_UNKNOWN_AUTHORITY = "Give the authority that signed it as mqtt.ca_file, or run `edgegait provision` again."


def check_clock() -> Finding:
    now = f"{datetime.now(timezone.utc):%Y-%m-%d %H:%M} UTC"
    if clock_is_set():
        return Finding("clock", "ok", f"{now}, set by a time server")
    advice = "Let it reach one (NTP= in /etc/systemd/timesyncd.conf), or events will carry wrong times."
    return Finding("clock", "warning", f"{now}, which no time server has confirmed", advice)


def check_broker(settings: MqttSettings) -> Iterator[Finding]:
    """TLS first and by itself, since the MQTT client says less of why a handshake failed."""
    if settings.broker is None:
        yield Finding("tls", "skipped", "there is no broker")
        yield Finding("broker", "warning", "none is set, so events are only printed", "Set mqtt.broker.")
        return
    try:
        broker = broker_from(settings)
    except BrokerError as error:
        yield Finding("tls", "skipped", "the broker's settings are refused")
        yield Finding("broker", "failed", str(error), "Mend the [mqtt] table of the config.")
        return
    try:
        connection = socket.create_connection((broker.host, broker.port), CONNECT_TIMEOUT_S)
    except OSError as error:
        advice = "Check mqtt.broker, this board's network, and that the broker listens beyond its own host."
        yield Finding("tls", "skipped", "the broker is out of reach")
        yield Finding("broker", "failed", f"cannot reach {broker}: {error.strerror or error}", advice)
        return
    with connection:
        tls = _check_tls(broker, connection, settings.allow_unencrypted)
    yield tls
    yield Finding("broker", "skipped", "TLS failed") if tls.result == "failed" else _log_in(broker, settings)


def _check_tls(broker: Broker, connection: socket.socket, remote: bool) -> Finding:
    if broker.tls is None:
        if remote:
            advice = "Use mqtts://. `edgegait fleet init` makes the certificates."
            return Finding("tls", "warning", "it is off, so names and the login travel in clear", advice)
        return Finding("tls", "ok", "not needed, since the broker is on this host")
    try:
        with broker.tls.wrap_socket(connection, server_hostname=broker.host) as secured:
            version, certificate = secured.version(), secured.getpeercert() or {}
    except ssl.SSLCertVerificationError as error:
        advice = _CERTIFICATE_ADVICE.get(error.verify_code, _UNKNOWN_AUTHORITY)
        return Finding(
            "tls", "failed", f"the broker's certificate is refused: {error.verify_message}", advice
        )
    except OSError as error:
        advice = f"Check that port {broker.port} speaks TLS, and whether it wants a client's certificate."
        return Finding("tls", "failed", f"the handshake failed: {error.strerror or error}", advice)
    days = int((ssl.cert_time_to_seconds(str(certificate["notAfter"])) - time.time()) // DAY_S)
    detail = f"{version}, with a certificate that lasts {days} more days"
    if days < RENEW_DAYS:
        return Finding("tls", "warning", detail, "Renew the broker's certificate.")
    return Finding("tls", "ok", detail)


def _log_in(broker: Broker, settings: MqttSettings) -> Finding:
    try:
        with Client(settings, [Layer("all").topic(settings.prefix)]):
            return Finding("broker", "ok", f"{broker} lets {broker.username or 'anyone'} in")
    except BrokerError as error:
        advice = "Check mqtt.username and mqtt.password, and that the broker has reloaded its logins."
        return Finding("broker", "failed", str(error), advice)

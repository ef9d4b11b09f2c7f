"""Where the broker is, and whether it may be used that way. Nothing here opens a connection."""

import ipaddress
import re
import ssl
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote, urlsplit

from edgegait import files
from edgegait.config.node import MqttSettings
from edgegait.errors import BrokerError
from edgegait.tls import MAX_PEM_BYTES, client_context

_PORTS = {"mqtt": 1883, "mqtts": 8883}


@dataclass(frozen=True, slots=True)
class Broker:
    """Checked settings. Its text is safe to log."""

    host: str
    port: int
    tls: ssl.SSLContext | None
    username: str | None
    password: str | None = field(repr=False)

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{'mqtts' if self.tls else 'mqtt'}://{host}:{self.port}"


def broker_from(settings: MqttSettings) -> Broker:
    """Check the settings. No error quotes the address, which may hold a password."""
    if settings.broker is None:
        raise BrokerError("no broker is set: give --broker, or mqtt.broker in the config")
    malformed = BrokerError("mqtt.broker must be mqtt://HOST[:PORT] or mqtts://HOST[:PORT]")
    try:
        url = urlsplit(settings.broker)
        host, port = url.hostname or "", url.port
        if ":" in host:
            ipaddress.ip_address(host)
        elif not re.fullmatch(rb"[\w.-]+", host.encode("idna")):  # as the resolver will spell it
            raise malformed
    except ValueError:
        raise malformed from None
    if url.scheme not in _PORTS or port == 0 or url.path.strip("/") or url.query or url.fragment:
        raise malformed

    username = settings.username or (url.username and unquote(url.username)) or None
    password = settings.password or (url.password and unquote(url.password)) or None
    if password and not username:
        raise BrokerError("mqtt.password needs mqtt.username")

    tls = None
    if url.scheme == "mqtts":
        tls = _tls_context(settings)
    elif settings.ca or settings.ca_file or settings.cert_file or settings.key_file:
        raise BrokerError("certificate files are set, but mqtt:// would not use them: write mqtts://")
    elif not (is_this_host(host) or settings.allow_unencrypted):
        raise BrokerError(
            "a broker on another host needs TLS: write mqtts://, "
            "or set mqtt.allow_unencrypted = true to send names in clear"
        )
    return Broker(host, port or _PORTS[url.scheme], tls, username, password)


def is_this_host(host: str) -> bool:
    """By spelling alone: what a name resolves to can change after it was checked."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _tls_context(settings: MqttSettings) -> ssl.SSLContext:
    try:
        context = client_context(_pem_file(settings.ca_file) if settings.ca_file else None, settings.ca)
    except (OSError, TypeError, ValueError) as error:  # the last two are for text that is not plain ASCII
        if not isinstance(error, OSError) or not settings.ca_file:
            raise BrokerError("mqtt.ca must be a certificate in PEM text") from error
        raise BrokerError(f"cannot use mqtt.ca_file {settings.ca_file}: {_cause(error)}") from error
    if settings.cert_file:
        try:
            key = _pem_file(settings.key_file) if settings.key_file else None
            # With no passphrase given, OpenSSL would ask for one on the terminal.
            context.load_cert_chain(_pem_file(settings.cert_file), key, password="")
        except OSError as error:
            raise BrokerError(
                f"cannot use mqtt.cert_file {settings.cert_file} with its key, "
                f"which must have no passphrase: {_cause(error)}"
            ) from error
    elif settings.key_file:
        raise BrokerError("mqtt.key_file needs mqtt.cert_file")
    return context


def _cause(error: OSError) -> str:
    advice = "; it must be PEM text, saved as UTF-8" if isinstance(error, ssl.SSLError) else ""
    return f"{error.strerror}{advice}"


def _pem_file(text: str) -> Path:
    files.read(path := Path(text).expanduser(), MAX_PEM_BYTES)  # OpenSSL would read on to the end of any file
    return path

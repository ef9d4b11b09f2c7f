"""Where the console listens, and by which names and from where it may be reached."""

import ipaddress
import socket
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import SplitResult, urlsplit

from edgegait.config.node import ConsoleSettings
from edgegait.errors import ConfigError
from edgegait.mqtt.broker import is_this_host

Network = ipaddress.IPv4Network | ipaddress.IPv6Network
ANY_HOST = "0.0.0.0", "::"
_USUAL_PORTS = {"http": 80, "https": 443}


@dataclass(frozen=True, slots=True)
class Address:
    """Checked settings."""

    host: str
    port: int
    tls: bool  # its own, not a proxy's
    public: str | None  # `console.url`, as browsers spell an origin
    proxy: Network | None

    @classmethod
    def of(cls, settings: ConsoleSettings) -> "Address":
        listen = _split(f"//{settings.listen}")
        if listen is None or listen.port is None:
            raise ConfigError("console.listen must be HOST:PORT, such as 127.0.0.1:8642 or 0.0.0.0:8642")
        if settings.key_file and not settings.cert_file:
            raise ConfigError("console.key_file needs console.cert_file")
        host, public, proxy = str(listen.hostname), None, None
        if settings.url is not None:
            if (url := _split(settings.url)) is None or url.scheme != "https":
                raise ConfigError("console.url must be https://NAME or https://NAME:PORT, with no path")
            public = _origin("https", str(url.hostname), url.port or 443)
        if settings.proxy is not None:
            try:
                proxy = ipaddress.ip_network(settings.proxy, strict=False)
            except ValueError:
                raise ConfigError(
                    "console.proxy must be an IP address, or a network: 172.17.0.0/16"
                ) from None
            if public is None:
                raise ConfigError("console.proxy needs console.url, the address that the proxy serves")
        tls = bool(settings.cert_file) or not (is_this_host(host) or proxy)
        return cls(host, listen.port, tls, public, proxy)

    @property
    def scheme(self) -> str:
        return "https" if self.tls else "http"

    @property
    def url(self) -> str:
        """Where to point a browser."""
        return self.public or _origin(self.scheme, self.names[0], self.port)

    @property
    def names(self) -> list[str]:
        """Of this host, as far as browsers may use them."""
        names = [] if self.host in ANY_HOST else [self.host]
        if not is_this_host(self.host):
            name = socket.gethostname().lower()
            names += [name, f"{name.partition('.')[0]}.local"]
        return [*names, "localhost", *([str(urlsplit(self.public).hostname)] if self.public else [])]

    def is_ours(self, host_header: str) -> bool:
        """Another site can point its own name at this host, but an IP address is nobody's to rebind."""
        given = _split(f"//{host_header}")
        return given is not None and (given.hostname in self.names or _ip(str(given.hostname)) is not None)

    def admits(self, peer: str) -> bool:
        """Behind a proxy, nobody else gets a connection without TLS."""
        address = _ip(peer)
        return (
            self.proxy is None or self.tls or bool(address and (address.is_loopback or address in self.proxy))
        )


def _split(url: str) -> SplitResult | None:
    """None unless it is a host, with perhaps a scheme and a port."""
    with suppress(ValueError):
        parts = urlsplit(url)
        extra = parts.path.strip("/") or parts.query or parts.fragment or "@" in parts.netloc
        if parts.hostname and parts.hostname.encode("idna") and parts.port != -1 and not extra:
            return parts
    return None


def _ip(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


def _origin(scheme: str, host: str, port: int) -> str:
    host = f"[{host}]" if ":" in host else host.encode("idna").decode()
    return f"{scheme}://{host}" + ("" if port == _USUAL_PORTS[scheme] else f":{port}")

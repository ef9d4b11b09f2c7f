"""A console that listens: its socket, its TLS, its services and the web server's thread."""

import logging
import socket
import ssl
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from edgegait import files
from edgegait.admin import certificates
from edgegait.config.load import Config
from edgegait.console.address import Address
from edgegait.console.context import Console
from edgegait.console.logins import Logins
from edgegait.errors import ConsoleError
from edgegait.tls import MAX_PEM_BYTES

try:
    import uvicorn

    from edgegait.console.app import create_app, own_pages
    from edgegait.console.pages.account import Welcome
    from edgegait.console.web import Page
except ModuleNotFoundError as missing:
    raise ConsoleError(
        f"the console needs {missing.name}: install edgegait with its extra, as in `pip install '.[console]'`"
    ) from None

CERTIFICATE = "certificate.pem"  # with its key
LAST_ANSWERS_S = 2
MAX_CONNECTIONS = 200


@dataclass(frozen=True, slots=True)
class Server:
    """A console that is being served."""

    console: Console
    url: str
    fingerprint: str | None  # of a certificate that it made itself
    thread: threading.Thread

    def link(self) -> str:
        """It logs in once."""
        return link_to(self.url, self.console.service(Logins))


def link_to(url: str, logins: Logins) -> str:
    return f"{url}/login?token={logins.new_link()}"


@contextmanager
def running(
    config: Config, folder: Path | None = None, pages: Sequence[Page] = (), *, ask_password: bool = True
) -> Iterator[Server]:
    """Serves on a thread while the block runs, with `pages` after its own."""
    address, console, pages = Address.of(config.console), Console(config, folder), [*own_pages(), *pages]
    with ExitStack() as stack:
        listener = stack.enter_context(_listening(address))
        address = replace(address, port=listener.getsockname()[1])
        console.services += [address, Welcome(ask_password), stack.enter_context(Logins(console.data))]
        cert_file, key_file, fingerprint = _certificate(console, address)
        for service in (each for page in pages for each in page.services):
            console.services.append(stack.enter_context(service(console)))
        stack.enter_context(console.live)
        settings = uvicorn.Config(
            create_app(console, pages),
            ssl_certfile=cert_file,
            ssl_keyfile=key_file,
            ssl_keyfile_password="",  # or OpenSSL would ask for one on the terminal
            ssl_ciphers="ECDHE+AESGCM:ECDHE+CHACHA20",
            loop="asyncio",
            http="h11",
            ws="none",
            limit_concurrency=MAX_CONNECTIONS,
            lifespan="off",
            proxy_headers=False,
            server_header=False,
            log_config=None,
            access_log=False,  # it would hold the tokens of links, and names that were searched for
            log_level=logging.ERROR,
            timeout_graceful_shutdown=LAST_ANSWERS_S,
        )
        try:
            settings.load()
        except ssl.SSLError:
            raise ConsoleError(
                f"cannot use {cert_file} with its key: both must be PEM text, and have no passphrase"
            ) from None
        web = uvicorn.Server(settings)
        thread = threading.Thread(target=web.run, args=[[listener]], name="web", daemon=True)
        thread.start()
        try:
            yield Server(console, address.url, fingerprint, thread)
        finally:
            console.updates.close()
            web.should_exit = True
            thread.join()


def _listening(address: Address) -> socket.socket:
    family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
    try:
        listener = socket.create_server(
            (address.host, address.port), family=family, dualstack_ipv6=address.host == "::"
        )
    except OSError as error:
        cause = str(error.strerror).partition(" (while")[0]
        raise ConsoleError(f"cannot listen on {address.host} port {address.port}: {cause}") from None
    # Connections inherit it. Nagle's algorithm would hold a page's body back for 40 ms after its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _certificate(console: Console, address: Address) -> tuple[Path | None, Path | None, str | None]:
    """Its file and its key's, and the fingerprint if it is the console's own."""
    settings, own = console.config.console, console.data / CERTIFICATE
    try:
        if settings.cert_file:
            paths = [Path(each).expanduser() for each in (settings.cert_file, settings.key_file) if each]
            for path in paths:
                files.read(path, MAX_PEM_BYTES)  # OpenSSL would not say which it cannot read
            return paths[0], paths[-1], None
        if not address.tls:
            return None, None, None
        if not own.exists():
            pair = certificates.self_signed(address.names)
            files.write(own, (pair.certificate + pair.key).encode(), 0o600)
        return own, own, certificates.fingerprint(files.read(own, MAX_PEM_BYTES))
    except OSError as error:
        raise ConsoleError(f"cannot use {error.filename}: {error.strerror}") from None
    except ValueError:
        raise ConsoleError(f"{own} is damaged: delete it, and the console makes another") from None

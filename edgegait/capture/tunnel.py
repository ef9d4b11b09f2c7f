"""TLS to a network camera, done here and not by FFmpeg.

The FFmpeg in OpenCV 4 checks no certificate, and cannot be told to for RTSP. That in OpenCV 5 checks it
against authorities that the wheel lacks. So FFmpeg speaks plain RTSP or HTTP to a port on the loopback
interface, and each of its connections goes on to the camera only once the certificate has passed.
"""

import hashlib
import os
import selectors
import socket
import ssl
import threading
from contextlib import suppress
from functools import cache

from edgegait.config.address import Stream
from edgegait.errors import SourceError
from edgegait.tls import client_context

LOOPBACK = "127.0.0.1"
CHUNK_BYTES = 65536  # more than a TLS record, so OpenSSL keeps no bytes that `select` cannot see
ASKS_FOR_UDP = b";client_port="  # in RTSP; the pictures would then travel outside TLS


def reach(stream: Stream, timeout_s: float) -> socket.socket:
    """A TCP connection. The error leaves out the host, which in a mistyped address is part of a password."""
    try:
        return socket.create_connection((stream.host, stream.port), timeout_s)
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", None) or error
        raise SourceError(f"it cannot be reached: {cause} (check the address and the network)") from None


class Tunnel:
    """`url` is the stream's plain address until `close`."""

    def __init__(self, stream: Stream, fingerprint: str | None, timeout_s: float) -> None:
        self._stream, self._timeout_s = stream, timeout_s
        self._fingerprint = fingerprint and bytes.fromhex(fingerprint.replace(":", ""))
        self._unused = [self._connect()]  # the first is made here, so that the caller learns why it fails
        self._listener = socket.create_server((LOOPBACK, 0))
        self._closed, self._closer = socket.socketpair()  # closing the second wakes every thread
        self._place = f"{LOOPBACK}:{self._listener.getsockname()[1]}"
        self.url = stream._replace(scheme=stream.scheme.removesuffix("s"), place=self._place).url
        _bypass_proxy()
        self._thread = threading.Thread(target=self._serve, name="camera tunnel", daemon=True)
        self._thread.start()

    def close(self) -> None:
        """Call after FFmpeg has let go, or it could offer the login to the port's next owner."""
        self._closer.close()
        self._thread.join()
        for camera in self._unused:
            camera.close()

    def _serve(self) -> None:
        """HTTP takes a new connection for the login, and a playlist one for each part."""
        with self._listener, self._closed, _watching(self._listener, self._closed) as sockets:
            while all(key.fileobj is self._listener for key, _ in sockets.select()):
                with suppress(OSError):
                    reader = self._listener.accept()[0]
                    ends = reader, self._unused.pop() if self._unused else None, self._closed.dup()
                    threading.Thread(target=self._relay, args=ends, name="camera tunnel", daemon=True).start()

    def _relay(self, reader: socket.socket, camera: ssl.SSLSocket | None, closed: socket.socket) -> None:
        with reader, closed, suppress(OSError, SourceError):  # FFmpeg sees the connection end, and reports it
            camera = camera or self._connect()
            reader.settimeout(self._timeout_s)
            with camera, _watching(reader, camera, closed) as sockets:
                while all(self._pass_on(key.fileobj, reader, camera) for key, _ in sockets.select()):
                    pass

    def _pass_on(self, ready: object, reader: socket.socket, camera: ssl.SSLSocket) -> bool:
        """False once either side has ended, or the tunnel is closed."""
        if ready is reader:
            request = reader.recv(CHUNK_BYTES)
            if ASKS_FOR_UDP in request:
                return False
            # A web server picks its site by this line. RTSP's request line must stay: the login signs it.
            ours, theirs = (f"\r\nHost: {each}\r\n".encode() for each in (self._place, self._stream.place))
            camera.settimeout(self._timeout_s)
            camera.sendall(request.replace(ours, theirs))
            return bool(request)
        if ready is camera:
            camera.setblocking(False)
            try:
                answer = camera.recv(CHUNK_BYTES)
            except ssl.SSLWantReadError:  # part of a record, or one of TLS's own
                return True
            reader.sendall(answer)
            return bool(answer)
        return False

    def _connect(self) -> ssl.SSLSocket:
        try:
            camera = self._shake_hands(_context(checked=not self._fingerprint))
        except ssl.SSLCertVerificationError as error:
            with self._shake_hands(_context(checked=False)) as unchecked:  # and nothing is sent over it
                shown = _fingerprint_of(unchecked)
            raise _untrusted(f"is not trusted ({error.verify_message.rstrip('.')})", shown) from None
        if self._fingerprint and (shown := _fingerprint_of(camera)) != self._fingerprint:
            camera.close()
            raise _untrusted("is not the one in camera.fingerprint", shown)
        return camera

    def _shake_hands(self, context: ssl.SSLContext) -> ssl.SSLSocket:
        with reach(self._stream, self._timeout_s) as connection:
            try:
                return context.wrap_socket(connection, server_hostname=self._stream.host)
            except ssl.SSLCertVerificationError:
                raise
            except OSError as error:
                cause = getattr(error, "reason", None) or error.strerror or "timed out"
                raise SourceError(
                    f"the TLS handshake failed: {cause} (check that this port speaks TLS 1.2 or later)"
                ) from None


@cache  # reading the system's authorities takes long on a board
def _context(*, checked: bool) -> ssl.SSLContext:
    if checked:
        context = client_context()
    else:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    context.set_ciphers("DEFAULT")  # OpenSSL's list has RSA key exchange, which is all that older cameras do
    return context


def _fingerprint_of(connection: ssl.SSLSocket) -> bytes:
    return hashlib.sha256(connection.getpeercert(binary_form=True) or b"").digest()


def _untrusted(why: str, fingerprint: bytes) -> SourceError:
    return SourceError(
        f"its certificate {why}, so no login was sent. If that certificate is the camera's own, "
        f'set camera.fingerprint = "{fingerprint.hex(":").upper()}"'
    )


def _watching(*sockets: socket.socket) -> selectors.BaseSelector:
    selector = selectors.DefaultSelector()
    for each in sockets:
        selector.register(each, selectors.EVENT_READ)
    return selector


def _bypass_proxy() -> None:
    """FFmpeg would send even a request for the loopback interface to `http_proxy`, login and all."""
    exempt = os.environ.get("no_proxy", "")
    if "http_proxy" in os.environ and LOOPBACK not in exempt.split(","):
        os.environ["no_proxy"] = f"{LOOPBACK},{exempt}"

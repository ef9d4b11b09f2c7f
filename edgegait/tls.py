"""How a server's certificate is checked, for brokers and cameras alike."""

import ssl
from pathlib import Path

MAX_PEM_BYTES = 2**20  # five times a bundle of all public authorities


def client_context(ca_file: Path | None = None, ca: str | None = None) -> ssl.SSLContext:
    """Checks the chain, the dates and the name, against these authorities or else the system's.

    The flags are set here because Python 3.13 changed both. Its strict mode refuses an authority that
    states no key usage, and Mosquitto's manual makes one so.
    """
    context = ssl.create_default_context(cafile=ca_file, cadata=ca)
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    return context

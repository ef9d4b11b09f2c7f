"""The `[node]` and `[enroll]` tables."""

import socket
from typing import Annotated

from msgspec import Meta, field

from edgegait.fleet.settings import MAX_TIMEOUT_S, MAX_WALKS
from edgegait.types import Section


class NodeSettings(Section, frozen=True):
    """Who this node is."""

    id: Annotated[
        str,
        Meta(pattern=r"^[\w.-]{1,64}\Z", description="Names the node in topics. Unset: the host's name."),
    ] = field(default_factory=socket.gethostname)


class EnrollSettings(Section, frozen=True):
    """Enrolment in front of a running node. A request may give its own values."""

    walks: Annotated[int, Meta(ge=1, le=MAX_WALKS, description="Walks to collect.")] = 4
    timeout_s: Annotated[
        float, Meta(gt=0, le=MAX_TIMEOUT_S, description="Seconds after which it gives up and stores nothing.")
    ] = 180.0

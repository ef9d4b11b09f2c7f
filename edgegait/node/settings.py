"""The `[node]`, `[enroll]` and `[privacy]` tables."""

import socket
from typing import Annotated, Literal

from msgspec import Meta, field

from edgegait.fleet.settings import LEVEL, MAX_TIMEOUT_S, MAX_WALKS
from edgegait.types import Section


class NodeSettings(Section, frozen=True):
    """Who this node is."""

    id: Annotated[
        str,
        Meta(pattern=LEVEL, description="Names the node in topics. Unset: the host's name."),
    ] = field(default_factory=socket.gethostname)
    groups: Annotated[
        tuple[Annotated[str, Meta(pattern=LEVEL)], ...],
        Meta(max_length=16, description="The groups whose pushed config it takes. A later one wins."),
    ] = ()


class EnrollSettings(Section, frozen=True):
    """Enrolment in front of a running node. A request may give its own values."""

    walks: Annotated[int, Meta(ge=1, le=MAX_WALKS, description="Walks to collect.")] = 4
    timeout_s: Annotated[
        float, Meta(gt=0, le=MAX_TIMEOUT_S, description="Seconds after which it gives up and stores nothing.")
    ] = 180.0


class PrivacySettings(Section, frozen=True):
    """Whether a picture may leave the node."""

    snapshots: Annotated[
        Literal["never", "after_boot", "always"], Meta(description="When the `snapshot` command answers.")
    ] = "never"
    snapshot_minutes: Annotated[
        float, Meta(gt=0, le=1440, description="How long `after_boot` lasts, from the system's boot.")
    ] = 10.0

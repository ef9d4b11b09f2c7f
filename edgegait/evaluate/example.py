"""One walk of a known person, as fitting takes it."""

from dataclasses import dataclass

from edgegait.gait.walk import Walk
from edgegait.match.features import Features, describe

VIEWS = ("side", "oblique", "front")


@dataclass(frozen=True, slots=True)
class Example:
    person: str
    setting: str  # `site/view`; how settings differ says nothing of people
    features: Features

    @classmethod
    def of(cls, person: str, site: str, walk: Walk) -> "Example":
        return cls(person, f"{site}/{VIEWS[round(walk.trajectory.azimuth_deg / 45)]}", describe(walk))

    @property
    def site(self) -> str:
        """People of different sites never share a gallery."""
        return self.setting.rpartition("/")[0]

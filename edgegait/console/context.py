"""What all pages of a running console share."""

from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import TypeVar

from msgspec.structs import replace

from edgegait.admin.credentials import SECRETS, Credentials
from edgegait.admin.fleet import Fleet
from edgegait.config.load import Config
from edgegait.console.live import LiveFleet
from edgegait.console.updates import Updates
from edgegait.errors import ConsoleError, FleetError

T = TypeVar("T")


class Console:
    """`folder` is that of `fleet init`, if there is one."""

    def __init__(self, config: Config, folder: Path | None = None) -> None:
        self._config = config
        self._secrets_ns = 0  # when the folder's secrets were written, as they were last read
        self.folder = folder
        self.updates = Updates()
        self.live = LiveFleet(config.mqtt, self.updates)
        self.data = data_folder(config)
        self.services: list[object] = []
        try:
            self.data.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise ConsoleError(f"cannot make console.data {self.data}: {error.strerror}") from None

    @property
    def config(self) -> Config:
        """With the fleet's newest key, since a node may be revoked while the console runs."""
        with suppress(OSError, FleetError):  # the Nodes page says why
            if self.folder and (written_ns := (self.folder / SECRETS).stat().st_mtime_ns) != self._secrets_ns:
                keys, fleet = Credentials.load(self.folder).keys, self._config.fleet
                if any(each.secret == fleet.key for each in keys):
                    fleet = replace(fleet, key=keys[-1].secret, key_epoch=keys[-1].epoch)
                self._config, self._secrets_ns = replace(self._config, fleet=fleet), written_ns
        return self._config

    def fleet(self) -> AbstractContextManager[Fleet]:
        return self.live.fleet()

    def service(self, kind: type[T]) -> T:
        """What a page's service has given."""
        [found] = (each for each in self.services if isinstance(each, kind))
        return found


def data_folder(config: Config) -> Path:
    return Path(config.console.data).expanduser()

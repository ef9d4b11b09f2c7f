"""What all pages of a running console share."""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import TypeVar

from edgegait.admin.fleet import Fleet
from edgegait.config.load import Config
from edgegait.console.live import LiveFleet
from edgegait.console.updates import Updates
from edgegait.errors import ConsoleError

T = TypeVar("T")


class Console:
    """`folder` is that of `fleet init`, if there is one."""

    def __init__(self, config: Config, folder: Path | None = None) -> None:
        self.config = config
        self.folder = folder
        self.updates = Updates()
        self.live = LiveFleet(config.mqtt, self.updates)
        self.data = data_folder(config)
        self.services: list[object] = []
        try:
            self.data.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise ConsoleError(f"cannot make console.data {self.data}: {error.strerror}") from None

    def fleet(self) -> AbstractContextManager[Fleet]:
        return self.live.fleet()

    def service(self, kind: type[T]) -> T:
        """What a page's service has given."""
        [found] = (each for each in self.services if isinstance(each, kind))
        return found


def data_folder(config: Config) -> Path:
    return Path(config.console.data).expanduser()

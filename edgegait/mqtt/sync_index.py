"""Which listings and tombstones the broker holds, so that a reader can tell that it has heard them all.

A subscription to all of them brings most, but a broker drops what its queue cannot hold. So they are also
named, each with its version, on a fixed number of pages, and a root holds a checksum of each page. A reader
whose own checksums agree has everything. Otherwise it reads the pages that differ, and fetches what is new.
"""

import hashlib
from collections.abc import Iterator

from edgegait.mqtt.link import Message
from edgegait.mqtt.sync_format import PAGES, Page, Root, SyncFormat, cleared

_HEX_DIGITS = frozenset("0123456789abcdef")


class Index:
    """What one connection has learned of the messages under one key."""

    def __init__(self, sync_format: SyncFormat) -> None:
        self._format = sync_format
        self._versions: list[dict[str, int]] = [{} for _ in range(PAGES)]  # of what was heard, by topic
        self._sums = [0] * PAGES  # of those
        self.promised: dict[str, int] = {}  # named by a page, and not heard in that version
        self._root: tuple[int, ...] | None = None
        self._page_sums: dict[int, int] = {}  # of the pages as they lie on the broker, if they were read
        self._unread: set[int] = set()  # pages that may name something new
        self.is_own = False  # whether no root was found, and one was written from what is known here
        self.is_alone = False  # and whether nobody has written another since

    @property
    def has_root(self) -> bool:
        return self._root is not None

    @property
    def agrees(self) -> bool:
        """Whether what was heard is exactly what the root stands for."""
        return self._root == tuple(self._sums)

    def wanted(self) -> Iterator[str]:
        """The topics that are yet to be heard."""
        if self._root is None:
            # The pages too, so that none is overwritten unread where only the root is lost or late.
            unread = (page for page in range(PAGES) if page not in self._page_sums)
            yield from (self._format.root_topic, *(self._format.page_topics[page] for page in unread))
        yield from (self._format.page_topics[page] for page in sorted(self._unread))
        yield from list(self.promised)

    def hear(self, message: Message) -> bool:
        """Also for what is published here. True if the message is one that need not be asked for again."""
        topic = message.topic
        if topic == self._format.root_topic:
            return self._hear_root(self._format.unpack(message, Root))
        if self._format.is_index(topic):
            page = self._format.unpack(message, Page)
            return page is not None and self._hear_page(topic, page)
        if not self._format.is_entry(topic) or (number := _page_of(topic)) is None:
            return False
        self.promised.pop(topic, None)
        if (before := self._versions[number].pop(topic, None)) is not None:
            self._sums[number] ^= self._checksum(topic, before)
        if (version := self._format.version(message)) is not None:
            self._versions[number][topic] = version
            self._sums[number] ^= self._checksum(topic, version)
        if self._root is not None and self._root[number] == self._sums[number]:
            self._unread.discard(number)
        return True

    def repairs(self) -> list[Message]:
        """The pages that differ from what is known here, and then the root. A promise stays on its page."""
        sums, promised = list(self._sums), [dict[str, int]() for _ in range(PAGES)]
        for topic, version in self.promised.items():
            if (number := _page_of(topic)) is not None and topic not in self._versions[number]:
                promised[number][topic] = version
                sums[number] ^= self._checksum(topic, version)
        messages = []
        for number, stated in enumerate(self._root or [0] * PAGES):
            if sums[number] != stated or sums[number] != self._page_sums.get(number, stated):
                versions, topic = promised[number] | self._versions[number], self._format.page_topics[number]
                page = Page({self._format.entry(each): version for each, version in versions.items()})
                messages.append(self._format.pack(topic, page) if versions else cleared(topic))
        if messages or self._root is None:
            messages.append(self._format.pack(self._format.root_topic, Root(tuple(sums))))
            if self._root is None:
                self.is_own = self.is_alone = True
            self._root, self._page_sums, self._unread = tuple(sums), {}, set()
        return messages

    def clearing(self) -> list[Message]:
        """Takes the root and the pages off the broker, once their key is no longer in use."""
        pages = [
            topic for topic, sum_ in zip(self._format.page_topics, self._root or (), strict=False) if sum_
        ]
        return [cleared(topic) for topic in (*pages, self._format.root_topic) if self.has_root]

    def _hear_root(self, root: Root | None) -> bool:
        if root is None or len(root.sums) != PAGES:
            self._root, self._page_sums, self._unread = None, {}, set()
            return False
        if root.sums != self._root:
            self._root, self._page_sums, self.is_alone = root.sums, {}, False
            self._unread = {page for page, sum_ in enumerate(root.sums) if sum_ not in (0, self._sums[page])}
        return True

    def _hear_page(self, page_topic: str, page: Page) -> bool:
        if page_topic not in self._format.page_topics:
            return False
        number, total = self._format.page_topics.index(page_topic), 0
        for entry, version in page.versions.items():
            total ^= self._checksum(topic := self._format.entry_topic(entry), version)
            if _page_of(topic) == number and self._versions[number].get(topic) != version:
                self.promised[topic] = version
        self._page_sums[number] = total
        self._unread.discard(number)
        return True

    def _checksum(self, topic: str, version: int) -> int:
        """A page's is the exclusive or of these, which takes no order and is cheap to keep up."""
        digest = hashlib.sha256(f"{self._format.entry(topic)} {version}".encode()).digest()
        return int.from_bytes(digest[:8], "big") >> 1


def _page_of(topic: str) -> int | None:
    """None for a topic that does not end in a token."""
    token = topic.rpartition("/")[2]
    return int(token[:2], 16) % PAGES if len(token) == 32 and _HEX_DIGITS.issuperset(token) else None

"""The index that a node starts with.

If the local config names another method than before, every walk's template must be derived anew. Meanwhile
the earlier method recognises, as it does after a push.
"""

from collections.abc import Callable
from contextlib import suppress

from edgegait.config.stages import MatchSettings
from edgegait.errors import ModelError
from edgegait.gallery import walks
from edgegait.gallery.index import GalleryIndex
from edgegait.gallery.notes import Note
from edgegait.gallery.store import Gallery
from edgegait.match import load_recogniser


class MethodNote:
    """Remembers the settings whose templates the gallery holds."""

    def __init__(self, gallery: Gallery) -> None:
        self._gallery = gallery
        self._note = Note(gallery.database, "method in use", MatchSettings())

    def open_index(self, settings: MatchSettings, on_deriving: Callable[[], None]) -> GalleryIndex:
        """It serves at once, unless no recogniser of this release has all of its templates stored."""
        wanted = first = load_recogniser(settings)
        if (before := self._note.read()) != settings:
            with suppress(ModelError):  # its parameters may be gone
                earlier = load_recogniser(before)
                if earlier.key != wanted.key and walks.all_cached(self._gallery.database, earlier.key):
                    first = earlier
        index = GalleryIndex(self._gallery, first, on_deriving)
        index.refresh()
        if first is not wanted:
            index.use(wanted)
        return index

    def keep(self, index: GalleryIndex, settings: MatchSettings) -> None:
        """Call regularly, with the settings in force."""
        if not index.changing and self._gallery.exists:
            self._note.keep(settings)

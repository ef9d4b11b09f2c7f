"""Who came when: the console's record of events, and what keeps it true."""

from edgegait.console.history.database import HistoryError
from edgegait.console.history.store import Entry, Filter, History

__all__ = ["Entry", "Filter", "History", "HistoryError"]

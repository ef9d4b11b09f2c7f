"""Modules that a dependency imports and a node never uses. Each is loaded only if something looks inside it.

`importlib.util.LazyLoader` would not do, because an import statement alone makes it load.
"""

import importlib
import sys
import urllib
from types import ModuleType


class _Deferred(ModuleType):
    def __getattr__(self, attribute: str) -> object:
        if sys.modules.get(self.__name__) is self:
            del sys.modules[self.__name__]
        return getattr(importlib.import_module(self.__name__), attribute)


def defer_unused() -> None:
    """Call before the dependencies are imported."""
    _defer("sqlite_utils.recipes")  # a date parser and its time zones
    vars(urllib)["request"] = _defer("urllib.request")  # an HTTP client, for paho's proxies


def _defer(name: str) -> ModuleType:
    return sys.modules.setdefault(name, _Deferred(name))

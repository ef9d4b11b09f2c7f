"""Builds and loads the compiled kernels. A kernel's source lives with its stage, in `kernels.py`."""

from edgegait.native.loader import kernels, load

__all__ = ["kernels", "load"]

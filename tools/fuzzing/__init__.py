"""Every parser of our own as a target, for tools/fuzz and for the tests.

A target takes bytes and an empty folder. It reads the bytes as the product does, and uses the result. It may
raise an `EdgegaitError`; anything else is a fault.
"""

import tempfile
from pathlib import Path

from edgegait.errors import EdgegaitError
from fuzzing import received, stored, typed

TARGETS = {name: each for module in (typed, received, stored) for name, each in module.TARGETS.items()}


def attempt(target, data):
    """Whether the input was taken."""
    with tempfile.TemporaryDirectory() as folder:
        try:
            target.run(data, Path(folder))
        except EdgegaitError as error:
            assert str(error), "an error that names no cause"
            return False
    return True

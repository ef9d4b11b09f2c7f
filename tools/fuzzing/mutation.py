"""Seeded damage to an input. Most of it keeps the syntax whole, to get past the libraries' own parsers."""

import math
from contextlib import suppress

import msgspec

ODD_TEXTS = [
    *("", " ", "\0", "\n", "\ufeff", "\u202e", "e\u0301", "門", "'", '"', "\\", "/", "..", "+", "#", "%00"),
    *("~nobody here", "@", ":", "[", "=", "nan", "-1", "1e999", "24:00", "(stored)", "x" * 300, "9" * 5000),
    *("0001-01-01T00:00:00+23:59", "9999-12-31T23:59:59-23:59"),
]
ODD_NUMBERS = [0, 1, -1, 2, 0.5, 1e-320, 1e308, -1e308, math.inf, math.nan, 2**15, 2**31, -(2**31), 2**63 - 1]
ODD_VALUES = [None, True, b"", b"\xff" * 8, [], [[]], {}, {"": {}}]


def mutate(data, syntax, rng):
    """`syntax` is one of msgspec's formats, or None for plain text or bytes."""
    if syntax is not None and rng.random() < 0.8:
        # The last is how msgspec 0.19 refuses to write TOML that is no table.
        with suppress(
            msgspec.MsgspecError, ValueError, TypeError, RecursionError, OverflowError, AttributeError
        ):
            return syntax.encode(_altered(syntax.decode(data), rng))
    return _spliced(data, rng)


def _spliced(data, rng):
    start = rng.randint(0, len(data))
    end = start + rng.choice([0, 0, 1, 1, 4, len(data)])
    pieces = [b"", rng.randbytes(1), rng.choice(ODD_TEXTS).encode(), data[start : start + 3] * 1000]
    return data[:start] + rng.choice(pieces) + data[end:]


def _altered(value, rng):
    if isinstance(value, dict | list) and value and rng.random() < 0.95:
        place = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
        if (chance := rng.random()) < 0.08:
            del value[place]
        elif chance < 0.16 and isinstance(value, list):
            return [value[place]] * rng.choice([1, 2, 40])
        else:
            value[place] = _altered(value[place], rng)
        return value
    if rng.random() < 0.8:
        if isinstance(value, bytes):
            return rng.choice([_spliced(value, rng), bytes(len(value)), b"\xff" * len(value)])
        if isinstance(value, str):
            return rng.choice([_spliced(value.encode(), rng).decode(errors="ignore"), rng.choice(ODD_TEXTS)])
        if isinstance(value, int | float):
            return rng.choice(ODD_NUMBERS)
    return rng.choice([*ODD_VALUES, *ODD_TEXTS[:4], *ODD_NUMBERS[:4]])

"""Tells when one figure is two people, who overlap so well that its outline is no wider than a person's."""

import numpy as np

from edgegait.gait.walk import COLUMNS
from edgegait.types import F64, U8

# Rows and lengths are a normalised silhouette's cells, 60 to the height.
CHEST, THIGHS, SHINS = slice(2, 22), slice(30, 50), slice(46, 60)
THIRD_LEG_ROWS = 3
MAX_LEAN = 9  # from the middle of the chest to that of the thighs
MAX_ODD_FRAMES = 0.13  # as a share; a bad mask now and then shows either sign


def shows_two(silhouettes: U8) -> bool:
    """Side by side they show a third leg. Seen from above, the far one stands askew on the near one."""
    body = silhouettes > 127
    shins = body[:, SHINS]
    solid = shins[..., :-2] & shins[..., 1:-1] & shins[..., 2:]  # a stick or a lead is thinner
    legs = (solid[..., 1:] & ~solid[..., :-1]).sum(2)
    third_leg = (legs > 2).sum(1) >= THIRD_LEG_ROWS
    askew = np.abs(_middle(body[:, CHEST].sum(1)) - _middle(body[:, THIGHS].sum(1))) > MAX_LEAN
    return bool((third_leg | askew).mean() > MAX_ODD_FRAMES)


def _middle(columns: F64) -> F64:
    """Of each frame, from its count of cells in each column; NaN where it has none."""
    with np.errstate(invalid="ignore"):
        middles: F64 = columns @ np.arange(COLUMNS) / columns.sum(1)
    return middles

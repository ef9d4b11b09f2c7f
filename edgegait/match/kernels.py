"""Fixed-point projection and dynamic time warping. See `native.dialect`.

A warping path takes each probe frame once, so it costs at most 255 * lanes * frames. `match.dtw`
admits 1024 lanes and 4096 frames, which stays under `UNREACHABLE`, and twice that fits int32.
"""

from numpy import int32, uint64

from edgegait.native.dialect import (
    I8x2,
    I16x2,
    I32x1,
    I32x2,
    U8x2,
    U8x3,
    inlined,
    kernel,
    sad,
)

UNREACHABLE = 1 << 30


@kernel
def project(matrix: I8x2, vectors: I16x2, out: I32x2) -> int:
    """`vectors @ matrix.T`. With values within 4096 and at most 4096 of them, a sum fits int32."""
    for n in range(len(vectors)):
        for k in range(len(matrix)):
            vector, row, total = vectors[n], matrix[k], int32(0)
            for d in range(len(row)):
                total = int32(total + int32(vector[d]) * int32(row[d]))
            out[n, k] = total
    return 0


@inlined
def _local(probe: U8x2, x: int, reference: U8x2, y: int) -> int:
    """The sum of absolute differences between two frames, whose length is a multiple of 16."""
    lanes = probe.shape[1]
    i, j = x * lanes, y * lanes
    if lanes == 32:
        return sad(32, probe, i, reference, j)
    if lanes == 48:
        return sad(48, probe, i, reference, j)
    total = 0
    for k in range(0, lanes, 16):
        total += sad(16, probe, i + k, reference, j + k)
    return total


@inlined
def _warp(probe: U8x2, reference: U8x2, band: int, costs: I32x2) -> int:
    """Kale's equation 2.5, or `UNREACHABLE` where no path meets its constraints.

    Row x % len(costs) of `costs` gets the cumulative distances of probe frame x, from column 2 on:
    two rows suffice for the distance, and one for each frame keeps the path.
    """
    frames, length = len(probe), len(reference)
    slope = (((length - 1) << 32) + frames - 2) // max(frames - 1, 1) + 1
    before = costs[0]
    before[0] = before[1] = UNREACHABLE
    before[2] = _local(probe, 0, reference, 0)
    low = high = row = 0
    for x in range(1, frames):
        row = row + 1 if row + 1 < len(costs) else 0
        now, centre = costs[row], x * slope >> 32
        before[uint64(high + 3)] = before[uint64(high + 4)] = UNREACHABLE
        low, high = max(centre - band, low), min(centre + band, high + 2, length - 1)
        if low > high:
            return UNREACHABLE
        skipped, diagonal = before[uint64(low)], before[uint64(low + 1)]
        for y in range(low, high + 1):
            repeated = before[uint64(y + 2)]
            cost = min(skipped, diagonal, repeated) + _local(probe, x, reference, y)
            now[uint64(y + 2)] = cost
            skipped, diagonal = diagonal, repeated
        now[uint64(low)] = now[uint64(low + 1)] = UNREACHABLE
        before = now
    return min(int(before[length + 1]), UNREACHABLE) if high == length - 1 else UNREACHABLE


@kernel
def warp(probe: U8x2, references: U8x3, band: int, costs: I32x2, out: I32x1) -> int:
    """The distance from a probe to each reference. `costs` has four more columns than one has frames."""
    for n in range(len(references)):
        out[n] = _warp(probe, references[n], band, costs)
    return 0

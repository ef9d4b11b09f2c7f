"""Fixed-point projection, dynamic time warping and gallery search. See `native.dialect`.

A warping path takes each probe frame once, so it costs at most 255 * lanes * frames. `match.dtw`
admits 1024 lanes and 4096 frames, which stays under `UNREACHABLE`, and twice that fits int32.
"""

from numpy import int32, uint64

from edgegait.native.dialect import (
    I8x1,
    I8x2,
    I16x2,
    I32x1,
    I32x2,
    U8x2,
    U8x3,
    inlined,
    kernel,
    sad,
    ssd,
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
def _warp(probe: U8x2, reference: U8x2, band: int, limit: int, costs: I32x2) -> int:
    """Kale's equation 2.5, or `UNREACHABLE` as soon as the distance is sure to reach `limit`.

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
        skipped, diagonal, least = before[uint64(low)], before[uint64(low + 1)], UNREACHABLE
        for y in range(low, high + 1):
            repeated = before[uint64(y + 2)]
            cost = min(skipped, diagonal, repeated) + _local(probe, x, reference, y)
            now[uint64(y + 2)] = cost
            skipped, diagonal, least = diagonal, repeated, min(least, cost)
        if limit < UNREACHABLE and least >= limit:
            return UNREACHABLE
        now[uint64(low)] = now[uint64(low + 1)] = UNREACHABLE
        before = now
    return int(before[length + 1]) if high == length - 1 and before[length + 1] < limit else UNREACHABLE


@kernel
def warp(probe: U8x2, references: U8x3, band: int, costs: I32x2, out: I32x1) -> int:
    """The distance from a probe to each reference. `costs` has four more columns than one has frames."""
    for n in range(len(references)):
        out[n] = _warp(probe, references[n], band, UNREACHABLE, costs)
    return 0


@kernel
def enclose(cycles: U8x3, band: int, sums: I16x2, envelopes: U8x3) -> int:
    """The least and the greatest mean that each value of a cycle can have along a path from another cycle.

    A probe's mean is the same along every path, so its distance from this range bounds the warping
    distance from below. `sums` is scratch of a cycle's shape with two more rows; cycles have at most
    64 frames.
    """
    _, frames, lanes = cycles.shape
    for n in range(len(cycles)):
        for side in range(2):  # the greatest is the least of the inverse
            cycle, flip = cycles[n], 255 * side
            sums[:] = 1 << 14
            for lane in range(lanes):
                sums[2, lane] = cycle[0, lane] ^ flip
            for x in range(1, frames):
                low = max(x - band, 0)
                for y in range(min(x + band, frames - 1), low - 1, -1):
                    skipped, diagonal, here, frame = sums[y], sums[y + 1], sums[y + 2], cycle[y]
                    for lane in range(lanes):
                        here[lane] = min(skipped[lane], diagonal[lane], here[lane]) + (frame[lane] ^ flip)
                sums[low + 1][:] = 1 << 14
            for lane in range(lanes):
                envelopes[n, side, lane] = sums[frames + 1, lane] // frames ^ flip
    return 0


@kernel
def bound(
    signature: I8x1,
    mean: U8x2,
    signatures: I8x2,
    envelopes: U8x3,
    doubts: I32x1,
    weight: int,
    frames: int,
    out: I32x2,
) -> int:
    """For each template: its distance but for the warping, and a lower bound of its whole distance.

    A distance is the signatures' squared distance, the template's doubt, and `weight` times the
    warping distance. Signatures come in parts of 96 values. `mean` is the probe's mean frame, rounded.
    """
    for template in range(len(signatures)):
        distance, envelope = doubts[template] + 0, envelopes[template]
        for start in range(0, len(signature), 96):
            distance += ssd(96, signature, start, signatures, template * len(signature) + start)
        # Outside a range, the distances to its ends exceed its length by twice the distance to it.
        twice = _local(mean, 0, envelope, 0) + _local(mean, 0, envelope, 1) - _local(envelope, 0, envelope, 1)
        rounding = mean.shape[1]
        out[0, template], out[1, template] = distance, distance + weight * frames * (twice - rounding) // 2
    return 0


@kernel
def search(
    probe: U8x2,
    cycles: U8x3,
    bounds: I32x2,
    order: I32x1,
    owners: I32x1,
    weight: int,
    band: int,
    costs: I32x2,
    best: I32x2,
) -> int:
    """Fill `best` with the (distance, template) of the nearest owners; of equals, the earlier template.

    `probe` is a cycle followed by its first half, and is tried from either foot. Templates are taken
    in `order`, and each is dropped as soon as it cannot beat the last of `best`, or its owner's place
    there. Returns how many places are filled.
    """
    found, frames = 0, cycles.shape[1]
    for template in order:
        if found == len(best) and bounds[1, template] > best[found - 1, 0]:
            continue
        place = 0
        while place < found and owners[best[place, 1]] != owners[template]:
            place += 1
        place = min(place, len(best) - 1)
        to_beat = best[place, 0] + (template < best[place, 1]) if place < found else UNREACHABLE
        limit = warped = (to_beat - bounds[0, template] + weight - 1) // weight
        for start in (0, frames // 2):
            warped = min(warped, _warp(probe[start : start + frames], cycles[template], band, warped, costs))
        if warped >= limit:
            continue
        distance, found = bounds[0, template] + weight * warped, max(found, place + 1)
        while place and distance < best[place - 1, 0] + (template < best[place - 1, 1]):
            best[place, 0], best[place, 1] = best[place - 1, 0], best[place - 1, 1]
            place -= 1
        best[place, 0], best[place, 1] = distance, template
    return found

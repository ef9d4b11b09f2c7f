"""Per-pixel work on bit-packed silhouettes. See `native.dialect`.

Positions are in 1/65536 of a pixel and weights in 1/256, so a covered cell sums to 2**16.
"""

from edgegait.native.dialect import I16x3, I32x1, I32x2, U8x1, U8x2, U8x3, helper, kernel

ONE = 1 << 16


@helper
def _is_set(bits: U8x1, start: int, x: int) -> bool:
    return bool(bits[start + (x >> 3)] >> (7 - (x & 7)) & 1)


@kernel
def measure_rows(bits: U8x2, rows: I32x2) -> int:
    """For each row of a mask: its width from first to last pixel, its pixels, and the sum of their x."""
    for y in range(bits.shape[0]):
        first, last, count, moment = -1, -2, 0, 0
        for byte in range(bits.shape[1]):
            if bits[y, byte]:
                for x in range(8 * byte, 8 * byte + 8):
                    if _is_set(bits[y], 0, x):
                        first = x if first < 0 else first
                        last, count, moment = x, count + 1, moment + x
        rows[0, y], rows[1, y], rows[2, y] = last + 1 - first, count, moment
    return 0


@helper
def _cover(line: I32x1, start: int, end: int) -> None:
    """Add to each cell the part of it that lies between two positions."""
    start, end = max(start, 0), min(end, len(line) * ONE)
    for cell in range(start >> 16, (end + ONE - 1) >> 16):
        line[cell] += (min(end, (cell + 1) * ONE) - max(start, cell * ONE)) >> 8


@kernel
def resample(bits: U8x1, places: I32x2, line: I32x1, sums: I32x2, out: U8x3) -> int:
    """Scale masks into frames of `out` by area, so that a cell holds how much of it is covered.

    Each row of `places` is a mask's (offset in `bits`, height, width), the position in the frame of
    its top left corner (x, y), and the size there of one of its pixels. `line` and `sums` are scratch
    of a frame's width and shape.
    """
    rows, columns = sums.shape
    for frame in range(len(places)):
        offset, height, width = places[frame, 0], places[frame, 1], places[frame, 2]
        left, top, size = places[frame, 3], places[frame, 4], places[frame, 5]
        sums[:] = 0
        for y in range(height):
            start, x = offset + y * ((width + 7) >> 3), 0
            line[:] = 0
            while x < width:
                first = x
                while x < width and _is_set(bits, start, x):
                    x += 1
                if x > first:
                    _cover(line, left + first * size, left + x * size)
                x += 1
            upper, lower = max(top + y * size, 0), min(top + (y + 1) * size, rows * ONE)
            for row in range(upper >> 16, (lower + ONE - 1) >> 16):
                weight = (min(lower, (row + 1) * ONE) - max(upper, row * ONE)) >> 8
                for column in range(columns):
                    sums[row, column] += weight * line[column]
        for row in range(rows):
            for column in range(columns):
                out[frame, row, column] = min(sums[row, column] >> 8, 255)
    return 0


@kernel
def trace_widths(frames: U8x3, out: I16x3) -> int:
    """Each row's reach to the left and right of the middle, and its mass, in 1/16 of a cell.

    Left plus right is the width vector. A cell counts as much as the fullest one at or beyond it,
    so edges are finer than a cell, and a row that is partly covered counts in part.
    """
    columns = frames.shape[2]
    for frame in range(frames.shape[0]):
        for y in range(frames.shape[1]):
            row = frames[frame, y]
            left = right = mass = from_left = from_right = 0
            for x in range(columns):
                from_left, from_right = max(from_left, row[x]), max(from_right, row[columns - 1 - x])
                left, right, mass = left + from_left, right + from_right, mass + row[x]
            half = from_left * (columns // 2)
            out[frame, 0, y], out[frame, 1, y], out[frame, 2, y] = (
                (left - half) >> 4,
                (right - half) >> 4,
                mass >> 4,
            )
    return 0

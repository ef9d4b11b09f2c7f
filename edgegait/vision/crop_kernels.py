"""Work on the window around one figure: crops, the refiner's masks, and colours. See `native.dialect`.

A crop's `place` is the left, the top and the size of one of its pixels, all in the frame's pixels.
"""

import math

from numpy import float32, int32, uint8, uint64

from edgegait.native.dialect import (
    F32x1,
    F32x2,
    F32x3,
    I16x3,
    I32x1,
    I32x2,
    U8x2,
    U8x3,
    flat,
    helper,
    inlined,
    kernel,
)

GREY = 1.3 / 3  # the level that is 0 in a refiner's crop, as its border is
LEVEL = 128  # the background's units in a grey level
BLOCK = 4  # the refiner gives this many rows and columns of logits for each pixel of its last map
IN_FRAME = 128  # as in `classifier`


@inlined
def _split(position: float) -> tuple[int, float32]:
    whole = math.floor(position)
    return whole, float32(position - whole)


@inlined
def _add_rows(plane: U8x2, start: float, count: float, gain: float, left: int, line: F32x1) -> None:
    """Add the mean of `count` rows from `start`, each by how much of it they cover, from column `left` on."""
    for y in range(math.floor(start), math.ceil(start + count)):
        weight = float32((min(y + 1, start + count) - max(y, start)) * gain / count)
        row = plane[min(max(y, 0), len(plane) - 1), left:]
        for x in range(len(line)):
            line[x] += weight * float32(row[x])


@inlined
def _fill(line: F32x1, start: int, end: int, value: float) -> None:
    for x in range(start, end):
        line[uint64(x)] = value


@helper
def _cut_plane(
    plane: U8x2, less: I16x3, channel: int, place: F32x1, lines: F32x2, starts: I32x1, crop: F32x3
) -> None:
    """One channel. Those of colour have half the resolution, and their background is in `less`."""
    shrunk, rows, columns = 1 + (channel > 1), crop.shape[0] - 2, crop.shape[1] - 2
    left, top, size = place[0] / shrunk, place[1] / shrunk, place[2] / shrunk
    count, line, sums, shares = max(int(size + 0.5), 1), lines[0], lines[1], lines[2]
    first = math.floor(left) - count
    length = int(columns * size) + 3 * count + 3
    for x in range(columns):
        starts[x], shares[x] = _split(left - first + (x + 0.5) * size - count / 2)
    source = min(max(first, 0), plane.shape[1] - 1)
    start = min(max(-first, 0), length - 1)
    end = start + min(length - start, plane.shape[1] - source)
    for y in range(rows):
        upper = top + (y + 0.5) * size - count / 2
        _fill(line, start, end, 0 if channel > 1 else -GREY / count)
        _add_rows(plane, upper, count, 1 / (255 * count), source, line[start:end])
        if channel > 1:
            _add_rows(less[channel - 2], upper, count, -1 / (255 * LEVEL * count), source, line[start:end])
        _fill(line, 0, start, line[start])
        _fill(line, end, length, line[end - 1])
        for x in range(length - count + 1):
            sums[x] = line[x]
        for tap in range(1, count):
            for x in range(length - count + 1):
                sums[x] += line[uint64(x + tap)]
        out = flat(crop[y + 1, 1:])[channel:]
        for x in range(columns):
            one, other = sums[uint64(starts[x])], sums[uint64(starts[x] + 1)]
            out[4 * x] = one + shares[x] * (other - one)


@kernel
def cut_crop(
    luma: U8x2,
    picture: U8x2,
    chroma: U8x3,
    usual: I16x3,
    place: F32x1,
    lines: F32x2,
    starts: I32x1,
    crop: F32x3,
) -> int:
    """The refiner's four channels, within the crop's border. Past the frame, its edge is repeated.

    Each value is the mean over about a crop's pixel. `chroma` is empty for grey video. `starts` and the three
    `lines` are scratch, for ten more than the crop's columns, in its own pixels or the frame's.
    """
    values = flat(crop)
    _fill(values, 0, 0 if len(chroma) else len(values), 0)
    for channel in range(2 + len(chroma)):
        plane = chroma[channel - 2] if channel > 1 else picture if channel else luma
        _cut_plane(plane, usual, channel, place, lines, starts, crop)
    return 0


@inlined
def _logits_of(blocks: F32x3, y: int, line: F32x1) -> None:
    row, first = blocks[1 + y // BLOCK], y % BLOCK * BLOCK
    for block in range(blocks.shape[1] - 2):
        for k in range(BLOCK):
            line[uint64(BLOCK * block + k)] = row[uint64(1 + block), uint64(first + k)]


@kernel
def paste_mask(blocks: F32x3, place: F32x1, lines: F32x2, mask: U8x2) -> int:
    """Draw the runs in which the logits, read linearly between their pixels, are above 0.

    `blocks` is the refiner's last map, within its border. `place` counts from the mask's top left.
    """
    rows, columns = BLOCK * (blocks.shape[0] - 2), BLOCK * (blocks.shape[1] - 2)
    upper, lower, line, loaded = lines[0], lines[1], lines[2], -1
    left, top, size = place[0], place[1], place[2]
    for y in range(len(mask)):
        row, share = _split(min(max((y + 0.5 - top) / size - 0.5, 0), rows - 1))
        if row != loaded:
            loaded = row
            _logits_of(blocks, row, upper)
            _logits_of(blocks, min(row + 1, rows - 1), lower)
        first, last = int32(columns), int32(-1)
        for x in range(columns):
            line[x] = value = upper[x] + share * (lower[x] - upper[x])
            first = min(first, int32(x) if value > 0 else int32(columns))
            last = max(last, int32(x) if value > 0 else int32(-1))
        out, start = mask[y], 0
        for x in range(first, last + 1):
            here, end = line[uint64(x)], len(out)
            before, after = line[uint64(max(x - 1, 0))], line[uint64(min(x + 1, columns - 1))]
            if here > 0 and before <= 0:
                start = math.ceil(left + (x + 0.5 - here / (here - before)) * size - 0.5)
            if here <= 0 or (after > 0 and x < columns - 1):
                continue
            if after <= 0:
                end = min(math.ceil(left + (x + 0.5 + here / (here - after)) * size - 0.5), end)
            for k in range(max(start, 0), end):
                out[uint64(k)] = 1
    return 0


@helper
def _shrink_plane(plane: U8x2, window: I32x1, cells: I32x1, channel: int, line: F32x1, crop: U8x3) -> None:
    left, top, width = window[0], window[1], window[2] - window[0]
    down, across = (window[3] - top) / (cells[3] - cells[1]), float32(width / (cells[2] - cells[0]))
    gain, spare = (cells[2] - cells[0]) / width, line[width + 1 :]
    for y in range(cells[3] - cells[1]):
        _fill(line, 0, width + 1, 0)
        _add_rows(plane, top + y * down, down, gain, left, line[:width])
        total, last = float32(0), float32(0)
        for x in range(width + 1):
            spare[x], total = total, total + line[x]
        out = flat(crop[cells[1] + y, cells[0] :])[channel:]
        for x in range(cells[2] - cells[0]):
            edge = float32(x + 1) * across
            whole = min(int(edge), width)
            total = spare[uint64(whole)] + (edge - float32(whole)) * line[uint64(whole)]
            out[3 * x], last = uint8(min(int(total - last + float32(0.5)), 255)), total


@kernel
def cut_look(mask: U8x2, luma: U8x2, picture: U8x2, boxes: I32x2, line: F32x1, crop: U8x3) -> int:
    """Shrink a window by area into the classifier's crop. `mask` is the window's own; pictures may be empty.

    `boxes` has the window in the mask, the same in the frame, and the cells that it fills. `line` is scratch
    for twice its width and two more.
    """
    for channel in range(3 if len(luma) else 1):
        plane = picture if channel == 2 else luma if channel else mask
        _shrink_plane(plane, boxes[min(channel, 1)], boxes[2], channel, line, crop)
    return 0


@kernel
def look_inputs(crops: U8x3, logs: F32x1, out: F32x3) -> int:
    """See `classifier.inputs_of`. Both arrays are (crops, cells, 3)."""
    for n in range(len(crops)):
        cells, values, total, count = flat(crops[n]), flat(out[n]), 0.0, 0
        for k in range(crops.shape[1]):
            if cells[3 * k]:
                total, count = total + logs[cells[3 * k + 1]], count + 1
        mean = float32(total / count)
        for k in range(crops.shape[1]):
            frame, inside = logs[cells[3 * k + 1]], float32(cells[3 * k] > 0)
            values[3 * k] = float32(cells[3 * k]) / float32(IN_FRAME) - float32(1)
            values[3 * k + 1] = (frame - logs[cells[3 * k + 2]]) * inside
            values[3 * k + 2] = (frame - mean) * inside
    return 0


@kernel
def band_colours(bits: U8x2, left: int, top: int, luma: U8x2, chroma: U8x3, stride: int, out: F32x2) -> int:
    """Cut every `stride`th row and column of a mask into bands of equal area, from the top.

    Each row of `out`, which begins at 0, gets a band's sums of Y, U and V, and its number of pixels.
    """
    total = seen = 0
    for counting in (True, False):
        for y in range(0, len(bits), stride):
            for x in range(0, 8 * bits.shape[1], stride):
                if not bits[y, x >> 3] >> (7 - (x & 7)) & 1:
                    continue
                total += counting
                if not counting:
                    band, row, column = out[seen * len(out) // total], top + y, left + x
                    band[0], band[3], seen = band[0] + luma[row, column], band[3] + 1, seen + 1
                    for plane in range(len(chroma)):
                        band[1 + plane] += chroma[plane, row >> 1, column >> 1]
    return total


@kernel
def find_detail(small: U8x3, logs: F32x1, reach: int, levels: F32x2, line: F32x1, out: F32x2) -> int:
    """The log of the first channel, less its mean within `reach` cells. Past the edge it is mirrored."""
    rows, columns = out.shape
    for y in range(rows):
        for x in range(columns):
            levels[y, x] = logs[small[y, x, 0]]
    for y in range(rows):
        _fill(line, 0, len(line), 0)
        for other in range(y - reach, y + reach + 1):
            row = levels[min(abs(other), 2 * rows - 2 - other)]
            for x in range(columns):
                line[uint64(reach + x)] += row[x] / float32((2 * reach + 1) ** 2)
        for x in range(reach):
            line[x], line[reach + columns + x] = line[2 * reach - x], line[reach + columns - 2 - x]
        for x in range(columns):
            out[y, x] = levels[y, x]
        for tap in range(2 * reach + 1):
            for x in range(columns):
                out[y, x] -= line[uint64(x + tap)]
    return 0


@helper
def _product(first: F32x1, second: F32x1, kept: F32x1, sums: F32x1) -> float:
    """`(first * second * kept).sum()`, in as many lanes as `sums` has."""
    _fill(sums, 0, len(sums), 0)
    for start in range(0, len(kept), len(sums)):
        one, other, counted = first[start:], second[start:], kept[start:]
        for k in range(min(len(sums), len(counted))):
            sums[k] += one[k] * other[k] * counted[k]
    total = 0.0
    for value in sums:
        total += value
    return total


@kernel
def correlate(picture: F32x2, other: F32x2, reach: int, kept: F32x1, sums: F32x1) -> int:
    """In millionths: the best normalised correlation of the other's middle, moved by up to `reach` each way.

    `kept` runs from the middle's first cell to its last, and is 1 within it and 0 beside it.
    """
    columns, best = picture.shape[1], -1.0
    middle = flat(other)[reach * columns + reach :]
    energy = _product(middle, middle, kept, sums)
    for y in range(2 * reach + 1):
        for x in range(2 * reach + 1):
            window = flat(picture)[y * columns + x :]
            scale = math.sqrt(energy * _product(window, window, kept, sums)) + 1e-12
            best = max(best, _product(window, middle, kept, sums) / scale)
    return int(1e6 * best)

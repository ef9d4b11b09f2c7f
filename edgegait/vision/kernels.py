"""Per-pixel work of background subtraction and blob finding. See `native.dialect`.

The background's mean and deviation are int16 in 1/128 grey levels, so 255 levels fit. Rates are in
1/131072, below a quarter, and gains in 1/4096; each product is taken in int32, where 2**15 * 2**15 fits.
numba widens all arithmetic to int64; the casts let LLVM keep narrow lanes.
"""

from numpy import int16, int32, uint8, uint16, uint32, uint64

from edgegait.native.dialect import (
    I16x1,
    I16x2,
    I16x3,
    I32x1,
    I32x2,
    U8x1,
    U8x2,
    U8x3,
    U16x2,
    find,
    flat,
    helper,
    inlined,
    kernel,
    sad,
    share,
)

LEVEL_BITS = 7
GAIN_BITS = 12
UNIT_GAIN = 1 << GAIN_BITS
WHITE = 255 << LEVEL_BITS

SAMPLES_ACROSS, SAMPLES_DOWN = 8, 4  # of each light cell
LIGHT_SWITCH = UNIT_GAIN // 8
GAIN_NOISE = UNIT_GAIN // 100
FIXED_MISFIT = 4 << LEVEL_BITS
CAPTION_MISFIT = 3  # grey levels; how closely a border or caption keeps to its background
SHAKE_ROW_STEP = 6
SHAKE_REACH = 6
DEVIATIONS = 4  # the threshold, in mean absolute deviations
MAX_DEVIATION = 16 << LEVEL_BITS
BLOCK = 1 << 14  # pixels that can be counted in an int16


@inlined
def _grey(bgr: U8x1, x: int) -> uint8:
    return uint8(uint16(29 * bgr[3 * x] + 150 * bgr[3 * x + 1] + 77 * bgr[3 * x + 2] + 128) >> 8)


@inlined
def _tint(primary: uint8, grey: uint8, weight: int) -> uint8:
    """`weight` is in 1/128. The sum lies between 0 and 2**15."""
    return uint8(uint16(uint16(primary * uint16(weight)) - uint16(grey * uint16(weight)) + (128 << 7)) >> 7)


@kernel
def split_colour(bgr: U8x2, luma: U8x2, chroma: U8x3, lines: U8x2, pairs: U16x2) -> int:
    """Full-range BT.601 luma, and U and V for every other row and column.

    `bgr` has rows of 3 * width, and `lines` is scratch for two rows, and `pairs` the same in twos: to work
    out every column's colour and drop half is quicker than to read every sixth byte.
    """
    wide_u, wide_v = lines[0], lines[1]
    for y in range(luma.shape[0]):
        source, grey = bgr[y], luma[y]
        if y % 2:
            for x in range(luma.shape[1]):
                grey[x] = _grey(source, x)
            continue
        for x in range(luma.shape[1]):
            level, blue, red = _grey(source, x), source[3 * x], source[3 * x + 2]
            grey[x], wide_u[x], wide_v[x] = level, _tint(blue, level, 63), _tint(red, level, 78)
        u, v = chroma[0, y // 2], chroma[1, y // 2]
        for x in range(chroma.shape[2]):
            u[x], v[x] = pairs[0, x], pairs[1, x]
    return 0


@helper
def _mismatch(luma: U8x2, picture: U8x2, held: U8x2, dx: int, dy: int) -> int:
    """How much some rows of the frame differ from the background, were that moved by (dx, dy)."""
    height, width = luma.shape
    total = 0
    for y in range(SHAKE_REACH, height - SHAKE_REACH, SHAKE_ROW_STEP):
        for x in range(SHAKE_REACH, width - SHAKE_REACH - 31, 32):
            if not (held[y, x] or held[y, x + 31]):
                cost = sad(32, luma, y * width + x, picture, (y - dy) * width + x - dx)
                total += min(cost, 192 + (cost >> 2))  # a few large differences are a walker or a shadow
    return total


@helper
def _most_agree(luma: U8x2, picture: U8x2, held: U8x2, dx: int, dy: int) -> bool:
    """Whether the move suits the whole picture, and not only a tree that sways in it."""
    height, width = luma.shape
    better = worse = 0
    for y in range(SHAKE_REACH, height - SHAKE_REACH, SHAKE_ROW_STEP):
        for x in range(SHAKE_REACH, width - SHAKE_REACH - 31, 32):
            if not (held[y, x] or held[y, x + 31]):
                still = sad(32, luma, y * width + x, picture, y * width + x)
                moved = sad(32, luma, y * width + x, picture, (y - dy) * width + x - dx)
                better, worse = better + (5 * moved < 4 * still), worse + (5 * still < 4 * moved)
    return better > 3 * worse


@kernel
def find_shake(luma: U8x2, picture: U8x2, held: U8x2, shift: I32x1) -> int:
    """Climb to the whole-pixel (dx, dy) by which the camera has moved. Returns whether it has."""
    dx = dy = 0
    best = still = _mismatch(luma, picture, held, dx, dy)
    for _ in range(SHAKE_REACH):
        from_x, from_y = dx, dy
        for step_x, step_y in ((1, 0), (-1, 0), (0, 1), (0, -1)):
            cost = _mismatch(luma, picture, held, from_x + step_x, from_y + step_y)
            if cost < best:
                best, dx, dy = cost, from_x + step_x, from_y + step_y
        if dx == from_x and dy == from_y:
            break
    shift[0], shift[1] = dx, dy
    return best * 10 < still * 9 and _most_agree(luma, picture, held, dx, dy)


@inlined
def _moved_row(plane: I16x2, y: int, dx: int, dy: int, line: I16x1) -> None:
    """A row of a plane that is moved by (dx, dy). What comes into view is taken to be like its neighbours."""
    width, row = plane.shape[1], plane[min(max(y - dy, 0), len(plane) - 1)]
    source, target = row[max(-dx, 0) :], line[max(dx, 0) :]
    for x in range(width - abs(dx)):
        target[x] = source[x]
    for x in range(abs(dx)):
        line[x if dx > 0 else width - 1 - x] = row[0 if dx > 0 else width - 1]


@inlined
def _move(plane: I16x2, dx: int, dy: int, follows: U8x2, step: int, line: I16x1) -> None:
    for count in range(len(plane) if dx or dy else 0):
        y = len(plane) - 1 - count if dy > 0 else count  # so that no row is read once it has moved
        _moved_row(plane, y, dx, dy, line)
        row, chosen = plane[y], follows[step * y]
        for x in range(len(row)):
            there, here = line[x], row[x]
            row[x] = there if chosen[step * x] else here


@kernel
def follow_shake(luma: U8x2, planes: U8x3, model: I16x3, chroma: I16x3, dx: int, dy: int, line: I16x1) -> int:
    """Move the background with the camera, but for borders and captions, which stay where they are.

    The marks in `planes` serve as scratch, as does `line`. `chroma` is empty for grey video.
    """
    picture, follows = planes[2], planes[3]
    for y in range(len(luma)):
        _moved_row(picture, y, dx, dy, line)
        now, usual, chosen = luma[y], picture[y], follows[y]
        for x in range(len(now)):
            unmoved, moved = abs(int16(now[x] - usual[x])), abs(int16(now[x] - line[x]))
            chosen[x] = (unmoved > CAPTION_MISFIT) | (moved <= 3 * CAPTION_MISFIT)
    _move(picture, dx, dy, follows, 1, line)
    for n in range(len(model)):
        _move(model[n], dx, dy, follows, 1, line)
    for n in range(len(chroma)):
        _move(chroma[n], int(dx / 2), int(dy / 2), follows, 2, line)
    return 0


@helper
def _median(values: I16x1, count: int) -> int:
    """The median of the first `count` non-negative values, found bit by bit, as that needs no sort."""
    found = 0
    for bit in range(14, -1, -1):
        trial, below = int16(found | 1 << bit), int16(0)
        for k in range(count):
            below = int16(below + (values[k] < trial))
        if below <= count // 2:
            found = int(trial)
    return found


@inlined
def _rough_median(gains: I16x1, count: int) -> int:
    """A gain on the same side of the noise as the median, or 1 if that is within it."""
    darker = lighter = int16(0)
    for k in range(count):
        darker = int16(darker + (gains[k] < UNIT_GAIN - GAIN_NOISE))
        lighter = int16(lighter + (gains[k] > UNIT_GAIN + GAIN_NOISE))
    return UNIT_GAIN + (GAIN_NOISE + 1) * (int(count - lighter <= count // 2) - int(darker > count // 2))


@helper
def _cell_gains(luma: U8x2, picture: U8x2, held: U8x2, cells: I16x2, samples: I16x1, exact: bool) -> None:
    """The median gain of the frame over the background in each cell, or 0 where most of it is held."""
    rows, columns = cells.shape
    step_y = (luma.shape[0] << 16) // (rows * SAMPLES_DOWN)
    step_x = (luma.shape[1] << 16) // (columns * SAMPLES_ACROSS)
    for row in range(rows):
        for column in range(columns):
            count = 0
            for down in range(row * SAMPLES_DOWN, (row + 1) * SAMPLES_DOWN):
                y = uint64((down * step_y + step_y // 2) >> 16)
                for across in range(column * SAMPLES_ACROSS, (column + 1) * SAMPLES_ACROSS):
                    x = uint64((across * step_x + step_x // 2) >> 16)
                    # The offset keeps noise in the dark from reading as gain.
                    gain = uint32((luma[y, x] + 4) << GAIN_BITS) // uint32(picture[y, x] + 4)
                    samples[uint64(count)] = min(int(gain), 32767)
                    count += (held[y, x] == 0) & (luma[y, x] < 254)
            if 2 * count < SAMPLES_ACROSS * SAMPLES_DOWN:
                cells[row, column] = 0
            else:
                cells[row, column] = _median(samples, count) if exact else _rough_median(samples, count)


@helper
def _usual_gain(cells: I16x2, top: int, left: int, rows: int, columns: int, samples: I16x1) -> int:
    """The median of the known cells in a block, which is pushed back inside the grid; or 0."""
    top, left = min(max(top, 0), cells.shape[0] - rows), min(max(left, 0), cells.shape[1] - columns)
    count = 0
    for row in range(top, top + rows):
        for column in range(left, left + columns):
            samples[count] = cells[row, column]
            count += cells[row, column] > 0
    return _median(samples, count) if count else 0


@kernel
def measure_light(luma: U8x2, picture: U8x2, held: U8x2, cells: I16x2, samples: I16x1, gains: I16x2) -> int:
    """The gain of the frame over the background, for each cell of a grid. Returns whether any is not 1.

    Every gain is a median over an area much wider than a person, so a walker is not taken for light.
    `cells` is scratch of the grid's shape, and `samples` scratch for 64 values.
    """
    rows, columns = cells.shape
    for exact in (False, True):  # the light is mostly steady, and the rough look tells that as surely
        _cell_gains(luma, picture, held, cells, samples, exact)
        overall = _usual_gain(cells, 0, 0, rows, columns, samples)
        if overall == 0 or abs(overall - UNIT_GAIN) <= GAIN_NOISE:
            return False
    gains[:] = overall
    # Drifting exposure changes the whole picture alike. A lamp or the sun does not.
    if abs(overall - UNIT_GAIN) > LIGHT_SWITCH:
        for row in range(rows):
            for column in range(columns):
                gains[row, column] = _usual_gain(cells, row - 1, column - 2, 3, 5, samples) or overall
    return True


@kernel
def relight(mean: I16x2, gains: I16x2, luma: U8x2, previous: U8x2) -> int:
    """Multiply the background by a gain for each pixel. One row of gains serves all rows.

    A border, a caption or a privacy mask does not follow the exposure. So a pixel is left alone
    if it is as it was in the last frame, and fits the background better without the gain.
    """
    for y in range(mean.shape[0]):
        row, gain, now, before = mean[y], gains[y % len(gains)], luma[y], previous[y]
        for x in range(len(row)):
            level, seen = int32(row[x]), int32(now[x] << LEVEL_BITS)
            lit = min(int32(int32(row[x] * gain[x] + UNIT_GAIN // 2) >> GAIN_BITS), int32(WHITE))
            misfit = abs(int32(seen - level))
            fixed = (now[x] == before[x]) & (misfit < min(abs(int32(seen - lit)), int32(FIXED_MISFIT)))
            row[x] = level if fixed else lit
    return 0


@inlined
def _narrow(rate: int) -> int16:
    """After a bare cast, LLVM would choose between two rates in 64-bit lanes."""
    return max(int16(rate), int16(0))


@kernel
def subtract_chroma(chroma: U8x3, mean: I16x3, held: U16x2, rate: int, distance: U16x2) -> int:
    """How far each pixel's colour is from the background's, which then learns where it is not held.

    `held` and `distance` are bytes for each pixel of the luma, taken in pairs.
    """
    for y in range(chroma.shape[1]):
        hold, upper, lower = held[2 * y], distance[2 * y], distance[2 * y + 1]
        u, v, mean_u, mean_v = chroma[0, y], chroma[1, y], mean[0, y], mean[1, y]
        for x in range(chroma.shape[2]):
            du, dv = int16((u[x] << LEVEL_BITS) - mean_u[x]), int16((v[x] << LEVEL_BITS) - mean_v[x])
            speed = int16(int16(rate) * int16(hold[x] == 0))
            mean_u[x] += share(du, speed)
            mean_v[x] += share(dv, speed)
            far = uint8(min(max(abs(du), abs(dv)), int16(127 << LEVEL_BITS)) >> LEVEL_BITS)
            upper[x] = uint16(far | far << 8)
        for x in range(chroma.shape[2]):
            lower[x] = upper[x]
    return 0


@kernel
def subtract(
    luma: U8x2, previous: U8x2, planes: U8x3, model: I16x3, floor: int, rate: int, creep: int
) -> int:
    """Mark the pixels that differ from the background, which then learns where it is not held.

    `planes` holds what is held and the colour's distance, and gets the background in grey levels and
    the marks. `model` is the mean and the mean absolute deviation. A differing pixel learns at `creep`,
    and as if it differed only a little, so that a walker who has no track yet leaves no trace.
    Returns how many pixels differ that are not held.
    """
    least, fast, slow = int16(floor << LEVEL_BITS), _narrow(rate), _narrow(creep)
    source, before, mean, deviation = flat(luma), flat(previous), flat(model[0]), flat(model[1])
    held, colour, picture, marks = flat(planes[0]), flat(planes[1]), flat(planes[2]), flat(planes[3])
    total = 0
    for first in range(0, len(source), BLOCK):
        loose = int16(0)  # a wider count would halve the lanes
        for offset in range(min(BLOCK, len(source) - first)):
            k = uint64(first + offset)
            level, spread, free = mean[k], deviation[k], int16(held[k] - 1)  # all ones, or 0 where held
            step = int16((source[k] << LEVEL_BITS) - level)
            size = max(abs(step), int16(colour[k] << LEVEL_BITS + 1))
            threshold = max(least, int16(spread * DEVIATIONS))
            differs = size > threshold
            step = max(min(step, threshold), int16(-threshold))
            # Noise and leaves change from frame to frame. A shadow that creeps in does not.
            flicker = min(abs(int16(source[k] - before[k])), int16(63))
            size = min(size, threshold, int16(int16(flicker + 1) << LEVEL_BITS + 1), int16(MAX_DEVIATION))
            speed = int16((slow if differs else fast) & free)
            mean[k] = level = int16(level + share(step, speed))
            deviation[k] = spread + share(int16(size - spread), speed)
            picture[k] = int16(level + (1 << LEVEL_BITS - 1)) >> LEVEL_BITS
            marks[k] = differs
            loose = int16(loose + (int16(differs) & free))
        total += int(loose)
    return total


@inlined
def _seek(row: U8x1, x: int, value: int) -> int:
    """The first place from `x` on that holds `value`, or else the row's length."""
    while x < len(row) and len(row) >= 32:
        start = min(x, len(row) - 32)
        x = start + find(row, start, x - start, value)
        if x < start + 32:
            return x
    while x < len(row) and row[uint64(x)] != value:
        x += 1
    return x


@inlined
def _next_run(row: U8x1, x: int) -> tuple[int, int]:
    """The start and end of the first run from `x` on; both are the row's length if there is none."""
    start = _seek(row, x, 1)
    return start, _seek(row, start, 0)


@inlined
def _change(luma: U8x2, picture: U8x2, y: int, x: int) -> int:
    at = uint64(y), uint64(min(max(x, 0), luma.shape[1] - 1))
    return int(int32(luma[at]) - int32(picture[at]))


@inlined
def _outline(
    luma: U8x2, picture: U8x2, colour: U8x2, y: int, x: int, stop: int, inwards: int, floor: int
) -> int:
    """The first pixel from `x` towards `stop` that is more than a shadow, or `stop`."""
    while x != stop:
        outside, here = _change(luma, picture, y, x - 2 * inwards), _change(luma, picture, y, x)
        inside = _change(luma, picture, y, x + inwards)
        sharp = abs(inside - outside) > floor + (abs(outside) >> 2) and 2 * abs(here - outside) >= abs(
            inside - outside
        )
        deep = here > floor + (picture[y, x] >> 1) or -here > floor + (picture[y, x] * 5 >> 3)
        if sharp or deep or colour[y, x] > floor:
            break
        x += inwards
    return x


@kernel
def clean(luma: U8x2, planes: U8x3, floor: int, mask: U8x2, sums: U8x1) -> int:
    """Make a mask of the marks in `planes`: the majority of each 3x3 block, less soft shadows.

    A body has an outline, while a shadow or a patch of light fades out. So each run is cut back to
    its outermost sharp edges. `sums` has two more entries than a row. Returns whether anything is left.
    """
    height, width = mask.shape
    found = False
    colour, picture, marks, inner, right = planes[1], planes[2], planes[3], sums[1:], sums[2:]
    for y in range(height):
        above, level, below, row = marks[max(y - 1, 0)], marks[y], marks[min(y + 1, height - 1)], mask[y]
        for x in range(width):
            inner[x] = above[x] + level[x] + below[x]
        sums[0], sums[width + 1] = sums[1], sums[width]
        some = uint8(0)
        for x in range(width):
            row[x] = most = uint8(uint8(sums[x] + inner[x] + right[x]) > uint8(4))
            some = uint8(some | most)
        start, end = _next_run(row, 0 if some else width)
        while start < width:
            first = _outline(luma, picture, colour, y, start, end, 1, floor)
            last = _outline(luma, picture, colour, y, end - 1, first - 1, -1, floor)
            found |= first < end
            for x in range(start, first):
                row[uint64(x)] = 0
            for x in range(last + 1, end):
                row[uint64(x)] = 0
            start, end = _next_run(row, end)
    return found


@helper
def _root(runs: I32x2, run: int) -> int:
    while runs[run, 3] != run:
        runs[run, 3] = runs[runs[run, 3], 3]
        run = runs[run, 3]
    return run


@helper
def _find_runs(mask: U8x2, runs: I32x2) -> int:
    """Rows of (y, first x, last x + 1, parent), joined where they touch, corners included."""
    height, width = mask.shape
    count = above = 0
    for y in range(height):
        first, row, some = count, mask[y], uint8(0)
        for x in range(width):
            some = uint8(some | row[x])
        start, x = _next_run(row, 0 if some else width)
        while start < width and count < len(runs):
            runs[count, 0], runs[count, 1], runs[count, 2], runs[count, 3] = y, start, x, count
            while above < first and runs[above, 2] < start:
                above += 1
            for other in range(above, first):
                if runs[other, 1] > x:
                    break
                mine, theirs = _root(runs, count), _root(runs, other)
                runs[max(mine, theirs), 3] = min(mine, theirs)
            count += 1
            start, x = _next_run(mask[y], x)
        above = first
    return count


@kernel
def label(mask: U8x2, min_area: int, runs: I32x2, blobs: I32x2) -> int:
    """Find the connected blobs. Returns how many have at least `min_area` pixels.

    `blobs` is as long as `runs` and gets (left, top, right, bottom, area, first run, 0). A run's
    last column then links to the next run of its blob, or is -1.
    """
    count = _find_runs(mask, runs)
    for run in range(count):
        runs[run, 3] = runs[runs[run, 3], 3]  # parents come first, so this is the root
        blobs[run, 4], blobs[run, 5] = 0, -1
    for run in range(count - 1, -1, -1):
        y, start, end, blob = runs[run, 0], runs[run, 1], runs[run, 2], blobs[runs[run, 3]]
        if blob[4] == 0:
            blob[0], blob[2], blob[3] = start, end, y + 1
        blob[0], blob[1], blob[2] = min(blob[0], start), y, max(blob[2], end)
        blob[4] += end - start
        runs[run, 3], blob[5] = blob[5], run
    found = 0
    for run in range(count):
        if blobs[run, 4] >= min_area and blobs[run, 3] - blobs[run, 1] > 2:
            for field in range(6):
                blobs[found, field] = blobs[run, field]
            blobs[found, 6] = 0
            found += 1
    return found


@kernel
def paint(runs: I32x2, run: int, left: int, top: int, bits: U8x2) -> int:
    """Draw the blob that starts at `run` into a bit-packed window of the frame that contains it."""
    while run >= 0:
        row, start, end = bits[runs[run, 0] - top], runs[run, 1] - left, runs[run, 2] - left
        for byte in range(start >> 3, (end + 7) >> 3):
            row[uint64(byte)] |= 0xFF >> max(start - 8 * byte, 0) & 0xFF00 >> min(end - 8 * byte, 8)
        run = runs[run, 3]
    return 0


@helper
def _difference(first: uint8, second: uint8) -> int:
    return abs(int(int32(first) - int32(second)))


@helper
def _is_ghost(runs: I32x2, run: int, luma: U8x2, previous: U8x2, picture: U8x2) -> bool:
    """Whether a blob stands still and has its outline in the background, not in the frame."""
    width = luma.shape[1]
    in_frame = in_background = motion = 0
    while run >= 0:
        y = runs[run, 0]
        for edge, inwards in ((runs[run, 1] + 0, 1), (runs[run, 2] - 1, -1)):
            inside, outside = edge + inwards, edge - 2 * inwards
            if 0 <= inside < width and 0 <= outside < width:
                in_frame += _difference(luma[y, inside], luma[y, outside])
                in_background += _difference(picture[y, inside], picture[y, outside])
                motion += _difference(luma[y, edge], previous[y, edge])
        run = runs[run, 3]
    return 5 * in_frame < 4 * in_background and 4 * motion < in_background


@kernel
def mark_ghosts(runs: I32x2, blobs: I32x2, luma: U8x2, previous: U8x2, picture: U8x2) -> int:
    """Set the last column of each blob from `label` to whether it is a ghost."""
    for blob in range(len(blobs)):
        blobs[blob, 6] = _is_ghost(runs, blobs[blob, 5], luma, previous, picture)
    return 0

"""The inner loops of `head` and `geometry`, with lengths in the walker's heights. See `native.dialect`."""

import math

from numpy import float32, uint64

from edgegait.native.dialect import F32x2, F64x1, F64x2, F64x3, U8x2, helper, inlined, kernel

JOSTLE = (0.06, 0.04)  # how far the crown strays from its trajectory, in x and y, over the root of a second
# Half the width, and the top and bottom from the crown, of a box that a head fills and of one around it.
HEAD_BOX, OUTER_BOX = (0.05, 0.012, 0.09), (0.1, -0.04, 0.09)
SHARPNESS = 14.0  # the log likelihood of a box that is full, with nothing around it
SHUFFLE = 47

HEADING, PITCH, ROLL, LOG_FOCAL, ACROSS, DEPTH, RISE, SPEED, SPEEDING, LEAN = range(10)  # as in `geometry`
CHEST = 0.72
# The lowest point of a mask is the nearer foot: this far from the path, and further along it.
FOOT_ASIDE, FOOT_ALONG = 0.045, 0.15


@helper
def _integrate(bits: U8x2, sums: F32x2) -> None:
    """An integral image, but for its first row and column, which are 0 already."""
    for y in range(len(bits)):
        above, row, count = sums[y], sums[y + 1], 0
        for byte in range(bits.shape[1]):
            for bit in range(8):
                count += bits[y, byte] >> (7 - bit) & 1
                row[8 * byte + bit + 1] = above[8 * byte + bit + 1] + float32(count)


@inlined
def _split(position: float, last: int) -> tuple[uint64, float32]:
    position = min(position, last) if position > 0 else 0.0
    whole = min(int(position), last - 1)
    return uint64(whole), float32(position - whole)


@inlined
def _covered(sums: F32x2, x: float, y: float, height: float, box: tuple[float, float, float]) -> float:
    """The mask's area in a box about a crown, with the integral image read linearly between its points."""
    total, one = float32(0), uint64(1)
    for down, upper in ((box[1], -1), (box[2], 1)):
        row, below = _split(y + down * height, sums.shape[0] - 1)
        for side in (-1, 1):
            column, beyond = _split(x + side * box[0] * height, sums.shape[1] - 1)
            first = sums[row, column] + beyond * (sums[row, column + one] - sums[row, column])
            second = sums[row + one, column] + beyond * (
                sums[row + one, column + one] - sums[row + one, column]
            )
            total += float32(upper * side) * (first + below * (second - first))
    return float(total)


@kernel
def filter_head(bits: U8x2, frame: int, state: F64x1, draws: F64x2, sums: F32x2, particles: F64x2) -> int:
    """One step of the particle filter, on the upper rows of a mask.

    `state` is where the trajectory puts the crown in the mask, the walker's height and the time since the
    last frame. Its first two get the crown's offset from there. The rows of `particles` are their offsets in
    x and y, and three of scratch. `sums` is zeros, one more each way than the mask.
    """
    _integrate(bits, sums)
    xs, ys, weights, count = particles[2], particles[3], particles[4], len(draws)
    height, jostle, most = state[2], math.sqrt(state[3]), -math.inf
    gain = SHARPNESS / (2 * HEAD_BOX[0] * (HEAD_BOX[2] - HEAD_BOX[1]) * height**2)
    for n in range(count):
        draw = draws[uint64((n + frame) * SHUFFLE) % uint64(count)]
        xs[n] = particles[0, n] + draw[0] * JOSTLE[0] * jostle
        ys[n] = particles[1, n] + draw[1] * JOSTLE[1] * jostle
        x, y = state[0] + xs[n] * height, state[1] + ys[n] * height
        weights[n] = gain * (
            2 * _covered(sums, x, y, height, HEAD_BOX) - _covered(sums, x, y, height, OUTER_BOX)
        )
        most = max(most, weights[n])
    total = across = down = 0.0
    for n in range(count):
        weight = math.exp(weights[n] - most)
        weights[n] = total = total + weight
        across, down = across + weight * xs[n], down + weight * ys[n]
    state[0], state[1] = across / total * height, down / total * height
    source = 0
    for n in range(count):  # systematic resampling
        while source < count - 1 and weights[source] < (n + 0.5) / count * total:
            source += 1
        particles[0, n], particles[1, n] = xs[source], ys[source]
    return 0


@helper
def _aim(guess: F64x1, width: int, height: int, camera: F64x2) -> None:
    """The heading, then the pitch from level, then the roll, and then the lens."""
    cosine, sine = math.cos(guess[HEADING]), math.sin(guess[HEADING])
    level, down = math.cos(guess[PITCH]), math.sin(guess[PITCH])
    focal = max(width, height) * math.exp(guess[LOG_FOCAL])
    upright, rolled = focal * math.cos(guess[ROLL]), focal * math.sin(guess[ROLL])
    columns = (
        (cosine, sine, 0.0),
        (-sine, cosine, 0.0),
        (0.0, 0.0, 1.0),
        (guess[ACROSS], guess[DEPTH], -guess[RISE]),
    )
    for k in range(4):
        x, y, z = columns[k]
        y, z = -down * y - level * z, level * y - down * z
        camera[0, k] = upright * x - rolled * y + width / 2 * z
        camera[1, k] = rolled * x + upright * y + height / 2 * z
        camera[2, k] = z


@inlined
def _pixel(camera: F64x2, axis: int, x: float, y: float, z: float) -> float:
    seen = camera[axis, 0] * x + camera[axis, 1] * y + camera[axis, 2] * z + camera[axis, 3]
    return float(seen / (camera[2, 0] * x + camera[2, 1] * y + camera[2, 2] * z + camera[2, 3]))


@kernel
def predict_tracks(guesses: F64x2, times: F64x1, width: int, height: int, cameras: F64x3, out: F64x3) -> int:
    """Each guess's camera, and in each frame the crown's x and y, the chest's x and the nearer foot's y."""
    for n in range(len(guesses)):
        guess, camera = guesses[n], cameras[n]
        _aim(guess, width, height, camera)
        behind, aside = (
            FOOT_ALONG * math.tanh(2 * math.sin(guess[HEADING])),
            FOOT_ASIDE * math.cos(guess[HEADING]),
        )
        for frame in range(len(times)):
            along = (guess[SPEED] + guess[SPEEDING] * times[frame] / 2) * times[frame]
            out[n, frame, 0] = _pixel(camera, 0, along + guess[LEAN], 0.0, 1.0)
            out[n, frame, 1] = _pixel(camera, 1, along + guess[LEAN], 0.0, 1.0)
            out[n, frame, 2] = _pixel(camera, 0, along, 0.0, CHEST)
            out[n, frame, 3] = _pixel(camera, 1, along - behind, -aside, 0.0)
    return 0

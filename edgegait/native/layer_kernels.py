"""The layers of the small networks. See `native.dialect` and `native.network`.

The products are in float32. Without dot-product instructions, as on a Cortex-A53 or A72, a 16-bit product
that is summed in 32 bits fills no more lanes than a float does.
"""

from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic
from numpy import float32, uint64

from edgegait.native.dialect import (
    F32x1,
    F32x2,
    I8x1,
    I32x1,
    I32x2,
    helper,
    inlined,
    kernel,
)

LANES = 16  # output channels that are summed at once
# How many pixels fill the registers, and how many values of each are loaded at once. x86 spreads a value as
# it loads it, while Arm multiplies by any lane of a register. A span is a multiple of 4.
_TILES, _NEON_TILE = {"+avx512f": (8, 1), "+avx2": (6, 1)}, (4, 4)
CONVOLUTION, RECTIFIED, RESIDUAL, SUM = range(4)


def _weigh(_: Any, maps: Any, places: Any, shape: Any, weights: Any, floor: Any) -> Any:
    """`weigh(maps, places, (pixels, side, span, step, lane), weights, floor)`: LANES channels of a layer.

    `places` holds two indices into `maps` for each pixel: of its window, which is `side` rows of `span`
    values `step` apart, and of its output. `weights` has LANES biases, and as many for each such value.
    Several pixels share each load of weights, as many as the registers hold.
    """
    vector = ir.VectorType(ir.FloatType(), LANES)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        features = context.codegen().magic_tuple()[2].split(",")
        together, depth = next((_TILES[each] for each in _TILES if each in features), _NEON_TILE)
        piece = ir.VectorType(ir.FloatType(), depth)
        values, indices, factors = (
            context.make_array(signature.args[n])(context, builder, arguments[n]).data for n in (0, 1, 3)
        )
        pixels, side, span, step, lane = cgutils.unpack_tuple(builder, arguments[2])
        factors, whole = builder.bitcast(factors, vector.as_pointer()), pixels.type

        def call(name: str, *operands: Any) -> Any:
            kind = ir.FunctionType(vector, [vector] * len(operands))
            function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{LANES}f32")
            return builder.call(function, operands)

        def spread(some: Any, lane: int = 0) -> Any:
            return builder.shuffle_vector(some, some, ir.VectorType(cgutils.int32_t, LANES)([lane] * LANES))

        def place(first: Any, number: int, which: int) -> Any:
            pixel = builder.add(first, whole(number))  # past the end, the first is worked out again
            pixel = builder.select(builder.icmp_signed("<", pixel, pixels), pixel, first)
            index = builder.load(builder.gep(indices, [builder.add(builder.add(pixel, pixel), whole(which))]))
            return builder.gep(values, [index])

        sums = [cgutils.alloca_once(builder, vector) for _ in range(together)]
        with cgutils.for_range_slice(builder, whole(0), pixels, whole(together)) as (first, _):
            windows = [place(first, number, 0) for number in range(together)]
            for total in sums:
                builder.store(builder.load(factors, align=4), total)
            with cgutils.for_range(builder, side) as row:
                starts = [builder.gep(each, [builder.mul(row.index, step)]) for each in windows]
                of_row = builder.gep(factors, [builder.add(builder.mul(row.index, span), whole(1))])
                with cgutils.for_range_slice(builder, whole(0), span, whole(depth)) as (k, _):
                    sources = (builder.bitcast(builder.gep(each, [k]), piece.as_pointer()) for each in starts)
                    pieces = [builder.load(each, align=4) for each in sources]
                    for n in range(depth):
                        weight = builder.load(builder.gep(of_row, [builder.add(k, whole(n))]), align=4)
                        for some, total in zip(pieces, sums, strict=True):
                            builder.store(
                                call("fmuladd", spread(some, n), weight, builder.load(total)), total
                            )
            least = spread(builder.insert_element(piece(None), arguments[4], cgutils.int32_t(0)))
            for number, total in enumerate(sums):
                found = builder.load(total)
                out = builder.bitcast(builder.gep(place(first, number, 1), [lane]), vector.as_pointer())
                builder.store(builder.select(builder.fcmp_ordered(">", found, least), found, least), out, 4)

    return numba.void(maps, places, numba.types.UniTuple(numba.intp, 5), weights, numba.float32), generate


weigh: Callable[..., None] = intrinsic(_weigh)


def _scaled(_: Any, out: Any, i: Any, source: Any, j: Any, factors: Any) -> Any:
    """`scaled(out, i, source, j, factors)`: LANES of int8 from `source[j]`, times `factors`, to `out[i]`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def at(position: int, index: Any, element: Any) -> Any:
            data = context.make_array(signature.args[position])(context, builder, arguments[position]).data
            return builder.bitcast(builder.gep(data, [index]), ir.VectorType(element, LANES).as_pointer())

        real, zero = ir.FloatType(), cgutils.intp_t(0)
        weights = builder.load(at(2, arguments[3], ir.IntType(8)), align=1)
        gains = builder.load(at(4, zero, real), align=4)
        builder.store(builder.fmul(builder.sitofp(weights, gains.type), gains), at(0, arguments[1], real), 4)

    return numba.void(out, numba.intp, source, numba.intp, factors), generate


scaled: Callable[..., None] = intrinsic(_scaled)


@inlined
def _cell(shape: I32x1, y: int, x: int) -> int:
    """Where a pixel's channels begin. A map's `shape` is (start, rows, columns, channels), in a border."""
    return int(shape[0] + ((y + 1) * (shape[2] + 2) + x + 1) * shape[3])


@inlined
def _clear(maps: F32x1, start: int, end: int) -> None:
    for k in range(start, end):
        maps[uint64(k)] = 0


@helper
def _clear_border(maps: F32x1, shape: I32x1) -> None:
    rows, columns = shape[1], shape[2]
    _clear(maps, shape[0], _cell(shape, 0, 0))
    for y in range(rows - 1):
        _clear(maps, _cell(shape, y, columns), _cell(shape, y + 1, 0))
    _clear(maps, _cell(shape, rows - 1, columns), _cell(shape, rows + 1, -1))


@helper
def _add(maps: F32x1, source: I32x1, onto: I32x1) -> None:
    """A smaller source is doubled in size first."""
    shift, channels = int(source[1] < onto[1] or source[2] < onto[2]), onto[3]
    for y in range(onto[1]):
        for x in range(onto[2]):
            here, there = _cell(onto, y, x), _cell(source, y >> shift, x >> shift)
            for k in range(channels):
                maps[uint64(here + k)] += maps[uint64(there + k)]


@helper
def _locate(source: I32x1, out: I32x1, stride: int, reach: int, places: I32x1) -> None:
    at = 0
    for y in range(out[1]):
        window, pixel = _cell(source, stride * y - reach, -reach), _cell(out, y, 0)
        for _ in range(out[2]):
            places[uint64(at)], places[uint64(at + 1)] = window, pixel
            at, window, pixel = at + 2, window + stride * source[3], pixel + out[3]


@kernel
def run_layers(
    steps: I32x2, shapes: I32x2, weights: I8x1, factors: F32x2, maps: F32x1, block: F32x1, places: I32x1
) -> int:
    """Each step is (kind, source map, target map, side, stride), and each map has a row in `shapes`.

    The weights come in blocks of LANES outputs, and `factors` has a row of scales and one of biases for each
    block. `block` is scratch for one block as floats, and `places` for two values a pixel.
    """
    taken = number = 0
    for step in range(len(steps)):
        kind, side = steps[step, 0], steps[step, 3]
        source, out = shapes[steps[step, 1]], shapes[steps[step, 2]]
        if kind == SUM:
            _add(maps, source, out)
            continue
        _clear_border(maps, source)
        _locate(source, out, steps[step, 4], int(side > 1), places)
        channels = source[3]
        window, floor = side * side * channels, float32(-1e30 if kind == CONVOLUTION else 0)
        for lane in range(0, out[3], LANES):
            for k in range(LANES):
                block[k] = factors[number + 1, k]
            for k in range(0, window * LANES, LANES):
                scaled(block, LANES + k, weights, taken + k, factors[number])
            taken, number = taken + window * LANES, number + 2
            for k in range(LANES if kind == RESIDUAL else 0):  # each channel's own value, at the middle
                block[(1 + side * side // 2 * channels + lane + k) * LANES + k] += 1
            shape = out[1] * out[2], int(side + 0), side * channels, (source[2] + 2) * channels, lane
            weigh(maps, places, shape, block, floor)
    return 0

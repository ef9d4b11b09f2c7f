"""Shrinks a large picture. See `native.dialect`."""

from numpy import float32, int32, uint8, uint16, uint64

from edgegait.native.dialect import U8x1, U8x2, U16x2, kernel


@kernel
def shrink(image: U8x2, factor: int, channels: int, sums: U16x2, means: U8x1, out: U8x2) -> int:
    """The rounded mean of each square of pixels, for an odd `factor` up to 15, whose sums fit uint16.

    Rows hold their pixels' 1 or 3 `channels` side by side. `sums` is scratch for two rows, and `means` for
    one. To work out a mean at every byte and drop most is quicker than to read every so many.
    """
    down, across = sums[0], sums[1]
    step, pixels = factor * channels, out.shape[1] // channels
    length, area = pixels * step, factor * factor
    places, share = length - step + channels, float32(1 / area)
    for y in range(len(out)):
        first, target = image[y * factor], out[y]
        for x in range(length):
            down[x] = first[x]
        for row in range(y * factor + 1, (y + 1) * factor, 2):
            upper, lower = image[row], image[row + 1]
            for x in range(length):
                down[x] += uint16(upper[x] + lower[x])
        for x in range(places):
            across[x] = down[x]
        for offset in range(channels, step, 2 * channels):
            left, right = down[offset:], down[offset + channels :]
            for x in range(places):
                across[x] += uint16(left[x] + right[x])
        for x in range(places):
            means[x] = uint8(int32(float32(across[x]) * share + float32(0.5)))
        if channels == 1:
            for x in range(pixels):
                target[x] = means[uint64(x * step)]
            continue
        for x in range(pixels):
            at = x * step
            blue, green, red = means[uint64(at)], means[uint64(at + 1)], means[uint64(at + 2)]
            target[3 * x], target[3 * x + 1], target[3 * x + 2] = blue, green, red
    return 0

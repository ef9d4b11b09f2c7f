"""Skinning, projection and scan conversion, from a dressed body to bit-packed masks.

Only the edges between faces that look at the camera and faces that do not are drawn. Summed along
a row, they give the number of surfaces over each point (the winding number), so no face is filled.
"""

from functools import cache

import numpy as np
from numba import njit

from edgegait.types import F32, I32, U8
from population.outfit import AROUND
from population.rig import RINGS, edges_of, model

MARGIN = 4  # pixels around a walker, for the blur and the noise
MOST_PX = 300  # of a walker's box, either way
ZERO, ONE = np.float32(0), np.float32(1)


@cache
def topology(pieces: int) -> tuple[I32, I32, I32, I32]:
    """The faces of a body with so many garments, and their `edges_of`."""
    grid = np.arange(RINGS * AROUND).reshape(RINGS, AROUND)
    beside = np.roll(grid, -1, 1)
    piece = [
        np.stack(corners, 2).reshape(-1, 3)
        for corners in ((grid[:-1], grid[1:], beside[1:]), (grid[:-1], beside[1:], beside[:-1]))
    ]
    piece += [
        np.array([(ring[0], ring[i], ring[i + 1]) for i in range(1, AROUND - 1)])
        for ring in (grid[0], grid[-1, ::-1])
    ]
    first = len(model()["bones"]) + grid.size * np.arange(pieces)
    faces = np.vstack([model()["faces"], *(np.vstack(piece) + start for start in first)]).astype(np.int32)
    edges, sides, signs = edges_of(faces)
    return faces.astype(np.uint32), edges.astype(np.uint32), sides.astype(np.uint32), signs


@njit(cache=True, fastmath=True, error_model="numpy")
def project(
    vertices: F32, bones: I32, weights: F32, slack: F32, moves: F32, fall: F32, lens: F32, seen: F32
) -> None:
    """Fill `seen`, (3, vertices), with columns, rows and depths."""
    for v in range(len(vertices)):
        x, y, z = vertices[v, 0], vertices[v, 1], vertices[v, 2]
        right, down, ahead = slack[v] * fall[0], slack[v] * fall[1], slack[v] * fall[2]
        for k in range(3):
            b, w = np.uint32(bones[v, k]), weights[v, k]
            if w == 0:
                break
            right += w * (moves[b, 0, 0] * x + moves[b, 0, 1] * y + moves[b, 0, 2] * z + moves[b, 0, 3])
            down += w * (moves[b, 1, 0] * x + moves[b, 1, 1] * y + moves[b, 1, 2] * z + moves[b, 1, 3])
            ahead += w * (moves[b, 2, 0] * x + moves[b, 2, 1] * y + moves[b, 2, 2] * z + moves[b, 2, 3])
        seen[0, v], seen[1, v], seen[2, v] = right, down, ahead
    xs, ys, depths = seen[0], seen[1], seen[2]
    fx, fy, barrel, cx, cy = lens[0], lens[1], lens[2], lens[3] / np.float32(2), lens[4] / np.float32(2)
    for v in range(len(xs)):
        scale = ONE / np.sqrt(depths[v] * depths[v] + barrel * (xs[v] * xs[v] + ys[v] * ys[v]))
        xs[v], ys[v] = cx + fx * xs[v] * scale, cy + fy * ys[v] * scale


@njit(cache=True, fastmath=True, error_model="numpy")
def cover(xs: F32, ys: F32, mesh: tuple[I32, I32, I32, I32], width: int, height: int) -> F32:
    """Each pixel's share under the mesh, row after row, from two lines of four samples."""
    faces, edges, sides, signs = mesh
    turns = np.zeros(len(edges), np.int32)
    for f in range(len(faces)):
        a, b, c = faces[f, 0], faces[f, 1], faces[f, 2]
        facing = np.int32((xs[b] - xs[a]) * (ys[c] - ys[a]) < (xs[c] - xs[a]) * (ys[b] - ys[a]))
        for k in range(3):
            turns[sides[f, k]] += facing * signs[f, k]
    outline, count = np.empty(len(edges), np.uint32), 0
    for e in range(len(edges)):
        outline[count] = e
        count += turns[e] != 0
    # By column, so that the sum along the rows runs over all of them at once.
    winding = np.zeros((4 * width, 2 * height), np.int8)
    for e in outline[:count]:
        a, b, turn = edges[e, 0], edges[e, 1], turns[e]
        if ys[a] > ys[b]:
            a, b, turn = b, a, -turn
        slope = (xs[b] - xs[a]) / (ys[b] - ys[a] + np.float32(1e-9))
        for line in range(int(2 * ys[a] + 0.5), int(2 * ys[b] + 0.5)):
            x = xs[a] + (0.5 * line + 0.25 - ys[a]) * slope
            winding[min(max(int(4 * x + 0.5), 0), 4 * width - 1), line] += turn
    shares = np.empty(height * width, np.float32)
    running, hits = np.zeros(2 * height, np.int8), np.empty(2 * height, np.uint8)
    for x in range(width):
        for line in range(2 * height):
            first = np.int8(running[line] + winding[4 * x, line])
            second = np.int8(first + winding[4 * x + 1, line])
            third = np.int8(second + winding[4 * x + 2, line])
            running[line] = fourth = np.int8(third + winding[4 * x + 3, line])
            hits[line] = (
                np.uint8(first != 0) + np.uint8(second != 0) + np.uint8(third != 0) + np.uint8(fourth != 0)
            )
        for y in range(height):
            shares[y * width + x] = np.float32(hits[2 * y] + hits[2 * y + 1]) * np.float32(0.125)
    return shares


@njit(cache=True, fastmath=True)
def blur(image: F32, step: int, sigma: float) -> F32:
    """Five taps, `step` apart."""
    near, far = np.float32(np.exp(-0.5 / sigma**2)), np.float32(np.exp(-2 / sigma**2))
    scale = ONE / (ONE + near + near + far + far)
    blurred = np.zeros_like(image)
    out, a, b, c, d = (
        blurred[2 * step :],
        image[step:],
        image[2 * step :],
        image[3 * step :],
        image[4 * step :],
    )
    for i in range(len(d)):
        out[i] = scale * (b[i] + near * (a[i] + c[i]) + far * (image[i] + d[i]))
    return blurred


@njit(cache=True, fastmath=True, error_model="numpy")
def add_patch(image: F32, x: float, y: float, across: float, down: float, amount: float) -> None:
    """Scale the image by 1 + `amount` within an ellipse, whose rim fades."""
    left, right = max(int(x - across), 0), min(int(x + across) + 1, image.shape[1])
    start, step = np.float32((left + 0.5 - x) / across), np.float32(1 / across)
    for row in range(max(int(y - down), 0), min(int(y + down) + 1, image.shape[0])):
        line, room = image[row, left:right], np.float32(1 - ((row + 0.5 - y) / down) ** 2)
        for i in range(len(line)):
            offset = start + np.float32(i) * step
            line[i] *= max(
                ONE + amount * min(max(np.float32(1.5) * (room - offset * offset), ZERO), ONE), ZERO
            )


@njit(cache=True)
def pack(mask: U8, box: I32, bits: U8) -> None:
    """Cut the mask to its bounds, which `box` is moved to, and pack it into the start of `bits`."""
    columns, top, bottom = np.zeros(mask.shape[1], np.uint8), len(mask), 0
    for y in range(len(mask)):
        row, some = mask[y], np.uint8(0)
        for x in range(len(row)):
            columns[x] |= row[x]
            some |= row[x]
        if some:
            top, bottom = min(top, y), y + 1
    used = np.flatnonzero(columns)
    if len(used) == 0:
        return
    left, right, at = used[0], used[-1] + 1, 0
    for y in range(top, bottom):
        for x in range(left, right, 8):
            byte = 0
            for bit in range(8):
                byte = 2 * byte + mask[np.uint32(y), np.uint32(x + bit)]
            bits[at] = byte
            at += 1
    box[0], box[1], box[2], box[3] = box[0] + left, box[1] + top, box[0] + right, box[1] + bottom


@njit(cache=True, fastmath=True, error_model="numpy")
def draw(
    skin: tuple[F32, I32, F32, F32],
    mesh: tuple[I32, I32, I32, I32],
    moves: F32,
    falls: F32,
    lens: F32,
    edge: tuple[F32, F32, I32],
    patches: tuple[I32, F32],
    noise: F32,
) -> tuple[I32, U8]:
    """Each frame's box and packed mask. A walker who is not whole in the picture has a box that ends at 0."""
    vertices, bones, weights, slack = skin
    style, levels, places = edge
    boxes, bits = (
        np.zeros((len(moves), 4), np.int32),
        np.empty((len(moves), MOST_PX * (MOST_PX // 8 + 1)), np.uint8),
    )
    seen = np.empty((3, len(vertices)), np.float32)
    xs, ys = seen[0], seen[1]
    for t in range(len(moves)):
        project(vertices, bones, weights, slack, moves[t], falls[t], lens, seen)
        x0, x1, y0, y1 = xs[0], xs[0], ys[0], ys[0]
        for v in range(len(xs)):
            x0, x1, y0, y1 = min(x0, xs[v]), max(x1, xs[v]), min(y0, ys[v]), max(y1, ys[v])
        left, top = int(x0) - MARGIN, int(y0) - MARGIN
        width, height = int(x1) + MARGIN + 1 - left, int(y1) + MARGIN + 1 - top
        if min(x0, y0) < 0 or x1 > lens[3] or y1 > lens[4] or max(width, height) > MOST_PX:
            continue
        for v in range(len(xs)):
            xs[v] -= np.float32(left)
            ys[v] -= np.float32(top)
        image = blur(blur(cover(xs, ys, mesh, width, height), 1, style[0]), width, style[0]).reshape(
            height, width
        )
        for p in range(len(patches[0])):
            v, size = patches[0][p], patches[1][t, p]
            across, down = size[0] * lens[0] / seen[2, v], size[1] * lens[1] / seen[2, v]
            add_patch(image, xs[v], ys[v], across, down, size[2])
        mask, at = np.zeros((height, width + 8), np.uint8), places[t]
        for y in range(height):
            row, out, level = image[y], mask[y], levels[t]
            fine, coarse = noise[0, at[0, 0] + y, at[0, 1] :], noise[1, at[1, 0] + y, at[1, 1] :]
            scene = noise[
                1, (at[2, 0] + top + y) % len(noise[1]), (at[2, 1] + left) % (len(noise[1]) - MOST_PX) :
            ]
            for x in range(width):
                shake = style[1] * fine[x] + style[2] * coarse[x] + style[3] * scene[x]
                out[x] = (row[x] + shake > level) & (row[x] > np.float32(0.04))
        boxes[t, 0], boxes[t, 1] = left, top
        pack(mask, boxes[t], bits[t])
        if min(boxes[t, 0], boxes[t, 1]) < 1 or boxes[t, 2] >= lens[3] or boxes[t, 3] >= lens[4]:
            boxes[t] = 0
    return boxes, bits

"""The normal equations of a few keyframes, with the points eliminated.

A point ties only the keyframes from its first to its last, so each is linearized and eliminated on its own, over that
span. The columns are by the poses' steps, then by the readout, and last the pulls.
"""

from typing import NamedTuple

import numpy as np

from capsule_pose_ros.map.reconstruction import Observations
from capsule_pose_ros.runtime.kernel import kernel, kernel_part
from capsule_pose_ros.vision.resection import apply_step, linearize, robust_weight


class Points(NamedTuple):
    """Row by row. A point's inverse distance from the keyframe `hosts` is `nearness`, give or take 1 / `firmness`.

    `trusts` scale what each point says about the poses.
    """

    points_m: np.ndarray
    held: np.ndarray
    trusts: np.ndarray
    hosts: np.ndarray
    nearness: np.ndarray
    firmness: np.ndarray


class Sweeps(NamedTuple):
    """A rolling shutter takes `readout_s`, while each keyframe makes its pose step of `rates` in a second.

    Each observation is read at its share `times` of that.
    """

    times: np.ndarray
    readout_s: float
    rates: np.ndarray


class Window(NamedTuple):
    """The observations `seen` are sorted by point, and each point's begin at its row of `starts`.

    `mounts` take the first camera's frame to each camera's. The first `fixed` keyframes stay where they are. Since each
    keyframe, the wall has moved by about its `moves_m`.
    """

    matrix: np.ndarray
    mounts: np.ndarray
    fixed: int
    seen: Observations
    starts: np.ndarray
    sweeps: Sweeps
    moves_m: np.ndarray


class Elimination(NamedTuple):
    """For each point, `roots` is the inverse of its block's Cholesky factor, and `spans` are the columns that it ties.

    Its couplings to those and to the last two, times that root, are three rows of `couplings` from its `offsets` on.
    """

    roots: np.ndarray
    spans: np.ndarray
    offsets: np.ndarray
    couplings: np.ndarray


class Scratch(NamedTuple):
    """Work space. `blocks` are each free keyframe's own products, and last those of all the fixed ones."""

    arm: np.ndarray
    own: np.ndarray
    rows: np.ndarray
    by_point: np.ndarray
    blocks: np.ndarray


@kernel
def new_elimination(window: Window, points: Points) -> Elimination:
    count, keyframes, fixed = len(points.hosts), window.seen.keyframes, window.fixed
    spans, offsets = np.zeros((count, 2), np.int64), np.zeros(count + 1, np.int64)
    for point in range(count):
        start, end, host = window.starts[point], window.starts[point + 1], points.hosts[point]
        first, last = 1 << 30, -1
        for k in range(start, end + (points.firmness[point] > 0)):
            keyframe = keyframes[k] if k < end else host
            if keyframe >= fixed:
                first, last = min(first, keyframe), max(last, keyframe)
        if last >= 0:
            spans[point] = 6 * (first - fixed), 6 * (last + 1 - fixed)
        offsets[point + 1] = offsets[point] + 3 * (spans[point, 1] - spans[point, 0] + 2)
    return Elimination(np.zeros((count, 3, 3)), spans, offsets, np.empty(offsets[-1]))


@kernel
def reduce(
    window: Window,
    poses: np.ndarray,
    points: Points,
    slack_px: float,
    ease: float,
    damping: np.ndarray,
    eliminated: Elimination,
    chi2: np.ndarray,
    normal: np.ndarray,
) -> float:
    """The cost, and `chi2`. Unless `normal` is empty, it fills `eliminated` and adds to the lower half of `normal`.

    `ease` scales the guessed depths' firmness.
    """
    free, size = len(poses) - window.fixed, len(normal)
    s = Scratch(np.empty(3), np.empty((2, 7)), np.empty((2, 8)), np.empty((2, 3)), np.zeros((free + 1, 8, 8)))
    cost = _reduce(window, poses, points, slack_px, ease, damping, eliminated, chi2, normal, s)
    for keyframe in range(free + 1 if size else 0):
        for i in range(6 * (keyframe == free), 8):
            for j in range(6 * (keyframe == free), i + 1):
                row, column = 6 * keyframe + i if i < 6 else size - 8 + i, 6 * keyframe + j if j < 6 else size - 8 + j
                normal[row, column] += s.blocks[keyframe, i, j]
    return cost


@kernel_part
def _reduce(
    window: Window,
    poses: np.ndarray,
    points: Points,
    slack_px: float,
    ease: float,
    damping: np.ndarray,
    eliminated: Elimination,
    chi2: np.ndarray,
    normal: np.ndarray,
    s: Scratch,
) -> float:
    """Leaves the keyframes' own products in the scratch space."""
    seen, cost, wanted = window.seen, 0.0, len(normal) > 0
    arm, own, rows, by_point, blocks = s
    for point in range(len(points.hosts)):
        end, trust, block = window.starts[point + 1], points.trusts[point], eliminated.roots[point]
        first, width = eliminated.spans[point, 0], eliminated.spans[point, 1] - eliminated.spans[point, 0] + 2
        couplings = eliminated.couplings[eliminated.offsets[point] : eliminated.offsets[point + 1]].reshape(3, width)
        if wanted:
            _clear(couplings)
            _clear(block)
        # After the point's observations comes its guess. The fixed keyframes share the last block.
        for k in range(window.starts[point], end + (points.firmness[point] > 0)):
            keyframe, camera = (seen.keyframes[k], int(seen.cameras[k])) if k < end else (points.hosts[point], 0)
            for i in range(3):
                arm[i] = poses[keyframe, i, 3]
                for j in range(3):
                    arm[i] += poses[keyframe, i, j] * points.points_m[point, j]
            if k < end:
                _observed(window, k, arm, slack_px, own)
            else:
                _guessed(arm, points.nearness[point], ease * points.firmness[point], own)
            _by_step(window, keyframe, camera, window.sweeps.times[k] if k < end else 0.0, arm, own, rows)
            square, weight = rows[0, 7] ** 2 + rows[1, 7] ** 2, 1.0
            if k < end:
                chi2[k] = square = square if arm[2] > 0 else 1e12
                weight = robust_weight(square)
            cost += trust * square * np.sqrt(weight)
            if wanted:
                for r in range(2):
                    for j in range(3):
                        by_point[r, j] = rows[r, 0] * poses[keyframe, 0, j] + rows[r, 1] * poses[keyframe, 1, j]
                        by_point[r, j] += rows[r, 2] * poses[keyframe, 2, j]
                free = max(keyframe - window.fixed, -1)
                _add(trust * weight, rows, by_point, blocks[free], block, couplings, 6 * free - first)
        if wanted:
            _eliminate(block, damping[point], points.held[point], couplings, first, normal)
    return cost


@kernel
def point_steps(eliminated: Elimination, pose_steps: np.ndarray) -> np.ndarray:
    roots, spans, offsets, couplings = eliminated
    steps_m = np.zeros((len(roots), 3))
    for point in range(len(roots)):
        first, span = np.uint64(spans[point, 0]), spans[point, 1] - spans[point, 0]
        for i in range(3):
            at = offsets[point] + i * (span + 2)
            pull = couplings[at + span + 1]
            for j in range(np.uint64(span)):
                pull -= couplings[np.uint64(at) + j] * pose_steps[first + j]
            for j in range(3):
                steps_m[point, j] += roots[point, i, j] * pull
    return steps_m


@kernel
def stepped_window(
    poses: np.ndarray, points: Points, steps: np.ndarray, steps_m: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """`steps` are those of the last poses. Along its line of sight, a point steps in inverse distance."""
    stepped, points_m, arm = poses.copy(), points.points_m + steps_m, np.empty(3)
    for k in range(len(steps)):
        apply_step(stepped[len(poses) - len(steps) + k], steps[k])
    for point in range(len(points_m)):
        host, along, square = poses[points.hosts[point]], 0.0, 1e-30
        for j in range(3):
            arm[j] = points.points_m[point, j] + host[0, j] * host[0, 3] + host[1, j] * host[1, 3]
            arm[j] += host[2, j] * host[2, 3]
            along, square = along + arm[j] * steps_m[point, j], square + arm[j] ** 2
        growth = 1 / min(max(1 - along / square, 0.5), 3.0) - 1
        for j in range(3):
            points_m[point, j] += (
                growth * (arm[j] + steps_m[point, j] - along / square * arm[j]) - along / square * arm[j]
            )
    return stepped, points_m


@kernel_part
def _clear(values: np.ndarray) -> None:
    for i in range(values.shape[0]):
        for j in range(values.shape[1]):
            values[i, j] = 0.0


@kernel_part
def _observed(window: Window, k: int, arm: np.ndarray, slack_px: float, own: np.ndarray) -> None:
    """Like `linearize`, for a point at `arm` in the first camera."""
    seen = window.seen
    moved_px = window.matrix[0, 0] * window.moves_m[seen.keyframes[k]] / max(arm[2], 1e-9)
    slack_px = np.sqrt(slack_px**2 + moved_px**2) if moved_px else slack_px
    linearize(window.matrix, window.mounts[seen.cameras[k]], arm, seen.matches[k], slack_px, own)


@kernel_part
def _guessed(arm: np.ndarray, guess: float, firmness: float, own: np.ndarray) -> None:
    """The same for a guess of the inverse distance."""
    nearness = 1 / np.sqrt(arm[0] ** 2 + arm[1] ** 2 + arm[2] ** 2)
    _clear(own)
    for j in range(3):
        own[0, j] = -arm[j] * nearness**3 * firmness
    own[0, 6] = (guess - nearness) * firmness


@kernel_part
def _by_step(
    window: Window, keyframe: int, camera: int, time: float, arm: np.ndarray, own: np.ndarray, rows: np.ndarray
) -> None:
    """From a camera's `own` rows to `rows` (2, 8): by the first camera's step, by the readout, and the residual."""
    mounts, rates = window.mounts, window.sweeps.rates
    for r in range(2):
        x = own[r, 0] * mounts[camera, 0, 0] + own[r, 1] * mounts[camera, 1, 0] + own[r, 2] * mounts[camera, 2, 0]
        y = own[r, 0] * mounts[camera, 0, 1] + own[r, 1] * mounts[camera, 1, 1] + own[r, 2] * mounts[camera, 2, 1]
        z = own[r, 0] * mounts[camera, 0, 2] + own[r, 1] * mounts[camera, 1, 2] + own[r, 2] * mounts[camera, 2, 2]
        row, flow = (x, y, z, arm[1] * z - arm[2] * y, arm[2] * x - arm[0] * z, arm[0] * y - arm[1] * x), 0.0
        for j in range(6):
            rows[r, j] = row[j]
            flow += time * row[j] * rates[keyframe, j]
        rows[r, 6], rows[r, 7] = flow, own[r, 6] - window.sweeps.readout_s * flow


@kernel_part
def _add(
    weight: float,
    rows: np.ndarray,
    by_point: np.ndarray,
    pose_block: np.ndarray,
    point_block: np.ndarray,
    couplings: np.ndarray,
    column: int,
) -> None:
    """The keyframe's couplings begin at `column`, which is negative if it is fixed. Tuples stay in registers."""
    a = rows[0, 0], rows[0, 1], rows[0, 2], rows[0, 3], rows[0, 4], rows[0, 5], rows[0, 6], rows[0, 7]
    b = rows[1, 0], rows[1, 1], rows[1, 2], rows[1, 3], rows[1, 4], rows[1, 5], rows[1, 6], rows[1, 7]
    at, last = np.uint64(column), np.uint64(couplings.shape[1] - 2)
    for i in range(3):
        p, q = weight * by_point[0, i], weight * by_point[1, i]
        for j in range(i + 1):
            point_block[i, j] += p * by_point[0, j] + q * by_point[1, j]
        for j in range(2):
            couplings[i, last + np.uint64(j)] += p * a[6 + j] + q * b[6 + j]
        if column >= 0:
            for j in range(6):
                couplings[i, at + np.uint64(j)] += p * a[j] + q * b[j]
    for i in range(8):
        if column >= 0 or i >= 6:
            for j in range(i + 1):
                pose_block[i, j] += weight * a[i] * a[j] + weight * b[i] * b[j]


@kernel_part
def _eliminate(
    m: np.ndarray, damping: float, is_held: bool, couplings: np.ndarray, first: int, normal: np.ndarray
) -> None:
    """The point's block `m` becomes its root, which multiplies its couplings. Their products leave `normal`."""
    a = 1 / np.sqrt(m[0, 0] + damping)
    b, c = m[1, 0] * a, m[2, 0] * a
    d = 1 / np.sqrt(max(m[1, 1] + damping - b * b, damping))
    e = (m[2, 1] - b * c) * d
    f = 1 / np.sqrt(max(m[2, 2] + damping - c * c - e * e, damping))
    _clear(m)
    if is_held:
        return
    m[0, 0], m[1, 1], m[2, 2] = a, d, f
    m[1, 0], m[2, 1], m[2, 0] = -b * a * d, -e * d * f, (b * e * d - c) * a * f
    x, y, z, span = couplings[0], couplings[1], couplings[2], couplings.shape[1] - 2
    for j in range(span + 2):
        x[j] *= a
        y[j] = (y[j] - b * x[j]) * d
        z[j] = (z[j] - c * x[j] - e * y[j]) * f
    # Two rows at a time share their loads. That also writes one element above the diagonal.
    for i in range(0, span + 2, 2):
        row = first + i if i < span else len(normal) - 2
        upper, lower = normal[row, first:], normal[row + 1, first:]
        p, q = (x[i], y[i], z[i]), (x[i + 1], y[i + 1], z[i + 1])
        for j in range(min(i + 2, span)):
            u, v, w = x[j], y[j], z[j]
            upper[j] -= p[0] * u + p[1] * v + p[2] * w
            lower[j] -= q[0] * u + q[1] * v + q[2] * w
    for j in range(2):
        for i in range(j, 2):
            normal[i - 2, j - 2] -= x[span + i] * x[span + j] + y[span + i] * y[span + j] + z[span + i] * z[span + j]

"""Finds the poses that a few matches agree on, among a thousand of which nearly all are wrong.

A feature has a size and a direction, so one match gives a rough pose: as if the feature were seen from where its
keyframe saw it. That picks a few partners for it. Each two of them give an exact pose, on which all matches vote.
"""

from typing import NamedTuple

import numpy as np

from capsule_pose_ros.runtime.kernel import kernel, kernel_part
from capsule_pose_ros.vision.features import Features

Vector = tuple[float, float, float]
# A table of `ballots` has a column for each match, so that a test of them all vectorizes. These are its first rows of:
# the feature's number; the weight of its vote; the range that its size gives; the point in the world (3); the ray (3);
# the rough pose's rotation (3x3); and what takes an offset to the feature's own axes from the camera's and the world's.
OWNER, WEIGHT, RANGE, POINT, RAY, TURN, FROM_CAMERA, FROM_WORLD, ROWS = 0, 1, 2, 3, 6, 9, 18, 27, 36


class VotingSettings(NamedTuple):
    """They may be lax, since the alignment checks each pose."""

    # A match's rough pose is turned from the true one, or from a partner's, by an angle whose trace is above this.
    min_trace: float = 1 + 2 * float(np.cos(np.radians(80.0)))
    # It puts a partner within these shares of their span and of their range: across its line of sight, and along it.
    across_slacks: tuple[float, float] = (0.4, 0.1)
    along_slacks: tuple[float, float] = (0.7, 0.3)
    # Only so many of the likeliest partners are tried. One that is nearer than this share of the range adds little.
    partners: int = 10
    min_span: float = 0.07
    # A match votes for a pose that sees it within this angle, at a range that its size gives to within this ratio.
    max_error_rad: float = 0.035
    max_range_ratio: float = 1.7
    # Chance never gives a pose so many votes, so no better one is sought through its voters.
    sure_votes: float = 14.0


VOTING = VotingSettings()


@kernel
def new_ballots(features: Features, owners: np.ndarray, weights: np.ndarray, frames_m: np.ndarray) -> np.ndarray:
    """`frames_m` are those of the entries that the features `owners` were matched with."""
    ballots, rays, axes = np.empty((ROWS, len(owners)), np.float32), features.rays, features.axes
    for i in range(len(owners)):
        own = owners[i]
        ray, first, second = _vector(rays[own]), _vector(axes[own, 0]), _vector(axes[own, 1])
        cosine, sine = np.float64(features.directions[own, 0]), np.float64(features.directions[own, 1])
        ahead, aside = _mixed(cosine, first, sine, second), _mixed(cosine, second, -sine, first)
        radius = np.sqrt(_dot(_cross(ahead, aside), ray))
        # The axes of a stretched feature are not square. These undo that, and `seen` are the nearest square ones.
        undoing = _scaled(1 / radius, _cross(aside, ray)), _scaled(1 / radius, _cross(ray, ahead)), ray
        seen, direction_m = _axes(_mixed(1 / radius, ahead, 1.0, undoing[0]), ray), _vector(frames_m[i, 1])
        known = _axes(direction_m, _vector(frames_m[i, 2]))
        ballots[OWNER, i], ballots[WEIGHT, i] = own, weights[i]
        ballots[RANGE, i] = np.sqrt(_dot(direction_m, direction_m)) / radius
        for j in range(3):
            ballots[POINT + j, i], ballots[RAY + j, i] = frames_m[i, 0, j], ray[j]
            turn = _turn_row(seen, known, j)
            for k in range(3):
                at = 3 * j + k
                ballots[TURN + at, i] = turn[k]
                ballots[FROM_CAMERA + at, i], ballots[FROM_WORLD + at, i] = undoing[j][k], known[j][k]
    return ballots


@kernel
def propose(ballots: np.ndarray, seeds: int) -> tuple[np.ndarray, np.ndarray]:
    """The best camera_T_world (seeds, 3, 4) through each of the first matches, and the sum of its votes."""
    poses, scores, pose = np.zeros((seeds, 3, 4)), np.zeros(seeds), np.empty((3, 4))
    votes, is_done = np.empty(ballots.shape[1], np.float32), np.zeros(seeds, np.bool_)
    for seed in range(seeds):
        if is_done[seed]:
            continue
        partners = _partners(ballots, seed)
        for n in range(len(partners)):
            for m in range(n):
                if is_done[seed] or not _through(ballots, seed, partners[n], partners[m], pose):
                    continue
                # The first sum counts some features twice, but it is much quicker.
                if cast_votes(ballots, pose, 1.0, votes) > scores[seed]:
                    score = count_once(ballots, votes)
                    for k in range(12 if score > scores[seed] else 0):
                        poses[seed, k // 4, k % 4] = pose[k // 4, k % 4]
                    scores[seed] = max(scores[seed], score)
                    for i in range(seeds if score >= VOTING.sure_votes else 0):
                        is_done[i] |= votes[i] > 0
    return poses, scores


@kernel
def cast_votes(ballots: np.ndarray, camera_T_world: np.ndarray, slack: float, votes: np.ndarray) -> float:
    """Fills in each match's vote for the pose, which it may miss by `slack` times the usual angle. Gives their sum."""
    f32, m = np.float32, camera_T_world
    rows = _single(m[0]) + _single(m[1]) + _single(m[2])
    ratio, sharpness, total = f32(VOTING.max_range_ratio), f32((slack * VOTING.max_error_rad) ** -2), f32(0)
    for i in range(len(votes)):
        along = square = trace = f32(0)
        for j in range(3):
            point_m = rows[4 * j + 3]
            for k in range(3):
                point_m += rows[4 * j + k] * ballots[POINT + k, i]
                trace += rows[4 * j + k] * ballots[TURN + 3 * j + k, i]
            along, square = along + point_m * ballots[RAY + j, i], square + point_m * point_m
        miss, range_m = sharpness * (square / (along * along) - f32(1)), ballots[RANGE, i]
        fits = (miss < f32(1)) & (trace > f32(VOTING.min_trace)) & (along < ratio * range_m) & (range_m < ratio * along)
        vote = ballots[WEIGHT, i] * (f32(1) - f32(0.5) * miss)
        votes[i] = vote = vote if fits else f32(0)
        total += vote
    return float(total)


@kernel_part
def _single(row: np.ndarray) -> tuple[np.float32, ...]:
    return np.float32(row[0]), np.float32(row[1]), np.float32(row[2]), np.float32(row[3])


@kernel
def count_once(ballots: np.ndarray, votes: np.ndarray) -> float:
    """Leaves each feature the vote of its first match that has one. Gives their sum."""
    voters, count, total = np.empty(len(votes), np.float32), 0, 0.0
    for i in range(len(votes)):
        if votes[i]:
            for k in range(count):
                votes[i] *= voters[k] != ballots[OWNER, i]
            voters[count], count, total = ballots[OWNER, i], count + 1, total + votes[i]
    return total


@kernel
def _partners(ballots: np.ndarray, seed: int) -> np.ndarray:
    """The first matches that the seed's rough pose puts about where their features are."""
    f32, own, across, along = np.float32, ballots[:, seed].copy(), VOTING.across_slacks, VOTING.along_slacks
    is_partner = np.zeros(ballots.shape[1], np.int32)
    for i in range(len(is_partner)):
        trace = span = u = v = w = f32(0)
        for k in range(9):
            trace += own[TURN + k] * ballots[TURN + k, i]
        for k in range(3):
            seen_m = ballots[RAY + k, i] * ballots[RANGE, i] - own[RAY + k] * own[RANGE]
            known_m = ballots[POINT + k, i] - own[POINT + k]
            u += own[FROM_CAMERA + k] * seen_m - own[FROM_WORLD + k] * known_m
            v += own[FROM_CAMERA + 3 + k] * seen_m - own[FROM_WORLD + 3 + k] * known_m
            w += own[FROM_CAMERA + 6 + k] * seen_m - own[FROM_WORLD + 6 + k] * known_m
            span += known_m * known_m
        square = ballots[RANGE, i] * own[RANGE]
        fits = (trace > f32(VOTING.min_trace)) & (span > f32(VOTING.min_span**2) * square)
        fits &= u * u + v * v < f32(across[0] ** 2) * span + f32(across[1] ** 2) * square
        is_partner[i] = fits & (w * w < f32(along[0] ** 2) * span + f32(along[1] ** 2) * square)
    partners, count = np.empty(VOTING.partners, np.int64), 0
    for i in range(len(is_partner)):
        if is_partner[i] and count < len(partners) and ballots[OWNER, i] != own[OWNER]:
            partners[count], count = i, count + 1
    return partners[:count]


@kernel_part
def _through(ballots: np.ndarray, i: int, j: int, k: int, pose: np.ndarray) -> bool:
    """Fills in the camera_T_world that sees three matches exactly, by Newton's method from their rough ranges."""
    p, u, v, w = (
        _column(ballots, POINT, i),
        _column(ballots, RAY, i),
        _column(ballots, RAY, j),
        _column(ballots, RAY, k),
    )
    pq, pr = _mixed(1.0, _column(ballots, POINT, j), -1.0, p), _mixed(1.0, _column(ballots, POINT, k), -1.0, p)
    uv, vw, uw, qr, step = _dot(u, v), _dot(v, w), _dot(u, w), _mixed(1.0, pr, -1.0, pq), 0.0
    a, b, c = np.float64(ballots[RANGE, i]), np.float64(ballots[RANGE, j]), np.float64(ballots[RANGE, k])
    for _ in range(5):
        # Half the excess of each side's square, and its slopes by the ranges of the side's two ends.
        e, ea, eb = 0.5 * (a * a + b * b - _dot(pq, pq)) - a * b * uv, a - b * uv, b - a * uv
        f, fb, fc = 0.5 * (b * b + c * c - _dot(qr, qr)) - b * c * vw, b - c * vw, c - b * vw
        g, gc, ga = 0.5 * (c * c + a * a - _dot(pr, pr)) - c * a * uw, c - a * uw, a - c * uw
        share = 1 / (ea * fb * gc + eb * fc * ga)
        da, db = share * (e * fb * gc - eb * (f * gc - fc * g)), share * (f * gc * ea - fc * (g * ea - ga * e))
        dc = share * (g * ea * fb - ga * (e * fb - eb * f))
        a, b, c, step = a - da, b - db, c - dc, abs(da) + abs(db) + abs(dc)
    if not step < VOTING.max_error_rad * min(a, b, c):
        return False
    side_m = _mixed(b, v, -a, u)
    seen, known = _axes(side_m, _cross(side_m, _mixed(c, w, -a, u))), _axes(pq, _cross(pq, pr))
    for n in range(3):
        turn = _turn_row(seen, known, n)
        pose[n, 0], pose[n, 1], pose[n, 2], pose[n, 3] = turn[0], turn[1], turn[2], a * u[n] - _dot(turn, p)
    return _is_turned_like(ballots, i, pose) and _is_turned_like(ballots, j, pose) and _is_turned_like(ballots, k, pose)


@kernel_part
def _is_turned_like(ballots: np.ndarray, i: int, pose: np.ndarray) -> bool:
    trace = 0.0
    for k in range(9):
        trace += ballots[TURN + k, i] * pose[k // 3, k % 3]
    return trace > VOTING.min_trace


@kernel
def _axes(first: Vector, third: Vector) -> tuple[Vector, Vector, Vector]:
    """Right-handed unit axes along two vectors that are square to each other."""
    first, third = _scaled(1 / np.sqrt(_dot(first, first)), first), _scaled(1 / np.sqrt(_dot(third, third)), third)
    return first, _cross(third, first), third


@kernel
def _turn_row(seen: tuple[Vector, Vector, Vector], known: tuple[Vector, Vector, Vector], row: int) -> Vector:
    """Of the rotation that takes the `known` axes to the `seen` ones."""
    return _mixed(1.0, _mixed(seen[0][row], known[0], seen[1][row], known[1]), seen[2][row], known[2])


@kernel_part
def _vector(values: np.ndarray) -> Vector:
    """Unlike an array, a tuple costs no allocation."""
    return values[0], values[1], values[2]


@kernel_part
def _column(ballots: np.ndarray, row: int, i: int) -> Vector:
    return np.float64(ballots[row, i]), np.float64(ballots[row + 1, i]), np.float64(ballots[row + 2, i])


@kernel
def _dot(a: Vector, b: Vector) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@kernel
def _cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@kernel
def _mixed(s: float, a: Vector, t: float, b: Vector) -> Vector:
    return s * a[0] + t * b[0], s * a[1] + t * b[1], s * a[2] + t * b[2]


@kernel
def _scaled(s: float, a: Vector) -> Vector:
    return s * a[0], s * a[1], s * a[2]

"""A wall that has left the map, as one frame saw it. The next frame looks for its patches there."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from capsule_pose_ros.core.camera import CameraModel
from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.runtime.kernel import kernel
from capsule_pose_ros.tracking.field_fit import FieldFit
from capsule_pose_ros.vision.matching import pixels_of
from capsule_pose_ros.vision.view import pixel_rays

# A point moves like those that lie within about this share of its distance from the camera.
REACH = 0.3
# Wall that is not that near to any which was seen may have this share of the mean squared envelope besides.
UNSEEN_ENVELOPE = 0.2
# Where few anchors are near, the slope of the moves is drawn to zero with this weight.
FLATNESS = 0.02


class SeenWall(NamedTuple):
    """Rows of the map, their points, how far one frame's fit has moved those, and a contraction's squared envelope.

    `seen_m` are the moved points, put on the rays of their matches. A search that began there would follow the matches'
    errors from frame to frame, and take them for a bend.
    """

    rows: np.ndarray
    points_m: np.ndarray
    moves_m: np.ndarray
    envelope_m2: np.ndarray
    seen_m: np.ndarray

    @staticmethod
    def of(
        view: CameraModel,
        fit: FieldFit,
        rows: np.ndarray,
        points_m: np.ndarray,
        matches: np.ndarray,
        envelope_m2: np.ndarray,
    ) -> SeenWall:
        pose = fit.camera_T_world
        depths_m = pose.apply(points_m + fit.moves_m)[:, 2:]
        seen_m = pose.inverse().apply(pixel_rays(view, pixels_of(matches)) * depths_m)
        return SeenWall(rows, points_m, fit.moves_m.astype(np.float32), envelope_m2, seen_m.astype(np.float32))

    def select(self, kept: np.ndarray) -> SeenWall:
        return SeenWall(*(column.compress(kept, 0) for column in self))

    def around(self, camera_T_world: Pose, points_m: np.ndarray, axes_m: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For other patches: the moves (n, 3, 3) of their centres and their two axes, and the squared envelope (n,)."""
        return _around(camera_T_world.matrix, points_m, axes_m, self.points_m, self.moves_m, self.envelope_m2)


@kernel
def _around(
    camera_T_world: np.ndarray,
    points_m: np.ndarray,
    axes_m: np.ndarray,
    anchors_m: np.ndarray,
    moves_m: np.ndarray,
    envelope_m2: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """In the plane of each patch, fits a mean and a slope to the anchors' moves, weighted by how near they are."""
    m, f32, unseen_m2 = camera_T_world, np.float32, UNSEEN_ENVELOPE * envelope_m2.sum() / max(len(anchors_m), 1)
    at, by, squares = anchors_m.T.copy(), moves_m.T.copy(), envelope_m2.astype(f32)
    found_m, found_m2 = np.empty((len(points_m), 3, 3), f32), np.empty(len(points_m))
    weights, across, down = np.empty(len(squares), f32), np.empty(len(squares), f32), np.empty(len(squares), f32)
    for k, (x, y, z) in enumerate(points_m):
        (a, b, c), (d, e, f) = axes_m[k, 0], axes_m[k, 1]
        aa, ad, dd = a * a + b * b + c * c, a * d + b * e + c * f, d * d + e * e + f * f
        scale = f32((REACH * (m[2, 0] * x + m[2, 1] * y + m[2, 2] * z + m[2, 3])) ** -2)
        unit = f32(np.sqrt(2 * scale / (aa + dd)))
        total = powers = square = u = v = uu = uv = vv = f32(0)
        for n in range(len(squares)):
            dx, dy, dz = at[0, n] - x, at[1, n] - y, at[2, n] - z
            weights[n] = w = f32(1) / (f32(1) + scale * (dx * dx + dy * dy + dz * dz)) ** 4
            across[n] = p = unit * (a * dx + b * dy + c * dz)
            down[n] = q = unit * (d * dx + e * dy + f * dz)
            total, powers, square = total + w, powers + w * w, square + w * w * squares[n]
            u, v, uu, uv, vv = u + w * p, v + w * q, uu + w * p * p, uv + w * p * q, vv + w * q * q
        total += f32(1e-12)
        # The envelope is steep at the foot of a ring, so it takes the weights squared.
        found_m2[k] = square / (powers + 1e-24) + unseen_m2 * max(1 - float(total), 0.0) ** 4
        u, v, ridge = u / total, v / total, FLATNESS * (total + 1)
        suu, suv, svv = uu - total * u * u + ridge, uv - total * u * v, vv - total * v * v + ridge
        for j in range(3):
            mean, mu, mv = f32(0), f32(0), f32(0)
            for n in range(len(squares)):
                part = weights[n] * by[j, n]
                mean, mu, mv = mean + part, mu + part * (across[n] - u), mv + part * (down[n] - v)
            by_u, by_v = (svv * mu - suv * mv) / (suu * svv - suv**2), (suu * mv - suv * mu) / (suu * svv - suv**2)
            found_m[k, 0, j] = mean / total - by_u * u - by_v * v
            found_m[k, 1, j], found_m[k, 2, j] = unit * (by_u * aa + by_v * ad), unit * (by_u * ad + by_v * dd)
    return found_m, found_m2

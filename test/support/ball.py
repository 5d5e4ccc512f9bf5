"""Made-up observations of a ball of wall around the camera."""

import numpy as np

from capsule_pose_ros.core.camera import CameraModel
from capsule_pose_ros.core.pose import Pose, unit
from capsule_pose_ros.map.landmarks import Map
from capsule_pose_ros.map.poses import Poses
from capsule_pose_ros.map.reconstruction import Keyframes, Observations, Reconstruction, RigCamera
from capsule_pose_ros.vision.matching import matches_at
from capsule_pose_ros.vision.patches import Patches

FIRST = RigCamera(CameraModel(240, 240, 130.0, 130.0, 120.0, 120.0))
COUNT, NOISE_PX = 60, 0.2


def scene(cameras=(FIRST,), count=COUNT):
    """At the true poses and points."""
    random, rows = np.random.default_rng(0), np.arange(count)
    points_m = (unit(random.normal(size=(500, 3))) * random.uniform(0.03, 0.045, (500, 1))).astype(np.float32)
    waves = np.sin(rows[:, None] * [0.21, 0.13, 0.17, 0.05, 0.083, 0.11] + np.arange(6))
    poses, columns = Poses.of(Pose.from_rotvec(0.012 * wave[:3], 0.8 * wave[3:]) for wave in waves), []
    for row in rows:
        for number, camera in enumerate(cameras):
            local_m = (poses.pose(row) @ camera.first_T_camera).inverse().apply(points_m)
            (seen,) = np.nonzero(unit(local_m)[:, 2] > 0.7)
            matches = matches_at(
                camera.view.project(local_m[seen]) + random.normal(0, NOISE_PX, (len(seen), 2)), NOISE_PX
            )
            columns.append((np.full(len(seen), row), np.full(len(seen), number, np.uint8), seen, matches))
    landmarks = Map.empty().extended(Patches.blank(500)._replace(points_m=points_m))
    observations = Observations(*map(np.concatenate, zip(*columns, strict=True)))
    return Reconstruction(cameras, Keyframes(0 * rows, rows, rows, 0 * rows, poses), (), landmarks, observations)


def noise(sigmas, seed, count=COUNT):
    return np.random.default_rng(seed).normal(0, np.repeat(sigmas, 3), (count, 6))

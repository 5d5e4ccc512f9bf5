"""Gives a map from the first camera its size in metres, by where the second camera sees it from."""

from collections.abc import Mapping

import numpy as np

from capsule_pose_ros.core.pose import Pose, unit
from capsule_pose_ros.map.reconstruction import Reconstruction
from capsule_pose_ros.mapping.anchoring import Similarity
from capsule_pose_ros.mapping.mapper import MappingError
from capsule_pose_ros.mapping.rigid_alignment import RigidAligner
from capsule_pose_ros.mapping.settings import BASELINE


def in_metres(reconstruction: Reconstruction, second_pyramids: Mapping[int, np.ndarray]) -> Similarity:
    """What takes the map to metres, roughly. `second_pyramids` are those of some keyframes."""
    mount, poses = reconstruction.cameras[1].first_T_camera, reconstruction.keyframes.poses
    aligner, baselines = RigidAligner(reconstruction.cameras[1].view, reconstruction.map.patches), []
    depth, keyframes = reconstruction.depth_m, list(second_pyramids)
    for keyframe in keyframes[:: len(keyframes) // BASELINE.samples + 1]:
        for share in BASELINE.guessed_shares:
            guess = poses.pose(keyframe) @ Pose(mount.rotation, share * depth * unit(mount.position_m))
            if (found := aligner.from_afar(second_pyramids[keyframe], guess.inverse())) and found.is_sure:
                baselines.append((found.camera_T_world @ poses.pose(keyframe)).inverse().position_m)
                break
    baseline = np.median(baselines, axis=0) if len(baselines) >= BASELINE.min_samples else np.zeros(3)
    if not (along := baseline @ unit(mount.position_m)) > np.cos(BASELINE.max_rad) * np.linalg.norm(baseline):
        raise MappingError(
            "the right images do not show the wall from where camera_right.yaml puts that camera. Check that left and "
            "right are not swapped and calibrate the pair again, or remove the right camera's files from the run."
        )
    return Similarity(Pose.identity(), float(np.linalg.norm(mount.position_m) / along))

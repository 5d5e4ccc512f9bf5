"""Finds new frames in an earlier model, and follows them where they leave its wall."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import binary_dilation, binary_opening

from capsule_pose_ros.core.estimate import Fix
from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.formats.model_parts import MapModel
from capsule_pose_ros.formats.run import MAX_FRAMES
from capsule_pose_ros.learning.frames import PosedFrames
from capsule_pose_ros.localization.map_solver import MapSolver
from capsule_pose_ros.map.poses import Poses
from capsule_pose_ros.map.reconstruction import Observations
from capsule_pose_ros.mapping.anchoring import fit_to_poses
from capsule_pose_ros.mapping.mapper import MappingError
from capsule_pose_ros.runtime.progress import progress
from capsule_pose_ros.training.selection import carried, with_poses
from capsule_pose_ros.training.settings import EXTENSION
from capsule_pose_ros.training.video import pieces_of
from capsule_pose_ros.vision.view import working_view


@dataclass(frozen=True, eq=False)
class Placed:
    """The `rows` of the `frames` that were found, their poses in the map's frame and in the lab's, and what they show.

    The keyframes of `seen` count those rows.
    """

    frames: PosedFrames
    rows: np.ndarray
    poses: Poses
    lab_poses: Poses
    seen: Observations

    def within(self, frames: PosedFrames) -> "Placed":
        """For another choice of frames from the same runs."""
        own, others = (each.run_numbers * MAX_FRAMES + each.frame_numbers for each in (self.frames, frames))
        kept, rows = np.isin(own[self.rows], others), np.flatnonzero(np.isin(others, own[self.rows]))
        _check_count(len(rows))
        return Placed(frames, rows, self.poses.select(kept), self.lab_poses.select(kept), self.seen.of_keyframes(kept))


def place(base: MapModel, frames: PosedFrames, is_posed: bool) -> Placed:
    """As the localizer would, but with no gate on the wall's shape. Given poses only say how the camera moves."""
    view, given = working_view(frames.runs[0].camera), Poses.from_trajectory(frames.truth)
    cameras, stamps_ns = {run.camera for run in frames.runs}, frames.truth.stamps_ns
    solvers = {camera: MapSolver(base, camera, base.card.tolerances, False, view) for camera in cameras}
    lab_poses: dict[int, Pose] = {}
    alignments, last = [], -1
    for row in progress(range(len(frames)), "Finding frames in the model", len(frames)):
        solver, guess, period_s = solvers[frames.run(row).camera], None, 0.0
        if lab_poses and row - last <= EXTENSION.max_missed + 1 and frames.stretches[last] == frames.stretches[row]:
            before, now = (given.pose(last), given.pose(row))
            if not is_posed:
                before, now = lab_poses.get(last - 1, lab_poses[last]), lab_poses[last]
            guess, period_s = lab_poses[last] @ before.inverse() @ now, 1e-9 * (stamps_ns[row] - stamps_ns[row - 1])
        if isinstance(fix := solver.solve(frames.frame(row).image_bgr, guess, period_s), Fix) and solver.alignment:
            lab_poses[row], last = fix.world_T_camera.orthonormal(), row
            alignments.append(solver.alignment)
    _check_count(len(alignments))
    poses = Poses.of(each.camera_T_world for each in alignments).inverse()
    seen = Observations.gather((each.rows, each.matches) for each in alignments)
    return Placed(frames, np.array(list(lab_poses)), poses, Poses.of(lab_poses.values()), seen)


def bridged(frames: PosedFrames, placed: Placed, depth_m: float) -> tuple[PosedFrames, np.ndarray]:
    """With poses in the map's frame, and the mask of the frames that have one.

    Each longer gap is mapped on its own, together with the frames around it, which then give it the map's frame.
    """
    matrices, is_placed = Poses.from_trajectory(frames.truth).matrices, np.isin(np.arange(len(frames)), placed.rows)
    matrices[placed.rows], has_pose = placed.poses.matrices, is_placed.copy()
    gaps = binary_opening(~is_placed, np.ones(EXTENSION.min_gap_frames))
    near = np.flatnonzero(binary_dilation(gaps, np.ones(2 * EXTENSION.margin_frames + 1)))
    for clip in np.split(near, np.flatnonzero(np.diff(near) > 1) + 1) if len(near) else ():
        for piece in pieces_of(frames.select(clip), working_view(frames.runs[0].camera)):
            rows, poses = clip[piece.rows], piece.poses()
            if len(known := np.flatnonzero(is_placed[rows])) < EXTENSION.min_frames:
                continue
            targets = Poses.from_matrices(matrices[rows[known]])
            fit, sigmas = fit_to_poses(poses.select(known), targets, depth_m)
            # A camera that has hardly travelled gives no scale.
            if sigmas[0] < EXTENSION.max_scale_sigma * targets.positions_m.std(axis=0).max():
                new = carried(with_poses(frames.select(rows), fit.poses(poses)), known, targets, 1.0).matrices
                matrices[rows[~has_pose[rows]]], has_pose[rows] = new[~has_pose[rows]], True
    return with_poses(frames, Poses.from_matrices(matrices)), has_pose


def _check_count(count: int) -> None:
    if count < EXTENSION.min_frames:
        raise MappingError(
            f"only {count} frames show the model's wall. Record a run that passes over wall that the model knows, or "
            "leave out --from."
        )

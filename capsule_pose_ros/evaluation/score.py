"""A prediction beside the ground truth, and the figures of `summary.json`."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from capsule_pose_ros.core.errors import InputError
from capsule_pose_ros.core.estimate import Tolerances, error_bounds
from capsule_pose_ros.core.metrics import CHI2_95_6DOF, error_vectors, mahalanobis_squared, pose_errors
from capsule_pose_ros.core.pose import LINK_T_OPTICAL, Pose
from capsule_pose_ros.core.trajectory import Trajectory
from capsule_pose_ros.evaluation.prediction import Localizes, Prediction, predict
from capsule_pose_ros.evaluation.similarity import apply_similarity, fit_similarity, spans_a_plane
from capsule_pose_ros.formats.run import Run
from capsule_pose_ros.formats.world_frame import is_unscaled, is_untied

FORMAT_VERSION = 3
# One yardstick for every model and peer, whatever its own tolerances.
NEAR = Tolerances(0.005, np.radians(5.0))
# The paper's comparison ends at 18 cm; longer stretches show drift.
PAPER_PATH_M = 0.18
PATH_LENGTHS_M = (0.03, 0.06, 0.09, 0.12, 0.15, PAPER_PATH_M, 0.5, 1.0, 2.0, 5.0)
AXES = ("x", "y", "z", "roll", "pitch", "yaw")
# A fit passes through fewer poses exactly, so they cannot be judged.
MIN_FITTED_POSES = 3


@dataclass(frozen=True, eq=False)
class Score:
    """Frames in a gap of the ground truth cannot be judged; `scored` marks the others.

    `path` is the truth at the scored frames. `estimate` and `truth` pair up row by row, for the scored frames
    that have a pose. If the poses were fitted to the truth, they were multiplied by `scale` and then moved by
    `truth_T_map`. `truth_sigmas` (6,) are the truth's own errors.
    """

    prediction: Prediction
    scored: np.ndarray
    path: Trajectory
    estimate: Trajectory
    truth: Trajectory
    scale: float | None = None
    truth_sigmas: np.ndarray | None = None
    truth_T_map: Pose | None = None

    @property
    def has_truth(self) -> bool:
        return bool(len(self.path))

    @property
    def posed(self) -> np.ndarray:
        """For each scored frame, whether it has a pose."""
        return self.prediction.posed[self.scored]

    @cached_property
    def errors(self) -> np.ndarray:
        """(scored frames, 2): metres and radians, infinite where a frame has no pose."""
        errors = np.full((len(self.path), 2), np.inf)
        errors[self.posed] = np.column_stack(pose_errors(self.estimate, self.truth))
        return errors

    def within(self, bounds: Tolerances) -> np.ndarray:
        return (self.errors[:, 0] <= bounds.position_m) & (self.errors[:, 1] <= bounds.rotation_rad)

    def coverage_95(self) -> float | None:
        """The share of poses whose error lies in the 95% region of their 6x6 covariance, plus the truth's."""
        if self.prediction.covariances is None or not len(self.estimate):
            return None
        covariances = self.prediction.covariances[self.scored[self.prediction.posed]]
        if self.truth_sigmas is not None:
            covariances = covariances + np.diag(self.truth_sigmas**2)
        return float(
            np.mean(mahalanobis_squared(error_vectors(self.estimate, self.truth), covariances) <= CHI2_95_6DOF)
        )

    @cached_property
    def travelled_m(self) -> np.ndarray:
        steps_m = np.diff(self.path.positions_m, axis=0, prepend=self.path.positions_m[:1])
        return np.cumsum(np.linalg.norm(steps_m, axis=1))

    def stretch_rmses_m(self, length_m: float) -> list[float]:
        """The position RMSE of each whole stretch of that length, end to end along the true path, that has poses.

        An estimate with a fit gets a new one on each stretch, so that drift shows as growth with the length.
        """
        edges = np.searchsorted(self.travelled_m[self.posed], np.arange(0, self.travelled_m[-1] + 1e-9, length_m))
        rmses_m = []
        for rows in map(slice, edges[:-1], edges[1:]):
            estimate, truth = self.estimate.select(rows), self.truth.select(rows)
            if self.scale is not None:
                if not (spans_a_plane(estimate.positions_m) and spans_a_plane(truth.positions_m)):
                    continue
                estimate = apply_similarity(estimate, *fit_similarity(estimate, truth, _is_metric(self.prediction)))
            if len(estimate):
                rmses_m.append(_rms(pose_errors(estimate, truth)[0]))
        return rmses_m

    def figures(self) -> dict[str, Any]:
        """Those of `summary` that depend on the truth's clock."""
        tolerances, has_truth = self.prediction.tolerances, self.has_truth
        errors_mm, errors_deg = 1e3 * self.errors[:, 0], np.degrees(self.errors[:, 1])
        posed = self.posed if has_truth else self.prediction.posed

        def outside(bounds: Tolerances | None) -> int | None:
            return int(np.sum(self.posed & ~self.within(bounds))) if bounds and has_truth else None

        return {
            "frames_scored": len(self.path),
            "frames_published": int(posed.sum()),
            "share_published": float(posed.mean()),
            "share_within_5mm_5deg": float(self.within(NEAR).mean()) if has_truth else None,
            "published_outside_5mm_5deg": outside(NEAR),
            "published_outside_tolerances": outside(tolerances),
            "median_position_mm": _finite_median(errors_mm),
            "median_rotation_deg": _finite_median(errors_deg),
            "published_position_mm": _statistics(errors_mm[self.posed]),
            "published_rotation_deg": _statistics(errors_deg[self.posed]),
            "covariance_coverage_95": self.coverage_95(),
        }

    def summary(self) -> dict[str, Any]:
        """Plain JSON values. A figure that does not exist, such as the median of mostly lost frames, is None."""
        prediction, tolerances, claimed = self.prediction, self.prediction.tolerances, None
        if prediction.covariances is not None and len(prediction.covariances):
            claimed = Tolerances(*np.median(error_bounds(prediction.covariances), axis=0).tolist())
        by_length = {length_m: self.stretch_rmses_m(length_m) for length_m in PATH_LENGTHS_M if self.has_truth}
        return {
            "format_version": FORMAT_VERSION,
            "frames": len(self.scored),
            **self.figures(),
            "tolerances": tolerances and _in_mm_and_deg(tolerances),
            "claimed_bound_95": claimed and _in_mm_and_deg(claimed),
            "longest_loss_frames": int(np.diff(prediction.losses()).max(initial=0)),
            "latency_ms": None if prediction.latencies_s is None else _statistics(1e3 * prediction.latencies_s),
            "reasons": dict(Counter(prediction.reasons).most_common()),
            "alignment": self._alignment(),
            "other_pieces": {name: len(poses) for name, poses in prediction.other_pieces.items()},
            "path_length_m": float(self.travelled_m[-1]) if self.has_truth else None,
            "rmse_by_path_length": [
                {"length_m": length_m, "stretches": len(rmses_m), "mean_rmse_mm": 1e3 * float(np.mean(rmses_m))}
                for length_m, rmses_m in by_length.items()
                if rmses_m
            ],
        }

    def _alignment(self) -> dict[str, Any] | None:
        """A rigid fit comes with the scale that a Sim(3) fit would have, which shows an error of the baseline."""
        if self.scale is None:
            return None
        if not _is_metric(self.prediction):
            return {"kind": "sim3", "scale": self.scale}
        moves = np.ptp(self.estimate.positions_m, axis=0).any()
        best_scale = fit_similarity(self.estimate, self.truth, may_be_straight=True)[1] if moves else None
        return {"kind": "rigid", "scale": 1.0, "best_scale": best_scale}


def _is_metric(prediction: Prediction) -> bool:
    """Whether its frame is a stereo map's, in metres but not tied to the lab."""
    return is_untied(prediction.world_frame_id) and not is_unscaled(prediction.world_frame_id)


def _aligned(prediction: Prediction, new_T_old: Pose, scale: float) -> Prediction:
    """What a model claims of its errors is turned and scaled with its poses."""
    moved = replace(prediction, poses=apply_similarity(prediction.poses, new_T_old, scale))
    if prediction.covariances is None or prediction.tolerances is None:
        return moved
    factors = np.repeat([scale, 1.0], 3)
    covariances = new_T_old.rotate_covariance(prediction.covariances) * np.outer(factors, factors)
    tolerances = replace(prediction.tolerances, position_m=scale * prediction.tolerances.position_m)
    return replace(moved, covariances=covariances, tolerances=tolerances)


def score(prediction: Prediction, truth: Trajectory | None, align: bool = False) -> Score:
    """Against the truth exactly as it is given. Without any, no frame is scored.

    Poses in a map's own frame get one fit to the truth, which is rigid if they are in metres. Others need `align`.
    """
    if truth is None:
        nothing = prediction.poses.select(slice(0))
        return Score(prediction, np.zeros(len(prediction.posed), bool), nothing, nothing, nothing)
    stamps_ns = prediction.stamps_ns.copy()
    stamps_ns[prediction.posed] = prediction.poses.stamps_ns
    path, scored = truth.interpolate(stamps_ns)
    if not scored.any():
        raise InputError("The ground truth covers none of the frames. Put both on one clock, in seconds.")
    rows, is_own = scored[prediction.posed], is_untied(prediction.world_frame_id)
    estimate, paired = prediction.poses.select(rows), path.select(prediction.posed[scored])
    can_fit = len(estimate) >= MIN_FITTED_POSES and (_is_metric(prediction) or estimate.positions_m.std(axis=0).any())
    if is_own and len(estimate) and not can_fit:
        return score(prediction.without(np.ones_like(rows), "too few poses to fit to the truth"), truth)
    if not (can_fit if is_own else align):
        return Score(prediction, scored, path, estimate, paired)
    truth_T_map, scale = fit_similarity(estimate, paired, _is_metric(prediction), may_be_straight=is_own)
    prediction = _aligned(prediction, truth_T_map, scale)
    return Score(prediction, scored, path, prediction.poses.select(rows), paired, scale, truth_T_map=truth_T_map)


def score_run(localizer: Localizes, run: Run) -> Score:
    return score(predict(localizer, run.frames()), run.truth())


@dataclass(frozen=True, eq=False)
class AxisErrors:
    """Errors along and about each axis, as Turan et al. (arXiv 1705.05435) report them.

    Absolute `errors` (n, 6) and the truth's `ranges` (6,), in the order of `AXES`, in metres and radians.
    """

    errors: np.ndarray
    ranges: np.ndarray

    @property
    def percents(self) -> np.ndarray:
        """(n, 6). The paper does not define its percentages; ours are of the truth's range on that axis."""
        return 100 * self.errors / self.ranges


def axis_errors(estimate: Trajectory, truth: Trajectory) -> AxisErrors:
    """Row by row. The angles are the capsule's (REP 103), taken about the truth's mean orientation and wrapped."""
    camera_R_link = Rotation.from_matrix(LINK_T_OPTICAL.rotation).inv()
    mean_R_world = (truth.rotations * camera_R_link).mean().inv()
    estimated, true = (
        np.hstack([each.positions_m, (mean_R_world * each.rotations * camera_R_link).as_euler("xyz")])
        for each in (estimate, truth)
    )
    errors = estimated - true
    errors[:, 3:] = (errors[:, 3:] + np.pi) % (2 * np.pi) - np.pi
    return AxisErrors(np.abs(errors), np.ptp(true, axis=0))


def _rms(values: np.ndarray) -> float:
    return float(np.sqrt(np.mean(values**2)))


def _finite_median(values: np.ndarray) -> float | None:
    median = np.median(values) if len(values) else np.inf
    return float(median) if np.isfinite(median) else None


def _in_mm_and_deg(bounds: Tolerances) -> dict[str, float]:
    return {"position_mm": 1e3 * bounds.position_m, "rotation_deg": float(np.degrees(bounds.rotation_rad))}


def _statistics(values: np.ndarray) -> dict[str, float] | None:
    if not len(values):
        return None
    median, p95, p99, largest = np.percentile(values, [50, 95, 99, 100]).tolist()
    return {
        "median": median,
        "mean": float(values.mean()),
        "rmse": _rms(values),
        "p95": p95,
        "p99": p99,
        "max": largest,
    }

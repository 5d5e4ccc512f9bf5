"""A prediction beside the ground truth, and the figures of `summary.json`."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from capsule_pose_ros.core.errors import InputError
from capsule_pose_ros.core.estimate import Tolerances
from capsule_pose_ros.core.metrics import CHI2_95_6DOF, error_vectors, mahalanobis_squared, pose_errors
from capsule_pose_ros.core.trajectory import Trajectory
from capsule_pose_ros.evaluation.alignment import apply_similarity, fit_similarity, spans_a_plane
from capsule_pose_ros.evaluation.prediction import Localizes, Prediction, predict
from capsule_pose_ros.formats.run import Run

FORMAT_VERSION = 1
# One yardstick for every model and peer, whatever its own tolerances.
NEAR = Tolerances(0.005, np.radians(5.0))
# The paper's comparison ends at 18 cm; longer stretches show drift.
PAPER_PATH_M = 0.18
PATH_LENGTHS_M = (0.03, 0.06, 0.09, 0.12, 0.15, PAPER_PATH_M, 0.5, 1.0, 2.0, 5.0)


@dataclass(frozen=True, eq=False)
class Score:
    """Frames in a gap of the ground truth cannot be judged; `scored` marks the others.

    `path` is the truth at the scored frames. `estimate` and `truth` pair up row by row, for the scored frames
    that have a pose. `scale` is that of the Sim(3) alignment, if there was one.
    """

    prediction: Prediction
    scored: np.ndarray
    path: Trajectory
    estimate: Trajectory
    truth: Trajectory
    scale: float | None = None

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
        """The share of poses whose error lies in the 95% region of their own 6x6 covariance."""
        if self.prediction.covariances is None or not len(self.estimate):
            return None
        covariances = self.prediction.covariances[self.scored[self.prediction.posed]]
        return float(
            np.mean(mahalanobis_squared(error_vectors(self.estimate, self.truth), covariances) <= CHI2_95_6DOF)
        )

    @cached_property
    def travelled_m(self) -> np.ndarray:
        steps_m = np.diff(self.path.positions_m, axis=0, prepend=self.path.positions_m[:1])
        return np.cumsum(np.linalg.norm(steps_m, axis=1))

    def stretch_rmses_m(self, length_m: float) -> list[float]:
        """The position RMSE of each whole stretch of that length, end to end along the true path, that has poses.

        An aligned estimate is aligned anew on each stretch, so that drift shows as growth with the length.
        """
        edges = np.searchsorted(self.travelled_m[self.posed], np.arange(0, self.travelled_m[-1] + 1e-9, length_m))
        rmses_m = []
        for rows in map(slice, edges[:-1], edges[1:]):
            estimate, truth = self.estimate.select(rows), self.truth.select(rows)
            if self.scale is not None:
                if not (spans_a_plane(estimate.positions_m) and spans_a_plane(truth.positions_m)):
                    continue
                estimate = apply_similarity(estimate, *fit_similarity(estimate, truth))
            if len(estimate):
                rmses_m.append(_rms(pose_errors(estimate, truth)[0]))
        return rmses_m

    def summary(self) -> dict[str, Any]:
        """Plain JSON values. A figure that does not exist, such as the median of mostly lost frames, is None."""
        prediction, tolerances = self.prediction, self.prediction.tolerances
        errors_mm, errors_deg = 1e3 * self.errors[:, 0], np.degrees(self.errors[:, 1])
        by_length = {length_m: self.stretch_rmses_m(length_m) for length_m in PATH_LENGTHS_M}
        return {
            "format_version": FORMAT_VERSION,
            "frames": len(self.scored),
            "frames_scored": len(self.path),
            "frames_published": len(self.estimate),
            "share_published": float(self.posed.mean()),
            "share_within_5mm_5deg": float(self.within(NEAR).mean()),
            "published_outside_5mm_5deg": int(np.sum(self.posed & ~self.within(NEAR))),
            "published_outside_tolerances": tolerances and int(np.sum(self.posed & ~self.within(tolerances))),
            "tolerances": tolerances
            and {"position_mm": 1e3 * tolerances.position_m, "rotation_deg": np.degrees(tolerances.rotation_rad)},
            "median_position_mm": _finite(np.median(errors_mm)),
            "median_rotation_deg": _finite(np.median(errors_deg)),
            "published_position_mm": _statistics(errors_mm[self.posed]),
            "published_rotation_deg": _statistics(errors_deg[self.posed]),
            "covariance_coverage_95": self.coverage_95(),
            "latency_ms": None if prediction.latencies_s is None else _statistics(1e3 * prediction.latencies_s),
            "reasons": dict(Counter(prediction.reasons).most_common()),
            "alignment": None if self.scale is None else {"kind": "sim3", "scale": self.scale},
            "path_length_m": float(self.travelled_m[-1]),
            "rmse_by_path_length": [
                {"length_m": length_m, "stretches": len(rmses_m), "mean_rmse_mm": 1e3 * float(np.mean(rmses_m))}
                for length_m, rmses_m in by_length.items()
                if rmses_m
            ],
        }


def score(prediction: Prediction, truth: Trajectory, align: bool = False) -> Score:
    stamps_ns = prediction.stamps_ns.copy()
    stamps_ns[prediction.posed] = prediction.poses.stamps_ns
    path, scored = truth.interpolate(stamps_ns)
    if not scored.any():
        raise InputError("The ground truth covers none of the frames. Put both on one clock, in seconds.")
    rows = scored[prediction.posed]
    paired, scale = path.select(prediction.posed[scored]), None
    if align:
        truth_T_estimate, scale = fit_similarity(prediction.poses.select(rows), paired)
        prediction = replace(prediction, poses=apply_similarity(prediction.poses, truth_T_estimate, scale))
    return Score(prediction, scored, path, prediction.poses.select(rows), paired, scale)


def score_run(localizer: Localizes, run: Run) -> Score:
    return score(predict(localizer, run.frames()), run.truth())


def _rms(values: np.ndarray) -> float:
    return float(np.sqrt(np.mean(values**2)))


def _finite(value: float) -> float | None:
    return float(value) if np.isfinite(value) else None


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

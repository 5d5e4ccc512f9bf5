"""Sets a posenet model's gate, covariance and tolerances by frames that it was not trained on."""

from collections.abc import Sequence

import numpy as np

from capsule_pose_ros.core.estimate import Tolerances, error_bounds
from capsule_pose_ros.core.metrics import error_vectors, lengths
from capsule_pose_ros.core.trajectory import Trajectory
from capsule_pose_ros.learning.holdout import covering_scale
from capsule_pose_ros.posenet.gate import Gate, Readout
from capsule_pose_ros.posenet.training.recipe import ACCEPTANCE


def fit_gate(training: Sequence[Readout], genuine: Sequence[Readout], mirrored: Sequence[Readout]) -> Gate:
    """`genuine` are calibration frames. Mirrored ones are the impostors that look most alike."""
    early = _whitening(np.array([readout.early for readout in training]), None)
    late = _whitening(np.array([readout.late for readout in training]), ACCEPTANCE.late_dimensions)
    gate = Gate(*early, *late, bank=np.empty(0), weights=np.empty(0), threshold=np.empty(0), slack=np.empty(0))
    gate = gate._replace(bank=np.array([gate.direction(readout) for readout in training]))
    true_cues, false_cues = (np.array([gate.cues(readout) for readout in kind]) for kind in (genuine, mirrored))
    weights = np.array(ACCEPTANCE.cue_weights) / (true_cues.std(axis=0) + 1e-9)
    true_scores, false_scores = true_cues @ weights, false_cues @ weights
    above_impostors = false_scores.max() + ACCEPTANCE.impostor_margin * false_scores.std()
    alone, tracked = np.quantile(true_scores, [ACCEPTANCE.min_refused_share, ACCEPTANCE.tracked_refused_share])
    threshold = np.array(max(alone, above_impostors))
    return gate._replace(weights=weights, threshold=threshold, slack=np.array(alone - tracked))


def fit_covariance(errors: np.ndarray) -> tuple[np.ndarray, Tolerances]:
    """From the error vectors (n, 6) of the frames that the gate admits. A bias counts as spread."""
    covariance = errors.T @ errors / len(errors) + ACCEPTANCE.min_deviation**2 * np.eye(6)
    covariance *= covering_scale(errors, covariance, ACCEPTANCE.covered_share, 1.0)
    largest = np.quantile(lengths(errors), ACCEPTANCE.tolerated_share, axis=0)
    return covariance, Tolerances(*np.maximum(ACCEPTANCE.min_headroom * error_bounds(covariance), largest).tolist())


def admitted_errors(gate: Gate, readouts: Sequence[Readout], truth: Trajectory) -> np.ndarray:
    """The error vectors of the frames that the gate would admit within a track, or of all if those are very few."""
    errors, admitted = readout_errors(readouts, truth), np.array([gate.admits(each, last=each) for each in readouts])
    return errors[admitted] if admitted.sum() >= ACCEPTANCE.min_admitted_frames else errors


def readout_errors(readouts: Sequence[Readout], truth: Trajectory) -> np.ndarray:
    return error_vectors(Trajectory.from_poses(truth.stamps_ns, (each.world_T_camera for each in readouts)), truth)


def _whitening(features: np.ndarray, dimensions: int | None) -> tuple[np.ndarray, np.ndarray]:
    variances, axes = np.linalg.eigh(np.cov(features.T))
    basis = axes / np.sqrt(variances.clip(0) + ACCEPTANCE.variance_floor * variances.mean() + 1e-8)
    return features.mean(axis=0), basis[:, ::-1][:, :dimensions].astype(np.float32)

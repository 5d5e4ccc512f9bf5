"""Runs a model on a recording, or takes a TUM file's poses for it, and judges them by what truth there is."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from capsule_pose_ros.core.errors import InputError
from capsule_pose_ros.core.frame import Frame
from capsule_pose_ros.core.metrics import lengths
from capsule_pose_ros.core.trajectory import Trajectory
from capsule_pose_ros.evaluation.prediction import Prediction, match_to_frames, predict
from capsule_pose_ros.evaluation.score import Score, score
from capsule_pose_ros.evaluation.truth_noise import Noise, find_truth_noise
from capsule_pose_ros.evaluation.truth_offset import TimeOffset, find_truth_offset, shifted
from capsule_pose_ros.formats.recording import Recording
from capsule_pose_ros.formats.run import Run
from capsule_pose_ros.formats.tum import read_tum
from capsule_pose_ros.localization.localizer import Localizer
from capsule_pose_ros.runtime.progress import progress

# Beyond this the frames are stale, which a controller would feel, or the clocks are wrong and need mending.
MAX_REMOVED_OFFSET_NS = 200_000_000


@dataclass(frozen=True, eq=False)
class Evaluation:
    """`score` is against the truth with `removed_ns` added to its stamps and its `noise` smoothed, if it has any.

    `uncorrected` is against the truth as it was given.
    `on_time` is the score with `offset` removed, where that was found but may be the estimate's own fault.
    """

    score: Score
    uncorrected: Score
    removed_ns: int = 0
    offset: TimeOffset | None = None
    on_time: Score | None = None
    noise: Noise | None = None

    def summary(self) -> dict[str, Any]:
        """The content of `summary.json`, but for the names of the inputs."""
        offset, noise, has_truth = self.offset, self.noise, self.score.has_truth
        truth = {
            "time_offset_ms": offset and offset.offset_ns / 1e6,
            "time_offset_error_ms": offset and offset.error_ns / 1e6,
            "time_offset_removed_ms": self.removed_ns / 1e6,
        }
        for name, sigmas in ("noise", noise.sigmas if noise else None), ("noise_left", noise.left if noise else None):
            sizes = (None, None) if sigmas is None else (lengths(sigmas)[0] * (1e3, 180 / np.pi) / np.sqrt(3)).tolist()
            truth[f"{name}_mm"], truth[f"{name}_deg"] = sizes
        return {
            **self.score.summary(),
            "truth": truth if has_truth else None,
            "uncorrected": self.uncorrected.figures() if has_truth else None,
            "without_time_offset": self.on_time and self.on_time.figures(),
        }


def evaluate(
    prediction: Prediction, truth: Trajectory | None, align: bool = False, offset_ns: int | None = None
) -> Evaluation:
    """`offset_ns` is added to the truth's stamps. Without it, the offset is searched for.

    It is then removed only for our own localizer, whose every pose comes from its own frame and so cannot lag. A
    trajectory from a file may well lag, and that looks exactly like a truth that leads.
    """
    uncorrected = score(prediction, truth, align) if not offset_ns else _score_if_covered(prediction, truth, align)
    if truth is None:
        return Evaluation(uncorrected, uncorrected)
    removed_ns = offset_ns or 0
    scored = score(prediction, shifted(truth, removed_ns), align) if removed_ns else uncorrected
    if found := find_truth_offset(scored.prediction.poses, shifted(truth, removed_ns)):
        found = replace(found, offset_ns=found.offset_ns + removed_ns)
        if offset_ns is None and prediction.is_per_frame and abs(found.offset_ns) <= MAX_REMOVED_OFFSET_NS:
            removed_ns = found.offset_ns
            scored = score(prediction, shifted(truth, removed_ns), align)
    noise = find_truth_noise(scored.estimate, shifted(truth, removed_ns))
    corrected = noise.smoothed if noise else shifted(truth, removed_ns)

    def against(further_ns: int) -> Score:
        return replace(
            score(prediction, shifted(corrected, further_ns), align), truth_sigmas=noise.left if noise else None
        )

    on_time = against(found.offset_ns - removed_ns) if found and found.offset_ns != removed_ns else None
    return Evaluation(against(0), uncorrected, removed_ns, found, on_time, noise)


def _score_if_covered(prediction: Prediction, truth: Trajectory | None, align: bool) -> Score:
    """Without its offset, the truth may be on another clock altogether."""
    try:
        return score(prediction, truth, align)
    except InputError:
        return score(prediction, None)


def predict_recording(localizer: Localizer, frames: Iterable[Frame], count: int) -> Prediction:
    """What the node would publish, in the model's frame if there is one. `count` is for the progress bar."""
    frame_id = localizer.model.card.world_frame_id if localizer.model else None
    return predict(localizer, progress(frames, "Localizing", count), frame_id)


def read_prediction(path: Path, recording: Recording) -> Prediction:
    """Another system's poses for the recording's frames."""
    poses = read_tum(path)
    if isinstance(recording, Run):
        stamps_ns = recording.stamps_ns
    else:
        stamps_ns = np.array(
            [frame.stamp_ns for frame in progress(recording.frames(), "Reading", len(recording))], np.int64
        )
    prediction = match_to_frames(poses, stamps_ns)
    if len(poses) and not prediction.posed.any():
        raise InputError(
            f"{path} has no pose at the time of any frame: it covers {_span(poses.stamps_ns)}, and the frames "
            f"{_span(stamps_ns)}. Give its poses the frames' stamps, in seconds."
        )
    return prediction


def _span(stamps_ns: np.ndarray) -> str:
    return f"{stamps_ns[0] / 1e9:.3f} to {stamps_ns[-1] / 1e9:.3f} s"

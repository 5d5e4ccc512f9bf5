"""Runs a model on a run or bag, or scores a TUM file on one."""

import sys
from pathlib import Path

import numpy as np

from capsule_pose_ros.core.errors import InputError
from capsule_pose_ros.evaluation.prediction import Prediction, match_to_frames, predict
from capsule_pose_ros.evaluation.score import Score, score
from capsule_pose_ros.formats.model import Model, read_model
from capsule_pose_ros.formats.progress import progress
from capsule_pose_ros.formats.recording import Recording
from capsule_pose_ros.formats.run import Run
from capsule_pose_ros.formats.tum import read_tum
from capsule_pose_ros.localization.localizer import Localizer


def predict_recording(model: Model, recording: Recording, single_frame: bool = False) -> Prediction:
    """What the node would publish. Shows progress, and never reads the ground truth."""
    localizer = Localizer(model, recording.camera, single_frame=single_frame)
    return predict(localizer, progress(recording.frames(), "Localizing", len(recording)))


def evaluate_model(name: str | Path, recording: Recording, single_frame: bool = False) -> Score:
    truth, model = recording.truth(), read_model(name)
    if model.card.world_frame_id != recording.world_frame_id:
        print(
            f"Warning: {name} knows the world `{model.card.world_frame_id}`, but the truth is in "
            f"`{recording.world_frame_id}`. A model localizes only in the scene that it was trained on.",
            file=sys.stderr,
        )
    return score(predict_recording(model, recording, single_frame), truth)


def evaluate_estimate(path: Path, recording: Recording, align: bool = False) -> Score:
    truth, poses = recording.truth(), read_tum(path)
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
    return score(prediction, truth, align)


def _span(stamps_ns: np.ndarray) -> str:
    return f"{stamps_ns[0] / 1e9:.3f} to {stamps_ns[-1] / 1e9:.3f} s"

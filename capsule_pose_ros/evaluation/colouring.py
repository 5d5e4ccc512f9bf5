"""Colours the map that has grown from a recording."""

from dataclasses import replace

import numpy as np

from capsule_pose_ros.evaluation.prediction import Prediction, frames_at
from capsule_pose_ros.formats.model import Model
from capsule_pose_ros.formats.model_parts import MapModel
from capsule_pose_ros.formats.recording import Recording
from capsule_pose_ros.map.landmarks import Map
from capsule_pose_ros.wall.colours import landmark_colours

SHOTS = 200


def coloured(grown: MapModel, base: Model | None, prediction: Prediction, recording: Recording) -> MapModel:
    """The landmarks of `base` keep their colours. Without poses in the map's frame, it stays as it is."""
    if grown.card.world_frame_id != prediction.world_frame_id:
        return grown
    frames = np.flatnonzero(prediction.posed).tolist()
    rows = {frames[row]: row for row in range(0, len(frames), len(frames) // SHOTS + 1)}
    shots = (
        (frame.image_bgr, recording.camera, prediction.poses.pose(rows[index]))
        for index, frame in frames_at(recording, rows)
    )
    colours_rgb = landmark_colours(Map.from_arrays(grown.arrays).patches, shots)
    if isinstance(base, MapModel) and len(base.arrays.colours_rgb):
        _, here, there = np.intersect1d(grown.arrays.ids, base.arrays.ids, return_indices=True)
        colours_rgb[here] = base.arrays.colours_rgb[there]
    return replace(grown, arrays=replace(grown.arrays, colours_rgb=colours_rgb))

"""Rough poses for one frame alone, from whatever a model has to recognize a place with."""

from typing import NamedTuple

import numpy as np

from capsule_pose_ros.core.camera import CameraModel
from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.formats.model import check_regions
from capsule_pose_ros.formats.model_parts import MapModel
from capsule_pose_ros.map.landmarks import Map
from capsule_pose_ros.tracking.places import PLACES, Places
from capsule_pose_ros.tracking.regions import RegionRecognizer, input_view
from capsule_pose_ros.vision.view import working_view

ATTEMPTS = range(len(PLACES.attempts))
# A pose that so many features bear out is right, to about a pixel.
CLOSE_FEATURES = 12
# Chance seldom gives so many. If the patches are not where that pose puts them, the lens or the wall has changed.
SURE_FEATURES = 10


class Start(NamedTuple):
    """A rough pose. One that `is_close` needs no search, and only one that `may_be_far` is worth a wide one."""

    camera_T_world: Pose
    is_close: bool = False
    may_be_far: bool = True


class Recognizer:
    """For the pyramids of frames in `view`."""

    def __init__(self, model: MapModel, view: CameraModel) -> None:
        self._view, self._regions = view, None
        if model.regions_onnx:
            trained_view = working_view(model.card.camera)
            check_regions(model, input_view(trained_view))
            self._regions = RegionRecognizer(model.regions_onnx, trained_view, view)
        self.use(Places.of(model), Map.from_arrays(model.arrays))

    def use(self, places: Places, landmarks: Map) -> None:
        """From now on, recognizes the places of that map."""
        self._places, self._landmarks = places, landmarks

    def recognize(self, pyramid: np.ndarray, attempt: int = 0) -> list[Start]:
        """The likeliest first. Each of the `ATTEMPTS` looks at the frame in another way."""
        places = self._places.recognize(self._view, pyramid, self._landmarks, attempt)
        starts = [Start(pose, len(rows) >= CLOSE_FEATURES, len(rows) >= SURE_FEATURES) for pose, rows in places]
        # A network's wrong starts would use up the frame's time before the index has had its thorough attempt.
        if self._regions and not (starts and starts[0].is_close) and (attempt or not len(self._places)):
            starts += map(Start, self._regions.recognize(pyramid, attempt * np.pi / 2))
        return starts

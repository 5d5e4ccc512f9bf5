"""Rough poses for one frame alone, from whatever a model has to recognize a place with."""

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
CLOSE_FEATURES = 16


class Recognizer:
    """For the pyramids of frames in `view`. `is_close` says whether the last frame's first pose needs no search."""

    def __init__(self, model: MapModel, view: CameraModel) -> None:
        self._view, self._regions, self.is_close = view, None, False
        if model.regions_onnx:
            trained_view = working_view(model.card.camera)
            check_regions(model, input_view(trained_view))
            self._regions = RegionRecognizer(model.regions_onnx, trained_view, view)
        self.use(Places.of(model), Map.from_arrays(model.arrays))

    def use(self, places: Places, landmarks: Map) -> None:
        """From now on, recognizes the places of that map."""
        self._places, self._landmarks = places, landmarks

    def recognize(self, pyramid: np.ndarray, attempt: int = 0) -> list[Pose]:
        """Values of camera_T_world, the likeliest first. Each of the `ATTEMPTS` looks at the frame in another way."""
        places = self._places.recognize(self._view, pyramid, self._landmarks, attempt)
        self.is_close = bool(places) and len(places[0].rows) >= CLOSE_FEATURES
        poses = [place.camera_T_world for place in places]
        # A network's wrong starts would use up the frame's time before the index has had its thorough attempt.
        if self._regions and not self.is_close and (attempt or not len(self._places)):
            poses += self._regions.recognize(pyramid, attempt * np.pi / 2)
        return poses

"""The `map` method: track or recognize, align, cross-check, and say how sure the result is."""

from dataclasses import dataclass

import numpy as np

from capsule_pose_ros.core.camera import CameraModel
from capsule_pose_ros.core.estimate import Fix, Reason
from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.formats.model import Model
from capsule_pose_ros.localization.alignment import FROM_AFAR, FROM_NEARBY, Aligner, Alignment
from capsule_pose_ros.localization.label_field import LabelField
from capsule_pose_ros.localization.patches import Patches
from capsule_pose_ros.localization.recognition import Recognizer
from capsule_pose_ros.localization.texture import Texture, extract_texture
from capsule_pose_ros.localization.view import Rectifier, working_view

CROSS_CHECK_FRAMES = 15
# The network sees the frame at each of these turns until it finds a place. Their number bounds a lost frame's cost.
ROLLS_RAD = (0.0, np.pi / 2, np.pi)
# Poses closer than this, in radians and shares of the depth, lead the alignment to the same place.
SAME_PLACE = 0.2
# Of two places that both match, one wins only with this many times the support.
CLEAR_LEAD = 1.4


@dataclass(frozen=True)
class MapSettings:
    """The `settings` of a map model. The covariance is `variance_scale` times that of the matches and the labels."""

    depth_m: float
    variance_scale: float
    label_sigma_m: float
    label_sigma_rad: float


class MapSolver:
    def __init__(self, model: Model, camera: CameraModel) -> None:
        self._settings = MapSettings(**model.card.settings)
        self._view = working_view(camera)
        self._rectify = Rectifier(camera, self._view)
        self._aligner = Aligner(Patches(*(model.arrays[name] for name in Patches._fields)), self._view)
        self._field = LabelField(*(model.arrays[name] for name in LabelField._fields))
        self._recognizer = Recognizer(model.network_onnx, working_view(model.card.camera), self._view)
        self._unchecked_frames = 0

    def solve(self, image_bgr: np.ndarray, guess: Pose | None) -> Fix | Reason:
        texture = extract_texture(self._rectify(image_bgr))
        tracked = self._track(texture, guess) if guess else None
        alignment = self._cross_check(texture, tracked) if tracked else self._relocalize(texture)
        if isinstance(alignment, Reason):
            return alignment
        world_T_camera = self._field.corrected(alignment.camera_T_world).inverse()
        return Fix(world_T_camera, self._covariance(alignment), alignment.points_m[alignment.agreeing])

    def _track(self, texture: Texture, guess: Pose) -> Alignment | None:
        start = guess.inverse()
        return self._aligner.align(texture.detail, start, FROM_NEARBY)

    def _cross_check(self, texture: Texture, tracked: Alignment) -> Alignment:
        """Now and then, lets the network propose another place, in case the track has locked on to a look-alike."""
        self._unchecked_frames = (self._unchecked_frames + 1) % CROSS_CHECK_FRAMES
        for start in self._recognizer.recognize(texture)[:1] if self._unchecked_frames == 0 else ():
            if not self._same_place(start, tracked.camera_T_world):
                rival = self._aligner.align(texture.detail, start, FROM_AFAR)
                if rival and rival.support > CLEAR_LEAD * tracked.support:
                    return rival
        return tracked

    def _relocalize(self, texture: Texture) -> Alignment | Reason:
        for roll_rad in ROLLS_RAD:
            found: list[Alignment] = []
            for start in self._recognizer.recognize(texture, roll_rad):
                known = any(self._same_place(start, other.camera_T_world) for other in found)
                if not known and (alignment := self._aligner.align(texture.detail, start, FROM_AFAR)):
                    found.append(alignment)
            if found:
                best, *others = sorted(found, key=lambda alignment: -alignment.support)
                rivals = [other for other in others if not self._same_place(best.camera_T_world, other.camera_T_world)]
                return Reason.AMBIGUOUS if rivals and best.support < CLEAR_LEAD * rivals[0].support else best
        return Reason.UNFAMILIAR

    def _same_place(self, a_T_world: Pose, b_T_world: Pose) -> bool:
        a_T_b = a_T_world @ b_T_world.inverse()
        close = np.linalg.norm(a_T_b.position_m) < SAME_PLACE * self._settings.depth_m
        return bool(close and np.trace(a_T_b.rotation) > 1 + 2 * np.cos(SAME_PLACE))

    def _covariance(self, alignment: Alignment) -> np.ndarray:
        settings = self._settings
        labels = np.diag(np.repeat([settings.label_sigma_m, settings.label_sigma_rad], 3) ** 2)
        covariance = settings.variance_scale * (4 * np.linalg.inv(alignment.information) + labels)
        to_world = np.zeros((6, 6))
        to_world[:3, :3] = to_world[3:, 3:] = alignment.camera_T_world.rotation.T
        return to_world @ covariance @ to_world.T

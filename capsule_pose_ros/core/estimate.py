"""What the localizer says of one frame."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum

import numpy as np

from capsule_pose_ros.core.camera import CameraModel
from capsule_pose_ros.core.pose import Pose

# 95% of a three-dimensional Gaussian lies within this many deviations along its longest axis.
SIGMAS_95_3DOF = 2.796


class Reason(Enum):
    """Why a frame has a pose or has none. The values are shown to users."""

    TRACKED = "tracked"
    RECOGNIZED = "recognized"
    DARK = "the image is too dark"
    SATURATED = "the image is saturated"
    FEATURELESS = "the image shows no detail: the lens is covered or the image is blurred"
    FROZEN = "the camera repeats one image, or a part of one"
    UNFAMILIAR = "the view does not match the model"
    AMBIGUOUS = "two places in the model match the view"
    JUMP = "the pose jumped; waiting for more frames to confirm it"
    UNCERTAIN = "the error bound exceeds the tolerances"
    DEFORMED = "the tissue no longer fits the map"
    WRONG_LENS = "the calibration does not fit the lens"
    STARTING = "waiting for sideways motion to start a map"


class MapEvent(Enum):
    """What has moved or replaced the world frame while exploring. The values are shown to users."""

    STARTED = "a new piece of map has started"
    LOOP_CLOSED = "a loop has closed, and the map has moved"
    MERGED = "two pieces of map have merged"
    RESUMED = "the camera is back in an earlier piece of map"
    ANCHORED = "the prior has given the map its scale and frame"


def error_bounds(covariances: np.ndarray) -> np.ndarray:
    """The 95% bounds (..., 2) on the errors of position and rotation, for covariances (..., 6, 6)."""
    blocks = np.stack([covariances[..., :3, :3], covariances[..., 3:, 3:]], axis=-3)
    return SIGMAS_95_3DOF * np.sqrt(np.linalg.eigvalsh(blocks)[..., -1])


@dataclass(frozen=True)
class Tolerances:
    """The largest 95% error bounds that a published pose may have."""

    position_m: float
    rotation_rad: float

    def share_used(self, covariance: np.ndarray) -> float:
        """The larger of the two error bounds, as a share of its tolerance."""
        if not np.isfinite(covariance).all():
            return np.inf
        position_m, rotation_rad = error_bounds(covariance).tolist()
        return max(position_m / self.position_m, rotation_rad / self.rotation_rad)

    def admit(self, covariance: np.ndarray) -> bool:
        """A trace bounds the largest variance, which spares most frames the eigenvalues."""
        variances = (SIGMAS_95_3DOF**2 * covariance.diagonal()).tolist()
        is_well_within = sum(variances[:3]) <= self.position_m**2 and sum(variances[3:]) <= self.rotation_rad**2
        return is_well_within or self.share_used(covariance) <= 1


@dataclass(frozen=True, eq=False)
class Fix:
    """A pose of the optical frame with its 6x6 covariance: position, then rotation vector, along the world's axes.

    `landmarks_m` (n, 3) are the world points that support it. `misfit` names what has visibly changed since the map
    was made, the wall or the lens. A fix that is `held` for that serves to keep the track, and is not to be published.
    `corrected_lens` is the lens that the pose was found with, if the calibrated one has drifted. The view `is_faint` if
    so little of it matches that one frame can misjudge its own covariance.
    """

    world_T_camera: Pose
    covariance: np.ndarray
    landmarks_m: np.ndarray = field(default_factory=lambda: np.zeros((0, 3)))
    misfit: Reason | None = None
    held: bool = False
    corrected_lens: CameraModel | None = None
    is_faint: bool = False


@dataclass(frozen=True, eq=False)
class Localization:
    """`fix` is None unless the pose has passed every gate.

    `twist` is the optical frame's linear and angular velocity (6,) along its own axes, with its 6x6 covariance.
    Both are None until two frames in a row have a fix.

    While exploring, the map moves around the camera. `world_T_odom` takes up each such move, so that the pose in
    `odom` never jumps (REP 105), and the twist holds none of it. An `event` is told once, with or without a fix.
    """

    stamp_ns: int
    reason: Reason
    fix: Fix | None = None
    twist: np.ndarray | None = None
    twist_covariance: np.ndarray | None = None
    world_frame_id: str = ""
    world_T_odom: Pose = field(default_factory=Pose.identity)
    event: MapEvent | None = None
    prior_contradicts: bool = False

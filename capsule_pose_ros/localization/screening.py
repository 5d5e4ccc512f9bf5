"""Refuses frames that cannot show where the camera is now, before any time is spent on them."""

from dataclasses import dataclass

import cv2
import numpy as np

from capsule_pose_ros.core.estimate import Reason
from capsule_pose_ros.localization.liveness import Liveness
from capsule_pose_ros.vision.fixed_pattern import FixedPattern
from capsule_pose_ros.vision.picture import Picture


@dataclass(frozen=True)
class ScreenSettings:
    # Exposure is judged on so few pixels a side, of which those outside these grey levels show nothing.
    thumbnail_px: int = 64
    dark_level: int = 16
    saturated_level: int = 250
    # Less than this share of well-exposed pixels leaves nothing to match.
    min_exposed_share: float = 0.05
    # In grey levels: even bare wall varies more than this across a frame, through the fall of the light.
    min_spread: float = 1.0
    # The mean curvature of a thumbnail, as a share of its brightness, that every sharp frame of a stomach exceeds.
    min_sharpness: float = 0.045


SCREEN = ScreenSettings()


def is_blurred(image_bgr: np.ndarray) -> bool:
    """Only explains a refusal: bare wall can look like this too, and still be localized."""
    grey = cv2.resize(cv2.cvtColor(image_bgr, cv2.COLOR_BGR2GRAY), (32, 32), interpolation=cv2.INTER_AREA)
    return bool(np.abs(cv2.Laplacian(grey, cv2.CV_16S)[1:-1, 1:-1]).mean() < SCREEN.min_sharpness * grey.mean())


class Screen:
    def __init__(self) -> None:
        self.liveness, self._pattern = Liveness(), FixedPattern()

    def usable(self, image_bgr: np.ndarray, period_s: float) -> np.ndarray | Reason:
        """What is live of the image, or why none of it can be used. `period_s` is the time since the last frame."""
        thumbnail = cv2.resize(image_bgr, (SCREEN.thumbnail_px, SCREEN.thumbnail_px), interpolation=cv2.INTER_NEAREST)
        grey = cv2.cvtColor(thumbnail, cv2.COLOR_BGR2GRAY)
        dark, saturated = np.count_nonzero(grey < SCREEN.dark_level), np.count_nonzero(grey > SCREEN.saturated_level)
        if dark + saturated > (1 - SCREEN.min_exposed_share) * grey.size:
            return Reason.DARK if dark > saturated else Reason.SATURATED
        if cv2.meanStdDev(grey)[1].item() < SCREEN.min_spread:
            return Reason.FEATURELESS
        pattern, liveness = self._pattern, self.liveness
        pattern.learn(image_bgr)
        image_bgr = pattern.unstriped(image_bgr)
        if liveness.is_stale(Picture.from_bgr(image_bgr, pattern.changing), period_s):
            return Reason.FROZEN
        return liveness.live_part(pattern.masked(image_bgr))

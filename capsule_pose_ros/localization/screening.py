"""Refuses frames that cannot show where the camera is now, before any time is spent on them."""

from typing import NamedTuple

import cv2
import numpy as np

from capsule_pose_ros.core.estimate import Reason
from capsule_pose_ros.localization.liveness import Liveness
from capsule_pose_ros.runtime.kernel import kernel
from capsule_pose_ros.vision.filters import sampled_grey
from capsule_pose_ros.vision.fixed_pattern import FixedPattern
from capsule_pose_ros.vision.picture import Picture


class ScreenSettings(NamedTuple):
    # Pixels outside these grey levels show nothing.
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
    grey = cv2.resize(sampled_grey(image_bgr, 256, 256), (32, 32), interpolation=cv2.INTER_AREA)
    return bool(np.abs(cv2.Laplacian(grey, cv2.CV_16S)[1:-1, 1:-1]).mean() < SCREEN.min_sharpness * grey.mean())


class Screen:
    def __init__(self) -> None:
        self.liveness, self._pattern, self._shows_detail = Liveness(), FixedPattern(), False

    def usable(self, image_bgr: np.ndarray, period_s: float) -> np.ndarray | Reason:
        """What is live of the image, or why none of it can be used. `period_s` is the time since the last frame."""
        image_bgr = self._pattern.unstriped(image_bgr)
        picture = Picture.from_bgr(image_bgr, self._pattern.changing)
        blank = _why_blank(picture.grey)
        self._shows_detail = blank is None
        if blank:
            return blank
        if self.liveness.is_stale(picture, period_s):
            return Reason.FROZEN
        return self.liveness.live_part(self._pattern.masked(image_bgr))

    def learn(self, image_bgr: np.ndarray) -> None:
        """Is shown each image again, once nobody waits for its pose."""
        self.liveness.learn()
        if self._shows_detail:
            self._pattern.learn(image_bgr)

    def rehearse(self, image_bgr: np.ndarray) -> None:
        """The usual steps of `usable` for the last image, which change nothing."""
        picture = Picture.from_bgr(self._pattern.unstriped(image_bgr), self._pattern.changing)
        _why_blank(picture.grey)
        self.liveness.rehearse(picture)


def _why_blank(grey: np.ndarray) -> Reason | None:
    dark, saturated, spread = _exposure(grey)
    if dark + saturated > 1 - SCREEN.min_exposed_share:
        return Reason.DARK if dark > saturated else Reason.SATURATED
    return Reason.FEATURELESS if spread < SCREEN.min_spread else None


@kernel
def _exposure(grey: np.ndarray) -> tuple[float, float, float]:
    """The shares of the pixels that are dark and saturated, and the deviation of all. Every eighth row is enough."""
    count = dark = saturated = total = squares = 0
    for y in range(0, len(grey), 8):
        for x in range(grey.shape[1]):
            level = int(grey[y, x])
            dark, saturated = dark + (level < SCREEN.dark_level), saturated + (level > SCREEN.saturated_level)
            count, total, squares = count + 1, total + level, squares + level * level
    return dark / count, saturated / count, np.sqrt(squares * count - total * total) / count

"""One camera image."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Frame:
    """`image_bgr` is uint8 of shape (height, width, 3); `stamp_ns` is the time of capture.

    `right_bgr` is what a stereo capsule's right camera took at that time, if it delivered anything.
    """

    stamp_ns: int
    image_bgr: np.ndarray
    right_bgr: np.ndarray | None = None

"""Interlaced video, whose odd and even rows show different instants."""

import cv2
import numpy as np


def deinterlaced(image: np.ndarray) -> np.ndarray:
    """Keeps the field of the even rows, which shows one instant, and interpolates the others. No pixel moves."""
    result, field = image.copy(), image[::2]
    result[1 : 2 * len(field) - 1 : 2] = cv2.addWeighted(field[:-1], 0.5, field[1:], 0.5, 0)
    result[-1] = field[-1]
    return result

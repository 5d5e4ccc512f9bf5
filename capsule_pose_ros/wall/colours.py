"""The wall's colour at each landmark, with the moving light taken out."""

from collections.abc import Iterable

import cv2
import numpy as np

from capsule_pose_ros.core.camera import CameraModel
from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.vision.patches import PATCH_TEXELS, Patches, PatchIndex
from capsule_pose_ros.vision.view import Rectifier, working_view

MUCOSA_RGB = np.array([214.0, 138.0, 124.0])
# The light is the brightest channel, blurred over this many pixels of the working view.
LIGHT_BLUR_PX = 31
# Evenly lit wall gets this value in its brightest channel.
LIT_LEVEL = 210.0
# A pixel outside these levels is a shadow, a border or a glint.
USABLE_LEVELS = (25, 250)
# One standard deviation of a patch's texture changes the tint's brightness by this share.
TEXTURE_CONTRAST = 0.09


def landmark_colours(patches: Patches, shots: Iterable[tuple[np.ndarray, CameraModel, Pose]]) -> np.ndarray:
    """uint8 RGB (n, 3). A shot is a BGR image, its camera, and that camera's pose in the map.

    A landmark that no shot shows gets the mean colour of the others.
    """
    sums, counts = np.zeros((len(patches.points_m), 3)), np.zeros(len(patches.points_m))
    lenses: dict[CameraModel, tuple[CameraModel, Rectifier, PatchIndex]] = {}
    for image_bgr, camera, world_T_camera in shots:
        if camera not in lenses:
            view = working_view(camera)
            lenses[camera] = view, Rectifier(camera, view), PatchIndex(patches, view)
        view, rectify, index = lenses[camera]
        rgb, camera_T_world = rectify(image_bgr)[..., ::-1], world_T_camera.inverse()
        level = cv2.max(cv2.max(rgb[..., 0], rgb[..., 1]), rgb[..., 2])
        usable = cv2.erode(cv2.inRange(level, *USABLE_LEVELS), np.ones((5, 5), np.uint8))  # type: ignore[call-overload]
        lit = np.stack([cv2.min(level, usable), usable], axis=-1).astype(np.float32)
        light, cover = cv2.split(cv2.blur(lit, (LIGHT_BLUR_PX, LIGHT_BLUR_PX)))
        rows = index.nearby(camera_T_world, -1.0)
        x, y = view.project(camera_T_world.apply(patches.points_m[rows])).round().astype(int).T
        rows, x, y = (each[usable[y, x] > 0] for each in (rows, x, y))
        sums[rows] += rgb[y, x] * (LIT_LEVEL / 255 * cover[y, x] / light[y, x])[:, None]
        counts[rows] += 1
    usual = sums.sum(axis=0) / counts.sum() if counts.any() else MUCOSA_RGB
    return _as_bytes(np.where(counts[:, None] > 0, sums / counts.clip(min=1)[:, None], usual))


def texture_colours(patches: Patches) -> np.ndarray:
    """For a map without colours: one tint, darker where the middle of a patch is dark."""
    middle = slice(PATCH_TEXELS // 2 - 1, PATCH_TEXELS // 2 + 1)
    shades = patches.templates[:, middle, middle].mean(axis=(1, 2))
    contrast = np.sqrt(np.square(shades).sum() / max(len(shades), 1)) + 1e-9
    return _as_bytes(MUCOSA_RGB * (1 + TEXTURE_CONTRAST * shades / contrast)[:, None])


def _as_bytes(colours: np.ndarray) -> np.ndarray:
    return colours.round().clip(0, 255).astype(np.uint8)

"""The paper's method: a network regresses the pose from the frame alone."""

import cv2
import numpy as np

from capsule_pose_ros.core.camera import CameraModel
from capsule_pose_ros.core.estimate import Fix, Reason, Tolerances
from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.formats.model_parts import PosenetModel
from capsule_pose_ros.posenet.gate import Gate, Readout
from capsule_pose_ros.runtime.network import open_network
from capsule_pose_ros.vision.view import Rectifier, working_view

CHROMA_SIGMA_PX = 1.5
SHADING_CELLS = 16
# Brightness over its surroundings', with 128 for equal, to grey levels. It is steep for faint vessels, and levels off
# at 8% of contrast, so that glints do not drown them.
_CONTRAST = np.log(np.arange(256).clip(1) / 128)
CONTRAST_CURVE = (128 + 127 * _CONTRAST / (np.abs(_CONTRAST) + 0.08)).round().astype(np.uint8)
# The shading keeps this share of the grey levels, at the mean level of a well-exposed frame.
SHADING_SHARE, SHADING_LEVEL = 0.3, 102.0


def network_view(camera: CameraModel, side_px: int) -> CameraModel:
    """The widest centred, square pinhole view whose inscribed disc the camera fills."""
    view = working_view(camera)
    half_slope = min(view.cx, view.cy, view.width - 1 - view.cx, view.height - 1 - view.cy) / view.fx
    focal_px, centre_px = side_px / 2 / half_slope, (side_px - 1) / 2
    return CameraModel(side_px, side_px, focal_px, focal_px, centre_px, centre_px, name=camera.name)


class Preprocessor:
    """From a camera's BGR image to the network's (3, side, side) RGB.

    The wall's texture is far fainter than the fall of the light across it; `enhance` evens the two out.
    """

    def __init__(self, camera: CameraModel, view: CameraModel, enhance: bool) -> None:
        self._rectifier, self._enhance = Rectifier(camera, view), enhance

    def __call__(self, image_bgr: np.ndarray) -> np.ndarray:
        view_bgr = self._rectifier(image_bgr)
        return np.stack(cv2.split(_enhanced(view_bgr) if self._enhance else view_bgr)[::-1])


def _enhanced(view_bgr: np.ndarray) -> np.ndarray:
    """Takes out exposure, and colour noise, of which live frames have more than the JPEGs of a recording."""
    luma, *chroma = cv2.split(cv2.cvtColor(view_bgr, cv2.COLOR_BGR2YCrCb))
    planes = [
        cv2.GaussianBlur(luma, (3, 3), 0),
        *(cv2.GaussianBlur(plane, (0, 0), CHROMA_SIGMA_PX) for plane in chroma),
    ]
    view_bgr = cv2.cvtColor(cv2.merge(planes), cv2.COLOR_YCrCb2BGR)
    cells = cv2.resize(view_bgr, (SHADING_CELLS, SHADING_CELLS), interpolation=cv2.INTER_AREA).clip(1)
    shading = cv2.resize(cells, view_bgr.shape[:2])
    contrast = cv2.LUT(cv2.divide(view_bgr, shading, scale=128), CONTRAST_CURVE)
    return cv2.addWeighted(contrast, 1 - SHADING_SHARE, shading, SHADING_SHARE * SHADING_LEVEL / cells.mean(), 0)


class Regressor:
    def __init__(self, network_onnx: bytes, threads: int = 1) -> None:
        self._session = open_network(network_onnx, threads)

    def __call__(self, image_chw: np.ndarray) -> Readout:
        return Readout(*self._session.run(None, {"image": image_chw[None].astype(np.float32)}))


class PosenetSolver:
    """A pose comes from its frame alone, with the one covariance that the calibration frames showed."""

    def __init__(self, model: PosenetModel, camera: CameraModel) -> None:
        settings, arrays = model.settings, model.arrays
        view = network_view(model.card.camera, settings.input_px)
        self.preprocess = Preprocessor(camera, view, settings.enhance)
        self.regress = Regressor(model.network_onnx)
        self.gate = Gate.from_arrays(vars(arrays))
        self._covariance = arrays.covariance
        self.reset()

    def anticipate(self, guess: Pose) -> None:
        """The network takes no guess."""

    def reset(self) -> None:
        self._admitted: Readout | None = None

    def tolerate(self, tolerances: Tolerances) -> None:
        """Its gate does not depend on them."""

    def solve(self, image_bgr: np.ndarray, guess: Pose | None, period_s: float) -> Fix | Reason:
        readout = self.regress(self.preprocess(image_bgr))
        if not self.gate.admits(readout, self._admitted):
            return Reason.UNFAMILIAR
        self._admitted = readout
        return Fix(readout.world_T_camera, self._covariance)

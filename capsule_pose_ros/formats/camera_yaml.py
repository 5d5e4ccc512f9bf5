"""Camera calibrations: reads those of the usual tools, and writes ROS's YAML."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import yaml
from numpy.typing import ArrayLike

from capsule_pose_ros.core.camera import DISTORTION_LENGTHS, CameraModel, check_lens
from capsule_pose_ros.core.errors import InputError
from capsule_pose_ros.formats.camera_fields import FORMATS, CameraFields, read_fields
from capsule_pose_ros.formats.image import check_size

REMEDY = "Correct it, or run `capsule-pose calibrate camera`."
_MATRIX = ("cameramatrix", "k", "intrinsicmatrix", "intrinsics", "mtx")
_DISTORTION = (
    *("distortioncoefficients", "distortioncoeffs", "distcoeffs", "distcoeff", "distcoefs"),
    *("d", "distortion", "dist", "coeffs"),
)
_SIZE = ("cameraresolution", "imagesize", "resolution", "imageresolution", "imgsize")
_MODEL_ALIASES = {
    **dict.fromkeys(("radtan", "radial_tangential", "brown_conrady", "none"), "plumb_bob"),
    **dict.fromkeys(("fisheye", "equi", "opencv_fisheye", "kannala_brandt", "kannalabrandt8"), "equidistant"),
}
# A calibration without a size is taken for the frames' only if its centre is this near theirs, as a share of a side.
MAX_OFF_CENTRE = 0.2
# A readout fits into a frame's period. One that was given in milliseconds is longer than this.
MAX_READOUT_S = 0.5


def read_camera(
    path: Path, frame_size: Callable[[], tuple[int, int]] | None = None, rectified: bool = False
) -> CameraModel:
    """`frame_size` gives the width and height of the frames. It is called only for a file that states no size.

    For `rectified` frames the camera is the file's projection matrix, if it has one, without distortion.
    """
    fields = read_fields(path)
    matrix = _matrix(fields)
    model, distortion = _lens(fields)
    if rectified and len(projection := _row(fields, ("projectionmatrix", "p", "projection"))) == 12 and projection[0]:
        matrix, model, distortion = projection.reshape(3, 4)[:, :3].ravel(), "plumb_bob", np.zeros(0)
    size = _whole_numbers(fields, ("imagewidth", "width"), ("imageheight", "height")) or _whole_numbers(fields, _SIZE)
    if not size and frame_size:
        size = frame_size()
        if len(matrix) == 9 and (np.abs(matrix[[2, 5]] / size - 0.5) > MAX_OFF_CENTRE).any():
            raise InputError(
                f"{path} states no image size, and its centre ({matrix[2]:g}, {matrix[5]:g}) is far from that of the "
                f"{size[0]}x{size[1]} frames. Add `image_width` and `image_height`, as they were when it was made."
            )
    if len(size) != 2:
        raise InputError(f"{path} states no image size. Add `image_width` and `image_height`.")
    name = fields.get("cameraname")
    roi = _whole_numbers(fields.group("roi"), ("xoffset",), ("yoffset",), ("width",), ("height",))
    binning = _whole_numbers(fields, ("binningx",), ("binningy",))
    readout_s = float(_row(fields, ("readouts",)).sum())
    if not abs(readout_s) <= MAX_READOUT_S:
        raise InputError(
            f"{path} has a readout_s of {readout_s:g}. Give the shutter's time from top to bottom in seconds."
        )
    camera = checked_camera(
        path,
        *(size[0], size[1], matrix, model, distortion),
        str(name) if isinstance(name, str | int | float) and name else "camera",
        roi if len(roi) == 4 else (0, 0, 0, 0),
        binning if len(binning) == 2 else (0, 0),
    )
    return replace(camera, readout_s=readout_s)


def checked_camera(
    source: object,
    width: int,
    height: int,
    matrix: ArrayLike,
    model: str,
    distortion: ArrayLike,
    name: str = "camera",
    roi_xywh: tuple[int, ...] = (0, 0, 0, 0),
    binning_xy: tuple[int, ...] = (0, 0),
) -> CameraModel:
    """A camera from the values that a file or a CameraInfo message holds. `source` names it in errors.

    The camera is that of the images as delivered: cropped to `roi_xywh` and binned, where those are not zero.
    """
    k, d = np.asarray(matrix, float).ravel(), np.asarray(distortion, float).ravel()
    check_size(width, height, f"The image size in {source}")
    if len(k) != 9 or not np.isfinite([*k, *d]).all() or min(k[0], k[4]) <= 0 or list(k[[3, 6, 7, 8]]) != [0, 0, 0, 1]:
        raise InputError(f"{source} needs finite values and the camera matrix [fx skew cx, 0 fy cy, 0 0 1]. {REMEDY}")
    used = len(np.trim_zeros(d, "b"))
    model = _plain(model) or ("plumb_bob" if used <= DISTORTION_LENGTHS["plumb_bob"] else "rational_polynomial")
    if model not in DISTORTION_LENGTHS:
        raise InputError(f"{source} has the lens model `{model}`, not one of {', '.join(DISTORTION_LENGTHS)}. {REMEDY}")
    length = DISTORTION_LENGTHS[model]
    if used > length or (used and len(d) < 4):
        raise InputError(f"{source} has {len(d)} distortion coefficients, and {model} takes {length}. {REMEDY}")
    fx, skew, cx, _, fy, cy = k[:6].tolist()
    camera = CameraModel(width, height, fx, fy, cx, cy, model, (*d.tolist(), *[0.0] * length)[:length], name, skew)
    if all(roi_xywh[2:]):
        left, top, width, height = roi_xywh
        camera = replace(camera, width=width, height=height, cx=cx - left, cy=cy - top)
    width, height = width // max(binning_xy[0], 1), height // max(binning_xy[1], 1)
    check_size(width, height, f"The cropped and binned image of {source}")
    if max(binning_xy) > 1:
        camera = camera.resized(width, height)
    check_lens(source, camera)
    return camera


def format_camera(camera: CameraModel, rotation: np.ndarray | None = None, projection: np.ndarray | None = None) -> str:
    """`rotation` and `projection` are R and P of a stereo camera. ROS's parser passes over the key `readout_s`."""

    def matrix(values: np.ndarray) -> dict[str, object]:
        return {"rows": values.shape[0], "cols": values.shape[1], "data": values.ravel().tolist()}

    fields = {
        "image_width": int(camera.width),
        "image_height": int(camera.height),
        "camera_name": camera.name,
        "camera_matrix": matrix(camera.matrix),
        "distortion_model": camera.distortion_model,
        "distortion_coefficients": matrix(np.array([camera.distortion])),
        "rectification_matrix": matrix(np.eye(3) if rotation is None else rotation),
        "projection_matrix": matrix(camera.matrix @ np.eye(3, 4) if projection is None else projection),
    }
    if camera.readout_s:
        fields["readout_s"] = float(camera.readout_s)
    return yaml.safe_dump(fields, sort_keys=False, default_flow_style=None)


def _matrix(fields: CameraFields) -> np.ndarray:
    """Row by row. Kalibr's `intrinsics` are fx, fy, cx and cy."""
    values = fields.numbers(*_MATRIX)
    if fields.get("xi") is not None or _plain(fields.get("cameramodel")) in ("omni", "ds", "eucm"):
        raise InputError(f"{fields.path} describes an omnidirectional lens, not a pinhole or a fisheye. {REMEDY}")
    if values is None:
        names = ("fx",), ("fy",), ("cx", "ppx"), ("cy", "ppy")
        if len(values := _row(fields, *names)) != 4:
            raise InputError(f"{fields.path} has no camera_matrix, nor fx, fy, cx and cy. {FORMATS}")
    if len(values) != 4:
        return values
    fx, fy, cx, cy = values
    return np.array([fx, _row(fields, ("skew",)).sum(), cx, 0, fy, cy, 0, 0, 1])


def _lens(fields: CameraFields) -> tuple[str, np.ndarray]:
    """The model, or nothing where the number of coefficients tells it, and the coefficients in ROS's order."""
    model = _plain(fields.get("distortionmodel"))
    if not model and (fisheye := fields.get("fisheyemodel", "fisheye")) is not None:
        model = "equidistant" if _plain(fisheye) in ("1", "1.0", "true") else ""
    else:
        fisheye = None
    # These names may just as well hold a product's name, so only a lens that is known counts.
    hints = (_plain(fields.get(name)) for name in ("cameramodel", "modeltype", "model", "type", "distortiontype"))
    model = model or next((hint for hint in hints if hint in DISTORTION_LENGTHS), "")
    distortion = fields.numbers(*_DISTORTION)
    named = {name: _row(fields, (name,)) for name in ("k1", "k2", "p1", "p2", "k3", "k4", "k5", "k6")}
    given = [name for name, value in named.items() if len(value)]
    if distortion is None and not given and fields.get("distortionmodel") != "none":
        raise InputError(f"{fields.path} has no distortion_coefficients. Add them, as zeros for a lens that has none.")
    four = given == ["k1", "k2", "k3", "k4"] if distortion is None else len(distortion) == 4
    if four and not model and fisheye is None:
        raise InputError(
            f"{fields.path} has four distortion coefficients, which may describe a pinhole or a fisheye lens. "
            "Add `distortion_model: plumb_bob` or `distortion_model: equidistant`."
        )
    if distortion is None:
        order = sorted(named) if model == "equidistant" else named
        distortion = np.array([named[name].sum() for name in order])
    return model, distortion


def _row(fields: CameraFields, *entries: tuple[str, ...]) -> np.ndarray:
    """The numbers of those entries that are there. Each is given by its possible names."""
    found = (fields.numbers(*names) for names in entries)
    return np.concatenate([np.zeros(0), *(values for values in found if values is not None)])


def _whole_numbers(fields: CameraFields, *entries: tuple[str, ...]) -> tuple[int, ...]:
    values = _row(fields, *entries)
    if not np.isfinite(values).all() or (values % 1).any():
        raise InputError(f"{fields.path}: sizes in pixels must be whole numbers. {REMEDY}")
    return tuple(map(int, values))


def _plain(model: object) -> str:
    """ROS's name for a lens model."""
    name = str(model).strip().lower().replace("-", "_") if isinstance(model, str | int | float) else ""
    return _MODEL_ALIASES.get(name, name)

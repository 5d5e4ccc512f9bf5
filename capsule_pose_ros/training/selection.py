"""Which frames a map is built from, and which are held back to judge it."""

import numpy as np

from capsule_pose_ros.core.camera import CameraModel
from capsule_pose_ros.core.sampling import farthest_rows
from capsule_pose_ros.formats.progress import in_parallel
from capsule_pose_ros.localization.texture import extract_detail
from capsule_pose_ros.localization.view import Rectifier
from capsule_pose_ros.mapping.footage import Footage
from capsule_pose_ros.training.frames import PosedFrames

# A frame adds something once the camera has turned this far, or moved by this share of the path's extent.
STEP_RAD = np.radians(1.5)
STEP_SHARE = 0.003
# Frames this many steps apart can still be followed easily.
MAX_STRIDE = 2.5
# Past this many usual frame periods, frames are missing and a new stretch begins.
BREAK_PERIODS = 4.5
CLIP_FRAMES = 40
HELD_BACK_SHARE = 0.1
MIN_HELD_STRETCHES = 4


def choose_frames(frames: PosedFrames, limit: int) -> tuple[PosedFrames, np.ndarray]:
    """At most `limit` frames, and the stretch of each. Of a long recording, takes the clips that differ the most."""
    truth, periods_ns = frames.truth, np.diff(frames.truth.stamps_ns)
    breaks = periods_ns > BREAK_PERIODS * _usual(periods_ns, frames.run_numbers[1:])
    breaks |= np.diff(frames.run_numbers) != 0
    extent_m = np.linalg.norm(np.ptp(np.percentile(truth.positions_m, (1, 99), axis=0), axis=0)) + 1e-9
    turns = (truth.rotations[:-1].inv() * truth.rotations[1:]).magnitude() / STEP_RAD
    steps = np.maximum(turns, np.linalg.norm(np.diff(truth.positions_m, axis=0), axis=1) / (STEP_SHARE * extent_m))
    for stride in np.linspace(1, MAX_STRIDE, 7):
        strides_done = np.append(0, np.cumsum(np.minimum(steps / stride, 1) + 1e-9)).astype(int)
        rows = np.unique(strides_done, return_index=True)[1]
        if len(rows) <= limit:
            break
    stretches = np.append(0, np.cumsum(breaks))[rows]
    if len(rows) > limit:
        middles = truth.select(rows[CLIP_FRAMES // 2 :: CLIP_FRAMES])
        views = np.hstack([3 * middles.positions_m / extent_m, middles.rotations.as_matrix()[:, :, 2]])
        kept = np.isin(np.arange(len(rows)) // CLIP_FRAMES, farthest_rows(views, limit // CLIP_FRAMES))
        rows, stretches = rows[kept], (stretches + np.cumsum(~kept))[kept]
    return frames.select(rows), stretches


def held_back(count: int) -> np.ndarray:
    """A mask of evenly spaced stretches."""
    period = min(round(CLIP_FRAMES / HELD_BACK_SHARE), count // MIN_HELD_STRETCHES)
    return (np.arange(count) + period // 2) % period < max(HELD_BACK_SHARE * period, 1)


def load_footage(frames: PosedFrames, stretches: np.ndarray, view: CameraModel) -> Footage:
    rectifiers = [Rectifier(run.camera, view) for run in frames.runs]

    def load(row: int) -> np.ndarray:
        return extract_detail(rectifiers[frames.run_numbers[row]](frames.frame(row).image_bgr))

    return Footage(view, np.array(in_parallel(load, len(frames), "Reading frames")), frames.labels(), stretches)


def _usual(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """The median of each value's group."""
    numbers, places = np.unique(groups, return_inverse=True)
    return np.array([np.median(values[groups == number]) for number in numbers])[places]

"""Before training: do the poses explain how the images move? If not, which common mistake would?"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from capsule_pose_ros.core.errors import InputError
from capsule_pose_ros.core.trajectory import Trajectory
from capsule_pose_ros.formats.run import Run
from capsule_pose_ros.localization.texture import extract_detail
from capsule_pose_ros.localization.view import Rectifier, pixel_rays, working_view
from capsule_pose_ros.mapping.footage import in_parallel
from capsule_pose_ros.mapping.tracks import find_corners, follow, trackable
from capsule_pose_ros.training.frames import PosedFrames, trusted_truth

SAMPLES = 80
MIN_SAMPLES = 8
CORNERS = 60
# Of the corners followed, each sample keeps this many.
RAYS = 12
# A sample follows corners until they have moved this far, or for this many frames.
TRAVEL_PX = 15.0
MAX_SAMPLE_FRAMES = 25
MAX_DELAY_S = 1.0
# Another reading of the poses counts when it leaves no more than this share of the misfit.
MISTAKE_SHARE = 0.5
SHORT_DELAY_SHARE = 0.92
SHORT_DELAY_S = 0.05
# A smaller misfit is the noise of tracking.
MIN_MISTAKE_RAD = np.radians(0.2)
# Poses that leave this share of the images' motion unexplained, and more than this angle, belong to something else.
MAX_UNEXPLAINED_SHARE = 0.3
MAX_UNEXPLAINED_RAD = np.radians(1.0)
# A view counts as revisited by one this many frames away or more, and this close in radians and shares of the depth.
REVISIT_FRAMES = 60
REVISIT_DISTANCE = 0.8


@dataclass(frozen=True, eq=False)
class ImageMotion:
    """Pairs of frames: their stamps (n, 2), and unit rays (n, 2, RAYS, 3) to the same corners in both."""

    stamps_ns: np.ndarray
    rays: np.ndarray

    def misfits_rad(self, truth: Trajectory, delay_ns: int = 0) -> np.ndarray:
        """How far each pair's corners land from where the poses allow, at any positive depth; NaN without poses."""
        poses, covered = truth.interpolate(self.stamps_ns.ravel() - delay_ns)
        whole, misfits_rad = covered.reshape(-1, 2).all(axis=1), np.full(len(self.rays), np.nan)
        if not whole.any():
            return misfits_rad
        poses = poses.select(np.repeat(whole, 2)[covered])
        rays = self.rays[whole] @ poses.rotations.as_matrix().reshape(-1, 2, 3, 3).swapaxes(2, 3)
        before, shift = rays[:, 0], rays[:, 1] - rays[:, 0]
        back_m = (poses.positions_m[::2] - poses.positions_m[1::2])[:, None]
        drift = back_m - (back_m * before).sum(axis=2, keepdims=True) * before
        drift /= np.linalg.norm(drift, axis=2, keepdims=True) + 1e-15
        shift -= (shift * drift).sum(axis=2, keepdims=True).clip(min=0) * drift
        shift -= (shift * before).sum(axis=2, keepdims=True) * before
        misfits_rad[whole] = np.median(np.linalg.norm(shift, axis=2), axis=1) + 1e-4
        return misfits_rad


def check_run(run: Run) -> int:
    """Refuses poses that do not fit the images, naming the mistake. Returns how late the frames' stamps are, in ns."""
    truth, motion = trusted_truth(run), _image_motion(run)
    if len(motion.rays) < MIN_SAMPLES or np.isfinite(given := motion.misfits_rad(truth)).sum() < MIN_SAMPLES:
        return 0

    def left_share(reading: Trajectory, delay_ns: int = 0) -> float:
        """Of the misfit, on the samples that both readings cover."""
        ratios = motion.misfits_rad(reading, delay_ns) / given
        ratios = ratios[np.isfinite(ratios)]
        return float(np.exp(np.log(ratios).mean())) if len(ratios) > np.isfinite(given).sum() / 2 else np.inf

    delay_ns = 0
    for reach_s, step_s in ((MAX_DELAY_S, 0.02), (0.02, 0.001)):
        delays_ns = delay_ns + (np.arange(-reach_s, reach_s + step_s / 2, step_s) * 1e9).round().astype(int)
        delay_ns = int(min(delays_ns, key=lambda delay: left_share(truth, delay)))
    delayed = left_share(truth, delay_ns)
    left_rad, travel_rad = (
        delayed * np.nanmedian(given),
        np.median(np.linalg.norm(np.diff(motion.rays, axis=1), axis=3)),
    )
    mistaken, mistake = min((left_share(reading), text) for reading, text in _misreadings(truth))
    path = run.folder / "groundtruth.txt"
    if mistaken < MISTAKE_SHARE * delayed and left_rad > MIN_MISTAKE_RAD:
        raise InputError(f"{path}: {mistake}")
    if left_rad > max(MAX_UNEXPLAINED_SHARE * travel_rad, MAX_UNEXPLAINED_RAD):
        raise InputError(
            f"{path}: the poses do not explain how the images move. They may be a marker's, not the camera's, or have "
            f"a time offset of over {MAX_DELAY_S:.0f} s. Run `capsule-pose calibrate rig`, and import with its result."
        )
    # In steady motion any delay fits about as well, and a long one would do much harm.
    return delay_ns if delayed < (SHORT_DELAY_SHARE if abs(delay_ns) < SHORT_DELAY_S * 1e9 else MISTAKE_SHARE) else 0


def revisited_share(frames: PosedFrames, depth_m: float) -> float:
    """The share of the views that the recording shows a second time."""
    views = np.hstack([frames.truth.positions_m / depth_m, frames.truth.rotations.as_matrix()[:, :, 2]])
    neighbours = KDTree(views).query_ball_point(views[::10], REVISIT_DISTANCE)
    return float(
        np.mean([np.abs(np.array(rows) - 10 * i).max() >= REVISIT_FRAMES for i, rows in enumerate(neighbours)])
    )


def _misreadings(truth: Trajectory) -> Iterator[tuple[Trajectory, str]]:
    """The poses as they would be after mending each common mistake."""
    stamps_ns, positions_m, quats, inverse = truth.stamps_ns, truth.positions_m, truth.quats_xyzw, truth.rotations.inv()
    yield (
        Trajectory(stamps_ns, -inverse.apply(positions_m), inverse.as_quat()),
        "the poses are inverted: they give the world in the camera's frame. Write the camera's pose in the world.",
    )
    yield (
        Trajectory(stamps_ns, positions_m, inverse.as_quat()),
        "the rotations are inverted. Negate each qx, qy and qz.",
    )
    yield (
        Trajectory(stamps_ns, positions_m, np.roll(quats, -1, axis=1)),
        "wrong axes: the quaternions are in the order qw qx qy qz. Write qx qy qz qw.",
    )
    for turn in Rotation.create_group("O"):
        matrix = turn.as_matrix().round()
        if np.trace(matrix) < 3:
            yield (
                Trajectory(stamps_ns, positions_m, (truth.rotations * turn).as_quat()),
                f"wrong axes: the image's right, down and forward lie along the poses' {_axes(matrix)}, not x, y, z. "
                "Write the optical frame's pose; `capsule-pose calibrate rig` finds it for a marker.",
            )
        for signed in (matrix, -matrix):
            if np.trace(signed) < 3:
                yield (
                    Trajectory(stamps_ns, positions_m @ signed, quats),
                    f"wrong axes: the positions fit the rotations only when read as {_axes(signed)}. "
                    "Change the world's axes by one rotation of both, not by swapping columns.",
                )


def _axes(matrix: np.ndarray) -> str:
    return ", ".join("-" * int(column.min() < 0) + "xyz"[np.abs(column).argmax()] for column in matrix.T)


def _image_motion(run: Run) -> ImageMotion:
    """Uses no pose, since the poses are in question."""
    view = working_view(run.camera)
    rectify, starts = Rectifier(run.camera, view), np.unique(np.linspace(0, max(len(run) - 2, 0), SAMPLES).astype(int))

    def load(number: int) -> tuple[np.ndarray, np.ndarray]:
        return trackable(extract_detail(rectify(run.frame(number).image_bgr)))

    def sample(number: int) -> tuple[np.ndarray, np.ndarray] | None:
        first = last = int(starts[number])
        before, mask = load(first)
        start = pixels = find_corners(before, mask, CORNERS)
        while last < min(first + MAX_SAMPLE_FRAMES, len(run) - 1) and len(start) >= RAYS:
            last += 1
            after, _ = load(last)
            pixels, found = follow(before, after, np.eye(3), pixels)
            before, start, pixels = after, start[found], pixels[found]
            if len(start) and np.median(np.linalg.norm(pixels - start, axis=1)) > TRAVEL_PX:
                break
        if len(start) < RAYS or np.median(np.linalg.norm(pixels - start, axis=1)) < TRAVEL_PX / 5:
            return None
        rays = pixel_rays(view, np.stack([start[:RAYS], pixels[:RAYS]]))
        return run.stamps_ns[[first, last]], rays / np.linalg.norm(rays, axis=2, keepdims=True)

    samples = [found for found in in_parallel(sample, len(starts)) if found]
    return ImageMotion(np.array([stamps for stamps, _ in samples]), np.array([rays for _, rays in samples]))

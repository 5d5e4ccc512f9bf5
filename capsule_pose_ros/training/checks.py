"""Do the given poses explain how the images move? If not, which common mistake or which delay would?"""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.spatial.transform import Rotation

from capsule_pose_ros.calibration.image_motion import ImageMotion, Span
from capsule_pose_ros.core.delay import fit_delay
from capsule_pose_ros.core.errors import InputError
from capsule_pose_ros.core.metrics import error_vectors, lengths
from capsule_pose_ros.core.trajectory import Trajectory
from capsule_pose_ros.formats.run import Run
from capsule_pose_ros.learning.frames import MIN_FRAMES, PosedFrames, read_posed_frames, trusted_truth
from capsule_pose_ros.map.poses import Poses
from capsule_pose_ros.mapping.label_fit import robust_sigmas
from capsule_pose_ros.mapping.mapper import MappingError
from capsule_pose_ros.mapping.settings import BUNDLE
from capsule_pose_ros.runtime.progress import in_parallel, say
from capsule_pose_ros.training.settings import CHECKS, RECOVERY
from capsule_pose_ros.vision.pyramid import build_pyramid
from capsule_pose_ros.vision.view import Rectifier, working_view


def has_full_poses(run: Run) -> bool:
    """Whether its given poses are full, and cover most of its frames."""
    if not run.has_truth:
        return False
    poses, axes = run.priors()
    covered = poses.interpolate(run.stamps_ns, RECOVERY.max_pose_step_ns)[1]
    return axes == 6 and covered.mean() >= RECOVERY.min_posed_share


def check_depth(depth_m: float) -> None:
    if depth_m > CHECKS.max_depth_m:
        raise MappingError(f"the poses put the wall {depth_m:.0f} m away. Write groundtruth.txt in metres.")


def checked_frames(runs: Sequence[Run]) -> PosedFrames:
    """The runs' posed frames, once each run has passed `check_run` and its delay is corrected."""
    return read_posed_frames(runs, [check_run(run) for run in runs])


def check_run(run: Run) -> int:
    """Refuses poses that do not fit the images, naming the mistake. Returns how late the frames' stamps are, in ns."""
    truth, motion = trusted_truth(run), _image_motion(run)
    if (
        len(motion.rays) < CHECKS.min_samples
        or np.isfinite(given := motion.misfits_rad(truth)).sum() < CHECKS.min_samples
    ):
        return 0

    delay_ns = motion.best_delay_ns(truth, round(CHECKS.max_delay_s * 1e9))
    delayed = motion.left_share(given, truth, delay_ns)
    left_rad = delayed * np.nanmedian(given)

    mistaken, mistake = min((motion.left_share(given, reading), text) for reading, text in _misreadings(truth))
    path = run.folder / "groundtruth.txt"
    if mistaken < CHECKS.mistake_share * delayed and left_rad > CHECKS.min_mistake_rad:
        raise InputError(f"{path}: {mistake}")
    if not motion.is_explained(truth, delay_ns):
        raise InputError(
            f"{path}: the poses do not explain how the images move. They may be a marker's, not the camera's, or have "
            f"a time offset of over {CHECKS.max_delay_s:.0f} s. Run `capsule-pose calibrate rig`, and import with its "
            "result."
        )
    # `retimed` finds a delay that is too short to be sure of here.
    return delay_ns if abs(delay_ns) > CHECKS.min_delay_ns and motion.is_delayed(given, truth, delay_ns) else 0


def retimed(frames: PosedFrames, rows: np.ndarray, poses: Poses) -> PosedFrames:
    """Corrects a short delay, which only a map is exact enough to show. It puts the frames of `rows` at `poses`."""
    if len(rows) < MIN_FRAMES:
        return frames
    mapped, delays_ns, half_ns = frames.select(rows), np.array(frames.delays_ns), CHECKS.half_span_ns
    misses = error_vectors(Trajectory(mapped.truth.stamps_ns, poses.positions_m, poses.quats_xyzw), mapped.truth)
    after, before = (mapped.delayed(delays_ns + shift_ns).truth for shift_ns in (-half_ns, half_ns))
    velocities = error_vectors(after, before) / (2e-9 * half_ns)
    for number in np.flatnonzero(np.bincount(mapped.run_numbers) >= MIN_FRAMES):
        own = mapped.run_numbers == number
        sigmas = robust_sigmas(misses[own])
        own &= (lengths(misses) < 2 * BUNDLE.prior_outlier_sigmas * sigmas).all(axis=1)
        delay_s, share = fit_delay(velocities[own] / sigmas.repeat(3), misses[own] / sigmas.repeat(3))
        delays_ns[number] += round(delay_s * 1e9) if share > CHECKS.min_explained_share else 0
    return frames.delayed(delays_ns)


def report_delays(frames: PosedFrames) -> None:
    for run, delay_ns in zip(frames.runs, frames.delays_ns, strict=True):
        if abs(delay_ns) >= CHECKS.reported_delay_ns:
            say(
                f"{run.folder}: time offset: the frames' stamps are {delay_ns / 1e6:+.0f} ms off the poses'. Training "
                "corrects that; run `capsule-pose calibrate rig` so that live stamps are right too."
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
    rectify, starts = (
        Rectifier(run.camera, view),
        np.unique(np.linspace(0, max(len(run) - 2, 0), CHECKS.samples).astype(int)),
    )

    def pyramid(number: int) -> np.ndarray:
        return build_pyramid(run.frame(number).image_bgr, rectify)

    def sample(number: int) -> tuple[np.ndarray, np.ndarray] | None:
        first = last = int(starts[number])
        span = Span(pyramid(first), CHECKS.corners)
        while last < len(run) - 1 and len(span) >= CHECKS.rays and not span.is_complete:
            last += 1
            span.extend(pyramid(last))
        rays = span.rays(view, CHECKS.rays)
        return None if rays is None else (run.stamps_ns[[first, last]], rays)

    samples = [found for found in in_parallel(sample, len(starts), f"Checking {run.folder.name}") if found]
    return ImageMotion(np.array([stamps for stamps, _ in samples]), np.array([rays for _, rays in samples]))

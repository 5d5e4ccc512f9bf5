"""What the runs' groundtruth.txt say of a recovered map: its frame and its scale, or nothing."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import minimize_scalar

from capsule_pose_ros.core.errors import InputError
from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.core.trajectory import Trajectory
from capsule_pose_ros.formats.run import Run
from capsule_pose_ros.formats.world_frame import METRIC_WORLD_FRAME_ID, UNSCALED_WORLD_FRAME_ID
from capsule_pose_ros.learning.frames import PosedFrames, at_origin, common_world_frame, no_overlap
from capsule_pose_ros.map.poses import Poses
from capsule_pose_ros.map.priors import PosePriors
from capsule_pose_ros.map.reconstruction import Reconstruction
from capsule_pose_ros.mapping.anchoring import Similarity, as_independent, fit_to_priors, frame_sigmas, onto_keyframes
from capsule_pose_ros.mapping.bundle import adjust
from capsule_pose_ros.runtime.progress import say
from capsule_pose_ros.training.checks import check_depth
from capsule_pose_ros.training.settings import CHECKS, RECOVERY

UNSCALED = "Or remove it, for a model of unknown scale."


@dataclass(frozen=True, eq=False)
class Anchor:
    """The poses that were given for one run. Only the first `axes` of a prior's six are known."""

    run_number: int
    poses: Trajectory
    axes: int


def read_anchors(runs: Sequence[Run]) -> list[Anchor]:
    anchors = [Anchor(number, *run.priors()) for number, run in enumerate(runs) if run.has_truth]
    common_world_frame([runs[each.run_number] for each in anchors])
    for each in anchors:
        run = runs[each.run_number]
        if not at_origin(run.stamps_ns).interpolate(each.poses.stamps_ns)[1].any():
            raise no_overlap(run)
    return anchors


def anchored(
    reconstruction: Reconstruction, frames: PosedFrames, chosen: np.ndarray, anchors: list[Anchor]
) -> tuple[Reconstruction, str, np.ndarray]:
    """The map in its world frame, that frame's id, and how far the anchors leave the poses in doubt (2,).

    The keyframes are the rows `chosen` of `frames`.
    """
    if not anchors and len(reconstruction.cameras) > 1:
        say(f"No run has poses, so the two cameras give the scale: the frame is `{METRIC_WORLD_FRAME_ID}`.")
        return reconstruction, METRIC_WORLD_FRAME_ID, np.zeros(2)
    if not anchors:
        say(f"No run has poses, so the scale is unknown: the frame is `{UNSCALED_WORLD_FRAME_ID}`.")
        unit = Similarity(Pose.identity(), RECOVERY.unscaled_depth / reconstruction.depth_m)
        return unit.reconstruction(reconstruction), UNSCALED_WORLD_FRAME_ID, np.zeros(2)
    path = frames.runs[anchors[0].run_number].folder / "groundtruth.txt"
    anchors = [_retimed(frames, each) for each in anchors if len(_sampled(frames, each)[0])]
    samples = [_sampled(frames, each) for each in anchors]
    if (total := sum(len(priors) for priors, _, _ in samples)) < RECOVERY.min_priors:
        raise InputError(
            f"{path}: only {total} given poses fall on the mapped frames. Give {RECOVERY.min_priors} or more, from "
            f"places far apart. {UNSCALED}"
        )
    poses = Poses.from_matrices(np.concatenate([own.matrices for _, own, _ in samples]))
    firsts = np.cumsum([0, *(len(priors) for priors, _, _ in samples)])
    sources = [replace(each[0], keyframes=each[0].keyframes + at) for each, at in zip(samples, firsts, strict=False)]
    fit, sources = fit_to_priors(poses, sources)
    moved, poses = fit.reconstruction(reconstruction), fit.poses(poses)
    for anchor, priors in zip(anchors, sources, strict=True):
        _report(frames.runs[anchor.run_number], priors)

    sources = [as_independent(each, poses, total) for each in sources]
    doubts = frame_sigmas(poses.joined(moved.keyframes.poses), sources)[total:]
    sigmas = np.sqrt(np.square(doubts).mean(axis=0))
    if not (sigmas / (moved.depth_m, 1.0) < RECOVERY.max_frame_sigma).all():
        raise InputError(
            f"{path}: the given poses do not fix the map's frame and scale: they are too few, lie along one line, or "
            f"do not follow the camera. Check their axes and clock, and give more, from places far apart. {UNSCALED}"
        )
    check_depth(moved.depth_m)
    nearest, keyframe_poses = frames.nearest(chosen), moved.keyframes.poses
    carried = tuple(
        onto_keyframes(each, poses, nearest[rows], keyframe_poses)
        for each, (_, _, rows) in zip(sources, samples, strict=True)
    )
    result = adjust(replace(moved, priors=carried), (0.25, 0.0), converge=True)
    return result.reconstruction, frames.runs[anchors[0].run_number].world_frame_id, sigmas


def _sampled(frames: PosedFrames, anchor: Anchor, delay_ns: int = 0) -> tuple[PosePriors, Poses, np.ndarray]:
    """Its poses that fall on the frames, the recovered poses at their times, and the row of a frame at each."""
    rows = np.flatnonzero(frames.run_numbers == anchor.run_number)
    path = frames.truth.select(rows)
    own, covered = path.interpolate(anchor.poses.stamps_ns + delay_ns)
    if not covered.any():
        return PosePriors.isotropic(rows[:0], Poses.of([]), (1.0, 1.0)), Poses.of([]), rows[:0]
    given = Poses.from_trajectory(anchor.poses.select(covered))
    # Before their noise is known, positions and axes count alike.
    sigmas = np.sqrt(given.positions_m.var(axis=0).sum()) + 1e-9, 1.0
    priors = PosePriors.isotropic(np.arange(len(given)), given, sigmas, np.arange(6) < anchor.axes)
    return (
        priors,
        Poses.from_trajectory(own),
        rows[np.searchsorted(path.stamps_ns, own.stamps_ns).clip(max=len(rows) - 1)],
    )


def _retimed(frames: PosedFrames, anchor: Anchor) -> Anchor:
    """On the frames' clock, if another delay fits clearly better than none."""
    count = len(_sampled(frames, anchor)[0])
    if count < RECOVERY.min_timed_priors:
        return anchor
    some = replace(anchor, poses=anchor.poses.select(slice(None, None, count // RECOVERY.max_timed_priors + 1)))

    def misfit(delay_s: float) -> float:
        priors, own, _ = _sampled(frames, some, round(delay_s * 1e9))
        if len(priors) < RECOVERY.min_priors:
            return 1e9
        fit, (priors,) = fit_to_priors(own, [priors])
        chi2 = priors.chi2(priors.misses(fit.poses(own))).clip(max=RECOVERY.max_timed_chi2)
        variances = chi2.mean(axis=0) * np.square(priors.sigmas)
        return float(np.log(variances[variances > 0]).sum())

    best = minimize_scalar(misfit, bounds=(-CHECKS.max_delay_s, CHECKS.max_delay_s), options={"xatol": 1e-4})
    if misfit(0.0) - best.fun < RECOVERY.min_delay_gain + RECOVERY.chance_delay_gain / min(count, len(some.poses)):
        return anchor
    if abs(delay_ns := round(best.x * 1e9)) >= CHECKS.reported_delay_ns:
        run = frames.runs[anchor.run_number]
        say(
            f"{run.folder}: time offset: the frames' stamps are {delay_ns / 1e6:+.0f} ms off the poses'. "
            "Training corrects that."
        )
    return replace(anchor, poses=replace(anchor.poses, stamps_ns=anchor.poses.stamps_ns + delay_ns))


def _report(run: Run, priors: PosePriors) -> None:
    sigma_m, sigma_rad = priors.sigmas
    turns = f" and {np.degrees(sigma_rad):.2f} deg" if sigma_rad else ""
    say(f"{run.folder}: {len(priors)} given poses agree with the images to {1e3 * sigma_m:.2f} mm{turns}.")

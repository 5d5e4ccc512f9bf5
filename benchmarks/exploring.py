"""Measures localizing with no model, or half of one. Every pose counts as it was published."""

import argparse
import resource
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import astuple, replace
from itertools import count
from pathlib import Path

import numpy as np

from capsule_pose_ros.core.estimate import Tolerances
from capsule_pose_ros.core.frame import Frame
from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.core.trajectory import Trajectory
from capsule_pose_ros.evaluation.prediction import Prediction, predict
from capsule_pose_ros.evaluation.score import NEAR, PAPER_PATH_M, Score, score
from capsule_pose_ros.evaluation.similarity import apply_similarity, fit_similarity
from capsule_pose_ros.evaluation.truth_offset import shifted
from capsule_pose_ros.formats.model import read_model
from capsule_pose_ros.formats.model_parts import MapModel
from capsule_pose_ros.formats.run import Run, read_run
from capsule_pose_ros.localization.localizer import ORGAN_TOLERANCES, Localizer
from capsule_pose_ros.map.landmarks import Map
from capsule_pose_ros.simulation.anatomy import Anatomy
from capsule_pose_ros.simulation.capsule import SimulatedCapsule

RATE_HZ = 15.0
PRIOR_SETTLED_S = 20.0


def report(name: str, scored: Score) -> tuple[float, int]:
    """Gives the RMSE in mm, and the number of wrong poses."""
    prediction, errors_mm = scored.prediction, 1e3 * scored.errors[scored.posed, 0]
    if not len(errors_mm):
        print(f"{name}: no poses")
        return np.inf, 0
    rmse_mm, wrong = float(np.sqrt(np.mean(errors_mm**2))), int(np.sum(scored.posed & ~scored.within(NEAR)))
    # On a short, thin path, the fit to the positions is itself off by degrees. These turns need no fit.
    turns = scored.truth.rotations * scored.estimate.rotations.inv()
    turned = np.sum((turns * turns[0].inv()).magnitude() > NEAR.rotation_rad)
    first_s = 1e-9 * (prediction.poses.stamps_ns[0] - prediction.stamps_ns[0])
    scale = (scored.summary()["alignment"] or {}).get("best_scale", 1.0)
    print(
        f"{name}: {prediction.posed.mean():.1%} in {prediction.world_frame_id}, {len(prediction.other_pieces)} other "
        f"pieces; RMSE {rmse_mm:.2f} mm, median {np.median(errors_mm):.2f} mm, {wrong} wrong, "
        f"{turned} turned too far from the first, "
        f"{scored.coverage_95():.0%} inside the 95% region; scale {scale:.4f}; first pose at {first_s:.2f} s",
        flush=True,
    )
    if lost := Counter(prediction.reasons[~prediction.posed]):
        print("  " + "; ".join(f"{frames} {reason}" for reason, frames in lost.most_common(3)))
    return rmse_mm, wrong


def runs(arguments: argparse.Namespace) -> None:
    """With no model."""
    for run in map(read_run, arguments.runs):
        prediction = predict(Localizer(None, run.camera, right=run.right), run.frames())
        report(run.folder.name, score(prediction, shifted(run.truth(), round(arguments.offset_ms * 1e6))))


def paths(arguments: argparse.Namespace) -> None:
    """18 cm of path in each of 20 simulated stomachs."""
    results = []
    for seed in range(7001, 7001 + arguments.stomachs):
        capsule = SimulatedCapsule(seed=seed, anatomy=Anatomy.varied(seed))
        truth = capsule.path.trajectory(capsule.stamps_ns(2000, RATE_HZ))
        lengths_m = np.cumsum(np.linalg.norm(np.diff(truth.positions_m, axis=0), axis=1))
        truth = truth.select(slice(np.searchsorted(lengths_m, PAPER_PATH_M) + 2))
        prediction = predict(Localizer(None, capsule.camera), capsule.frames(truth.stamps_ns))
        results.append((*report(f"stomach {seed}", score(prediction, truth)), prediction.posed.mean()))
    rmses_mm, wrong, shares = np.array(results).T
    print(f"Mean RMSE {rmses_mm.mean():.2f} mm; {shares.mean():.1%} in one map; {np.sum(wrong > 0)} with a wrong pose")


def half(arguments: argparse.Namespace) -> None:
    """From the half of a model's landmarks in which the run starts."""
    model = read_model(arguments.model)
    assert isinstance(model, MapModel)
    landmarks = Map.from_arrays(model.arrays)
    for run in map(read_run, arguments.runs):
        truth, centre_m = run.truth(), np.median(landmarks.points_m, axis=0)
        axis = np.linalg.eigh(np.cov(landmarks.points_m.T))[1][:, -1]
        kept = (landmarks.points_m - centre_m) @ axis * ((truth.positions_m[0] - centre_m) @ axis) > 0
        arrays = replace(
            model.arrays, **vars(landmarks.select(kept).to_arrays()), colours_rgb=np.zeros((0, 3), np.uint8)
        )
        for explore in (False, True):
            localizer = Localizer(replace(model, arrays=arrays), run.camera, explore=explore)
            prediction = predict(localizer, run.frames(), model.card.world_frame_id)
            report(f"{run.folder.name}, {'exploring' if explore else 'not exploring'}", score(prediction, truth))


def with_priors(
    localizer: Localizer, frames: Iterable[Frame], truth: Trajectory, sigma_m: float = 0.002
) -> Iterator[Frame]:
    """Plays a magnetic localizer that has noise and no roll."""
    random, sigma_rad = np.random.default_rng(0), np.radians(2.0)
    for frame in frames:
        true = truth.bridged(np.array([frame.stamp_ns])).pose(0)
        tilt = Pose.from_rotvec(random.normal(0, sigma_m, 3), (*random.normal(0, sigma_rad, 2), 0.0))
        given = true @ tilt @ Pose.from_rotvec(np.zeros(3), (0.0, 0.0, random.uniform(-np.pi, np.pi)))
        covariance = given.rotate_covariance(np.diag([sigma_m**2] * 3 + [sigma_rad**2] * 2 + [1e6]))
        localizer.add_prior(frame.stamp_ns, given, covariance)
        yield frame


def prior(arguments: argparse.Namespace) -> None:
    """With no model, and a prior that is made from the truth. Nothing is fitted."""
    for run in map(read_run, arguments.runs):
        localizer, truth = Localizer(None, run.camera), run.truth()
        prediction = predict(localizer, with_priors(localizer, run.frames(), truth))
        report(run.folder.name, score(prediction, truth))
        late = truth.select(truth.stamps_ns > truth.stamps_ns[0] + 1e9 * PRIOR_SETTLED_S)
        if len(late) > 1:
            report(f"  after {PRIOR_SETTLED_S:g} s", score(prediction, late))


def paced(frames: Iterable[Frame], rate_hz: float, cpu_s: list[float]) -> Iterator[Frame]:
    """No faster than a camera. Notes the CPU time that this thread takes for each."""
    due_s = time.perf_counter()
    for frame in frames:
        time.sleep(max(due_s - time.perf_counter(), 0.0))
        due_s, start_s = time.perf_counter() + 1 / rate_hz, time.thread_time()
        yield frame
        cpu_s.append(time.thread_time() - start_s)


def live(arguments: argparse.Namespace) -> None:
    """With the mapper in the background, at the camera's own 44 frames/s."""
    capsule, cpu_s = SimulatedCapsule(seed=7100, anatomy=Anatomy.varied(7100)), list[float]()
    truth = capsule.path.trajectory(capsule.stamps_ns(round(arguments.seconds * capsule.rate_hz)))
    frames, localizer = list(capsule.frames(truth.stamps_ns)), Localizer(None, capsule.camera, background=True)
    start_s = time.process_time()
    prediction = predict(localizer, paced(frames, capsule.rate_hz, cpu_s))
    report("live", score(prediction, truth))
    assert prediction.latencies_s is not None
    median_ms, slow_ms = np.percentile(1e3 * prediction.latencies_s, (50, 99))
    print(
        f"Tracking: {1e3 * np.median(cpu_s):.1f} ms of CPU a frame, {median_ms:.1f} ms of wall time, 99% within "
        f"{slow_ms:.1f} ms. With the mapper: {(time.process_time() - start_s) / arguments.seconds:.2f} cores."
    )


def soak(arguments: argparse.Namespace) -> None:
    """Plays runs back and forth, and notes the peak memory after each pass."""
    run = read_run(arguments.runs[0])
    localizer, period_ns = Localizer(None, run.camera), int(np.median(np.diff(run.stamps_ns)))
    stamps_ns, rows = count(0, period_ns), range(len(run) - 1)
    for number in range(int(np.ceil(arguments.minutes * 60e9 / period_ns / len(rows)))):
        order = (len(rows) - row if number % 2 else row for row in rows)
        prediction = predict(localizer, (Frame(next(stamps_ns), run.frame(row).image_bgr) for row in order))
        peak_mb, snapshot = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3, localizer.current_map()
        landmarks = len(snapshot.patches.points_m) if snapshot else 0
        minutes = prediction.stamps_ns[-1] / 60e9
        print(f"{minutes:.1f} min: {prediction.posed.mean():.1%}, {landmarks} landmarks, {peak_mb:.0f} MB", flush=True)


def one_pass(run: Run, rows: Iterable[int], leeway: float) -> Prediction:
    frames = zip(run.stamps_ns.tolist(), rows, strict=True)
    localizer = Localizer(None, run.camera, Tolerances(*(leeway * limit for limit in astuple(ORGAN_TOLERANCES))))
    return predict(localizer, (Frame(stamp_ns, run.frame(row).image_bgr) for stamp_ns, row in frames))


def both_ways(arguments: argparse.Namespace) -> None:
    """For video without truth: how well a forward and a backward pass agree."""
    for run in map(read_run, arguments.runs):
        forward, backward = (one_pass(run, range(len(run))[::step], arguments.leeway) for step in (1, -1))
        print(
            f"{run.folder.name}: {forward.posed.mean():.1%} in one map forwards, {backward.posed.mean():.1%} backwards"
        )
        both = forward.posed & backward.posed[::-1]
        if both.sum() >= 10:
            one, other = forward.poses.select(both[forward.posed]), backward.poses.select(both[::-1][backward.posed])
            other = replace(other.select(slice(None, None, -1)), stamps_ns=one.stamps_ns)
            misses_m = apply_similarity(other, *fit_similarity(other, one, False)).positions_m - one.positions_m
            share = np.sqrt(np.square(misses_m).sum(axis=1).mean()) / np.linalg.norm(np.ptp(one.positions_m, axis=0))
            print(f"  On {both.sum()} frames, they agree within {share:.1%} of the path's extent")


def main() -> None:
    checks = {check.__name__: check for check in (runs, paths, half, prior, live, soak, both_ways)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "check", choices=checks, help="; ".join(f"{name}: {each.__doc__}" for name, each in checks.items())
    )
    parser.add_argument("runs", type=Path, nargs="*")
    parser.add_argument("--offset-ms", type=float, default=0.0, help="added to the truth's stamps")
    parser.add_argument("--leeway", type=float, default=1.0, help="multiplies the tolerances of both_ways")
    parser.add_argument("--model", default="phantom")
    parser.add_argument("--stomachs", type=int, default=20)
    parser.add_argument("--seconds", type=float, default=20.0)
    parser.add_argument("--minutes", type=float, default=30.0)
    arguments = parser.parse_args()
    checks[arguments.check](arguments)


if __name__ == "__main__":
    main()

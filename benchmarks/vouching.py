"""Counts wrong poses: on unseen paths, on frames that show nothing known, and on spoiled frames."""

import argparse
import itertools
from collections.abc import Callable, Iterator
from pathlib import Path

import cv2
import numpy as np

from capsule_pose_ros.core.frame import Frame
from capsule_pose_ros.core.trajectory import Trajectory
from capsule_pose_ros.evaluation.prediction import predict
from capsule_pose_ros.evaluation.score import score
from capsule_pose_ros.formats.model import read_model
from capsule_pose_ros.formats.run import read_run
from capsule_pose_ros.localization.localizer import Localizer
from capsule_pose_ros.simulation.capsule import SimulatedCapsule
from capsule_pose_ros.simulation.stomach import Anatomy

PATH_FRAMES = 1000
RATE_HZ = 15.0
RANDOM = np.random.default_rng(0)


def noisy(image: np.ndarray) -> np.ndarray:
    """Sensor noise keeps a blank frame from being refused merely as a frozen one."""
    return np.clip(image + RANDOM.normal(0, 2, image.shape), 0, 255).astype(np.uint8)


def covered(image: np.ndarray) -> np.ndarray:
    """Tissue-coloured matter over 50 to 90% of the lens."""
    edge = int(RANDOM.uniform(0.5, 0.9) * image.shape[1])
    return np.hstack([noisy(np.full_like(image[:, :edge], image.mean(axis=(0, 1)))), image[:, edge:]])


def streaked(image: np.ndarray) -> np.ndarray:
    return noisy(cv2.blur(image, (image.shape[1] // 12 | 1, 1)))


UNKNOWN: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "black": lambda image: noisy(np.zeros_like(image)),
    "white": lambda image: noisy(np.full_like(image, 255)),
    "noise": lambda image: RANDOM.integers(0, 256, image.shape, np.uint8),
    "mirrored": lambda image: cv2.flip(image, 1),
    "flipped": lambda image: cv2.flip(image, 0),
}
SPOILED: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "defocused": lambda image: noisy(cv2.GaussianBlur(image, (0, 0), image.shape[1] / 60)),
    "streaked": streaked,
    "covered": covered,
    "dim": lambda image: noisy(image * 0.15),
    "glaring": lambda image: noisy(image * 3.0),
}


def simulated(seed: int, anatomy: Anatomy | None = None) -> tuple[list[Frame], Trajectory]:
    capsule = SimulatedCapsule(seed=seed, motion=("steered", "tumbling")[seed % 2], anatomy=anatomy)
    stamps_ns = capsule.stamps_ns(PATH_FRAMES, RATE_HZ)
    return list(capsule.frames(stamps_ns)), capsule.path.trajectory(stamps_ns)


def changed(frames: list[Frame], change: Callable[[np.ndarray], np.ndarray]) -> Iterator[Frame]:
    """Every tenth frame stays good, so that the tracker meets the bad ones while it is locked on."""
    return (Frame(f.stamp_ns, change(f.image_bgr) if i % 10 else f.image_bgr) for i, f in enumerate(frames))


def report_paths(name: str, localizer: Localizer, paths: Iterator[tuple[list[Frame], Trajectory]]) -> None:
    scores = [score(predict(localizer, frames), truth) for frames, truth in paths]
    errors = np.vstack([s.errors for s in scores]) * (1e3, 180 / np.pi)
    published = errors[np.isfinite(errors[:, 0])]
    rmse_mm = np.sqrt(np.sum(published[:, 0] ** 2) / max(len(published), 1))
    coverage = sum((s.coverage_95() or 0) * len(s.estimate) for s in scores) / max(len(published), 1)
    print(
        f"{name:22} {len(errors):6} frames, {len(published) / len(errors):6.1%} published, "
        f"{(published > 5).any(axis=1).sum()} off by over 5 mm or 5 deg, median {np.median(errors[:, 0]):.3f} mm "
        f"{np.median(errors[:, 1]):.3f} deg, RMSE {rmse_mm:.3f} mm, "
        f"{coverage:.1%} inside the 95% region",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="phantom")
    parser.add_argument("--paths", type=int, default=20, help=f"simulated paths of {PATH_FRAMES} frames")
    parser.add_argument("--run", type=Path, help="a test run of the model's scene, in place of the simulator")
    arguments = parser.parse_args()
    model = read_model(arguments.model)
    run = arguments.run and read_run(arguments.run)
    frames, truth = (list(run.frames()), run.truth()) if run else simulated(1000)
    localizer = Localizer(model, run.camera if run else SimulatedCapsule().camera)
    size = frames[0].image_bgr.shape[1::-1]
    others = [cv2.resize(frame.image_bgr, size) for frame in simulated(1001, Anatomy(variant=1))[0]]
    foreign = itertools.cycle(others)

    for name, change in {**UNKNOWN, "another stomach": lambda _: next(foreign)}.items():
        prediction = predict(localizer, changed(frames, change))
        bad = np.arange(len(frames)) % 10 > 0
        times_ms = 1e3 * np.percentile(prediction.latencies_s[bad], (50, 100))
        print(
            f"{name:22} {bad.sum():6} frames, {prediction.posed[bad].sum()} poses, "
            f"median {times_ms[0]:.1f} ms, most {times_ms[1]:.1f} ms"
        )
    for name, change in SPOILED.items():
        report_paths(f"{name}, 9 in 10", localizer, iter([(list(changed(frames, change)), truth)]))
    report_paths("single frames", Localizer(model, localizer.camera, single_frame=True), iter([(frames, truth)]))
    if not run:
        report_paths(
            "wall moving by 1 mm", localizer, (simulated(2000 + n, Anatomy(deformation_m=0.001)) for n in range(2))
        )
        report_paths("unseen paths", localizer, (simulated(1000 + n) for n in range(arguments.paths)))


if __name__ == "__main__":
    main()

"""Recognizes single frames by our features and by RootSIFT, in one map and from the same keyframes.

    python benchmarks/recognition.py OUT --train RUN... --test RUN... [--keyframes N] [--turned]

It trains OUT/model unless that is there. A rough pose is `near` within 10 deg and a tenth of the wall's distance.
"""

import argparse
import os
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

os.environ.update(OPENBLAS_NUM_THREADS="1", OPENCV_FOR_THREADS_NUM="1")

import cv2
import numpy as np
from feature_peers import ROOT_SIFT, FeatureMap, FeatureSolver, describe

from capsule_pose_ros.cli.main import main as capsule_pose
from capsule_pose_ros.core.estimate import Fix
from capsule_pose_ros.core.frame import Frame
from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.formats.model import read_model
from capsule_pose_ros.formats.model_parts import MapModel
from capsule_pose_ros.formats.run import Run, read_run
from capsule_pose_ros.localization.localizer import Localizer
from capsule_pose_ros.tracking.places import Places
from capsule_pose_ros.tracking.recognition import ATTEMPTS
from capsule_pose_ros.training.checkpoint import Checkpoint
from capsule_pose_ros.training.selection import load_pyramids
from capsule_pose_ros.vision.pyramid import build_pyramid
from capsule_pose_ros.vision.view import Rectifier, working_view

NEAR = np.array([0.1, np.radians(10.0)])

Method = Callable[[Frame], Pose | None]


def methods(model: MapModel, sift_map: FeatureMap, run: Run) -> dict[str, Method]:
    """Each gives a frame's world_T_camera."""
    localizer, camera = Localizer(model, run.camera, single_frame=True), model.card.lens_for(run.camera)
    rectify, sift = Rectifier(camera, working_view(camera)), FeatureSolver(ROOT_SIFT, sift_map, camera)

    def features(frame: Frame) -> Pose | None:
        pyramid = build_pyramid(frame.image_bgr, rectify)
        starts = (start for attempt in ATTEMPTS for start in localizer.solver.recognizer.recognize(pyramid, attempt))
        return next((start.camera_T_world.inverse() for start in starts), None)

    def pose_of(fix: object) -> Pose | None:
        return fix.world_T_camera if isinstance(fix, Fix) else None

    return {
        "Our features + PnP": features,
        "RootSIFT + PnP": lambda frame: pose_of(sift.solve(frame.image_bgr, None)),
        "Ours, aligned and gated": lambda frame: pose_of(localizer.localize(frame).fix),
    }


def shots(run: Run, step: int, is_turned: bool) -> list[tuple[Frame, Pose]]:
    """Turning about the principal point is a roll of the camera, as far as its lens is round."""
    truth, covered = run.truth().interpolate(run.stamps_ns)
    found, random, centre = [], np.random.default_rng(0), (run.camera.cx, run.camera.cy)
    for row, number in list(enumerate(np.flatnonzero(covered)))[::step]:
        frame, pose = run.frame(int(number)), truth.pose(row)
        if is_turned:
            angle = random.uniform(0, 2 * np.pi)
            warp = cv2.getRotationMatrix2D(centre, np.degrees(angle), 1.0)
            frame = Frame(frame.stamp_ns, cv2.warpAffine(frame.image_bgr, warp, frame.image_bgr.shape[1::-1]))
            pose = pose @ Pose.from_rotvec(np.zeros(3), (0, 0, angle))
        found.append((frame, pose))
    return found


def row(method: Method, posed: list[tuple[Frame, Pose]], depth_m: float) -> str:
    errors, times_s = np.full((len(posed), 2), np.inf), []
    for error, (frame, truth) in zip(errors, posed, strict=True):
        start_s = time.thread_time()
        pose = method(frame)
        times_s.append(time.thread_time() - start_s)
        if pose:
            miss = truth.inverse() @ pose
            error[:] = np.linalg.norm(miss.position_m), np.linalg.norm(miss.rotvec_rad)
    near, (median_m, median_rad) = (errors < NEAR * (depth_m, 1)).all(axis=1), np.median(errors, axis=0)
    far = np.count_nonzero(np.isfinite(errors[:, 0]) & ~near)
    median_ms, p99_ms = 1e3 * np.percentile(times_s, (50, 99))
    medians = f"{1e3 * median_m:.2f} | {np.degrees(median_rad):.2f} | {median_ms:.2f}"
    return f"{near.mean():.1%} | {far} | {medians} | {p99_ms:.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("--train", type=Path, nargs="+", required=True)
    parser.add_argument("--test", type=Path, nargs="+", required=True)
    parser.add_argument("--keyframes", type=int, help="give both only so many keyframes, evenly spread")
    parser.add_argument("--turned", action="store_true", help="roll each test frame by a random angle")
    parser.add_argument("--step", type=int, default=1, help="test one frame in so many")
    arguments = parser.parse_args()
    folder = arguments.out / "model"
    for stage in () if folder.exists() else ("mapping", "validation"):
        capsule_pose(["train", *map(str, arguments.train), "--out", str(folder), "--stage", stage])

    model, runs = read_model(folder), list(map(read_run, arguments.train))
    mapped = Checkpoint(arguments.out / "model.checkpoint", runs).read_map()
    reconstruction = mapped.reconstruction
    pyramids, keyframes = load_pyramids(mapped.refined_frames, reconstruction.view), None
    if arguments.keyframes:
        keyframes = np.linspace(0, len(pyramids) - 1, arguments.keyframes).astype(int).tolist()
        places = Places.empty().with_keyframes(reconstruction, pyramids, keyframes)
        model = replace(model, network_onnx=places.network_onnx, places=places.to_arrays(reconstruction.map))
    sift_map = describe(reconstruction, pyramids, ROOT_SIFT, 0.0, keyframes)

    print("| Run | Method | Near | Far | Median mm | Median deg | Median ms | p99 ms |\n|---|---|" + 6 * "--:|")
    for run in map(read_run, arguments.test):
        posed = shots(run, arguments.step, arguments.turned)
        for name, method in methods(model, sift_map, run).items():
            print(f"| {run.folder.name} | {name} | {row(method, posed, model.settings.depth_m)} |", flush=True)


if __name__ == "__main__":
    main()

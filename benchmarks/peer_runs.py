"""Hands runs to the peers that have an environment of their own, with our lens correction and light removal."""

import json
import os
import resource
import subprocess
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
from feature_peers import ROOT_SIFT, FeatureMap

from capsule_pose_ros.core.errors import InputError
from capsule_pose_ros.core.frame import Frame
from capsule_pose_ros.core.trajectory import Trajectory
from capsule_pose_ros.formats.atomic import whole
from capsule_pose_ros.formats.run import Run, read_run, write_run
from capsule_pose_ros.formats.tum import read_tum
from capsule_pose_ros.vision.corners import trackable
from capsule_pose_ros.vision.pyramid import build_pyramid
from capsule_pose_ros.vision.view import Rectifier, working_view

# Triangulation keeps only the keypoints that are matched, so it gets more of them.
COLMAP_FEATURES = replace(ROOT_SIFT, count=800)


def flattened(runs: Sequence[Run], folder: Path, step: int = 1, features: bool = False, posed: bool = False) -> Path:
    """Every `step`th frame, as one run of grey pinhole views with the light removed, and `masks/` for the glints.

    `features` adds their RootSIFT keypoints. Only `posed` passes the ground truth on. Later runs get later stamps.
    """
    if folder.exists():
        return folder
    view, frames, masks, keypoints, truths, start_ns = working_view(runs[0].camera), [], [], [], [], 0
    for run in runs:
        rectify, shift_ns = Rectifier(run.camera, view), max(start_ns - int(run.stamps_ns[0]), 0)
        for frame in map(run.frame, range(0, len(run), step)):
            pyramid = build_pyramid(frame.image_bgr, rectify)
            image, mask = trackable(pyramid)
            frames.append(Frame(frame.stamp_ns + shift_ns, image))
            masks.append(255 * mask)
            keypoints += [COLMAP_FEATURES.extract(pyramid)] if features else []
        if posed:
            truth, _ = run.truth().interpolate(run.stamps_ns[::step])
            truths.append((truth.stamps_ns + shift_ns, truth.positions_m, truth.quats_xyzw))
        start_ns = frames[-1].stamp_ns + 10**9
    with whole(folder) as draft:
        poses = Trajectory(*map(np.concatenate, zip(*truths, strict=True))) if posed else None
        write_run(draft, view, frames, poses, runs[0].world_frame_id, ".png")
        (draft / "masks" / "rgb").mkdir(parents=True)
        for path, mask in zip(read_run(draft).image_paths, masks, strict=True):
            cv2.imwrite(str(draft / "masks" / "rgb" / f"{path.name}.png"), mask)
        if features:
            pixels, descriptors = map(np.concatenate, zip(*keypoints, strict=True))
            numbers = np.repeat(np.arange(len(frames)), [len(each) for each, _ in keypoints])
            np.savez(draft / "features.npz", frames=numbers, pixels=pixels, descriptors=descriptors)
    return folder


def run_peer(python: Path, script: str, run: Path, out: Path, *options: object) -> float:
    """Runs a script of this folder under `python`, unless `out` is there already. Returns its seconds of CPU."""
    cost, log = out.with_suffix(".json"), out.with_suffix(".log")
    if not cost.exists():
        out.unlink(missing_ok=True)
        command = [python, Path(__file__).with_name(script), run, out, *map(str, options)]
        environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        with log.open("w") as file:
            status = subprocess.run(command, stdout=file, stderr=subprocess.STDOUT, env=environment).returncode
        if status:
            raise InputError(f"{script} ended with status {status}. See {log}, and docs/peers.md for its set-up.")
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        cost.write_text(json.dumps({"cpu_s": after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime}))
    return json.loads(cost.read_text())["cpu_s"]


def colmap_map(python: Path, mapper: str, runs: Sequence[Run], work: Path, keyframes: int) -> FeatureMap:
    """The points that one of COLMAP's mappers makes of our RootSIFT keypoints, in about that many keyframes."""
    start_s, step = time.process_time(), max(round(sum(map(len, runs)) / keyframes), 1)
    name = f"keyframes_{step}{'_posed' * (mapper == 'posed')}"
    folder = flattened(runs, work / name, step, features=True, posed=mapper == "posed")
    out, points = work / f"{name}_{mapper}.tum", work / f"{name}_{mapper}.points"
    seconds = run_peer(python, "colmap_trajectory.py", folder, out, "--mapper", mapper, "--points", points)
    if not points.stat().st_size:
        raise InputError(f"COLMAP's {mapper} mapper made no map of {folder}. Give it more keyframes.")
    features, poses, observations = np.load(folder / "features.npz"), read_tum(out), np.loadtxt(points, ndmin=2)
    (frames, keypoints), points_m = observations[:, :2].astype(int).T, observations[:, 2:]
    rows = np.searchsorted(poses.stamps_ns, read_run(folder).stamps_ns[frames])
    return FeatureMap(
        features["descriptors"][np.searchsorted(features["frames"], frames) + keypoints],
        points_m.astype(np.float32),
        rows,
        np.array([poses.pose(row).inverse().matrix for row in range(len(poses))]),
        np.median(np.linalg.norm(points_m - poses.positions_m[rows], axis=1)),
        np.array(seconds + time.process_time() - start_s),
    )

"""Trains on imperfect data and scores on unseen paths, all simulated unless a pair of runs is given."""

import argparse
import json
import resource
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from runs import simulate_runs
from scipy.ndimage import gaussian_filter1d
from scipy.spatial.transform import Rotation

from capsule_pose_ros.core.trajectory import Trajectory
from capsule_pose_ros.formats.run import read_run
from capsule_pose_ros.formats.tum import format_stamp, format_tum

MOTIONS = ("steered", "tumbling")
TRAINING_SEEDS = (1, 2, 3, 4)
TRAINING_FRAMES = 1500
TEST_SEEDS = (101, 102)
TEST_FRAMES = 600


@dataclass(frozen=True)
class Case:
    """`scene` holds options of `simulate`."""

    scene: tuple[str, ...] = ()
    camera: str = "naneye"
    test_cameras: tuple[str, ...] = ("naneye",)


CASES = {
    "bad-poses": Case(),
    "long": Case(),
    "faint": Case(("--contrast", "0.25")),
    "deforming": Case(("--deformation", "1")),
    "other-stomach": Case(("--stomach", "3", "--size", "1.4", "--round-border")),
    "one-pass": Case(("--stomach", "5", "--size", "0.7")),
    "naneye": Case(test_cameras=("voyager", "potensic")),
    "voyager": Case(camera="voyager", test_cameras=("naneye", "potensic")),
    "potensic": Case(camera="potensic", test_cameras=("naneye", "voyager")),
}


def command(*arguments: object, check: bool = True) -> None:
    subprocess.run([sys.executable, "-m", "capsule_pose_ros", *map(str, arguments)], check=check, stdout=sys.stderr)


def simulate(work: Path, case: Case, camera: str, seed: int, frames: int, rate_hz: float) -> Path:
    options = [*case.scene, "--camera", camera, "--motion", MOTIONS[seed % 2]]
    return simulate_runs(work, [seed], frames, rate_hz, *options)[0].folder


def relisted(source: Path, out: Path, rows: np.ndarray, stamps_ns: np.ndarray, truth: Trajectory) -> Path:
    """A run that lists some images of `source` under other stamps and poses."""
    images = read_run(source).image_paths
    out.mkdir(parents=True)
    for path in [source / "camera.yaml", *source.glob("run.json")]:
        shutil.copyfile(path, out / path.name)
    lines = (f"{format_stamp(stamp)} {images[row].resolve()}\n" for row, stamp in zip(rows, stamps_ns, strict=True))
    (out / "rgb.txt").write_text("".join(lines))
    (out / "groundtruth.txt").write_text(format_tum(truth))
    return out


def with_bad_poses(source: Path, out: Path, seed: int) -> Path:
    """0.5 mm and 0.5 deg on each axis, varying over seconds; a 20 ms offset; 2% of poses off by 10 mm and 10 deg."""
    run, random = read_run(source), np.random.default_rng(seed)
    truth = run.truth()
    drift = gaussian_filter1d(random.normal(size=(len(truth), 6)), 2e9 / np.median(np.diff(truth.stamps_ns)), axis=0)
    errors = 0.5 * drift / drift.std(axis=0) + (random.random((len(truth), 1)) < 0.02) * random.normal(
        0, 10, drift.shape
    )
    rotations = truth.rotations * Rotation.from_rotvec(errors[:, 3:], degrees=True)
    bad = Trajectory(truth.stamps_ns + 20_000_000, truth.positions_m + 1e-3 * errors[:, :3], rotations.as_quat())
    return relisted(source, out, np.arange(len(run)), run.stamps_ns, bad)


def repeated(source: Path, out: Path, frames: int) -> Path:
    run = read_run(source)
    truth, covered = run.truth().interpolate(run.stamps_ns)
    laps, rows = np.divmod(np.arange(frames), len(truth))
    stamps_ns = truth.stamps_ns[rows] + laps * (np.ptp(truth.stamps_ns) + 10**9)
    lapped = Trajectory(stamps_ns, truth.positions_m[rows], truth.quats_xyzw[rows])
    return relisted(source, out, np.flatnonzero(covered)[rows], stamps_ns, lapped)


def runs_of(name: str, work: Path, given: list[Path] | None) -> tuple[list[Path], list[Path]]:
    case, own = CASES[name], work / name
    if name == "one-pass":
        source = simulate(work, case, case.camera, 1, 500, 15)
        run = read_run(source)
        masks = {"train": np.arange(500) % 100 // 20 != 2, "test": np.arange(500) % 100 // 20 == 2}
        train, test = (
            [relisted(source, own / part, np.flatnonzero(mask), run.stamps_ns[mask], run.truth())]
            for part, mask in masks.items()
        )
        return train, test
    if given:
        train, test = given[:1], given[1:]
    else:
        train = [simulate(work, case, case.camera, seed, TRAINING_FRAMES, 10) for seed in TRAINING_SEEDS]
        test = [simulate(work, case, c, seed, TEST_FRAMES, 15) for c in case.test_cameras for seed in TEST_SEEDS]
    if name == "bad-poses":
        train = [with_bad_poses(run, own / f"train{i}", i) for i, run in enumerate(train)]
    if name == "long":
        train = [repeated(run, own / f"train{i}", 60_000 // len(train)) for i, run in enumerate(train)]
    return train, test


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="+", choices=CASES)
    parser.add_argument("--work", type=Path, required=True, help="a folder for runs, models and reports")
    parser.add_argument("--minutes", default="12")
    parser.add_argument("--runs", nargs=2, type=Path, metavar=("TRAIN", "TEST"), help="for bad-poses and long")
    arguments = parser.parse_args()
    for name in arguments.cases:
        train, test = runs_of(name, arguments.work, arguments.runs)
        model, start_s = arguments.work / name / "model", time.monotonic()
        # A model that `train` judges a failure is still scored.
        command("train", *train, "--out", model, "--minutes", arguments.minutes, check=False)
        peak_gb = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e6
        print(f"{name}: trained in {(time.monotonic() - start_s) / 60:.1f} min; peak so far {peak_gb:.1f} GB")
        for run in test:
            out = model.parent / f"report_{run.name}"
            command("evaluate", run, "--model", model, "--out", out)
            summary = json.loads((out / "summary.json").read_text())
            keys = ("median_position_mm", "median_rotation_deg", "share_published", "published_outside_tolerances")
            figures = (f"{key} {summary[key] and round(summary[key], 3)}" for key in (*keys, "covariance_coverage_95"))
            print(f"  {read_run(run).camera.name}:", ", ".join(figures), flush=True)


if __name__ == "__main__":
    main()

"""ORB-SLAM3 beside our localizer without a model: poses as published, RMSE against path length, and time a frame.

Without runs it renders simulated stomachs. ORB-SLAM3's results are kept in OUT.
"""

import argparse
import sys
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import cv2
import numpy as np
from orbslam_vocabulary import write_vocabulary
from pacing import wait_for_mapping
from peer_runs import flattened, run_peer
from runs import simulate_runs

from capsule_pose_ros.cli.failures import exit_status
from capsule_pose_ros.core.trajectory import Trajectory
from capsule_pose_ros.evaluation.prediction import match_to_frames
from capsule_pose_ros.evaluation.score import NEAR, PAPER_PATH_M, PATH_LENGTHS_M, Score, score
from capsule_pose_ros.evaluation.similarity import spans_a_plane
from capsule_pose_ros.evaluation.truth_offset import shifted
from capsule_pose_ros.formats.run import Run, read_run
from capsule_pose_ros.localization.localizer import Localizer

LENGTHS_M = [length_m for length_m in PATH_LENGTHS_M if length_m <= PAPER_PATH_M]
# No stomach serves two purposes.
VOCABULARY_STOMACHS, TUNING_STOMACHS, FIRST_TEST_STOMACH = range(301, 305), (311, 312), 321


@dataclass(frozen=True)
class Settings:
    """The best that `--tune` found. Frames are enlarged by `zoom`, and then smoothed by `blur` pixels."""

    zoom: float = 1.5
    blur: float = 1.5
    features: int = 2500
    levels: int = 8
    fast: int = 20


TRIALS = {"zoom": (2.0, 2.5), "blur": (0.0,), "features": (1200,), "levels": (4,), "fast": (9,)}


@dataclass(frozen=True)
class Result:
    """A row a frame: the number of its map, seconds of CPU to its pose and in all, and that pose (12,) or NaN."""

    run: Run
    maps: np.ndarray
    tracking_s: np.ndarray
    total_s: np.ndarray
    matrices: np.ndarray

    def scores(self, offset_s: float) -> Iterator[Score]:
        """Each map after its own Sim(3) fit, from its first pose to its last."""
        truth, stamps_ns = shifted(self.run.truth(), round(offset_s * 1e9)), self.run.stamps_ns
        posed = np.isfinite(self.matrices[:, 0])
        for number in np.unique(self.maps[posed]):
            rows = np.flatnonzero(posed & (self.maps == number))
            poses = Trajectory.from_matrices(stamps_ns[rows], self.matrices[rows])
            if all(spans_a_plane(each.positions_m) for each in (poses, truth.interpolate(poses.stamps_ns)[0])):
                yield score(match_to_frames(poses, stamps_ns[rows[0] : rows[-1] + 1]), truth, align=True)


def run_orbslam(run: Run, settings: Settings, arguments: argparse.Namespace) -> Result:
    work = arguments.out / "_".join(run.folder.resolve().parts[-2:])
    work.mkdir(exist_ok=True)
    options = [word for name, value in asdict(settings).items() for word in (f"--{name}", value)]
    out = work / f"{arguments.vocabulary.stem}_{'_'.join(map(str, asdict(settings).values()))}.txt"
    frames = flattened([run], work / "frames")
    run_peer(arguments.python, "orbslam_poses.py", frames, out, "--vocabulary", arguments.vocabulary, *options)
    rows = np.loadtxt(out)
    return Result(run, *rows[:, :3].T, rows[:, 3:])


def run_ours(run: Run) -> Result:
    """With the mapper in its own thread, paced and timed as ORB-SLAM3 is."""
    localizer, maps, times_s, matrices = Localizer(None, run.camera, background=True), [], [], []
    period_s, posed_s = 1e-9 * float(np.median(np.diff(run.stamps_ns))), []
    for frame in run.frames():
        start_s, all_start_s = time.thread_time(), time.process_time()
        estimate = localizer.localize(frame, lambda _: posed_s.append(time.thread_time()))
        wait_for_mapping(period_s)
        times_s.append((posed_s.pop() - start_s, time.process_time() - all_start_s))
        maps.append(estimate.world_frame_id)
        matrices.append(estimate.fix.world_T_camera.matrix.ravel() if estimate.fix else np.full(12, np.nan))
    localizer.close()
    return Result(run, np.array(maps), *np.transpose(times_s), np.array(matrices))


def table_row(name: str, results: list[Result], offset_s: float) -> str:
    scores = [list(result.scores(offset_s)) for result in results]
    pieces = [piece for each in scores for piece in each]
    largest = [max(each, key=lambda piece: len(piece.estimate)) for each in scores if each]
    errors_m = np.concatenate([[], *(piece.errors[piece.posed, 0] for piece in largest)])
    posed = np.concatenate([np.isfinite(result.matrices[:, 0]) for result in results])
    tracking_s = np.concatenate([result.tracking_s for result in results])[posed]
    cells = [
        name,
        f"{posed.mean():.0%}",
        f"{sum(piece.prediction.posed.sum() for piece in largest) / len(posed):.0%}",
        f"{1e3 * np.sqrt(np.mean(errors_m**2)):.2f}" if largest else "none",
        str(sum(np.sum(piece.posed & ~piece.within(NEAR)) for piece in pieces)),
    ]
    for length_m in LENGTHS_M:
        rmses_m = [rmse_m for piece in pieces for rmse_m in piece.stretch_rmses_m(length_m)]
        cells.append(f"{1e3 * np.mean(rmses_m):.2f} ({len(rmses_m)})" if rmses_m else "none")
    cells.append(f"{1e3 * np.median(tracking_s):.1f}" if posed.any() else "none")
    cells.append(f"{1e3 * np.concatenate([result.total_s for result in results]).mean():.1f}")
    return f"| {' | '.join(cells)} |"


def stomachs(arguments: argparse.Namespace, numbers: range | tuple[int, ...], frames: int, rate_hz: float) -> list[Run]:
    folder = arguments.out / "runs"
    return [simulate_runs(folder, [number], frames, rate_hz, "--stomach", str(number))[0] for number in numbers]


def make_vocabulary(arguments: argparse.Namespace) -> Path:
    path = arguments.out / "vocabulary.txt"
    if not path.exists():
        views = read_run(flattened(stomachs(arguments, VOCABULARY_STOMACHS, 60, 1.0), arguments.out / "vocabulary"))
        images = (cv2.resize(frame.image_bgr, None, fx=2, fy=2) for frame in views.frames())
        write_vocabulary(path, (cv2.GaussianBlur(image, (3, 3), 1.5) for image in images))
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("out", type=Path, metavar="OUT")
    add("runs", type=Path, nargs="*", metavar="RUN")
    add("--python", type=Path, required=True, help="the Python that has pyorbslam3")
    add("--vocabulary", type=Path, metavar="FILE", help="ORBvoc.txt (default: one clustered from simulated stomachs)")
    add("--stomachs", type=int, default=20, metavar="N", help="default: %(default)s")
    add("--frames", type=int, default=450, metavar="N", help="of each simulated run (default: %(default)s)")
    add("--rate", type=float, default=15.0, metavar="HZ", help="of each simulated run (default: %(default)g)")
    add("--truth-offset", type=float, default=0.0, metavar="S", help="add this to the truth's times")
    add("--tune", action="store_true", help="change ORB-SLAM3's settings one at a time, on other stomachs")
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    arguments.vocabulary = arguments.vocabulary or make_vocabulary(arguments)
    numbers = TUNING_STOMACHS if arguments.tune else range(FIRST_TEST_STOMACH, FIRST_TEST_STOMACH + arguments.stomachs)
    runs = list(map(read_run, arguments.runs)) or stomachs(arguments, numbers, arguments.frames, arguments.rate)
    cv2.setNumThreads(1)

    lengths = " | ".join(f"{100 * length_m:g} cm" for length_m in LENGTHS_M)
    print(f"| | With a pose | In the largest map | Its RMSE, mm | Wrong | {lengths} | Tracking, ms | In all, ms |")
    print(f"|---|{'--:|' * (6 + len(LENGTHS_M))}")
    trials = {"ORB-SLAM3": Settings()}
    for name, values in TRIALS.items() if arguments.tune else ():
        trials |= {f"{name} {value}": replace(Settings(), **{name: value}) for value in values}
    for name, settings in trials.items():
        results = [run_orbslam(run, settings, arguments) for run in runs]
        print(table_row(name, results, arguments.truth_offset), flush=True)
    if not arguments.tune:
        print(table_row("Ours", list(map(run_ours, runs)), arguments.truth_offset))
    print("\nUnder each length: the mean RMSE in mm of the stretches that lie in one map, and their number.")


if __name__ == "__main__":
    sys.exit(exit_status("orbslam_peers.py", main))

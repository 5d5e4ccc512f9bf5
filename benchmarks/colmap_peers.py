"""COLMAP's mappers on a run without its poses, scored after one Sim(3) fit.

With --test, the frames of another run are localized in each map, by RootSIFT and PnP. Results are kept in OUT.
"""

import argparse
import sys
from pathlib import Path

from bare import Alone
from feature_peers import FeatureSolver
from peer_runs import COLMAP_FEATURES, colmap_map, flattened, run_peer

from capsule_pose_ros.cli.failures import exit_status
from capsule_pose_ros.evaluation.prediction import match_to_frames, predict
from capsule_pose_ros.evaluation.score import score
from capsule_pose_ros.evaluation.truth_offset import shifted
from capsule_pose_ros.formats.run import read_run
from capsule_pose_ros.formats.tum import read_tum

MAPPERS = ["global", "incremental"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("out", type=Path, metavar="OUT", help="one folder for each run")
    add("run", type=Path, metavar="RUN")
    add("--python", type=Path, required=True, help="the Python that has pycolmap")
    add("--mapper", nargs="+", choices=MAPPERS, default=MAPPERS, help="default: both")
    add("--test", type=Path, metavar="RUN")
    add("--keyframes", type=int, default=240, metavar="N", help="of the map for --test (default: %(default)s)")
    add("--truth-offset", type=float, default=0.0, metavar="S", help="add this to the truth's times")
    arguments = parser.parse_args()
    out, python, run = arguments.out, arguments.python, read_run(arguments.run)
    test = read_run(arguments.test) if arguments.test else run
    truth = shifted(test.truth(), round(arguments.truth_offset * 1e9))
    out.mkdir(parents=True, exist_ok=True)

    print("| Mapper | With a pose | RMSE, mm | Median, mm | Median, deg | CPU, s |\n|---|--:|--:|--:|--:|--:|")
    for mapper in arguments.mapper:
        if arguments.test:
            feature_map = colmap_map(python, mapper, [run], out, arguments.keyframes)
            prediction = predict(Alone(FeatureSolver(COLMAP_FEATURES, feature_map, test.camera)), test.frames())
            cpu_s = float(feature_map.seconds)
        else:
            path = out / f"{mapper}.tum"
            cpu_s = run_peer(python, "colmap_trajectory.py", flattened([run], out / "frames"), path, "--mapper", mapper)
            prediction = match_to_frames(read_tum(path), run.stamps_ns)
        figures = score(prediction, truth, align=True).figures()
        position, rotation = figures["published_position_mm"], figures["published_rotation_deg"]
        errors = " | ".join(f"{value:.3g}" for value in (position["rmse"], position["median"], rotation["median"]))
        print(f"| {mapper} | {figures['share_published']:.1%} | {errors} | {cpu_s:.0f} |", flush=True)
    print("\nThe errors are those of the frames with a pose.")


if __name__ == "__main__":
    sys.exit(exit_status("colmap_peers.py", main))

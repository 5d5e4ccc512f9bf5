"""One table: our method, the paper's network and the classical peers, on the same frames and one thread.

Without runs it renders its own. Models and maps are kept in OUT, and a second run only scores them.
"""

import argparse
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from bare import Alone, Ungated
from feature_peers import KEYFRAMES, ORB, ROOT_SIFT, FeatureMap, FeatureSolver, build_maps
from peer_runs import COLMAP_FEATURES, colmap_map
from runs import simulate_runs

from capsule_pose_ros.cli.failures import exit_status
from capsule_pose_ros.cli.train import POSENET_MINUTES
from capsule_pose_ros.core.frame import Frame
from capsule_pose_ros.evaluation.prediction import Localizes, predict
from capsule_pose_ros.evaluation.score import score
from capsule_pose_ros.formats.atomic import whole
from capsule_pose_ros.formats.model import Model, find_model, read_model, write_model
from capsule_pose_ros.formats.run import Run, read_run
from capsule_pose_ros.localization.localizer import Localizer
from capsule_pose_ros.posenet.solver import Regressor

RATE_HZ = 15.0
TIMED_FRAMES = 100


class Method(NamedTuple):
    name: str
    localizer: Localizes
    training_s: float
    size_bytes: int


def prepare_models(arguments: argparse.Namespace, runs: list[Run]) -> list[Path]:
    """The map model's folder, then the posenet models'. Trains what was not given and is not in OUT yet."""
    out = arguments.out
    ours = find_model(arguments.model) if arguments.model else out / "map"
    if not ours.exists():
        from capsule_pose_ros.training.checkpoint import Checkpoint
        from capsule_pose_ros.training.train import train_map

        checkpoint = Checkpoint(out / "map.checkpoint", runs)
        write_model(ours, train_map(runs, arguments.minutes, checkpoint))
        checkpoint.remove()
    if arguments.no_posenet:
        return [ours]
    posenets = list(map(find_model, arguments.posenet or [])) or [out / "posenet_float", out / "posenet_int8"]
    if not all(folder.exists() for folder in posenets):
        from capsule_pose_ros.posenet.training.recipe import Recipe
        from capsule_pose_ros.posenet.training.train import export_model, train_network
        from capsule_pose_ros.training.checks import checked_frames

        trained = train_network(
            checked_frames(runs), arguments.minutes or POSENET_MINUTES, out / "posenet.checkpoint", Recipe()
        )
        for folder, int8 in zip(posenets, (False, True), strict=True):
            write_model(folder, export_model(trained, int8), overwrite=True)
        (out / "posenet.checkpoint").unlink()
    return [ours, *posenets]


def prepare_maps(out: Path, runs: list[Run]) -> list[FeatureMap]:
    paths = [out / "root_sift.npz", out / "orb.npz"]
    if not all(path.exists() for path in paths):
        for path, feature_map in zip(paths, build_maps(runs, [ROOT_SIFT, ORB]), strict=True):
            with whole(path, overwrite=True) as draft:
                np.savez(draft, **feature_map._asdict())
    return [FeatureMap(**np.load(path)) for path in paths]


def methods(
    folders: list[Path], sift: FeatureMap, orb: FeatureMap, colmap: FeatureMap | None, test: Run
) -> Iterator[Method]:
    for folder in folders:
        model, size_bytes = read_model(folder), sum(path.stat().st_size for path in folder.iterdir())
        training = model.card.training
        if model.card.method == "map":
            for name, single_frame in (("Ours, tracked", False), ("Ours, single frame", True)):
                localizer = Localizer(model, test.camera, single_frame=single_frame)
                yield Method(name, localizer, 60 * training["minutes_taken"], size_bytes)
            continue
        precision = model.card.validation["precision"]
        name, costs = (
            f"Paper's network, {precision} (trained on {training['device']})",
            (training["seconds"], size_bytes),
        )
        yield Method(name, Alone(Ungated(model, test.camera)), *costs)
        if precision == "int8":
            yield Method("The same behind its gate", Localizer(model, test.camera), *costs)
    for name, kind, feature_map, pnp in [
        ("Nearest image", ROOT_SIFT, sift, False),
        ("RootSIFT + PnP", ROOT_SIFT, sift, True),
        ("ORB + PnP", ORB, orb, True),
        *([("RootSIFT + PnP, COLMAP's map", COLMAP_FEATURES, colmap, True)] if colmap else []),
    ]:
        solver = FeatureSolver(kind, feature_map, test.camera, pnp)
        yield Method(name, Alone(solver), float(feature_map.seconds), sum(array.nbytes for array in feature_map))


def table_row(method: Method, frames: list[Frame], test: Run) -> str:
    summary = score(predict(method.localizer, frames), test.truth()).summary()
    position, latency = summary["published_position_mm"], summary["latency_ms"]
    cells = [
        method.name,
        *(
            "none" if summary[key] is None else f"{summary[key]:.3g}"
            for key in ("median_position_mm", "median_rotation_deg")
        ),
        f"{position['rmse']:.3g}" if position else "none",
        f"{summary['share_published']:.1%}",
        f"{summary['share_within_5mm_5deg']:.1%}",
        str(summary["published_outside_5mm_5deg"]),
        f"{latency['median']:.1f}",
        f"{latency['p99']:.1f}",
        f"{method.training_s / 60:.1f}",
        f"{method.size_bytes / 1e6:.1f}",
    ]
    return f"| {' | '.join(cells)} |"


def time_network(model: Model, threads: int) -> float:
    """The median milliseconds of the network alone."""
    regress, side = Regressor(model.network_onnx, threads), model.settings.input_px
    image, times_s = np.random.default_rng(0).integers(0, 256, (3, side, side), np.uint8), []
    for _ in range(TIMED_FRAMES):
        start_s = time.perf_counter()
        regress(image)
        times_s.append(time.perf_counter() - start_s)
    return 1e3 * float(np.median(times_s))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("out", type=Path, metavar="OUT", help="one folder for each scene")
    add("--train", type=Path, nargs="+", metavar="RUN", help="default: four simulated paths")
    add("--test", type=Path, metavar="RUN", help="default: another simulated path, magnet-steered")
    add("--model", help="a map model of this scene, in place of training one")
    add("--posenet", nargs="+", metavar="MODEL", help="posenet models of this scene, in place of training one")
    add("--no-posenet", action="store_true", help="leave the paper's network out")
    add("--minutes", type=float, help="for each model that is trained (default: that of `train`)")
    add("--colmap", type=Path, metavar="PYTHON", help="a Python that has pycolmap, for a map triangulated by it")
    add("--keyframes", type=int, default=KEYFRAMES, metavar="N", help="of COLMAP's map (default: %(default)s)")
    arguments = parser.parse_args()
    if bool(arguments.train) != bool(arguments.test):
        parser.error("give both --train and --test, or neither")
    if arguments.train:
        runs, test = [read_run(folder) for folder in arguments.train], read_run(arguments.test)
    else:
        runs = simulate_runs(arguments.out / "runs", range(1, 5), 1500, 10.0)
        (test,) = simulate_runs(arguments.out / "runs", [900], 900, RATE_HZ)

    folders, maps = prepare_models(arguments, runs), prepare_maps(arguments.out, runs)
    colmap = arguments.colmap and colmap_map(arguments.colmap, "posed", runs, arguments.out, arguments.keyframes)
    cv2.setNumThreads(1)
    frames = list(test.frames())
    print(
        "| Method | Median, mm | Median, deg | RMSE of poses, mm | With a pose | Within 5 mm and 5 deg "
        f"| Poses outside | Median, ms | p99, ms | Training, min | Size, MB |\n|---|{'--:|' * 10}"
    )
    for method in methods(folders, *maps, colmap, test):
        print(table_row(method, frames, test), flush=True)
    print(f"\n{len(frames)} frames. A median counts a frame without a pose as a failure.")
    for model in map(read_model, folders[1:]):
        one, two = (time_network(model, threads) for threads in (1, 2))
        print(f"The paper's network alone, {model.card.validation['precision']}: {one:.2f} ms; two threads {two:.2f}.")


if __name__ == "__main__":
    sys.exit(exit_status("peers.py", main))

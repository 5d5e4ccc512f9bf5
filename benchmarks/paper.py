"""The experiments of Turan et al. (arXiv 1705.05435) on the simulated stomach: a table and three figures.

What OUT holds already (runs, finished arms, checkpoints) is kept, so the same command carries on after a stop.
"""

import argparse
import json
import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path

import torch
from paper_report import print_models, write_report
from runs import simulate_runs

from capsule_pose_ros.cli.failures import exit_status
from capsule_pose_ros.formats.atomic import whole
from capsule_pose_ros.formats.run import Run
from capsule_pose_ros.formats.tum import format_tum
from capsule_pose_ros.learning.frames import read_posed_frames
from capsule_pose_ros.posenet.training.backbones import BACKBONES
from capsule_pose_ros.posenet.training.data import constant_pose, load_views
from capsule_pose_ros.posenet.training.recipe import Recipe
from capsule_pose_ros.posenet.training.train import train_network
from capsule_pose_ros.training.checks import checked_frames

# Frames half a second apart differ; at the camera's rate, 10,000 of them would cross the stomach ten times only.
TRAINING_SEEDS, TRAINING_RATE_HZ = range(101, 111), 2.0
TEST_SEEDS, TEST_RATE_HZ, TEST_SHARE = range(201, 205), 11.0, 0.264
RAW = Recipe(transfer=False, distort=False, turn=False, enhance=False, impostors=0, validation_share=0.3)


def choose_arms() -> dict[str, Recipe]:
    augmented, backbone = replace(RAW, distort=True), "googlenet"
    arms = {"googlenet_raw": RAW, "googlenet_augmented": augmented}
    try:
        BACKBONES[backbone].fetch_weights()
    except OSError as error:
        print(f"GoogLeNet's ImageNet weights could not be downloaded ({error}). The transfer arms use ResNet-18.")
        backbone = "resnet18"
        arms["resnet18_augmented"] = replace(augmented, backbone=backbone)
    arms[f"{backbone}_transferred"] = replace(augmented, backbone=backbone, transfer=True)
    arms["googlenet_default"] = Recipe(transfer=backbone == "googlenet", validation_share=RAW.validation_share)
    return arms


def run_arm(folder: Path, recipe: Recipe, runs: list[Run], tests: list[Run], minutes: float, threads: int) -> None:
    """Leaves the arm's history, and its pose for every test frame: no gate hides the bad ones."""
    torch.set_num_threads(threads)
    checkpoint = folder.with_suffix(".checkpoint")
    trained = train_network(checked_frames(runs), minutes, checkpoint, recipe)
    if recipe.transfer and not trained.provenance["recipe"]["transfer"]:
        checkpoint.unlink()
        raise OSError(f"{folder.name} needs its ImageNet weights. Run this again with a network connection.")
    with whole(folder) as draft:
        draft.mkdir()
        (draft / "training.json").write_text(json.dumps(trained.provenance))
        for test in tests:
            views = load_views(read_posed_frames([test]), trained.split.training.view, recipe.enhance)
            (draft / f"{test.folder.name}.tum").write_text(format_tum(trained.network.regress(views)))
        (draft / "mean.tum").write_text(format_tum(constant_pose(trained.split.training.truth, test.stamps_ns[:1])))
    checkpoint.unlink()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, metavar="OUT", help="the folder for runs, arms and figures")
    parser.add_argument("--minutes", type=float, default=60.0, help="for all the training (default: %(default)g)")
    parser.add_argument("--frames", type=int, default=10_000, help="split 70/30 by run (default: %(default)s)")
    parser.add_argument("--side-by-side", action="store_true", help="train the arms at once, sharing one GPU")
    parser.add_argument("--model", nargs="*", default=[], help="posenet models to score on the same test paths")
    parser.add_argument("--models-only", action="store_true", help="train nothing, and print the models' rows")
    arguments = parser.parse_args()

    folder, frames = arguments.out / "runs", arguments.frames
    tests = simulate_runs(folder, TEST_SEEDS, round(TEST_SHARE * frames / len(TEST_SEEDS)), TEST_RATE_HZ)
    if arguments.models_only:
        return print_models(tests, arguments.model)
    arms = {arguments.out / name: recipe for name, recipe in choose_arms().items()}
    if waiting := [arm for arm in arms if not arm.exists()]:
        runs = simulate_runs(folder, TRAINING_SEEDS, frames // len(TRAINING_SEEDS), TRAINING_RATE_HZ)
        jobs = len(arms) if arguments.side_by_side else 1
        budget = arguments.minutes * jobs / len(arms), max((os.cpu_count() or 1) // jobs, 1)
        with ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn")) as pool:
            for done in [pool.submit(run_arm, arm, arms[arm], runs, tests, *budget) for arm in waiting]:
                done.result()
    write_report(arguments.out, list(arms), tests, arguments.model)


if __name__ == "__main__":
    sys.exit(exit_status("paper.py", main))

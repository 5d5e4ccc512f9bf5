"""Train a model on runs, with or without their poses."""

import argparse
import math
from pathlib import Path
from typing import TYPE_CHECKING, Any

from capsule_pose_ros.cli.arguments import positive
from capsule_pose_ros.core.errors import InputError

if TYPE_CHECKING:
    from capsule_pose_ros.formats.model import Model

POSENET_MINUTES = 12.0
# The room on disk for a model and its checkpoint. A posenet's checkpoint is there twice while it is replaced.
MAP_BYTES, KEYFRAME_BYTES, POSENET_BYTES = 30_000_000, 60_000, 500_000_000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", nargs="+", type=Path, metavar="RUN", help="runs of one scene, in one world frame")
    parser.add_argument("--out", required=True, type=Path, metavar="MODEL", help="the model folder to create")
    parser.add_argument("--from", dest="base", metavar="MODEL", help="add the runs to this model, which stays as it is")
    parser.add_argument("--method", choices=("map", "posenet"), default="map", help="default: %(default)s")
    parser.add_argument(
        "--minutes",
        type=positive,
        metavar="M",
        help="about how long on two cores (default: 2; for posenet, 12)",
    )
    parser.add_argument(
        "--stage",
        choices=("mapping", "validation"),
        help="run this stage of a map model alone, and keep MODEL.checkpoint (default: all that are not done yet)",
    )


def run(arguments: argparse.Namespace) -> None:
    from capsule_pose_ros.formats.atomic import check_output
    from capsule_pose_ros.formats.model import read_model, write_model
    from capsule_pose_ros.formats.model_parts import MapModel
    from capsule_pose_ros.formats.run import read_run
    from capsule_pose_ros.training.checkpoint import Checkpoint
    from capsule_pose_ros.training.map_building import frame_limit
    from capsule_pose_ros.training.train import run_stage, train_map, train_posenet

    out, minutes, stage = arguments.out, arguments.minutes, arguments.stage
    if stage and arguments.method != "map":
        raise InputError("Only a `map` model is trained in stages. Leave out --stage.")
    base = read_model(arguments.base) if arguments.base else None
    if base is not None and not (isinstance(base, MapModel) and arguments.method == "map"):
        raise InputError(
            f"{base.folder}: only a `map` model can be added to, and only by that method. Leave out --from."
        )
    runs = [read_run(folder, guess_lens=arguments.method == "map") for folder in arguments.runs]
    kept = Path(f"{out.resolve()}.checkpoint")
    map_bytes = MAP_BYTES + KEYFRAME_BYTES * min(sum(map(len, runs)), frame_limit(minutes))
    inputs = [path for run in runs for path in run.files] + ([base.folder] if base else [])
    check_output(out, inputs=inputs)
    check_output(kept, True, inputs=inputs, size_bytes=map_bytes if arguments.method == "map" else POSENET_BYTES)

    model: Model | None
    if arguments.method == "posenet":
        write_model(out, model := train_posenet(runs, minutes or POSENET_MINUTES, kept))
        kept.unlink(missing_ok=True)
    elif not stage:
        write_model(out, model := train_map(runs, minutes, checkpoint := Checkpoint(kept, runs, base), base))
        checkpoint.remove()
    elif model := run_stage(stage, runs, minutes, Checkpoint(kept, runs, base), base):
        write_model(out, model)
    else:
        print(f"The {stage} stage is done, and kept in {kept}.")
        return
    _report(out, model)


def _report(out: Path, model: "Model") -> None:
    from capsule_pose_ros.formats.model import REFINED_CAMERA
    from capsule_pose_ros.formats.model_parts import MapModel
    from capsule_pose_ros.formats.world_frame import NOT_METRES, is_unscaled

    figures, tolerances = model.card.validation, model.card.tolerances
    unit = "thousandths of its unit" if is_unscaled(model.card.world_frame_id) else "mm"
    if model.card.method == "map":
        for mode in ("tracked", "single_frame"):
            print(f"Held-back frames, {mode.replace('_', ' ')}: {_describe(figures[mode], unit)}")
    else:
        share, errors = figures["share_published"], _lengths(figures["mean_position_m"], figures["mean_rotation_rad"])
        print(f"Held-back frames, {figures['precision']}: {share:.1%} published, mean error {errors}.")
    print(f"Wrote {out}. Its tolerances are {_lengths(tolerances.position_m, tolerances.rotation_rad, unit)}.")
    if recovered := figures.get("recovered_poses"):
        sigmas = _lengths(recovered["map_sigma_m"], recovered["map_sigma_rad"], unit)
        print(f"Those errors are against the recovered poses. The map itself is uncertain by {sigmas} on each axis.")
        print(f"The recovered trajectories are in {out / 'trajectories'}.")
    if is_unscaled(model.card.world_frame_id):
        print(f"{NOT_METRES}, and the world frame is `{model.card.world_frame_id}`.")
    if model.card.camera in model.card.refined_cameras:
        print(f"The lens that the images showed is in {out / REFINED_CAMERA}.")
    if isinstance(model, MapModel):
        from capsule_pose_ros.evaluation.model_report import write_model_report

        print(*write_model_report(out, model), sep="\n")
    if not figures["localizes"]:
        raise InputError(
            f"{out} does not localize its held-back frames; model.json has the figures. "
            "Record more passes over the scene, or check the calibrations of the camera and the rig."
        )


def _describe(figures: dict[str, Any], unit: str) -> str:
    text = f"{figures['share_within_tolerances']:.1%} published within the tolerances"
    if figures["median_position_m"] is None:
        return text + "."
    return f"{text}, median error {_lengths(figures['median_position_m'], figures['median_rotation_rad'], unit)}."


def _lengths(position_m: float, rotation_rad: float, unit: str = "mm") -> str:
    return f"{1e3 * position_m:.2f} {unit} and {math.degrees(rotation_rad):.2f} deg"

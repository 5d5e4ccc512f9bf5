"""One training, from top to bottom. Each stage of a `map` model can also run alone, on a checkpoint."""

from collections.abc import Sequence
from pathlib import Path

from capsule_pose_ros.core.errors import InputError
from capsule_pose_ros.formats.model_parts import MapModel, PosenetModel
from capsule_pose_ros.formats.run import Run
from capsule_pose_ros.runtime.progress import say
from capsule_pose_ros.training.checkpoint import Checkpoint
from capsule_pose_ros.training.checks import checked_frames, report_delays
from capsule_pose_ros.training.map_building import build_map, frame_limit
from capsule_pose_ros.training.validation import validated_model


def train_map(
    runs: Sequence[Run], minutes: float | None, checkpoint: Checkpoint, base: MapModel | None = None
) -> MapModel:
    """`minutes` sets the amount of work, and never a deadline. A map of that size in `checkpoint` is not built again.

    The runs are added to `base`. `card.validation["localizes"]` says whether the result is of use.
    """
    mapped = checkpoint.read_map()
    if mapped and mapped.limit == frame_limit(minutes):
        say(f"Resuming from the map in {checkpoint.folder}.")
    else:
        checkpoint.write_map(mapped := build_map(runs, frame_limit(minutes), base))
    return validated_model(mapped, minutes, base)


def run_stage(
    stage: str, runs: Sequence[Run], minutes: float | None, checkpoint: Checkpoint, base: MapModel | None = None
) -> MapModel | None:
    """`mapping`, or `validation` on what that left, which gives the model."""
    mapped = checkpoint.read_map()
    if stage == "mapping":
        checkpoint.write_map(build_map(runs, frame_limit(minutes), base))
        return None
    if not mapped:
        raise InputError(f"{checkpoint.folder} holds no map. Run the same command with `--stage mapping` first.")
    return validated_model(mapped, minutes, base)


def train_posenet(runs: Sequence[Run], minutes: float, checkpoint: Path | None = None) -> PosenetModel:
    """`minutes` is for the steps; export and validation follow them. An existing `checkpoint` is resumed."""
    from capsule_pose_ros.posenet.training.recipe import Recipe
    from capsule_pose_ros.posenet.training.train import export_model, train_network

    frames = checked_frames(runs)
    report_delays(frames)
    return export_model(train_network(frames, minutes, checkpoint, Recipe()))

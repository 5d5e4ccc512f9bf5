"""Write a TUM line for each frame of a run, bag or video that the node would publish."""

import argparse
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from capsule_pose_ros.cli.arguments import add_model, add_recording
from capsule_pose_ros.core.errors import InputError
from capsule_pose_ros.runtime.resources import NO_MODEL

if TYPE_CHECKING:
    from capsule_pose_ros.evaluation.prediction import Prediction
    from capsule_pose_ros.formats.model import Model
    from capsule_pose_ros.formats.recording import Recording
    from capsule_pose_ros.localization.localizer import Localizer

MIN_RATE_HZ, MAX_RATE_HZ = 0.1, 1000
# The room on disk for a saved model.
MODEL_BYTES = 20_000_000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_recording(parser)
    add_model(parser, may_be_none=True)
    parser.add_argument("--out", type=Path, required=True, metavar="FILE", help="the TUM file to write")
    parser.add_argument("--save", type=Path, metavar="MODEL", help="store the grown map as a new model")


def open_model(arguments: argparse.Namespace) -> "Model | None":
    from capsule_pose_ros.formats.model import read_model

    if arguments.single_frame and (arguments.explore or arguments.model == NO_MODEL):
        raise InputError("A map cannot grow from frames that are judged alone. Leave out --single-frame.")
    return None if arguments.model == NO_MODEL else read_model(arguments.model)


def open_localizer(arguments: argparse.Namespace, model: "Model | None", recording: "Recording") -> "Localizer":
    """Its mapper runs in line with the frames, so that the same input gives the same poses."""
    from capsule_pose_ros.localization.localizer import Localizer

    alone, explore = arguments.single_frame, arguments.explore
    return Localizer(model, recording.camera, single_frame=alone, explore=explore, right=recording.right)


def open_recording(
    arguments: argparse.Namespace,
    model: "Model | None",
    rig: Path | None = None,
    pose_topic: str | None = None,
    body: str | None = None,
) -> tuple["Recording", list[Path | None]]:
    """From the options of `add_recording`. Also gives every path that the recording and the model are read from."""
    from capsule_pose_ros.formats.bag_run import BagRun
    from capsule_pose_ros.formats.model import find_model
    from capsule_pose_ros.formats.recording import VideoRun, read_recording, recording_files
    from capsule_pose_ros.formats.rig import load_rig
    from capsule_pose_ros.formats.run import Run

    path, calibration = arguments.run, arguments.calibration
    if arguments.rate and not MIN_RATE_HZ <= arguments.rate <= MAX_RATE_HZ:
        raise InputError(f"--rate {arguments.rate} is out of range. Give a value from {MIN_RATE_HZ} to {MAX_RATE_HZ}.")
    in_bag = {"--image-topic": arguments.image_topic, "--pose-topic": pose_topic, "--body": body}
    recording = read_recording(path, load_rig(rig), calibration, arguments.rate, *in_bag.values())
    for option, value in in_bag.items():
        if value and not isinstance(recording, BagRun):
            raise InputError(f"{option} is for a bag, which {path} is not. Leave it out.")
    if rig and not isinstance(recording, BagRun):
        raise InputError(f"--rig is for a bag of raw marker poses, which {path} is not. Leave it out.")
    if calibration and isinstance(recording, Run):
        raise InputError(f"--calibration is for a video or a bag: {path} is a run, which has its own. Leave it out.")
    if arguments.rate and not isinstance(recording, VideoRun):
        raise InputError(f"--rate is for a video: the frames of {path} have their own times. Leave it out.")
    if model and isinstance(recording, VideoRun):
        recording.world_frame_id, camera = model.card.world_frame_id, model.card.camera
        if not calibration and recording.video.size == (camera.width, camera.height):
            recording.recorded_camera = camera
            print(f"Taking {path} to come from the model's own camera. If not, add --calibration.", file=sys.stderr)
    others = [calibration, rig and rig.expanduser(), find_model(arguments.model) if model else None]
    return recording, [*recording_files(path, recording), *others]


def run(arguments: argparse.Namespace) -> None:
    from collections import Counter

    from capsule_pose_ros.evaluation.colouring import coloured
    from capsule_pose_ros.evaluation.evaluate import predict_recording
    from capsule_pose_ros.evaluation.text import describe_lens, lens_change
    from capsule_pose_ros.formats.atomic import check_output
    from capsule_pose_ros.formats.model import write_model

    out, save = arguments.out, arguments.save
    if out.resolve().is_dir():
        raise InputError(f"{out} is a folder. Give --out the name of a file.")
    model = open_model(arguments)
    if save and model and not arguments.explore:
        raise InputError("--save stores a map that has grown. Add --explore, or give --model none.")
    if save and (out.resolve().is_relative_to(save.resolve()) or save.resolve().is_relative_to(out.resolve())):
        raise InputError(f"{out} and {save} overlap, and a model needs a folder of its own. Give --out another name.")
    recording, inputs = open_recording(arguments, model)
    earlier = _earlier_pieces(out) if arguments.explore or not model else []
    for path in out, *earlier:
        check_output(path, arguments.overwrite, "add --overwrite", inputs)
    if save:
        check_output(save, inputs=inputs, size_bytes=MODEL_BYTES)
    localizer = open_localizer(arguments, model, recording)
    prediction = predict_recording(localizer, recording.frames(), len(recording))
    _write_poses(out, prediction, earlier, arguments.overwrite)
    for reason, count in Counter(prediction.reasons[~prediction.posed]).most_common():
        print(f"{count:>8} without a pose: {reason}")
    if change := lens_change(recording.camera, prediction.corrected_lens):
        print(describe_lens(change))
    if save:
        write_model(save, grown := coloured(localizer.to_model(), model, prediction, recording))
        print(f"Wrote the model {save}, with {len(grown.arrays.ids)} landmarks in `{grown.card.world_frame_id}`.")


def _piece_path(out: Path, frame_id: str) -> Path:
    return out.with_name(f"{out.stem}.{frame_id}{out.suffix}")


def _earlier_pieces(out: Path) -> list[Path]:
    """The files of other pieces that an earlier run left beside `out`. They go with it."""
    from capsule_pose_ros.formats.world_frame import is_untied

    names = {path.name.removeprefix(f"{out.stem}.").removesuffix(out.suffix) for path in out.parent.glob("*_map*")}
    return [path for name in sorted(names) if is_untied(name) and (path := _piece_path(out, name)).exists()]


def _write_poses(out: Path, prediction: "Prediction", earlier: list[Path], overwrite: bool) -> None:
    """Each world frame gets a file of its own."""
    from capsule_pose_ros.formats.atomic import together
    from capsule_pose_ros.formats.tum import format_tum
    from capsule_pose_ros.formats.world_frame import NOT_METRES, is_unscaled, is_untied

    pieces = {out: (prediction.world_frame_id, prediction.poses)}
    pieces |= {_piece_path(out, name): (name, poses) for name, poses in prediction.other_pieces.items()}
    with together([*pieces, *(set(earlier) - set(pieces))], overwrite) as drafts:
        for draft, (_, poses) in zip(drafts, pieces.values(), strict=False):
            draft.write_text(format_tum(poses))
    for path, (frame_id, poses) in pieces.items():
        print(f"Wrote {len(poses)} poses for {len(prediction.posed)} frames to {path}")
        if is_untied(frame_id):
            units = NOT_METRES if is_unscaled(frame_id) else "Lengths are metres"
            print(f"They are in `{frame_id}`, which is not tied to the lab. {units}.")

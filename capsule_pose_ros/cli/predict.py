"""Write a TUM line for each frame of a run that the node would publish."""

import argparse
from pathlib import Path


def add_localizer_arguments(parser: argparse.ArgumentParser) -> None:
    """What `predict` and `evaluate` share."""
    parser.add_argument("run", type=Path, metavar="RUN", help="a run folder or a bag")
    parser.add_argument("--single-frame", action="store_true", help="judge each frame alone, without tracking")
    parser.add_argument("--overwrite", action="store_true", help="replace earlier output")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_localizer_arguments(parser)
    parser.add_argument("--model", default="phantom", help="a folder or a shipped model's name (default: phantom)")
    parser.add_argument("--out", type=Path, required=True, metavar="FILE", help="the TUM file to write")


def run(arguments: argparse.Namespace) -> None:
    from collections import Counter

    from capsule_pose_ros.core.errors import InputError
    from capsule_pose_ros.evaluation.evaluate import predict_recording
    from capsule_pose_ros.formats.atomic import whole
    from capsule_pose_ros.formats.model import read_model
    from capsule_pose_ros.formats.recording import read_recording
    from capsule_pose_ros.formats.tum import format_tum

    if arguments.out.is_dir():
        raise InputError(f"{arguments.out} is a folder. Give --out the name of a file.")
    if arguments.out.is_file() and arguments.out.stat().st_size and not arguments.overwrite:
        raise InputError(f"{arguments.out} already exists. Choose another name, or add --overwrite.")
    prediction = predict_recording(read_model(arguments.model), read_recording(arguments.run), arguments.single_frame)
    with whole(arguments.out, overwrite=True) as draft:
        draft.write_text(format_tum(prediction.poses))
    print(f"Wrote {len(prediction.poses)} poses for {len(prediction.posed)} frames to {arguments.out}")
    for reason, count in Counter(prediction.reasons[~prediction.posed]).most_common():
        print(f"{count:>8} without a pose: {reason}")

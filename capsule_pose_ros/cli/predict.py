"""Write a TUM line for each frame of a run that the node would publish."""

import argparse
from pathlib import Path

from capsule_pose_ros.cli.arguments import add_model, add_prediction


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_prediction(parser)
    add_model(parser)
    parser.add_argument("--out", type=Path, required=True, metavar="FILE", help="the TUM file to write")


def run(arguments: argparse.Namespace) -> None:
    from collections import Counter

    from capsule_pose_ros.core.errors import InputError
    from capsule_pose_ros.evaluation.evaluate import predict_recording
    from capsule_pose_ros.formats.atomic import check_output, whole
    from capsule_pose_ros.formats.model import read_model
    from capsule_pose_ros.formats.recording import read_recording
    from capsule_pose_ros.formats.tum import format_tum

    if arguments.out.is_dir():
        raise InputError(f"{arguments.out} is a folder. Give --out the name of a file.")
    check_output(arguments.out, arguments.overwrite, "add --overwrite")
    prediction = predict_recording(read_model(arguments.model), read_recording(arguments.run), arguments.single_frame)
    with whole(arguments.out, arguments.overwrite) as draft:
        draft.write_text(format_tum(prediction.poses))
    print(f"Wrote {len(prediction.poses)} poses for {len(prediction.posed)} frames to {arguments.out}")
    for reason, count in Counter(prediction.reasons[~prediction.posed]).most_common():
        print(f"{count:>8} without a pose: {reason}")

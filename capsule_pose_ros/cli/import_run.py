"""Make a run from a bag, from a video and a Motive CSV, or from an EndoSLAM or C3VD sequence."""

import argparse
from dataclasses import fields
from pathlib import Path
from typing import Any

from capsule_pose_ros.cli.arguments import add_images, add_mocap, read_take


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", type=Path, metavar="SOURCE", help="a bag, a video file, or a data set's folder")
    parser.add_argument("out", type=Path, metavar="OUT", help="the run's folder, which must not exist yet")
    parser.add_argument("--calibration", type=Path, metavar="FILE", help="ROS or OpenCV; replaces a bag's own")
    poses = parser.add_mutually_exclusive_group()
    poses.add_argument("--rig", type=Path, metavar="FILE", help="from `calibrate rig`, for the raw poses of markers")
    poses.add_argument(
        "--pose-frame",
        choices=("link", "optical", "none"),
        help="without a rig: the poses are those of capsule_link (x forward) or of the optical frame, or are left out",
    )
    parser.add_argument("--body", metavar="NAME", help="the capsule's rigid body in a Motive CSV, or its frame on TF")
    add_images(parser)
    video = add_mocap(parser)
    video.add_argument("--offset", type=float, metavar="S", help="CSV time less video time (default: from the motion)")


def run(arguments: argparse.Namespace) -> None:
    from capsule_pose_ros.calibration.importing import ImportOptions, import_run

    values: dict[str, Any] = vars(arguments) | {"take": read_take(arguments)}
    options = ImportOptions(**{field.name: values[field.name] for field in fields(ImportOptions)})
    print(import_run(arguments.source, arguments.out, options))

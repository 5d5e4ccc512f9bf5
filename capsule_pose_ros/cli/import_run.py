"""Make a run from a bag, a video, a folder of images, or an EndoSLAM or C3VD sequence."""

import argparse
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

from capsule_pose_ros.cli.arguments import add_images, add_units, positive
from capsule_pose_ros.core.errors import InputError

if TYPE_CHECKING:
    from capsule_pose_ros.calibration.tracker import PoseFile

# From a time lapse to a high-speed camera.
RATE_RANGE_HZ = (0.01, 10_000)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "source", type=Path, metavar="SOURCE", help="a bag, a video, or a folder of images or of a data set"
    )
    parser.add_argument("out", type=Path, metavar="OUT", help="the run's folder, which must not exist yet")
    parser.add_argument("--calibration", type=Path, metavar="FILE", help="the camera's; replaces a bag's own")
    poses = parser.add_mutually_exclusive_group()
    poses.add_argument("--rig", type=Path, metavar="FILE", help="from `calibrate rig`, for the raw poses of markers")
    poses.add_argument(
        "--pose-frame",
        choices=("link", "optical", "none"),
        help="without a rig: the poses are those of capsule_link (x forward) or of the optical frame, or are left out",
    )
    parser.add_argument("--body", metavar="NAME", help="the capsule's rigid body in a pose file, or its frame on TF")
    add_images(parser)
    add_right_camera(parser).add_argument("--left-only", action="store_true", help="leave a bag's right camera out")
    add_pose_file(parser).add_argument(
        "--offset", type=float, metavar="S", help="the poses' time less the frames' (default: from the motion)"
    )


def add_right_camera(parser: argparse.ArgumentParser) -> argparse._ArgumentGroup:
    """The options that `calibrate camera` shares. Returns their group."""
    group = parser.add_argument_group("a stereo capsule (a bag's right camera is found by its topic)")
    either = group.add_mutually_exclusive_group()
    either.add_argument("--right", type=Path, metavar="SOURCE", help="the right camera's video or folder of images")
    either.add_argument("--side-by-side", action="store_true", help="each frame holds the left and the right image")
    return group


def add_pose_file(parser: argparse.ArgumentParser) -> argparse._ArgumentGroup:
    """The options that `calibrate rig` shares. Returns their group."""
    parser.add_argument("--pose-topic", metavar="T", help="the motion capture, if a bag has several")
    group = parser.add_argument_group("a video or a folder of images")
    group.add_argument("--rate", type=_rate, metavar="HZ", help="frames per second, in place of the frames' own times")
    group.add_argument(
        "--poses", "--motive", type=Path, metavar="FILE", help="any file that `capsule-pose poses` reads"
    )
    group.add_argument("--phantom-body", metavar="NAME", help="the phantom's rigid body, if it has one")
    group.add_argument("--up-axis", choices=("y", "z"), help="of the poses (default: y for a Motive CSV, else z)")
    add_units(group)
    return group


def read_pose_file(arguments: argparse.Namespace) -> "PoseFile | None":
    """From the options of `add_pose_file`, and the command's own --body."""
    from capsule_pose_ros.calibration.tracker import PoseFile

    if arguments.poses:
        choice = arguments.body, arguments.phantom_body, arguments.pose_topic
        return PoseFile(arguments.poses, *choice, arguments.up_axis, arguments.units)
    if arguments.phantom_body or arguments.units:
        raise InputError("--phantom-body and --units describe the file of --poses. Give one, or leave them out.")
    return None


def _rate(text: str) -> float:
    if not RATE_RANGE_HZ[0] <= (rate_hz := positive(text)) <= RATE_RANGE_HZ[1]:
        raise argparse.ArgumentTypeError(f"{text} is not between {RATE_RANGE_HZ[0]} and {RATE_RANGE_HZ[1]} frames/s")
    return rate_hz


def run(arguments: argparse.Namespace) -> None:
    from capsule_pose_ros.calibration.importing import ImportOptions, import_run

    values: dict[str, Any] = vars(arguments) | {"poses": read_pose_file(arguments)}
    options = ImportOptions(**{field.name: values[field.name] for field in fields(ImportOptions)})
    print(import_run(arguments.source, arguments.out, options))

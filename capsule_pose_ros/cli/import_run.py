"""Make a run from a bag, from a video and a Motive CSV, or from an EndoSLAM or C3VD sequence."""

import argparse
from pathlib import Path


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
    parser.add_argument("--deinterlace", action="store_true", help="for video from an analog grabber")
    bag = parser.add_argument_group("a bag")
    bag.add_argument("--image-topic", metavar="T")
    bag.add_argument("--pose-topic", metavar="T")
    video = parser.add_argument_group("a video")
    video.add_argument("--motive", type=Path, metavar="CSV", help="the take that was recorded with it")
    video.add_argument("--phantom-body", metavar="NAME", help="the phantom's rigid body, if the rig has one")
    video.add_argument("--up-axis", choices=("y", "z"), default="y", help="of the CSV (default: y)")
    video.add_argument("--units", choices=("m", "cm", "mm"), help="of a CSV that declares none")
    video.add_argument("--offset", type=float, metavar="S", help="CSV time less video time (default: from the motion)")


def run(arguments: argparse.Namespace) -> None:
    from capsule_pose_ros.calibration.importing import ImportOptions, import_run

    fields = {name: getattr(arguments, name) for name in ImportOptions.__dataclass_fields__}
    print(import_run(arguments.source, arguments.out, ImportOptions(**fields)))

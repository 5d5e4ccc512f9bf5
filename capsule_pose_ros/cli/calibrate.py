"""Print the calibration board, and calibrate the camera or the rig from a recording of it."""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    steps = parser.add_subparsers(required=True, dest="step", metavar="STEP")

    def step(name: str, summary: str, out: str) -> argparse.ArgumentParser:
        added = steps.add_parser(name, help=summary, description=summary)
        added.add_argument("--out", type=Path, default=Path(out), metavar="FILE", help="default: %(default)s")
        return added

    step("board", "Write the board to print, as SVG.", "board.svg")
    camera = step("camera", "Find the focal length, centre and distortion of the lens.", "camera.yaml")
    camera.add_argument("source", type=Path, metavar="SOURCE", help="a bag, a video file or a folder of images")
    camera.add_argument(
        "--lens", choices=("auto", "pinhole", "fisheye"), default="auto", help="default: the better fit"
    )
    rig = step("rig", "Find the marker-to-camera offset, the phantom's pose and the camera's latency.", "rig.yaml")
    rig.add_argument("source", type=Path, metavar="SOURCE", help="a bag from `record`, or a video file with --motive")
    rig.add_argument("--calibration", type=Path, metavar="FILE", help="from `calibrate camera`; default: the bag's")
    for each in (camera, rig):
        each.add_argument("--image-topic", metavar="T", help="if the bag has several")
        each.add_argument("--deinterlace", action="store_true", help="for video from an analog grabber")
    rig.add_argument("--pose-topic", metavar="T", help="the markers' poses, if the bag has several")
    video = rig.add_argument_group("a video")
    video.add_argument("--motive", type=Path, metavar="CSV", help="the take that was recorded with it")
    video.add_argument("--body", metavar="NAME", help="the capsule's rigid body")
    video.add_argument("--phantom-body", metavar="NAME", help="the phantom's rigid body, if it has one")
    video.add_argument("--up-axis", choices=("y", "z"), default="y", help="of the CSV (default: y)")
    video.add_argument("--units", choices=("m", "cm", "mm"), help="of a CSV that declares none")


def run(arguments: argparse.Namespace) -> None:
    if arguments.step == "board":
        _write_board(arguments.out)
        return

    from capsule_pose_ros.calibration.calibrating import Footage, MocapOptions, calibrate_camera, calibrate_rig

    footage = Footage(arguments.source, arguments.image_topic, arguments.deinterlace)
    if arguments.step == "camera":
        print(calibrate_camera(footage, arguments.out, arguments.lens))
    else:
        mocap = MocapOptions(**{name: getattr(arguments, name) for name in MocapOptions.__dataclass_fields__})
        print(calibrate_rig(footage, arguments.out, arguments.calibration, mocap))


def _write_board(out: Path) -> None:
    from capsule_pose_ros.core.errors import InputError
    from capsule_pose_ros.formats.atomic import whole
    from capsule_pose_ros.formats.board import format_sheet

    if out.suffix.lower() != ".svg":
        raise InputError(f"{out} would hold an SVG. Give it the ending .svg.")
    with whole(out) as draft:
        draft.write_text(format_sheet())
    print(f"Wrote {out}. Open it in a browser and print it.")

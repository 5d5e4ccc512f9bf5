"""Print the calibration board, and calibrate the camera or the rig from a recording of it."""

import argparse
from pathlib import Path

from capsule_pose_ros.cli.arguments import add_images, positive
from capsule_pose_ros.cli.import_run import add_pose_file, add_right_camera, read_pose_file
from capsule_pose_ros.core.errors import InputError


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
    add_right_camera(camera).add_argument(
        "--square", type=positive, metavar="MM", help="the side of the board's squares; calibrates both cameras"
    )
    rig = step("rig", "Find the marker-to-camera offset, the phantom's pose and the camera's latency.", "rig.yaml")
    rig.add_argument("source", type=Path, metavar="SOURCE", help="a bag from `record`, or frames with --poses")
    rig.add_argument("--calibration", type=Path, metavar="FILE", help="from `calibrate camera`; default: the bag's")
    add_images(camera)
    add_images(rig)
    add_pose_file(rig).add_argument("--body", metavar="NAME", help="the capsule's rigid body")


def run(arguments: argparse.Namespace) -> None:
    if arguments.step == "board":
        _write_board(arguments.out)
        return
    from capsule_pose_ros.calibration.board_recording import BoardRecording
    from capsule_pose_ros.calibration.intrinsics import calibrate_camera
    from capsule_pose_ros.calibration.rig_calibration import calibrate_rig
    from capsule_pose_ros.calibration.stereo_calibration import calibrate_stereo

    given = vars(arguments).get
    stereo = given("right"), given("side_by_side", False)
    recording = BoardRecording(arguments.source, arguments.image_topic, arguments.deinterlace, given("rate"), *stereo)
    if given("square"):
        print(calibrate_stereo(recording, arguments.out, arguments.square * 1e-3, arguments.lens))
    elif any(stereo):
        raise InputError(
            "The baseline of a stereo pair needs the size of the board. Measure a square, and give --square."
        )
    elif arguments.step == "camera":
        print(calibrate_camera(recording, arguments.out, arguments.lens))
    elif arguments.body and not arguments.poses:
        raise InputError("--body is for --poses. Choose a bag's body with --pose-topic.")
    else:
        poses = read_pose_file(arguments)
        print(calibrate_rig(recording, arguments.out, arguments.calibration, arguments.pose_topic, poses))


def _write_board(out: Path) -> None:
    from capsule_pose_ros.formats.atomic import whole
    from capsule_pose_ros.formats.board import format_sheet

    if out.suffix.lower() != ".svg":
        raise InputError(f"{out} would hold an SVG. Give it the ending .svg.")
    with whole(out) as draft:
        draft.write_text(format_sheet())
    print(f"Wrote {out}. Open it in a browser and print it.")

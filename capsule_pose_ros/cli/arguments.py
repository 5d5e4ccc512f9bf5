"""Arguments that several commands take."""

import argparse
import math
import textwrap
from pathlib import Path

from capsule_pose_ros.devices.address import without_secrets
from capsule_pose_ros.devices.products import PRODUCTS
from capsule_pose_ros.ros.parameters import ARGUMENTS, CameraParameters, PoseParameters, default_text
from capsule_pose_ros.ros.secret_source import SOURCE_VARIABLES, scrub_command_line


def positive(text: str) -> float:
    value = float(text)
    if not 0 < value < math.inf:
        raise argparse.ArgumentTypeError(f"{text} is not a number above zero")
    return value


def add_model(parser: argparse._ActionsContainer, may_be_none: bool = False) -> None:
    kinds = "a folder, a shipped name, or `none` to build a map" if may_be_none else "a folder or a shipped name"
    parser.add_argument("--model", default=PoseParameters.model, help=f"{kinds} (default: %(default)s)")


def add_simulated_camera(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--camera", choices=PRODUCTS, default=CameraParameters.camera, help="the simulated one (default: %(default)s)"
    )


def add_recording(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("run", type=Path, metavar="RUN", help="a run folder, a bag or a video file")
    add("--calibration", type=Path, metavar="FILE", help="of a video (default: the model's), or to replace a bag's")
    add("--rate", type=positive, metavar="HZ", help="of a video that has no frame times, or wrong ones")
    add("--image-topic", metavar="T", help="if a bag has several")
    add("--single-frame", action="store_true", help="judge each frame alone, without tracking")
    add("--explore", action="store_true", help="grow the model's map while localizing; the model stays as it is")
    add("--overwrite", action="store_true", help="replace earlier output, but never an input")


def add_images(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--image-topic", metavar="T", help="if a bag has several")
    parser.add_argument("--deinterlace", action="store_true", help="for video from an analog grabber")


def add_units(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--units", choices=("m", "cm", "mm"), help="of a pose file that declares none (default: m for a table)"
    )


def add_graph_arguments(parser: argparse.ArgumentParser, positionals: str = "") -> None:
    """The NAME:=VALUE arguments of `localize`, `record` and `doctor`."""
    settings = parser.add_argument(
        "settings", nargs="+", default=[], type=_assignment, metavar="NAME:=VALUE", help="see below"
    )
    # With nargs="*", argparse would take none as the answer at the first --option, and refuse those after it.
    settings.required = False
    parser.usage = f"%(prog)s {positionals}[options] [NAME:=VALUE ...]"
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    parser.epilog = "launch arguments:\n" + "\n".join(
        f"  {name}:={default_text(each)}\n"
        + textwrap.fill(each.metadata["help"], 79, initial_indent=" " * 6, subsequent_indent=" " * 6)
        for name, each in ARGUMENTS.items()
    )


def _assignment(text: str) -> tuple[str, str]:
    name, sign, value = text.partition(":=")
    if not name or not sign:
        raise argparse.ArgumentTypeError(f"`{without_secrets(text)}` is not of the form NAME:=VALUE")
    if name in SOURCE_VARIABLES:
        scrub_command_line()
    return name, value

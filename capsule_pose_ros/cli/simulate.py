"""Render a run through the simulated stomach."""

import argparse
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from capsule_pose_ros.cli.arguments import add_simulated_camera
from capsule_pose_ros.core.errors import InputError
from capsule_pose_ros.simulation.conditions import DIRTY, IDEAL, SENSOR

if TYPE_CHECKING:
    from capsule_pose_ros.simulation.capsule import SimulatedCapsule

LIMITS = {
    "frames": (1, 200_000),
    "seed": (0, 2**32 - 1),
    "rate": (0.1, 1000),
    "stomach": (0, 2**32 - 1),
    "size": (0.5, 3),
    "contrast": (0, 2),
    "stereo": (0.5, 4.5),
    "deformation": (0, 3),
    "peristalsis": (0, 0.5),
    "wavelength": (30, 300),
    "wave_speed": (0, 30),
    "breathing": (0, 3),
    "readout": (-70, 70),
    "fixed_pattern": (0, 10),
    "white_drift": (0, 0.5),
    "lamps": (0, 5),
    "fluid": (0, 100),
    "specks": (0, 20_000),
    "bubbles": (0, 1000),
    "smears": (0, 20),
}
# Options by the field that they set, each with its unit.
CONDITIONS = {
    "readout_s": ("readout", 1e-3),
    "bayer": ("bayer", 1),
    "fixed_pattern": ("fixed_pattern", 1),
    "white_drift": ("white_drift", 1),
    "lamp_offset_m": ("lamps", 1e-3),
    "turbidity_per_m": ("fluid", 1),
    "specks": ("specks", 1),
    "bubbles": ("bubbles", 1),
    "smears": ("smears", 1),
}
PERISTALSIS = {"depth": ("peristalsis", 1), "wavelength_m": ("wavelength", 1e-3), "speed_m_s": ("wave_speed", 1e-3)}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("out", type=Path, metavar="OUT", help="the run folder to create")
    add_simulated_camera(parser)
    add("--frames", type=int, default=2000, metavar="N", help="default: %(default)s")
    add("--seed", type=int, default=0, metavar="S", help="picks the path, not the stomach (default: 0)")
    add("--motion", help="steered (by a magnet; default), tumbling, lying (on the wall) or rod (in the middle)")
    add("--rate", type=float, metavar="HZ", help="frames per second of simulated time (default: the camera's)")
    add("--realistic", action="store_true", help="the demo's capsule: --motion lying --sensor")
    add("--round-border", action="store_true", help="a round image on black, as through an endoscope")
    add("--stereo", type=float, nargs="?", const=4.0, metavar="MM", help="a second camera, 4 mm to the right")

    add = parser.add_argument_group("the stomach").add_argument
    add("--stomach", type=int, default=0, metavar="N", help="another shape and texture; shipped models know only 0")
    add("--varied", action="store_true", help="--stomach also picks the build, folds, vessels and colour")
    add("--size", type=float, default=1.0, metavar="FACTOR", help="scales the stomach")
    add("--contrast", type=float, default=1.0, metavar="FACTOR", help="scales vessels and mottling")
    add("--deformation", type=float, default=0.0, metavar="MM", help="the wall sways by up to this much on each axis")
    add("--peristalsis", type=float, nargs="?", const=0.2, metavar="SHARE", help="rings, 0.2 of the radius deep")
    add("--wavelength", type=float, metavar="MM", help="between those rings (default: 60)")
    add("--wave-speed", type=float, metavar="MM_S", help="of those rings (default: 3)")
    add("--breathing", type=float, nargs="?", const=2.0, default=0.0, metavar="MM", help="squeezes it by 2 mm")

    add = parser.add_argument_group("the sensor").add_argument
    add("--sensor", action="store_true", help="all of these, at usual values")
    add("--readout", type=float, metavar="MS", help="a rolling shutter's time from top to bottom")
    add("--bayer", action=argparse.BooleanOptionalAction, help="a colour mosaic")
    add("--fixed-pattern", type=float, metavar="LEVELS", help="noise that stays in its columns and pixels")
    add("--white-drift", type=float, metavar="SHARE", help="the white balance wanders")
    add("--lamps", type=float, metavar="MM", help="two lamps, this far beside the lens")

    add = parser.add_argument_group("dirt").add_argument
    add("--dirty", action="store_true", help="all of these, at usual values")
    add("--fluid", type=float, metavar="PER_M", help="turbid fluid, by its extinction")
    add("--specks", type=int, metavar="N", help="drift in the stomach")
    add("--bubbles", type=int, metavar="N", help="clusters that creep along the wall")
    add("--smears", type=int, metavar="N", help="on the dome")


def run(arguments: argparse.Namespace) -> None:
    for name, (low, high) in LIMITS.items():
        value = getattr(arguments, name)
        if value is not None and not low <= value <= high:
            option = "--" + name.replace("_", "-")
            raise InputError(f"{option} {value} is out of range. Give a value from {low} to {high}.")

    from capsule_pose_ros.formats.atomic import check_output
    from capsule_pose_ros.formats.run import write_run
    from capsule_pose_ros.formats.world_frame import SIMULATED_WORLD_FRAME_ID
    from capsule_pose_ros.runtime.progress import parallel_map, progress

    check_output(arguments.out)
    capsule = _capsule(arguments)
    stamps_ns = capsule.stamps_ns(arguments.frames, arguments.rate)
    frames = progress(parallel_map(capsule.frame, stamps_ns), "Rendering", len(stamps_ns))
    truth = capsule.path.trajectory(stamps_ns)
    write_run(arguments.out, capsule.camera, frames, truth, SIMULATED_WORLD_FRAME_ID, right=capsule.right)
    print(f"Wrote {len(stamps_ns)} frames ({stamps_ns[-1] * 1e-9:.1f} s) to {arguments.out}")


def _capsule(arguments: argparse.Namespace) -> "SimulatedCapsule":
    from capsule_pose_ros.simulation.anatomy import Anatomy, Peristalsis
    from capsule_pose_ros.simulation.capsule import SimulatedCapsule

    def given(options: dict[str, Any]) -> dict[str, Any]:
        values = vars(arguments)
        return {field: values[name] * unit for field, (name, unit) in options.items() if values[name] is not None}

    anatomy = Anatomy.varied(arguments.stomach) if arguments.varied else Anatomy(arguments.stomach)
    anatomy = replace(
        anatomy,
        size=anatomy.size * arguments.size,
        contrast=anatomy.contrast * arguments.contrast,
        deformation_m=arguments.deformation * 1e-3,
        peristalsis=Peristalsis(**rings) if (rings := given(PERISTALSIS)) else None,
        breathing_m=arguments.breathing * 1e-3,
    )
    presets = (SENSOR if arguments.sensor or arguments.realistic else IDEAL) | (DIRTY if arguments.dirty else IDEAL)
    return SimulatedCapsule(
        arguments.camera,
        arguments.seed,
        arguments.motion or ("lying" if arguments.realistic else "steered"),
        anatomy,
        arguments.round_border,
        conditions=replace(presets, **given(CONDITIONS)),
        baseline_m=(arguments.stereo or 0) * 1e-3,
    )

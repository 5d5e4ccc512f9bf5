"""Render a run through the simulated stomach."""

import argparse
from pathlib import Path

from capsule_pose_ros.cli.arguments import add_simulated_camera
from capsule_pose_ros.core.errors import InputError

LIMITS = {
    "frames": (1, 200_000),
    "seed": (0, 2**32 - 1),
    "rate": (0.1, 1000),
    "stomach": (0, 2**32 - 1),
    "size": (0.5, 3),
    "contrast": (0, 2),
    "deformation": (0, 3),
    "stereo": (0.5, 8),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("out", type=Path, metavar="OUT", help="the run folder to create")
    add_simulated_camera(parser)
    add("--frames", type=int, default=2000, metavar="N", help="default: %(default)s")
    add("--seed", type=int, default=0, metavar="S", help="picks the path, not the stomach (default: 0)")
    add("--motion", default="steered", help="steered (by a magnet; default) or tumbling")
    add("--rate", type=float, metavar="HZ", help="frames per second of simulated time (default: the camera's)")
    add("--stomach", type=int, default=0, metavar="N", help="another shape and texture; shipped models know only 0")
    add("--size", type=float, default=1.0, metavar="FACTOR", help="scales the stomach")
    add("--contrast", type=float, default=1.0, metavar="FACTOR", help="scales vessels and mottling")
    add("--deformation", type=float, default=0.0, metavar="MM", help="the wall sways by up to this much on each axis")
    add("--round-border", action="store_true", help="a round image on black, as through an endoscope")
    add("--stereo", type=float, nargs="?", const=4.0, metavar="MM", help="a second camera, to the right (default: 4)")


def run(arguments: argparse.Namespace) -> None:
    for name, (low, high) in LIMITS.items():
        value = getattr(arguments, name)
        if value is not None and not low <= value <= high:
            raise InputError(f"--{name} {value} is out of range. Give a value from {low} to {high}.")

    from capsule_pose_ros.formats.atomic import check_output
    from capsule_pose_ros.formats.run import write_run
    from capsule_pose_ros.formats.world_frame import SIMULATED_WORLD_FRAME_ID
    from capsule_pose_ros.runtime.progress import parallel_map, progress
    from capsule_pose_ros.simulation.capsule import SimulatedCapsule
    from capsule_pose_ros.simulation.stomach import Anatomy

    check_output(arguments.out)
    anatomy = Anatomy(arguments.stomach, arguments.size, arguments.contrast, arguments.deformation * 1e-3)
    capsule = SimulatedCapsule(
        arguments.camera,
        arguments.seed,
        arguments.motion,
        anatomy,
        arguments.round_border,
        baseline_m=(arguments.stereo or 0) * 1e-3,
    )
    stamps_ns = capsule.stamps_ns(arguments.frames, arguments.rate)
    frames = progress(parallel_map(capsule.frame, stamps_ns), "Rendering", len(stamps_ns))
    write_run(
        arguments.out,
        capsule.camera,
        frames,
        capsule.path.trajectory(stamps_ns),
        SIMULATED_WORLD_FRAME_ID,
        right=capsule.right,
    )
    print(f"Wrote {len(stamps_ns)} frames ({stamps_ns[-1] * 1e-9:.1f} s) to {arguments.out}")

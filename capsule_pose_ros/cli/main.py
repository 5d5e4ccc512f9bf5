"""Parses the command line and turns bad input into one message."""

import argparse
import importlib
import sys

from capsule_pose_ros import __version__
from capsule_pose_ros.core.errors import InputError

# Each module has a docstring (the help), `add_arguments(parser)` and `run(arguments)`, which may return a status.
COMMANDS = {
    "train": "train",
}
INTERRUPTED_STATUS = 130


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="capsule-pose", description="Localizes a capsule robot from its camera.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, module_name in COMMANDS.items():
        module = importlib.import_module(f"{__package__}.{module_name}")
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(command)
        command.set_defaults(command=module.run)
    arguments = parser.parse_args(argv)
    try:
        return arguments.command(arguments) or 0
    except (InputError, OSError) as error:
        print(f"capsule-pose: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return INTERRUPTED_STATUS

"""Parses the command line and turns bad input into one message."""

import argparse
import importlib
import sys
from typing import NoReturn

from capsule_pose_ros.cli.failures import exit_status
from capsule_pose_ros.devices.address import hide_secrets
from capsule_pose_ros.runtime.process import limit_thread_pools
from capsule_pose_ros.runtime.resources import package_version

PROGRAM = "capsule-pose"
# Each module has a docstring (the help), `add_arguments(parser)` and `run(arguments)`, which may return a status.
COMMANDS = {
    "calibrate": "calibrate",
    "demo": "demo",
    "localize": "localize",
    "import": "import_run",
    "predict": "predict",
    "evaluate": "evaluate",
    "export": "export",
    "poses": "poses",
    "simulate": "simulate",
    "train": "train",
    "benchmark": "benchmark",
    "record": "record",
    "doctor": "doctor",
    "setup-ros": "setup_ros",
}


def main(argv: list[str] | None = None) -> int:
    return exit_status(PROGRAM, lambda: _run(sys.argv[1:] if argv is None else argv))


def _run(words: list[str]) -> int | None:
    limit_thread_pools()
    arguments = parse(words)
    return arguments.command(arguments)


def parse(words: list[str]) -> argparse.Namespace:
    class Parser(argparse.ArgumentParser):
        def error(self, message: str) -> NoReturn:
            super().error(hide_secrets(message, words))

    parser = Parser(prog=PROGRAM, description="Localizes a capsule robot from its camera.")
    parser.add_argument("--version", action="version", version=package_version())
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, module_name in COMMANDS.items():
        module = importlib.import_module(f"{__package__}.{module_name}")
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(command)
        command.set_defaults(command=module.run)
    return parser.parse_args(words)

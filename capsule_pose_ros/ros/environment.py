"""Readies ROS 2 before it is loaded: its version, transport and reach, and `tf2_msgs`, which PyPI's wheels lack."""

import importlib
import os
import random
import shutil
import socket
import subprocess
import sys
import sysconfig
import tempfile
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from capsule_pose_ros.core.errors import InputError
from capsule_pose_ros.runtime.process import keep_freed_memory, limit_thread_pools
from capsule_pose_ros.runtime.resources import resource_path

# Jazzy knows only the first name, and from Kilted on it is deprecated.
JAZZY_PROFILE_VARIABLE, PROFILE_VARIABLE = "FASTRTPS_DEFAULT_PROFILES_FILE", "FASTDDS_DEFAULT_PROFILES_FILE"
SHOWN_LOG_LINES = 15
# Their ports lie below Linux's ephemeral range, and a lab's own graph is usually in domain 0.
SPARE_DOMAINS = range(1, 102)
# The Makefile refuses the same ones, before there is a Python to ask.
OLD_DISTROS = ("dashing", "eloquent", "foxy", "galactic", "humble", "iron")
HUMBLE_WARNING = (
    "The discovery traffic of Jazzy, also of its wheels from PyPI, can crash Humble nodes on the same domain "
    "(rmw_fastrtps issues 733 and 797), so use a ROS_DOMAIN_ID that no Humble node has."
)


def tune_process() -> None:
    """Call it before NumPy and rclpy are loaded."""
    require_supported_ros()
    limit_thread_pools()
    use_transport_profile()
    keep_freed_memory()


def use_transport_profile() -> None:
    """Our Fast DDS profile replaces the built-in transports, so it gives way to any choice of the user's."""
    if not any(map(os.environ.get, (JAZZY_PROFILE_VARIABLE, PROFILE_VARIABLE, "FASTDDS_BUILTIN_TRANSPORTS"))):
        is_jazzy = (os.environ.get("ROS_DISTRO") or "jazzy") == "jazzy"
        os.environ[JAZZY_PROFILE_VARIABLE if is_jazzy else PROFILE_VARIABLE] = str(
            resource_path("config") / "fastdds.xml"
        )


def stay_on_this_machine() -> None:
    """Call it before ROS starts, where a controller on the lab's network must never hear this graph."""
    os.environ["ROS_AUTOMATIC_DISCOVERY_RANGE"] = "LOCALHOST"
    for name in ("ROS_STATIC_PEERS", "ROS_DISCOVERY_SERVER"):
        os.environ.pop(name, None)


def take_own_domain() -> None:
    """For a rehearsal or a test: stays on this machine, in a ROS domain that no other such process has."""
    stay_on_this_machine()
    claim = socket.socket(socket.AF_UNIX)
    for domain in random.sample(SPARE_DOMAINS, len(SPARE_DOMAINS)):
        with suppress(OSError):
            # Linux frees an abstract socket when its process ends.
            claim.bind(f"\0capsule_pose_domain_{domain}")
            claim.detach()
            os.environ["ROS_DOMAIN_ID"] = str(domain)
            return
    raise InputError("Every ROS domain of this machine is taken by a test or a benchmark. End some.")


def ros_home() -> Path:
    return Path(os.environ.get("ROS_HOME", "~/.ros")).expanduser()


def require_supported_ros() -> None:
    """Call it before ROS is loaded."""
    if (distro := os.environ.get("ROS_DISTRO")) in OLD_DISTROS:
        raise InputError(
            f"This shell has sourced ROS 2 {distro}, but the package needs Jazzy or later. "
            f"Use a shell without {distro}. {HUMBLE_WARNING}"
        )


def ensure_tf2_msgs() -> None:
    """Builds `tf2_msgs` into this Python environment, unless it is there."""
    require_supported_ros()
    importlib.import_module("rclpy")
    if find_spec("tf2_msgs"):
        return
    if not find_spec("ros_wheels_bootstrapper"):
        raise InputError("This ROS 2 install lacks tf2_msgs. Run `sudo apt install ros-$ROS_DISTRO-tf2-msgs`.")
    if not shutil.which("g++") or not Path(sysconfig.get_path("include"), "Python.h").exists():
        raise InputError("Building tf2_msgs needs g++ and Python's headers. Run `sudo apt install g++ python3-dev`.")
    print("Building tf2_msgs; this happens once.", file=sys.stderr)
    with tempfile.TemporaryDirectory() as scratch:
        build, staged = Path(scratch, "build"), Path(scratch, "staged")
        options = {"BUILD_TESTING": "OFF", "CMAKE_INSTALL_PREFIX": staged, "Python3_EXECUTABLE": sys.executable}
        definitions = [f"-D{name}={value}" for name, value in options.items()]
        _cmake("-S", Path(__file__).with_name("tf_message"), "-B", build, "-G", "Ninja", *definitions)
        _cmake("--build", build, "--target", "install")
        # The Python package goes in last and whole, so that an interrupted build is simply repeated.
        (package,) = staged.glob("**/*-packages/tf2_msgs")
        shutil.copytree(staged / "lib", Path(sys.prefix, "lib"), ignore=_folders, dirs_exist_ok=True)
        target = Path(sysconfig.get_path("platlib"), "tf2_msgs")
        shutil.copytree(package, target.with_suffix(".partial"), dirs_exist_ok=True).rename(target)
    importlib.invalidate_caches()


def _folders(parent: str, names: list[str]) -> list[str]:
    return [name for name in names if Path(parent, name).is_dir()]


def _cmake(*arguments: str | Path) -> None:
    environment = os.environ | {
        "AMENT_PREFIX_PATH": sys.prefix,
        "CMAKE_PREFIX_PATH": sys.prefix,
        "PATH": os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]]),
    }
    command = ["cmake", *map(str, arguments)]
    result = subprocess.run(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if result.returncode:
        log = "\n".join(result.stdout.splitlines()[-SHOWN_LOG_LINES:])
        raise InputError(f"{log}\ntf2_msgs did not build in {sys.prefix}. Install the `ros` extra into a new venv.")

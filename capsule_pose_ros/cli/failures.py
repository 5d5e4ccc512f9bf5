"""Turns bad input, missing libraries and interruptions into one message and an exit status."""

import os
import sys
from collections.abc import Callable

from capsule_pose_ros.core.errors import InputError
from capsule_pose_ros.devices.address import hide_secrets
from capsule_pose_ros.ros.environment import HUMBLE_WARNING
from capsule_pose_ros.runtime.interruption import Interruption

INTERRUPTED_STATUS = 130
INSTALL_ROS = (
    "Source a ROS 2 install (`source /opt/ros/jazzy/setup.bash`). Without one, run `pip install '.[ros]'` in the"
    f" project's folder, then `capsule-pose setup-ros`. {HUMBLE_WARNING}"
)
INSTALL_TRAINING = (
    "In the project's folder, run `make setup`, or `pip install '.[train]' --extra-index-url"
    " https://download.pytorch.org/whl/cpu` (without the index for a CUDA build of torch)."
)
REMEDIES = {
    **dict.fromkeys(["rclpy", "rcl_interfaces", "builtin_interfaces"], INSTALL_ROS),
    **dict.fromkeys(["torch", "onnx", "huggingface_hub", "safetensors"], INSTALL_TRAINING),
    "tf2_msgs": "Run `capsule-pose setup-ros`.",
}


def exit_status(program: str, action: Callable[[], int | None]) -> int:
    """Being told to stop unwinds as Ctrl-C does, so that no draft or child process stays behind."""
    try:
        with Interruption():
            return action() or 0
    except BrokenPipeError:
        # The reader has had enough, as `head` does. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (InputError, OSError) as error:
        message = str(error)
    except ModuleNotFoundError as error:
        module = str(error.name).partition(".")[0]
        usual = INSTALL_ROS if module.endswith(("_msgs", "_srvs")) else "Run `pip install .` in the project's folder."
        message = f"this needs {error.name}, which {sys.executable} cannot import. {REMEDIES.get(module, usual)}"
    except KeyboardInterrupt:
        return INTERRUPTED_STATUS
    print(f"{program}: {hide_secrets(message, sys.argv)}", file=sys.stderr)
    return 1

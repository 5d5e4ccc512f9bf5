"""Runs a graph's processes where `launch_ros` is not installed."""

import ctypes
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterable
from contextlib import suppress

from capsule_pose_ros.core.errors import InputError
from capsule_pose_ros.ros.environment import ensure_tf2_msgs
from capsule_pose_ros.ros.launch.graph import OPTIONAL, Graph

FAILED_STATUS = 1
# Enough for pose_node to save a large map.
EXIT_WAIT_S = 30.0
NO_RVIZ = "rviz:=true needs rviz2. Source a ROS 2 install that has it, or leave the argument out."
# From Linux's prctl.h.
PR_SET_PDEATHSIG = 1


class Supervisor:
    """Starts a node again when it is killed. A node that fails by itself has said why, and `has_failed` turns true."""

    def __init__(self, graph: Graph, log_level: str = "info", remaps: Iterable[str] = ()) -> None:
        ensure_tf2_msgs()
        self.has_failed = False
        rules = [f"__ns:=/{graph.options.namespace.strip('/')}", *remaps]
        common = ["--ros-args", "--log-level", log_level, *(word for rule in rules for word in ("-r", rule))]
        self._commands = {
            name: [sys.executable, "-m", "capsule_pose_ros.cli.nodes", name, *common, *graph.ros_arguments(name)]
            for name in graph.executables
        }
        if graph.options.rviz:
            if not shutil.which("rviz2"):
                raise InputError(NO_RVIZ)
            self._commands["rviz2"] = ["rviz2", *graph.rviz_arguments, *common, *graph.ros_arguments("rviz2")]
        self._graph = graph
        self.processes: dict[str, subprocess.Popen[bytes]] = {}

    def __enter__(self) -> "Supervisor":
        for name in self._commands:
            self._start(name)
        return self

    def __exit__(self, *_: object) -> None:
        for process in self.processes.values():
            process.terminate()
        for process in self.processes.values():
            with suppress(subprocess.TimeoutExpired):
                process.wait(EXIT_WAIT_S)
            process.kill()
            process.wait()

    def poll(self) -> bool:
        """Restarts what was killed, and returns `has_failed`. Call it a few times a second."""
        for name in self._graph.executables:
            status = self.processes[name].poll()
            if status == FAILED_STATUS:
                self.has_failed |= name != OPTIONAL
            elif status is not None:
                print(f"{name} ended with status {status}; starting it again.", file=sys.stderr)
                self._start(name)
        return self.has_failed

    def _start(self, name: str) -> None:
        # Ctrl-C reaches this process alone, which then ends the others. If it is killed instead, the kernel does.
        prctl = ctypes.CDLL(None).prctl
        self.processes[name] = subprocess.Popen(
            self._commands[name],
            env={**os.environ, **self._graph.environment(name)},
            start_new_session=True,
            preexec_fn=lambda: prctl(PR_SET_PDEATHSIG, signal.SIGTERM),
        )

"""Real processes on real DDS, each test in a namespace of its own. ROS is imported only where a test asks for it."""

import itertools
import json
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import pytest

from capsule_pose_ros.formats.messages import stamp_ns
from capsule_pose_ros.ros.environment import use_transport_profile

PATIENCE_S = 300
_numbers = itertools.count()


class Process(subprocess.Popen):
    def __init__(self, command, log, environment):
        self.log = log
        with log.open("w") as output:
            super().__init__(command, stdout=output, stderr=output, env=environment, start_new_session=True)

    @property
    def output(self):
        return self.log.read_text()

    @property
    def children(self):
        """The words of each child's command, by its process id."""
        commands = {}
        for pid in Path(f"/proc/{self.pid}/task/{self.pid}/children").read_text().split():
            with suppress(OSError):
                commands[int(pid)] = Path(f"/proc/{pid}/cmdline").read_text().split("\0")
        return commands

    def wait(self, timeout=PATIENCE_S):
        return super().wait(timeout)

    def stop(self, number=signal.SIGINT):
        """As from a terminal, which signals the whole group."""
        os.killpg(self.pid, number)
        return self.wait()


class Lab:
    """Starts processes, and talks to them through a node of its own."""

    def __init__(self, folder):
        # rclpy's executor can die when another thread destroys a publisher.
        from capsule_pose_ros.ros.executor import QuickExecutor

        self.folder, self.namespace, self.processes = folder, f"/test_{os.getpid()}_{next(_numbers)}", []
        self.closing, self.threads, self._nodes = threading.Event(), [], []
        self.node = self.other_node("probe")
        self._executor = QuickExecutor([self.node])
        self.repeat(lambda: self._executor.run(self.closing.is_set), 0)

    def close(self):
        self.closing.set()
        self._executor.wake()
        for process in self.processes:
            if process.poll() is None:
                process.terminate()
        for each in self.threads:
            each.join()
        for process in self.processes:
            process.wait()
        self._executor.shutdown()
        for node in self._nodes:
            node.destroy_node()
            node.context.shutdown()

    def repeat(self, action, period_s):
        def loop():
            while not self.closing.wait(period_s):
                action()

        self.threads.append(threading.Thread(target=loop))
        self.threads[-1].start()

    def run(self, *command, **environment):
        environment = os.environ | {"ROS_HOME": str(self.folder / "ros_home"), "PYTHONUNBUFFERED": "1"} | environment
        self.processes.append(Process(list(map(str, command)), self.folder / f"{len(self.processes)}.log", environment))
        return self.processes[-1]

    def ros_arguments(self, **parameters):
        values = (f"{name}:={json.dumps(value, default=str)}" for name, value in parameters.items())
        return ["--ros-args", "-r", f"__ns:={self.namespace}", *(word for value in values for word in ("-p", value))]

    def node_command(self, name, **parameters):
        # On a loaded machine a frame may wait longer than a rig should allow.
        parameters = {"max_age_s": 30.0, **parameters}
        return [sys.executable, "-m", "capsule_pose_ros.cli.nodes", name, *self.ros_arguments(**parameters)]

    def start(self, name, **parameters):
        return self.run(*self.node_command(name, **parameters))

    def launch_arguments(self, **arguments):
        return [
            f"{name}:={value}" for name, value in {"namespace": self.namespace, "max_age_s": 30, **arguments}.items()
        ]

    def command(self, *words, **arguments):
        return self.run(sys.executable, "-m", "capsule_pose_ros", *words, *self.launch_arguments(**arguments))

    def other_node(self, name):
        """A node that only publishes, in a DDS participant of its own, as another process's would be."""
        import rclpy

        from capsule_pose_ros.ros.node import LeanNode

        context = rclpy.Context()
        # The nodes under test must find the profile by themselves.
        with patch.dict(os.environ):
            use_transport_profile()
            context.init(initialize_logging=False)
            self._nodes.append(LeanNode(name, namespace=self.namespace, context=context, enable_rosout=False))
        return self._nodes[-1]

    def frame(self, name):
        return f"{self.namespace[1:]}/{name}"

    def start_camera(self, **parameters):
        diagnostics, process = self.diagnostics("camera_node"), self.start("camera_node", **parameters)
        self.wait(lambda: diagnostics["message"])
        return process

    def refusal(self, process):
        """The output of a process that must end with status 1. Other waits no longer take that for a failure."""
        assert process.wait() == 1, process.output
        assert "Traceback" not in process.output
        self.processes.remove(process)
        return process.output

    def listen(self, kind, topic, qos=1000):
        """A list that grows as messages come."""
        messages = []
        self.node.create_subscription(kind, topic, lambda message: messages.append(message), qos)
        return messages

    def diagnostics(self, node):
        """A dict that follows the node's newest diagnostics: `level`, `message` and its values."""
        from diagnostic_msgs.msg import DiagnosticArray

        newest = {"level": None, "message": ""}

        def update(array):
            for status in array.status:
                if status.name == f"{self.namespace}/{node}":
                    values = {pair.key: pair.value for pair in status.values}
                    newest.update(values, level=status.level, message=status.message)

        self.node.create_subscription(DiagnosticArray, "/diagnostics", update, 100)
        return newest

    def wait(self, condition):
        deadline_s = time.monotonic() + PATIENCE_S
        while not (result := condition()):
            if time.monotonic() > deadline_s or any(each.poll() == 1 for each in self.processes):
                pytest.fail("waited in vain\n" + "\n".join(f"{each.args}\n{each.output}" for each in self.processes))
            time.sleep(0.005)
        return result

    def call(self, kind, service, **fields):
        client = next((each for each in self.node.clients if each.srv_name == service), None)
        client = client or self.node.create_client(kind, service)
        self.wait(client.service_is_ready)
        reply = client.call_async(kind.Request(**fields))
        self.wait(reply.done)
        return reply.result()

    def wait_for_more(self, messages, count=1):
        """The next `count` messages."""
        start = len(messages)
        self.wait(lambda: len(messages) >= start + count)
        return messages[start : start + count]

    def wait_for_later(self, messages, since_ns, count=1):
        """The first `count` messages that are stamped after that time."""

        def later():
            found = [each for each in list(messages) if stamp_ns(each.header.stamp) > since_ns]
            return len(found) >= count and found[:count]

        return self.wait(later)

    @staticmethod
    def by_stamp(messages):
        return {stamp_ns(message.header.stamp): message for message in list(messages)}

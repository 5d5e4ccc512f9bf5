"""The camera on one host and pose_node on another: two network namespaces, joined to each other and to nothing else."""

import os
import shutil
import subprocess
import sys

import pytest

LISTENER = """
import rclpy
from geometry_msgs.msg import PoseStamped
rclpy.init(signal_handler_options=rclpy.SignalHandlerOptions.NO)
node = rclpy.create_node("listener")
node.create_subscription(PoseStamped, "capsule/pose", lambda pose: print("pose"), 10)
rclpy.spin(node)
"""


def ip(words):
    return subprocess.run(["ip", *words.split()], check=True, capture_output=True, text=True).stdout


@pytest.fixture
def hosts():
    names = [f"capsule_{os.getpid()}_{letter}" for letter in "ab"]
    if not shutil.which("ip") or subprocess.run(["ip", "netns", "add", names[0]], capture_output=True).returncode:
        pytest.skip("network namespaces need root and iproute2")
    try:
        ip(f"netns add {names[1]}")
        ip(f"link add wire netns {names[0]} type veth peer name wire netns {names[1]}")
        for number, name in enumerate(names, 1):
            for words in (f"address add 192.0.2.{number}/24 dev wire", "link set wire up", "link set lo up"):
                ip(f"-n {name} {words}")
        yield names
    finally:
        for name in names:
            subprocess.run(["ip", "netns", "delete", name], capture_output=True)


def test_poses_cross_the_network_and_resume_after_a_cut_and_a_restart(hosts, lab):
    def run_on(host, *command):
        # Hosts share no memory either.
        private = ["sh", "-c", 'mount -t tmpfs tmpfs /dev/shm && exec "$@"', "sh"]
        return lab.run("ip", "netns", "exec", host, *private, *command, ROS_AUTOMATIC_DISCOVERY_RANGE="SUBNET")

    def wait_for_poses():
        count = listener.output.count("pose")
        lab.wait(lambda: listener.output.count("pose") > count + 20)

    # Fast DDS looks for interfaces once, and the kernel takes up to a second to report a new link as running.
    lab.wait(lambda: all("state UP" in ip(f"-n {host} link show wire") for host in hosts))
    listener = run_on(hosts[0], sys.executable, "-c", LISTENER, *lab.ros_arguments())
    camera = run_on(hosts[0], *lab.node_command("camera_node"))
    localizer = run_on(hosts[1], *lab.node_command("pose_node"))
    wait_for_poses()

    ip(f"-n {hosts[0]} link set wire down")
    lab.wait(lambda: "stopped sending images" in localizer.output)
    ip(f"-n {hosts[0]} link set wire up")
    wait_for_poses()

    camera.kill()
    camera.wait()
    run_on(hosts[0], *lab.node_command("camera_node"))
    wait_for_poses()
    assert localizer.poll() is None

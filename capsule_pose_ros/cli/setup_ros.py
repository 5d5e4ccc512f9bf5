"""Builds tf2_msgs for the ROS 2 wheels, after a pip install on a machine without ROS."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It takes none."""


def run(arguments: argparse.Namespace) -> None:
    from capsule_pose_ros.ros.wheels import ensure_tf2_msgs

    ensure_tf2_msgs()
    print("ROS 2 is ready: rclpy and tf2_msgs are installed.")

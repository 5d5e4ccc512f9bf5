"""Keeps the tests' ROS traffic on this machine, and apart from every other graph on it."""

import os

import pytest

# Domains 1 to 101 have ports below Linux's ephemeral range; a lab's own graph is usually in 0.
os.environ["ROS_DOMAIN_ID"] = str(1 + os.getpid() % 101)
os.environ["ROS_AUTOMATIC_DISCOVERY_RANGE"] = "LOCALHOST"
os.environ.pop("ROS_STATIC_PEERS", None)
os.environ.pop("ROS_DISCOVERY_SERVER", None)


def pytest_addoption(parser):
    parser.addoption("--require-ros", action="store_true", help="fail if a test is skipped for want of ROS")


def pytest_sessionfinish(session):
    if not session.config.getoption("--require-ros"):
        return
    terminal = session.config.pluginmanager.get_plugin("terminalreporter")
    for report in terminal.stats.get("skipped", []):
        if any(module in str(report.longrepr) for module in ("rclpy", "tf2_msgs")):
            terminal.write_line(f"\n--require-ros: {report.nodeid} was skipped: {report.longrepr[-1]}", red=True)
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

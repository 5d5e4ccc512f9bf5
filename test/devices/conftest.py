import time

import pytest


@pytest.fixture
def until(no_pauses):
    """Calls a function until its result is true, and gives that result."""

    def wait(condition, timeout_s=120):
        deadline_s = time.monotonic() + timeout_s
        while not (result := condition()):
            assert time.monotonic() < deadline_s, "the condition never came true"
            time.sleep(0.002)
        return result

    return wait


@pytest.fixture
def grab(no_pauses):
    """Starts a grabber on a source's name, and closes it after the test."""
    from capsule_pose_ros.devices.capture import CaptureSettings
    from capsule_pose_ros.devices.grabber import Grabber
    from capsule_pose_ros.devices.sources import open_source

    grabbers = []

    def start(name, width=32, height=24, rate_hz=50, **settings):
        grabbers.append(Grabber(open_source(str(name), CaptureSettings(width, height, rate_hz, **settings))))
        return grabbers[-1]

    yield start
    for grabber in grabbers:
        grabber.close()

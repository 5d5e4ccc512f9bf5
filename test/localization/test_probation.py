import numpy as np

from capsule_pose_ros.core.estimate import Fix
from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.localization.probation import Probation


def passes(sureness, is_faint=True, period_s=0.07):
    fix, probation = Fix(Pose.identity(), np.eye(6), is_faint=is_faint), Probation()
    return "".join("+-"[not probation.passes(fix, mark == "+", period_s)] for mark in sureness)


def test_a_faint_track_must_be_sure_for_as_long_as_it_was_not():
    assert passes("+-+---+-+++") == "+-+-------+"


def test_the_wait_is_bounded():
    assert passes("-" * 30 + "+" * 6) == "-" * 34 + "++"


def test_a_clear_view_and_a_slow_camera_do_not_wait():
    assert passes("---+", is_faint=False) == passes("---+", period_s=0.5) == "---+"

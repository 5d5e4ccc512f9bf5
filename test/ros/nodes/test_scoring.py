import numpy as np
import pytest

from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.core.trajectory import Trajectory
from capsule_pose_ros.ros.cdr import row_of
from capsule_pose_ros.ros.nodes.scoring import Scorer


def scored(delay_s, noise_m, bias_m=0.0):
    def at(time_s, miss_m):
        return Pose(np.eye(3), 0.02 * np.array([np.cos(time_s), np.sin(time_s), 0]) + miss_m)

    random, stamps_ns, scorer = np.random.default_rng(0), np.arange(400) * 22_727_273, Scorer()
    truth = Trajectory.from_poses(stamps_ns, (at(stamp * 1e-9, random.normal(0, noise_m, 3)) for stamp in stamps_ns))
    poses = {int(stamp): at(stamp * 1e-9 - delay_s, random.normal(bias_m, noise_m, 3)) for stamp in stamps_ns}
    assert len(scorer.score({stamp: row_of(pose) for stamp, pose in poses.items()}, truth)) == 400
    return scorer


@pytest.mark.parametrize("delay_s", [0.1, -0.03])
def test_a_changed_latency_is_noticed_and_measured(delay_s):
    scorer = scored(delay_s, noise_m=0.0001)
    assert scorer.take_figures()["time_offset_ms"] == pytest.approx(delay_s * 1e3, rel=0.15)
    assert scorer.has_time_offset


def test_noise_and_a_constant_miss_are_not_taken_for_a_time_offset():
    scorer = scored(0.0, noise_m=0.0005, bias_m=0.002)
    assert scorer.take_figures()["position_error_mm"] == pytest.approx(2 * 3**0.5, rel=0.1)
    assert not scorer.has_time_offset


def test_the_error_is_unknown_once_nothing_is_scored():
    scorer = scored(0.0, noise_m=0.0001)
    scorer.take_figures()
    assert scorer.take_figures()["position_error_mm"] is None


def test_poses_far_from_the_truth_are_noticed():
    near, far = scored(0.0, noise_m=0.0001), scored(0.0, noise_m=0.0001, bias_m=0.1)
    near.take_figures(), far.take_figures()
    assert (near.is_far_off, far.is_far_off) == (False, True)

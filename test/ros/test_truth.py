import numpy as np
import pytest

from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.ros.truth import BodyTrack

MS = 1_000_000


def track_of(times_ms):
    track = BodyTrack()
    for time_ms in times_ms:
        track.add(time_ms * MS, Pose(np.eye(3), np.array([time_ms, 0.0, 0.0])))
    track.collect()
    return track


def test_it_interpolates_but_never_across_a_gap_or_past_the_ends():
    found = track_of([*range(100, 200, 10), *range(300, 400, 10)]).at(np.array([50, 105, 250, 300, 395]) * MS)
    assert found.stamps_ns.tolist() == [105 * MS, 300 * MS]
    assert found.positions_m[:, 0] == pytest.approx([105, 300])


def test_two_samples_far_apart_are_not_joined():
    assert not len(track_of([0, 1000]).at(np.array([500 * MS])))


def test_a_late_packet_is_dropped_and_a_rewind_starts_afresh():
    assert track_of([1000, 1010, 1005]).newest_ns == 1010 * MS
    track = track_of([1000, 1010, 0, 10])
    assert track.at(np.array([5, 1005]) * MS).stamps_ns.tolist() == [5 * MS]


def test_memory_is_bounded():
    assert track_of(range(0, 9000, 10)).at(np.array([5, 8005]) * MS).stamps_ns.tolist() == [8005 * MS]

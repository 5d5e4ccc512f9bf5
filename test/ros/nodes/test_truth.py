import numpy as np
import pytest

from capsule_pose_ros.ros.nodes.truth import BodyTrack

MS = 1_000_000


def track_of(times_ms, xs=None, batch=8):
    """`fresh_ms` has the times that the track gave out as truth."""
    track = BodyTrack()
    track.fresh_ms = []
    for index, (time_ms, x) in enumerate(zip(times_ms, times_ms if xs is None else xs, strict=True), 1):
        track.add(int(time_ms * MS), (x, 0.0, 0.0, 0.0, 0.0, 0.0, 1.0))
        if index % batch == 0 or index == len(times_ms):
            track.fresh_ms += [stamp_ns / MS for stamp_ns in track.collect()]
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


@pytest.mark.parametrize("bad_ms", [0, 100_900, 10**9])
@pytest.mark.parametrize("row", [0, 7, 30])
def test_one_bad_stamp_costs_one_pose(row, bad_ms):
    times_ms = 100_000 + np.arange(60) * 10
    track = track_of(np.where(np.arange(60) == row, bad_ms, times_ms), times_ms)
    assert track.fresh_ms == np.delete(times_ms, row).tolist()


def test_bunches_have_no_gaps_between_them_but_an_occlusion_is_one():
    times_ms = [start + 0.03 * index for start in [*range(0, 500, 50), *range(700, 1000, 50)] for index in range(6)]
    assert (track_of(times_ms).at(np.array([25, 425, 600, 725]) * MS).stamps_ns // MS).tolist() == [25, 425, 725]


@pytest.mark.parametrize(("noise_m", "hidden"), [(5e-5, 800), (5e-5, 3), (0, 200), (0, 5)])
def test_a_held_pose_is_never_given_out(noise_m, hidden):
    times_ms = np.arange(1000) * 10
    xs = times_ms * 2e-6 + np.random.default_rng(0).normal(0, noise_m, 1000)
    xs[100 : 100 + hidden] = xs[99]
    assert track_of(times_ms, xs).fresh_ms == np.delete(times_ms, slice(100, 100 + hidden)).tolist()


@pytest.mark.parametrize("rest", [slice(0, 1000), slice(100, 150), slice(100, 1000)])
def test_a_body_at_rest_keeps_its_exact_truth(rest):
    times_ms, steps_m = np.arange(1000) * 10, np.full(1000, 2e-4)
    steps_m[rest] = 0
    steps_m[rest.stop :] *= 5
    assert track_of(times_ms, np.cumsum(steps_m), batch=1).fresh_ms == times_ms.tolist()


def test_memory_is_bounded():
    assert track_of(range(0, 9000, 10)).at(np.array([5, 8005]) * MS).stamps_ns.tolist() == [8005 * MS]

import time

import numpy as np
import pytest

pytest.importorskip("rclpy")

from capsule_pose_ros.ros.nodes.rehearsal import REHEARSAL, Rehearsal, Timetable

PERIOD_S, WORK_S = 1 / 44, 0.002


def starts_s(timetable, sent_s):
    return [timetable.plan(each, each + WORK_S) for each in sent_s]


def test_a_rehearsal_ends_just_before_the_frame_though_some_are_held_up_or_missing():
    numbers, timetable = np.delete(np.arange(60), [25, 40]), Timetable()
    timetable.note(WORK_S)
    first, *others = starts_s(timetable, 100 + numbers * PERIOD_S + 0.004 * (numbers % 7 == 6))
    assert first is None
    ends_s = np.array(others[3:]) + WORK_S + REHEARSAL.margin_s
    assert ends_s == pytest.approx(100 + (numbers[4:] + 1) * PERIOD_S)


def test_there_is_none_between_frames_that_leave_no_pause_or_once_it_is_too_late():
    assert not any(starts_s(Timetable(), np.arange(20) * 0.006))
    timetable = Timetable()
    start_s = starts_s(timetable, np.arange(20) * PERIOD_S)[-1]
    timetable.note(WORK_S)
    assert timetable.has_time(start_s) and not timetable.has_time(start_s + WORK_S)


def test_they_go_on_after_one_that_stalled():
    timetable = Timetable()
    starts_s(timetable, np.arange(10) * PERIOD_S)
    timetable.note(1.0)
    assert starts_s(timetable, np.arange(10, 12) * PERIOD_S)[-1]


def test_a_node_rehearses_at_most_once_between_two_frames(lab):
    steps = []
    rehearsal = Rehearsal(lab.node, lambda: steps.append("r"))
    lab.node.every(PERIOD_S, lambda: steps.append("f") or rehearsal.follow(time.monotonic()))
    lab.wait(lambda: steps.count("r") > 3)
    assert steps[:2] == ["f", "f"] and "rr" not in "".join(steps)

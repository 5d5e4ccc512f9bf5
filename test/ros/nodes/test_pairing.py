from capsule_pose_ros.ros.nodes.deadline import Deadline
from capsule_pose_ros.ros.nodes.pairing import Pairing

MS = 1_000_000


def frames_of(arrivals):
    """`L40` is a left image stamped at 40 ms, and a dot a pause. Each frame names what it had to wait for."""
    pairing, frames = Pairing(), []
    for word in arrivals.split():
        if pair := pairing.give_up() if word == "." else pairing.offer("LR".index(word[0]), int(word[1:]) * MS, word):
            frames.append("+".join(filter(None, pair[1:])) + "." * (word == "."))
    return " ".join(frames)


def test_twins_are_joined_in_either_order_and_a_missing_one_is_not_replaced_by_an_older():
    assert frames_of("R0 L0 . L40 R41 . R80 R120 L80 L120 .") == "L0+R0 L40+R41 L120+R120"


def test_a_failed_camera_delays_one_frame_and_is_taken_back():
    assert frames_of("R0 L0 L40 . L80 . R120 L120") == "L0+R0 L40. L80 L120+R120"
    assert frames_of("R0 L0 R40 . R80 . R120 L120 . R160 L160") == "L0+R0 R40. R80 R120 L160+R160"


def test_of_cameras_that_are_not_in_step_only_the_left_one_counts():
    assert frames_of("L0 R7 . L40 R47 . L80 R87 .") == "L0. L40 L80"


def offered(steps_s, skipped=0, least_s=0.1):
    deadline, stamp_ns = Deadline(least_s), 0
    return [deadline.offered_s for step in steps_s if deadline.follow(stamp_ns := stamp_ns + step * 1e9, skipped)]


def test_the_deadline_follows_a_slow_camera_but_not_a_slow_node_or_a_pause():
    assert offered([0.33, 0.34] * 20 + [1 / 44] * 9) in ([0.5, 0.1], [0.51, 0.1])
    assert offered([1 / 15] * 20 + [2.0] + [1 / 15] * 9) == offered([0.3] * 9, skipped=9) == []
    assert offered([0.3] * 9, least_s=0.0) == offered([0.3] * 9, least_s=2.0) == []

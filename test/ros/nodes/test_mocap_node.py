import time

import numpy as np
import pytest

pytest.importorskip("rclpy")
pytest.importorskip("tf2_msgs")

from diagnostic_msgs.msg import DiagnosticStatus
from geometry_msgs.msg import PoseStamped
from std_msgs.msg import Float64
from tf2_msgs.msg import TFMessage

from capsule_pose_ros.core.pose import LINK_T_OPTICAL, Pose
from capsule_pose_ros.formats.messages import pose_from_message
from capsule_pose_ros.formats.rig import Rig, format_rig
from capsule_pose_ros.ros.messages import pose_message, tf_message
from capsule_pose_ros.ros.node import LATCHED, best_effort
from capsule_pose_ros.simulation.natnet_server import MocapSettings, NatNetServer

START_NS = time.time_ns()
STEP_NS = 10_000_000
MISS = Pose.from_rotvec([0, 0.002, 0], [0.03, 0, 0])


def world_T_link(stamp_ns):
    angle = (stamp_ns - START_NS) * 1e-9
    return Pose.from_rotvec([0.02 * np.cos(angle), 0.02 * np.sin(angle), 0.01], [0, 0, angle])


@pytest.mark.parametrize("topic", ["tracker/pose", "tf"])
def test_truth_is_interpolated_to_each_stamp_and_a_lost_body_reads_unknown(lab, topic):
    tracker = lab.node.create_publisher(TFMessage if topic == "tf" else PoseStamped, topic, best_effort(100))
    estimates = lab.node.create_publisher(PoseStamped, "capsule/pose", 100)
    truths, tf = lab.listen(PoseStamped, "mocap/pose"), lab.listen(TFMessage, "/tf")
    position_errors, rotation_errors = (lab.listen(Float64, f"mocap/{kind}_error") for kind in ("position", "rotation"))
    diagnostics, sent_ns, is_tracked = lab.diagnostics("mocap_node"), [], [True]

    def step():
        now_ns = time.time_ns()
        for stamp in range(now_ns, now_ns + 3 * STEP_NS, STEP_NS):
            message = pose_message(stamp, "mocap", world_T_link(stamp))
            if not is_tracked[0]:
                message.pose.position.x = float("nan")
            tracker.publish(tf_message(message, "wand") if topic == "tf" else message)
        sent_ns.append(now_ns + 4_000_000)
        estimates.publish(pose_message(sent_ns[-1], "phantom", world_T_link(sent_ns[-1]) @ MISS))
        # Its lengths are not metres, so it must not be scored.
        estimates.publish(pose_message(sent_ns[-1], "unscaled_map", Pose.identity()))

    lab.repeat(step, 0.03)
    lab.start("mocap_node", mocap=topic, body="wand")
    lab.wait(lambda: truths and tf and position_errors and rotation_errors)
    # While no poses come, the truth goes out at its own stamps too.
    lab.wait(lambda: len(truths) > 10 and set(lab.by_stamp(truths[-10:])) <= set(sent_ns))
    for stamp, truth in lab.by_stamp(truths).items():
        assert pose_from_message(truth.pose).matrix == pytest.approx(world_T_link(stamp).matrix, abs=1e-6)
    assert tf[-1].transforms[0].child_frame_id == lab.frame("capsule_truth")
    assert position_errors[-1].data == pytest.approx(0.002, abs=1e-6)
    assert rotation_errors[-1].data == pytest.approx(0.03, abs=1e-6)
    lab.wait(lambda: diagnostics.get("position_error_mm") == "2")

    is_tracked[0], lost_ns = False, time.time_ns() + 3 * STEP_NS
    lab.wait(
        lambda: diagnostics["level"] == DiagnosticStatus.ERROR and "the error is unknown" in diagnostics["message"]
    )
    assert diagnostics["position_error_mm"] == diagnostics["rotation_error_deg"] == "unknown"
    assert max(lab.by_stamp(truths)) < lost_ns


def test_a_tf_chain_is_composed_despite_bad_stamps_and_a_held_pose_reads_unknown(lab):
    world_T_base = Pose.from_rotvec([1.0, 0.5, 0.8], [0.1, -0.2, 2.0])
    moving, fixed = (lab.node.create_publisher(TFMessage, *each) for each in (("tf", 100), ("tf_static", LATCHED)))
    links = (
        tf_message(pose_message(0, "world", world_T_base), "base"),
        tf_message(pose_message(0, "arm", MISS), "scope"),
    )
    fixed.publish(TFMessage(transforms=[link.transforms[0] for link in links]))
    truths, diagnostics = lab.listen(PoseStamped, "mocap/pose"), lab.diagnostics("mocap_node")
    rng, sent, held_ns = np.random.default_rng(0), {}, []

    def step():
        stamp = time.time_ns()
        if held_ns:
            base_T_arm = sent[max(sent)]
        else:
            base_T_arm = sent[stamp] = world_T_link(stamp) @ Pose.from_rotvec(*rng.normal(0, 1e-4, (2, 3)))
        moving.publish(tf_message(pose_message(stamp, "base", base_T_arm), "arm"))
        if len(sent) % 5 == 0:
            moving.publish(tf_message(pose_message(len(sent) % 2 * (stamp + 10**12), "base", MISS), "arm"))

    lab.repeat(step, 0.01)
    lab.start("mocap_node", mocap="tf", body="scope")
    lab.wait(lambda: len(truths) > 100 and diagnostics.get("tf_root") == "world")
    held_ns.append(time.time_ns())
    lab.wait(lambda: "repeats one pose" in diagnostics["message"])
    for stamp, truth in lab.by_stamp(truths).items():
        expected = world_T_base @ sent[stamp] @ MISS
        assert pose_from_message(truth.pose).matrix == pytest.approx(expected.matrix, abs=1e-6)


def test_natnet_goes_through_the_rig_and_the_phantoms_body(lab):
    marker_T_camera = Pose.from_rotvec([0.01, -0.3, 0.02], [0.4, 0.2, -1.0])
    mocap_T_phantom = Pose.from_rotvec([1.0, 0.5, 0.8], [0.1, -0.2, 2.0])
    still = world_T_link(START_NS)
    mocap_T_marker = mocap_T_phantom @ still @ LINK_T_OPTICAL @ marker_T_camera.inverse()
    (lab.folder / "rig.yaml").write_text(format_rig(Rig(marker_T_camera)))
    truths, markers = lab.listen(PoseStamped, "mocap/pose"), lab.listen(PoseStamped, "mocap/raw/capsule")
    diagnostics = lab.diagnostics("mocap_node")
    bodies = {"stomach": lambda _: mocap_T_phantom, "rod": lambda _: mocap_T_marker}
    with NatNetServer(bodies, MocapSettings(noise_m=0, noise_rad=0)) as server:
        node = lab.start(
            "mocap_node", mocap=server.address, body="rod", phantom_body="stomach", rig=lab.folder / "rig.yaml"
        )
        lab.wait(lambda: truths and markers and diagnostics["level"] == DiagnosticStatus.OK)
    assert pose_from_message(truths[-1].pose).matrix == pytest.approx(still.matrix, abs=1e-5)
    assert pose_from_message(markers[-1].pose).matrix == pytest.approx(mocap_T_marker.matrix, abs=1e-5)
    assert (truths[-1].header.frame_id, diagnostics["bodies"]) == ("phantom", "stomach, rod")
    lab.wait(lambda: "Motive does not answer" in diagnostics["message"])
    assert node.stop() == 0


def test_an_address_without_its_scheme_gets_a_message(lab):
    node = lab.start("mocap_node", mocap="127.0.0.1")
    assert node.wait() == 1
    assert "natnet://HOST" in node.output and "Traceback" not in node.output

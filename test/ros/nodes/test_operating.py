"""What can be done to a pose_node while it runs. One node, set up for a filter, serves all of it."""

import re
import time

import numpy as np
import pytest

pytest.importorskip("rclpy")
pytest.importorskip("tf2_msgs")

from diagnostic_msgs.msg import DiagnosticStatus
from geometry_msgs.msg import PoseWithCovarianceStamped
from nav_msgs.msg import Odometry
from rcl_interfaces.srv import GetParameters, SetParameters
from rclpy.parameter import Parameter, parameter_value_to_python
from std_srvs.srv import Trigger
from tf2_msgs.msg import TFMessage

from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.formats.messages import stamp_ns
from capsule_pose_ros.formats.model import read_card
from capsule_pose_ros.ros.messages import pose_message
from capsule_pose_ros.ros.node import LATCHED
from capsule_pose_ros.runtime.resources import resource_path

FUSION = resource_path("config") / "fusion.yaml"


def refusal(lab, name, value):
    """Empty if the parameter was set."""
    request = [Parameter(name, value=value).to_parameter_msg()]
    (result,) = lab.call(SetParameters, "pose_node/set_parameters", parameters=request).results
    assert result.successful != bool(result.reason)
    return result.reason


def read(lab, *names):
    return list(map(parameter_value_to_python, lab.call(GetParameters, "pose_node/get_parameters", names=names).values))


def check_tolerances(lab, odometry, statuses):
    card = read_card("phantom")
    in_force = ["phantom", card.tolerances.position_m, "sim_phantom", lab.frame("capsule_link")]
    assert read(lab, "model", "position_tolerance_m", "world_frame_id", "link_frame_id") == in_force
    assert not refusal(lab, "position_tolerance_m", 1e-7)
    set_ns = time.time_ns()
    lab.wait(lambda: "exceeds the tolerances" in statuses[-1].message)
    for bad in (-1.0, float("nan"), "wide", None):
        assert "position_tolerance_m cannot be" in refusal(lab, "position_tolerance_m", bad)
    assert "read-only" in refusal(lab, "deadline_s", 1.0)
    assert "while the node runs" in refusal(lab, "use_sim_time", True)
    assert read(lab, "position_tolerance_m") == [1e-7]
    assert stamp_ns(odometry[-1].header.stamp) < set_ns
    assert not refusal(lab, "position_tolerance_m", 0)
    assert read(lab, "position_tolerance_m") == [card.tolerances.position_m]
    lab.wait_for_more(odometry, 3)


def check_reset_and_saving(lab, statuses):
    lab.wait(lambda: statuses[-1].message == "tracking: tracked")
    seen = len(statuses)
    assert lab.call(Trigger, "capsule/reset").success
    # A frame that needs a second one to confirm it is lost instead.
    lab.wait(lambda: any(re.match("tracking: recognized|lost", status.message) for status in statuses[seen:]))
    assert not refusal(lab, "save_to", str(lab.folder / "saved"))
    assert lab.call(Trigger, "capsule/save_model").message == str(lab.folder / "saved")
    assert read_card(lab.folder / "saved").world_frame_id == "sim_phantom"
    again = lab.call(Trigger, "capsule/save_model")
    assert not again.success and "already exists" in again.message


def check_prior(lab, camera, diagnostics):
    priors, fault = lab.node.create_publisher(PoseWithCovarianceStamped, "capsule/prior", 10), {}

    def with_prior(message, _):
        stamp = stamp_ns(message.header.stamp)
        pose = camera.truth[stamp] @ Pose.from_rotvec([0, fault.get("shift_m", 0), 0], [2.0, 0, 0])
        stamped = pose_message(stamp, fault.get("frame_id", "sim_phantom"), pose)
        prior, axis = PoseWithCovarianceStamped(header=stamped.header), pose.rotation[:, 0]
        covariance = np.diag([0.001**2] * 3 + [0.02**2] * 3)
        covariance[3:, 3:] += 1e6 * np.outer(axis, axis)
        prior.pose.pose, prior.pose.covariance = stamped.pose, covariance.ravel()
        priors.publish(prior)
        return message

    camera.change = with_prior
    for fault, text in (({"shift_m": 0.03}, "contradicts the images"), ({"frame_id": "coil"}, "It is in coil")):  # noqa: B007
        lab.wait(lambda text=text: text in diagnostics["message"])
    fault = {}
    lab.wait(lambda: diagnostics["message"] == "publishing poses" and float(diagnostics["prior_rate_hz"]) > 0)
    camera.change = None


def check_model(lab, odometry, statuses, rig_model):
    assert "nowhere has no model.json" in refusal(lab, "model", "nowhere")
    assert read(lab, "model") == ["phantom"]
    lab.wait_for_later(odometry, time.time_ns())
    seen = len(statuses)

    def poses_go_on_while_it_loads():
        """A stalled camera may send no frames in that time, so this can take several tries."""
        assert not refusal(lab, "model", "phantom")
        asked_ns = time.time_ns()
        assert not refusal(lab, "model", str(rig_model))
        return lab.wait_for_later(odometry, asked_ns, 2)[-1].header.frame_id == "sim_phantom"

    assert any(poses_go_on_while_it_loads() for _ in range(5)), "the loading held poses up"
    assert read(lab, "model", "world_frame_id") == [str(rig_model), "phantom"]
    lab.wait(lambda: odometry[-1].header.frame_id == "phantom")
    assert all(re.match("tracking|lost|no_frames", status.message) for status in statuses[seen:])


def test_a_running_node_takes_parameters_requests_priors_and_a_slow_camera(lab, make_camera, rig_model):
    odometry, statuses = lab.listen(Odometry, "capsule/odometry"), lab.listen(DiagnosticStatus, "capsule/status")
    tf, static = lab.listen(TFMessage, "/tf"), lab.listen(TFMessage, "/tf_static", LATCHED)
    diagnostics = lab.diagnostics("pose_node")
    node = lab.run(*lab.node_command("pose_node", unmeasured_latency_s=0), "--params-file", FUSION)
    camera = make_camera().stream()
    lab.wait(lambda: odometry and statuses and static)
    assert min(odometry[0].pose.covariance[:15:7]) > 0.0003**2 and min(odometry[0].pose.covariance[21::7]) > 0.005**2
    check_tolerances(lab, odometry, statuses)
    check_reset_and_saving(lab, statuses)
    check_prior(lab, camera, diagnostics)
    check_model(lab, odometry, statuses, rig_model)
    assert lab.frame("capsule_link") not in {each.child_frame_id for message in tf for each in message.transforms}

    def offered_s():
        publishers = lab.node.get_publishers_info_by_topic(f"{lab.namespace}/capsule/odometry")
        return [round(each.qos_profile.deadline.nanoseconds * 1e-9, 3) for each in publishers]

    camera.period_s = 0.3
    lab.wait(lambda: max(offered_s(), default=0) > 0.36 and offered_s() == read(lab, "deadline_s"))
    lab.wait_for_later(odometry, time.time_ns())
    assert node.stop() == 0

"""The graph without a model, from its first pose to a saved map."""

import numpy as np
import pytest

pytest.importorskip("rclpy")
pytest.importorskip("tf2_msgs")

from diagnostic_msgs.msg import DiagnosticArray
from nav_msgs.msg import Odometry
from sensor_msgs.msg import PointCloud2
from std_srvs.srv import Trigger
from tf2_msgs.msg import TFMessage

from capsule_pose_ros.formats.messages import pose_from_message
from capsule_pose_ros.formats.model import read_model
from capsule_pose_ros.formats.run import write_run
from capsule_pose_ros.ros.node import LATCHED


def test_a_stereo_run_is_mapped_in_metres_under_rep_105_and_saved(lab, stereo_clip):
    run, capsule = lab.folder / "run", stereo_clip.capsule
    write_run(run, capsule.camera, stereo_clip.frames, None, "sim_phantom", right=capsule.right)
    odometry, tf = lab.listen(Odometry, "capsule/odometry"), lab.listen(TFMessage, "/tf")
    events, clouds = lab.listen(DiagnosticArray, "capsule/event"), lab.listen(PointCloud2, "capsule/map", LATCHED)
    graph = lab.command("localize", source=run, model="none", loop=True, use_sim_time=True, world_frame_id="phantom")
    lab.wait(lambda: len(odometry) > 10 and events and tf and clouds and clouds[-1].width > 50)

    assert {status.values[0].value for status in events[0].status} == {"started"}
    assert events[0].header.frame_id == odometry[0].header.frame_id == "replay_capsule_map"
    poses = lab.by_stamp(each for each in list(odometry) if each.header.frame_id == "replay_capsule_map")
    rows = np.searchsorted(stereo_clip.truth.stamps_ns, [min(poses), max(poses)])
    first, last = (pose_from_message(poses[stamp].pose.pose).position_m for stamp in (min(poses), max(poses)))
    true_m = np.linalg.norm(np.subtract(*stereo_clip.truth.positions_m[rows]))
    assert np.linalg.norm(last - first) == pytest.approx(true_m, abs=0.0005)

    drift, smooth = next(
        each for each in tf if each.transforms[-1].child_frame_id == lab.frame("capsule_link")
    ).transforms
    assert drift.child_frame_id == smooth.header.frame_id == lab.frame("capsule_odom")
    composed = pose_from_message(drift.transform) @ pose_from_message(smooth.transform)
    twins = (pose_from_message(each.pose.pose) for each in list(odometry) if each.header == drift.header)
    assert any(np.allclose(each.matrix, composed.matrix) for each in twins)

    reply = lab.call(Trigger, "capsule/save_model")
    assert reply.success and reply.message.startswith(str(lab.folder / "ros_home" / "capsule_models")), reply.message
    assert read_model(reply.message).card.world_frame_id == "capsule_map"
    assert graph.stop() == 0

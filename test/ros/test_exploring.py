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
from capsule_pose_ros.formats.model_parts import MIN_LANDMARKS
from capsule_pose_ros.formats.run import write_run
from capsule_pose_ros.ros.node import LATCHED
from capsule_pose_ros.ros.nodes.pose_output import EVENTS


def test_a_stereo_run_is_mapped_in_metres_under_rep_105_and_saved(lab, stereo_clip):
    run, capsule = lab.folder / "run", stereo_clip.capsule
    write_run(run, capsule.camera, stereo_clip.frames, None, "sim_phantom", right=capsule.right)
    odometry, tf = lab.listen(Odometry, "capsule/odometry"), lab.listen(TFMessage, "/tf")
    clouds, saved = lab.listen(PointCloud2, "capsule/map", LATCHED), lab.folder / "saved"
    graph = lab.command(
        "localize", source=run, model="none", loop=True, use_sim_time=True, world_frame_id="phantom", save_to=saved
    )

    def in_first_piece():
        return lab.by_stamp(each for each in list(odometry) if each.header.frame_id == "replay_capsule_map")

    lab.wait(lambda: len(in_first_piece()) > 10 and clouds and clouds[-1].width > 2 * MIN_LANDMARKS)
    # It was sent with the first pose, and a subscriber may come any time later.
    events = lab.listen(DiagnosticArray, "capsule/event", EVENTS)
    started = lab.wait(lambda: events)[0]
    assert (started.header.frame_id, started.status[0].values[0].value) == ("replay_capsule_map", "started")
    poses = in_first_piece()
    rows = np.searchsorted(stereo_clip.truth.stamps_ns, [min(poses), max(poses)])
    first, last = (pose_from_message(poses[stamp].pose.pose).position_m for stamp in (min(poses), max(poses)))
    true_m = np.linalg.norm(np.subtract(*stereo_clip.truth.positions_m[rows]))
    assert np.linalg.norm(last - first) == pytest.approx(true_m, abs=0.0005)

    def links():
        return [each.transforms for each in list(tf) if each.transforms[-1].child_frame_id == lab.frame("capsule_link")]

    def composes_to_a_pose(drift, smooth):
        composed = pose_from_message(drift.transform) @ pose_from_message(smooth.transform)
        twins = (pose_from_message(each.pose.pose) for each in list(odometry) if each.header == drift.header)
        return any(np.allclose(each.matrix, composed.matrix) for each in twins)

    drift, smooth = lab.wait(lambda: [each for each in links()[-5:] if composes_to_a_pose(*each)])[0]
    assert drift.child_frame_id == smooth.header.frame_id == lab.frame("capsule_odom")

    assert lab.call(Trigger, "capsule/save_model").message == str(saved)
    assert graph.stop() == 0
    # The node saves the map at its end too, and save_to is taken by then.
    (dated,) = (lab.folder / "ros_home" / "capsule_models").iterdir()
    assert read_model(saved).card.world_frame_id == read_model(dated).card.world_frame_id == "capsule_map"

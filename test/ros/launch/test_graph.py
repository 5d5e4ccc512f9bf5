"""The graph's description, and the whole graph as the commands run it."""

import os
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from capsule_pose_ros.core.errors import InputError
from capsule_pose_ros.formats.messages import pose_from_message
from capsule_pose_ros.formats.model import read_model, write_model
from capsule_pose_ros.ros.launch.graph import describe_graph, read_arguments


def graph_of(**arguments):
    return describe_graph(read_arguments({name: str(value) for name, value in arguments.items()}))


def children_of(process):
    """The process id of each node, by name."""
    return {words[3]: pid for pid, words in process.children.items() if len(words) > 3}


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def test_by_default_the_simulators_truth_goes_through_natnet():
    graph = graph_of()
    assert list(graph.nodes) == ["camera_node", "pose_node", "mocap_node"]
    assert graph.nodes["mocap_node"].mocap == f"natnet://127.0.0.1:{graph.nodes['camera_node'].natnet_port}"


def test_an_unscaled_map_keeps_its_name_and_does_not_lend_it_to_the_truth(tmp_path):
    model = read_model("phantom")
    write_model(tmp_path / "model", replace(model, card=replace(model.card, world_frame_id="unscaled_map")))
    graph = graph_of(model=tmp_path / "model", world_frame_id="phantom")
    assert graph.world_frame_id == "unscaled_map"
    assert graph.nodes["mocap_node"].world_frame_id == "sim_phantom"


def test_only_the_nodes_that_have_work_run(run_folder):
    assert list(graph_of(camera="none").nodes) == ["pose_node"]
    assert list(graph_of(camera="none", mocap="/tracker/pose").nodes) == ["pose_node", "mocap_node"]
    assert list(graph_of(mocap="none").nodes) == ["camera_node", "pose_node"]
    assert "mocap_node" in graph_of(source=run_folder).nodes


def test_an_argument_wins_over_the_file_but_nothing_renames_a_simulation(tmp_path):
    (tmp_path / "p.yaml").write_text(
        "/**:\n  ros__parameters:\n    seed: 5\n    loop: true\n    world_frame_id: phantom"
    )
    arguments = graph_of(params_file=tmp_path / "p.yaml", seed=7).ros_arguments("camera_node")
    assert {"seed:=7", "loop:=true", 'world_frame_id:="sim_phantom"'} <= set(arguments)


@pytest.mark.parametrize("clock", [False, True])
def test_nothing_renames_a_recording_and_rviz_shows_its_frame(run_folder, rig_model, clock):
    graph = graph_of(source=run_folder, model=rig_model, use_sim_time=clock, world_frame_id="lab")
    assert all('world_frame_id:="replay_phantom"' in graph.ros_arguments(node) for node in graph.nodes)
    assert graph.rviz_arguments[-1] == "replay_phantom"
    assert graph_of(source=run_folder, use_sim_time=clock).world_frame_id == "replay_sim_phantom"
    assert graph_of(model=rig_model, use_sim_time=clock, world_frame_id="phantom").world_frame_id == "sim_phantom"
    played = graph_of(camera="none", model=rig_model, use_sim_time=clock)
    assert played.world_frame_id == ("replay_phantom" if clock else "phantom")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"source": "tcp://127.0.0.1:9"}, "knows only the simulated stomach"),
        ({"source": "/dev/video99"}, "knows only the simulated stomach"),
        ({"source": "tcp://127.0.0.1:9", "use_sim_time": "true"}, "cannot run on simulated time"),
        ({"source": "no_such.mp4"}, "does not exist"),
        ({"model": "nowhere"}, "has no model.json"),
        ({"rig": "no_rig.yaml"}, "no_rig.yaml is missing"),
        ({"modle": "phantom"}, "Did you mean model"),
        ({"namespace": "my lab"}, "not a ROS namespace"),
    ],
)
def test_what_cannot_work_is_refused_before_anything_starts(arguments, cause):
    with pytest.raises(InputError, match=cause):
        graph_of(**arguments)


def test_pose_tf_and_truth_agree_and_each_killed_node_comes_back(lab):
    from geometry_msgs.msg import PoseStamped
    from sensor_msgs.msg import CameraInfo
    from std_msgs.msg import Float64
    from tf2_msgs.msg import TFMessage

    infos, tf = lab.listen(CameraInfo, "camera/camera_info"), lab.listen(TFMessage, "/tf")
    poses, truths = lab.listen(PoseStamped, "capsule/pose"), lab.listen(PoseStamped, "mocap/pose")
    errors = lab.listen(Float64, "mocap/position_error")
    graph = lab.command("localize")

    def tf_of(frame_id):
        transforms = (message.transforms[0] for message in list(tf))
        return lab.by_stamp(each for each in transforms if each.child_frame_id == lab.frame(frame_id))

    def on_every_topic():
        stamps = set(tf_of("capsule_link")).intersection(
            tf_of("capsule_truth"), *map(lab.by_stamp, (infos, poses, truths))
        )
        return len(stamps) >= 30 and stamps

    scored, recent = lab.wait(on_every_topic), lab.by_stamp(poses)
    for frame_id, messages in (("capsule_link", recent), ("capsule_truth", lab.by_stamp(truths))):
        of_frame = tf_of(frame_id)
        for stamp in scored:
            assert of_frame[stamp].header == messages[stamp].header
            assert of_frame[stamp].header.frame_id == "sim_phantom"
            miss = pose_from_message(of_frame[stamp].transform).inverse() @ pose_from_message(recent[stamp].pose)
            assert np.linalg.norm(miss.position_m) < 0.005
            assert np.linalg.norm(miss.rotvec_rad) < np.radians(5)

    for name in ("pose_node", "camera_node", "mocap_node"):
        before = children_of(graph)
        os.kill(before[name], signal.SIGKILL)
        lab.wait(lambda name=name, before=before: children_of(graph).get(name, before[name]) != before[name])
        lab.wait_for_later(poses, time.time_ns())
        lab.wait_for_later(truths, time.time_ns())
        lab.wait_for_more(errors, 10)
        assert children_of(graph) | {name: before[name]} == before

    nodes = children_of(graph).values()
    assert graph.stop() == 0
    assert not any(map(is_running, nodes))


def test_the_nodes_end_when_their_parent_is_killed(lab):
    graph = lab.command("localize", camera="none")
    lab.wait(lambda: "Ready" in graph.output)
    (pid,) = children_of(graph).values()
    graph.kill()
    lab.wait(lambda: not is_running(pid))


def test_a_node_that_fails_ends_the_graph_with_its_message(lab):
    graph = lab.command("localize", camera="none", mocap="/tf")
    assert graph.wait() == 1
    assert graph.output.count("Add body:=FRAME") == 1


def test_the_demo_ends_with_a_summary_on_ctrl_c(lab):
    demo = lab.run(sys.executable, "-m", "capsule_pose_ros", "demo")
    lab.wait(lambda: " mm, " in demo.output and "Open http://127.0.0.1:" in demo.output)
    assert demo.stop() == 0
    assert "position  median" in demo.output and demo.output.endswith("capsule-pose demo --explore\n")


@pytest.mark.parametrize(
    ("missing", "words", "remedy"),
    [
        ("rclpy", ["demo"], "'.[ros]'"),
        ("rclpy", ["doctor"], "'.[ros]'"),
        ("torch", ["train", ".", "--out", "m", "--method", "posenet"], "'.[train]'"),
    ],
)
def test_a_missing_library_gets_a_message_that_says_what_to_install(missing, words, remedy, run_folder, tmp_path):
    program = f"""
import sys
import time
class Uninstalled:
    def find_spec(name, *_):
        if name == {missing!r}:
            raise ModuleNotFoundError(name=name)
sys.meta_path.insert(0, Uninstalled)
from capsule_pose_ros.cli.main import main
sys.exit(main())"""
    words = [{".": str(run_folder), "m": str(tmp_path / "model")}.get(word, word) for word in words]
    result = subprocess.run([sys.executable, "-c", program, *words], capture_output=True, text=True)
    assert result.returncode == 1
    assert remedy in result.stderr.splitlines()[-1]
    assert "Traceback" not in result.stderr


def test_a_bag_with_several_image_topics_advises_an_argument_that_works(write_bag, messages, frames, camera):
    records = [record for name in "ab" for record in messages.images(frames, f"/{name}/image_raw")]
    bag = write_bag(records + messages.info(camera, "/b/camera_info"))
    with pytest.raises(InputError, match="Choose one with image_topic:=NAME: /a/image_raw, /b/image_raw"):
        graph_of(source=bag)
    assert 'image_topic:="/b/image_raw"' in graph_of(source=bag, image_topic="/b/image_raw").ros_arguments(
        "camera_node"
    )


def test_without_a_model_the_frame_says_whether_the_map_is_in_metres(run_folder):
    assert graph_of(model="none", world_frame_id="phantom").world_frame_id == "unscaled_map"
    assert graph_of(model="none", stereo=True).world_frame_id == "capsule_map"
    assert graph_of(model="none", source=run_folder).world_frame_id == "replay_unscaled_map"
    assert graph_of(model="none", source="tcp://127.0.0.1:9").nodes["pose_node"].world_frame_id == ""


def test_a_password_of_the_right_camera_stays_out_of_the_arguments():
    graph = graph_of(
        model="none", source="tcp://127.0.0.1:9", right_source="http://a:sesame@127.0.0.1:9/", one_process=1
    )
    (executable,) = graph.executables
    assert "sesame" not in str(graph.ros_arguments(executable)) and "sesame" in str(graph.environment(executable))

import pytest

from capsule_pose_ros.core.errors import InputError
from capsule_pose_ros.devices.products import PRODUCTS
from capsule_pose_ros.ros.launch.parameter_file import format_parameter_file, read_parameter_file
from capsule_pose_ros.ros.parameters import NODES, CameraParameters, parameters_from
from capsule_pose_ros.runtime.resources import resource_path
from capsule_pose_ros.simulation.cameras import CAMERAS


def read(tmp_path, text, encoding="utf-8"):
    path = tmp_path / "mes réglages.yaml"
    path.write_bytes(text.encode(encoding))
    return read_parameter_file(str(path))


def test_the_shipped_file_is_the_parameter_list():
    """To renew it: python -m capsule_pose_ros.ros.launch.parameter_file > config/params.yaml"""
    assert (resource_path("config") / "params.yaml").read_text() == format_parameter_file()
    assert all(parameters_from(kind, read_parameter_file("")) == kind() for kind in NODES.values())


def test_the_file_for_a_filter_is_also_one_of_ours():
    assert read_parameter_file(str(resource_path("config") / "fusion.yaml"))["publish_pose_tf"] is False


def test_the_cameras_are_the_simulators():
    assert tuple(CAMERAS) == tuple(PRODUCTS)


def test_text_and_yaml_values_agree():
    typed = {"camera": "NanEye", "loop": "True", "rate_hz": "1e1", "gains_rgb": "[2, 1, 1.5]", "deinterlace": "False"}
    loaded = {"loop": True, "rate_hz": 10, "gains_rgb": [2, 1, 1.5], "deinterlace": False}
    assert parameters_from(CameraParameters, typed) == parameters_from(CameraParameters, loaded) != CameraParameters()


@pytest.mark.parametrize(
    "setting",
    ["camera:=gopro", "loop:=maybe", "rate_hz:=0,5", "rate_hz:=nan", "width:=-1", "width:=2.5", "gains_rgb:=[1,2]"],
)
def test_a_bad_value_is_named(setting):
    name, value = setting.split(":=")
    with pytest.raises(InputError, match=f"{name} cannot be"):
        parameters_from(CameraParameters, {name: value})


@pytest.mark.parametrize("node", ["pose_node:", "/pose_node:", "/**:", "/lab/pose_node:", "lab:\n pose_node:"])
def test_a_file_saved_on_windows_is_read_under_every_form_of_node_name(tmp_path, node):
    text = f"{node}\n  ros__parameters:\n    max_age_s: 2\n\nother_node:\n  ros__parameters:\n    gain: 3\n"
    assert read(tmp_path, text.replace("\n", "\r\n"), "utf-8-sig") == {"max_age_s": 2.0}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("pose_node:\n  ros__parameters:\n    max_age: 2", "Did you mean max_age_s"),
        ("pose_node:\n  ros__parameters:\n    max_age_s: 0,5", "max_age_s cannot be"),
        ("pose_node:\n  ros__parameters:\n    max_age_s:2", "space after colons"),
        ("pose_node:\n  ros_parameters:\n    max_age_s: 2", "not under a node's `ros__parameters:`"),
        ("model: mine", "not under a node's `ros__parameters:`"),
        ("posenode:\n  ros__parameters:\n    model: a", "pose_node"),
        ("/**:\n  ros__parameters:\n    rig: a\nmocap_node:\n  ros__parameters:\n    rig: b", "two values"),
        ("pose_node:\n\tros__parameters:", "not valid YAML"),
    ],
)
def test_a_mistake_in_a_file_is_named(tmp_path, text, cause):
    with pytest.raises(InputError, match=f"réglages.*{cause}"):
        read(tmp_path, text)

import yaml

from capsule_pose_ros.runtime.resources import resource_path


def test_rviz_draws_the_rotation_covariance_about_the_worlds_axes():
    config = yaml.safe_load((resource_path("config") / "capsule.rviz").read_text())
    (covariance,) = (each["Covariance"] for each in config["Visualization Manager"]["Displays"] if "Covariance" in each)
    assert covariance["Orientation"]["Frame"] == "Fixed"

import shutil

import pytest

from capsule_pose_ros.cli.main import main
from capsule_pose_ros.formats.run import read_run
from capsule_pose_ros.formats.tum import format_tum


@pytest.fixture(scope="session")
def recorded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("training") / "run"
    assert main(["simulate", str(folder), "--frames", "160", "--rate", "15", "--seed", "3"]) == 0
    return read_run(folder)


@pytest.fixture
def relabelled(recorded, tmp_path):
    """The same frames, with `change` applied to their ground truth."""

    def relabel(change):
        folder = shutil.copytree(recorded.folder, tmp_path / "relabelled")
        (folder / "groundtruth.txt").write_text(format_tum(change(recorded.truth())))
        return read_run(folder)

    return relabel

import numpy as np
import pytest

from capsule_pose_ros.cli.main import main
from capsule_pose_ros.formats.run import read_run
from capsule_pose_ros.simulation.capsule import SimulatedCapsule


def test_writes_a_run_whose_frames_match_its_truth(tmp_path):
    assert main(["simulate", str(tmp_path / "run"), "--frames", "5", "--seed", "2", "--rate", "1"]) == 0
    run = read_run(tmp_path / "run")
    assert run.world_frame_id == "sim_phantom"
    assert run.stamps_ns.tolist() == run.truth().stamps_ns.tolist() == [n * 10**9 for n in range(5)]
    again = SimulatedCapsule().renderer.render(run.truth().pose(3))
    assert np.median(np.abs(again.astype(int) - run.frame(3).image_bgr)) <= 2
    assert main(["simulate", str(tmp_path / "run")]) == 1


@pytest.mark.parametrize("words", ["--frames 0", "--seed -1", "--size nan", "--motion walking"])
def test_bad_options_get_a_message_and_leave_nothing(tmp_path, capsys, words):
    assert main(["simulate", str(tmp_path / "run"), *words.split()]) == 1
    assert words.split()[1] in capsys.readouterr().err
    assert not any(tmp_path.iterdir())


def test_an_unknown_camera_gets_a_message_and_leaves_nothing(tmp_path, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["simulate", str(tmp_path / "run"), "--camera", "pillcam"])
    assert "pillcam" in capsys.readouterr().err
    assert not any(tmp_path.iterdir())

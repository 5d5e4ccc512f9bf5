from dataclasses import replace

import cv2
import numpy as np
import pytest

from capsule_pose_ros.cli.main import main
from capsule_pose_ros.formats.image import JPEG_QUALITY
from capsule_pose_ros.formats.run import read_run
from capsule_pose_ros.simulation.anatomy import Anatomy, Peristalsis
from capsule_pose_ros.simulation.capsule import SimulatedCapsule
from capsule_pose_ros.simulation.conditions import DIRTY, SENSOR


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


def test_an_option_overrides_its_preset(tmp_path):
    words = "--frames 1 --realistic --dirty --specks 0 --no-bayer --stereo 3 --wavelength 90 --stomach 2 --varied"
    assert main(["simulate", str(tmp_path / "run"), *words.split()]) == 0
    anatomy = replace(Anatomy.varied(2), peristalsis=Peristalsis(wavelength_m=0.09))
    conditions = replace(SENSOR | DIRTY, specks=0, bayer=False)
    frame = SimulatedCapsule(motion="lying", anatomy=anatomy, conditions=conditions, baseline_m=0.003).frame(0)
    expected = cv2.imencode(".jpg", frame.right_bgr, [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])[1].tobytes()
    assert read_run(tmp_path / "run").right_paths[0].read_bytes() == expected

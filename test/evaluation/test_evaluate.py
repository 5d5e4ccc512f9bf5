"""`evaluate --estimate`, as a user runs it. The tests of each method run `predict` and `evaluate --model`."""

import json
import re
from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from capsule_pose_ros.cli.main import main
from capsule_pose_ros.core.camera import CameraModel
from capsule_pose_ros.core.frame import Frame
from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.core.trajectory import Trajectory
from capsule_pose_ros.evaluation.alignment import apply_similarity
from capsule_pose_ros.formats.run import write_run
from capsule_pose_ros.formats.tum import format_tum


@pytest.fixture
def evaluate(tmp_path, helix):
    """Scores poses on a run whose frames fall between the samples of its truth."""
    run = tmp_path / "<b>{{ run }} é"
    frames = [Frame(int(at), np.full((24, 32, 3), 90, np.uint8)) for at in helix.stamps_ns[:-1] + 30_000_000]
    write_run(run, CameraModel(32, 24, 30, 30, 16, 12), frames, helix, "phantom")

    def call(poses, *options):
        (tmp_path / "poses.txt").write_text(format_tum(poses))
        return main(
            ["evaluate", str(run), "--estimate", str(tmp_path / "poses.txt"), "--out", str(tmp_path / "out"), *options]
        )

    return call


@pytest.fixture
def noisy(helix):
    rng = np.random.default_rng(1)
    truth, _ = helix.interpolate(helix.stamps_ns[20:-1] + 30_000_000)
    turned = Rotation.from_rotvec(rng.normal(0, 0.02, (len(truth), 3))) * truth.rotations
    return Trajectory(truth.stamps_ns, truth.positions_m + rng.normal(0, 0.001, (len(truth), 3)), turned.as_quat())


@pytest.mark.parametrize("align", [False, True])
def test_evo_reads_our_files_and_agrees(evaluate, noisy, tmp_path, align, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    pytest.importorskip("evo")
    from evo.core import metrics, sync
    from evo.tools.file_interface import read_tum_trajectory_file

    poses = apply_similarity(noisy, Pose.from_rotvec([1, 2, 3], [0.5, -1, 2]), 37.0) if align else noisy
    assert evaluate(poses, *["--align"] * align) == 0
    summary = json.loads((tmp_path / "out/summary.json").read_text())
    for name, evo_aligns in (("out/estimate.tum", False), ("poses.txt", align)):
        pair = sync.associate_trajectories(*(read_tum_trajectory_file(tmp_path / f) for f in ("out/truth.tum", name)))
        if evo_aligns:
            pair[1].align(pair[0], correct_scale=True)
        for relation, ours, unit in (
            (metrics.PoseRelation.translation_part, summary["published_position_mm"], 1e3),
            (metrics.PoseRelation.rotation_angle_deg, summary["published_rotation_deg"], 1),
        ):
            ape = metrics.APE(relation)
            ape.process_data(pair)
            for statistic in ("rmse", "median", "mean", "max"):
                assert unit * ape.get_all_statistics()[statistic] == pytest.approx(ours[statistic], rel=1e-5)


def test_the_report_stands_alone_and_names_stay_text(evaluate, noisy, tmp_path):
    assert evaluate(noisy) == 0
    page = (tmp_path / "out/report.html").read_text("utf-8")
    assert "&lt;b&gt;{{ run }} é" in page
    assert "<script" not in page
    assert {link[:5] for link in re.findall(r'(?:src|href)="([^"]*)"', page)} == {"data:"}
    assert "179 of 199 frames" in page
    assert "20 in a row" in page


def test_an_earlier_report_is_replaced_only_when_asked(evaluate, noisy, tmp_path, capsys):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/notes.txt").write_text("mine")
    assert evaluate(noisy) == 0
    assert evaluate(noisy.select(slice(1))) == 1
    assert "--overwrite" in capsys.readouterr().err
    assert len((tmp_path / "out/estimate.tum").read_text().splitlines()) == 179
    assert evaluate(noisy.select(slice(1)), "--overwrite") == 0
    assert len((tmp_path / "out/estimate.tum").read_text().splitlines()) == 1
    assert (tmp_path / "out/notes.txt").read_text() == "mine"


def test_a_system_that_found_nothing_scores_zero(evaluate, noisy, tmp_path):
    assert evaluate(noisy.select(slice(0))) == 0
    assert json.loads((tmp_path / "out/summary.json").read_text())["share_published"] == 0


def test_poses_on_another_clock_are_refused(evaluate, noisy, tmp_path, capsys):
    assert evaluate(replace(noisy, stamps_ns=noisy.stamps_ns - noisy.stamps_ns[0])) == 1
    assert "poses.txt has no pose at the time of any frame" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()

"""Poses in a map's own frames: one piece is scored, with the one fit that its frame calls for."""

import json
from dataclasses import replace

import numpy as np
import pytest

from capsule_pose_ros.cli import predict as command
from capsule_pose_ros.cli.main import main
from capsule_pose_ros.core.estimate import Fix, Localization, Reason, Tolerances
from capsule_pose_ros.core.frame import Frame
from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.evaluation.frame_table import format_frames
from capsule_pose_ros.evaluation.prediction import predict
from capsule_pose_ros.evaluation.score import score
from capsule_pose_ros.evaluation.similarity import apply_similarity
from capsule_pose_ros.evaluation.text import format_summary, lens_change
from capsule_pose_ros.formats.model import read_model
from capsule_pose_ros.formats.run import write_run
from capsule_pose_ros.formats.tum import read_tum

MAP_T_WORLD = Pose.from_rotvec([0.1, 0.2, 0.3], [0.5, -1, 2])


class Script:
    """Publishes the poses of `path` in turn, each in the frame that is named for it."""

    tolerances, model, lens = Tolerances(0.005, 0.1), None, None

    def __init__(self, path, frame_ids):
        self.path, self._rows = path, enumerate(frame_ids)

    def localize(self, frame):
        row, frame_id = next(self._rows)
        fix = Fix(self.path.pose(row), 1e-8 * np.eye(6), corrected_lens=self.lens)
        return Localization(frame.stamp_ns, Reason.TRACKED, fix, world_frame_id=frame_id)

    def prediction(self):
        return predict(self, (Frame(int(stamp_ns), None) for stamp_ns in self.path.stamps_ns))


def test_another_piece_counts_as_lost_and_stays_out_of_the_fit(helix):
    path = apply_similarity(helix, MAP_T_WORLD, 4.0)
    path.positions_m[:50] += 1.0
    summary = score(Script(path, ["unscaled_map"] * 50 + ["unscaled_map_1"] * 150).prediction(), helix).summary()
    assert (summary["share_published"], summary["other_pieces"]) == (0.75, {"unscaled_map": 50})
    assert summary["alignment"] == {"kind": "sim3", "scale": pytest.approx(0.25)}
    assert summary["published_position_mm"]["max"] < 1e-6


def test_a_stereo_map_is_not_rescaled(helix):
    summary = score(
        Script(apply_similarity(helix, MAP_T_WORLD, 1.02), ["capsule_map"] * 200).prediction(), helix
    ).summary()
    assert summary["alignment"] == {"kind": "rigid", "scale": 1.0, "best_scale": pytest.approx(1 / 1.02)}
    assert summary["median_position_mm"] == pytest.approx(0.8, abs=0.15)


def test_the_labs_frame_is_preferred_and_never_fitted(helix):
    path = replace(helix, positions_m=helix.positions_m + np.array([0.002, 0, 0]))
    summary = score(Script(path, ["phantom"] * 60 + ["unscaled_map_1"] * 140).prediction(), helix).summary()
    assert (summary["alignment"], summary["frames_published"]) == (None, 60)
    assert summary["published_position_mm"]["median"] == pytest.approx(2)


def test_on_a_straight_path_the_orientations_settle_the_roll(helix):
    straight = replace(helix, positions_m=np.outer(np.arange(200), [5e-4, 2e-4, 0]))
    noisy = replace(straight, positions_m=straight.positions_m + np.random.default_rng(0).normal(0, 1e-4, (200, 3)))
    summary = score(
        Script(apply_similarity(noisy, MAP_T_WORLD, 3), ["unscaled_map"] * 200).prediction(), straight
    ).summary()
    assert summary["published_rotation_deg"]["max"] < 0.1 and summary["published_position_mm"]["rmse"] < 0.2


def test_two_poses_that_a_fit_would_pass_through_are_not_called_right(helix):
    assert (
        score(Script(helix.select(slice(2)), ["unscaled_map"] * 2).prediction(), helix).summary()["frames_published"]
        == 0
    )


def test_without_truth_nothing_passes_for_metres(helix):
    scored = score(Script(helix, ["unscaled_map"] * 200).prediction(), None)
    assert "lengths are not metres" in format_summary({**scored.summary(), "world_frame_id": "unscaled_map"})
    assert format_frames(scored, None, False).startswith("frame,stamp_s,outcome,x_units,")


def test_a_lens_that_was_corrected_is_reported(helix, camera):
    script = Script(helix, ["phantom"] * 200)
    script.lens = replace(camera, fx=1.05 * camera.fx, cx=camera.cx - 2)
    prediction = script.prediction()
    summary = {**score(prediction, helix).summary(), "lens_correction": lens_change(camera, prediction.corrected_lens)}
    assert "changed by +5.0% and its centre by (-2.0, +0.0) px" in format_summary(summary)


def test_a_stereo_run_is_explored_repeatably_and_saved(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(["simulate", "run", "--stereo", "--frames", "15", "--rate", "15", "--seed", "900"]) == 0
    assert main(["evaluate", "run", "--model", "none", "--out", "report"]) == 0
    summary = json.loads((tmp_path / "report/summary.json").read_text())
    assert (summary["map_frame_id"], summary["alignment"]["kind"]) == ("capsule_map", "rigid")
    assert summary["median_position_mm"] < 0.5
    (tmp_path / "run/groundtruth.txt").unlink()
    assert main(["predict", "run", "--model", "none", "--out", "a.tum", "--save", "model"]) == 0
    steps_m = [
        np.linalg.norm(np.diff(read_tum(tmp_path / name).positions_m, axis=0), axis=1)
        for name in ("a.tum", "report/estimate.tum")
    ]
    assert steps_m[0] == pytest.approx(steps_m[1], abs=1e-8)
    red, _, blue = read_model("model").arrays.colours_rgb.mean(axis=0)
    assert red > blue + 30


def test_predict_gives_each_piece_a_file_and_leaves_none_stale(helix, camera, frames, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_run(tmp_path / "run", camera, frames, None, "phantom")
    for other, expected in (5, {"a.tum": 15, "a.unscaled_map_2.tum": 5}), (0, {"a.tum": 20}):
        script = Script(helix, ["unscaled_map"] * (20 - other) + ["unscaled_map_2"] * other)
        monkeypatch.setattr(command, "open_localizer", lambda *_, script=script: script)
        assert main(["predict", "run", "--model", "none", "--out", "a.tum", "--overwrite"]) == 0
        assert {path.name: len(read_tum(path)) for path in tmp_path.glob("*.tum")} == expected

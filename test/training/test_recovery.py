"""`train` on a run whose poses are missing or partial."""

import json
import shutil
import zlib
from dataclasses import replace

import cv2
import numpy as np
import pytest

from capsule_pose_ros.cli.main import main
from capsule_pose_ros.core.camera import CameraModel
from capsule_pose_ros.core.errors import InputError
from capsule_pose_ros.core.estimate import error_bounds
from capsule_pose_ros.core.frame import Frame
from capsule_pose_ros.core.metrics import pose_errors
from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.evaluation.prediction import predict
from capsule_pose_ros.evaluation.similarity import apply_similarity, fit_similarity
from capsule_pose_ros.formats.model import read_card, read_model, write_model
from capsule_pose_ros.formats.run import read_run, write_run
from capsule_pose_ros.formats.tum import format_tum, read_tum
from capsule_pose_ros.localization.localizer import Localizer
from capsule_pose_ros.map.landmarks import Map
from capsule_pose_ros.mapping.map_model import map_model
from capsule_pose_ros.mapping.settings import ROUNDS
from capsule_pose_ros.tracking.places import Places
from capsule_pose_ros.training import map_building, rounds
from capsule_pose_ros.training.map_building import build_map
from capsule_pose_ros.training.validation import validated_model
from capsule_pose_ros.vision.patches import PatchIndex
from capsule_pose_ros.vision.view import working_view


def copied(run, folder, frames=slice(None), rows=None, header=""):
    """Those of its frames, with `rows` for a ground truth, or none."""
    shutil.copytree(run.folder, folder)
    (folder / "rgb.txt").write_text("".join((folder / "rgb.txt").read_text().splitlines(True)[frames]))
    (folder / "groundtruth.txt").unlink()
    if rows is not None:
        np.savetxt(folder / "groundtruth.txt", np.column_stack(rows), "%.6f", header=header)
    return read_run(folder)


def test_video_alone_gives_an_unscaled_model(recorded, tmp_path, capsys):
    run, out = copied(recorded, tmp_path / "run", slice(100)), tmp_path / "model"
    command = ["train", str(run.folder), "--out", str(out), "--stage"]
    assert [main([*command, stage]) for stage in ("mapping", "validation")] == [0, 0]
    assert "not metres" in capsys.readouterr().out
    assert read_card(out).world_frame_id == "unscaled_map"
    path, truth = read_tum(out / "trajectories" / "1_run.txt"), recorded.truth().select(slice(100))
    assert np.array_equal(path.stamps_ns, truth.stamps_ns)
    assert pose_errors(apply_similarity(path, *fit_similarity(path, truth)), truth)[0].max() < 0.0005


def test_an_unscaled_model_is_scored_after_a_fit_that_scales_its_claims_too(recorded, tmp_path, capsys):
    model, truth = read_model("phantom"), recorded.truth()
    write_model(tmp_path / "model", replace(model, card=replace(model.card, world_frame_id="unscaled_map")))
    run = copied(recorded, tmp_path / "run", slice(60))
    larger = apply_similarity(truth, Pose.from_rotvec([1, 2, 3], [1, 0, 2]), 10.0)
    (run.folder / "groundtruth.txt").write_text(format_tum(larger))
    assert main(["evaluate", str(run.folder), "--model", str(tmp_path / "model"), "--out", str(tmp_path / "out")]) == 0
    assert "not metres" in capsys.readouterr().out
    summary = json.loads((tmp_path / "out" / "summary.json").read_text())
    assert summary["alignment"]["scale"] == pytest.approx(10, rel=0.01)
    assert summary["tolerances"]["position_mm"] == pytest.approx(1e4 * model.card.tolerances.position_m, rel=0.01)
    own_bounds = error_bounds(predict(Localizer(model, run.camera), run.frames()).covariances)
    assert summary["claimed_bound_95"]["position_mm"] == pytest.approx(1e4 * np.median(own_bounds[:, 0]), rel=0.05)


def test_late_and_noisy_axes_of_one_run_anchor_another_without_any(recorded, tmp_path, capsys):
    truth, random = recorded.truth(), np.random.default_rng(0)
    dense = truth.bridged(np.arange(0, truth.stamps_ns[59], 10**7))
    noisy_m = dense.positions_m + random.normal(0, 0.0005, (len(dense), 3))
    rows = dense.stamps_ns / 1e9 - 0.08, noisy_m, dense.rotations.apply([0, 0, 1])
    first = copied(recorded, tmp_path / "first", slice(60), rows, "seconds tx ty tz ax ay az")
    mapped = build_map([first, copied(recorded, tmp_path / "second", slice(50, 100))], 1000)
    output = capsys.readouterr().out
    assert "time offset" in output
    assert float(output.split("agree with the images to ")[1].split()[0]) == pytest.approx(0.5, abs=0.07)
    assert mapped.recovery.world_frame_id == "sim_phantom"
    errors_m, errors_rad = pose_errors(mapped.frames.run_truths[1], truth.select(slice(50, 100)))
    assert np.median(errors_m) < min(0.0006, 3 * mapped.recovery.sigmas[0])
    assert np.median(errors_rad) < np.radians(0.7)


@pytest.mark.parametrize(("count", "cause"), [(2, "only 2 given poses"), (50, "do not fix")])
def test_positions_that_cannot_fix_the_frame_are_refused(recorded, tmp_path, count, cause):
    rows = recorded.stamps_ns[:count] / 1e9, np.random.default_rng(0).normal(0, 0.02, (count, 3))
    with pytest.raises(InputError, match=rf"groundtruth.txt: .*{cause}"):
        build_map([copied(recorded, tmp_path / "run", slice(55), rows)], 1000)


def test_a_camera_at_rest_is_refused(recorded, tmp_path):
    run = copied(recorded, tmp_path / "run", slice(60))
    for path in run.image_paths[1:]:
        shutil.copy(run.image_paths[0], path)
    with pytest.raises(InputError, match="too little parallax"):
        build_map([run], 1000)


def test_a_model_that_lacks_some_wall_gains_it_from_video(recorded, tmp_path, capsys):
    model, truth = read_model("phantom"), recorded.truth()
    old = Map.from_arrays(model.arrays)
    index = PatchIndex(old.patches, working_view(recorded.camera))
    lacking = index.nearby(truth.pose(89).inverse(), 60, grazing=True)
    old = old.select(np.setdiff1d(index.nearby(truth.pose(0).inverse()), lacking))
    write_model(tmp_path / "old", map_model(old, Places.of(model), model.card.camera, "sim_phantom", 0.03, base=model))
    run, out = copied(recorded, tmp_path / "run", slice(90)), tmp_path / "new"
    assert main(["train", str(run.folder), "--from", str(tmp_path / "old"), "--out", str(out)]) == 0
    assert int(capsys.readouterr().out.split(" of 90 frames show")[0].split()[-1]) < 85
    new = read_model(out)
    assert new.card.world_frame_id == "sim_phantom"
    assert np.isin(old.ids, new.arrays.ids).mean() > 0.95
    prediction = predict(Localizer(new, run.camera), map(run.frame, range(80, 90)))
    assert prediction.posed.sum() >= 9
    assert pose_errors(prediction.poses, truth.select(slice(80, 90)).select(prediction.posed))[0].max() < 0.001


def test_a_version_1_model_takes_in_a_posed_run(recorded, tmp_path, request):
    model, old = (
        read_model("phantom"),
        shutil.copytree(request.config.rootpath / "test/data/v1/model", tmp_path / "old"),
    )
    patches = Map.from_arrays(model.arrays).patches
    rows = PatchIndex(patches, working_view(recorded.camera)).nearby(recorded.truth().pose(25).inverse(), 40)
    np.savez(old / "map.npz", **{**np.load(old / "map.npz"), **patches.select(rows)._asdict()})
    (old / "network.onnx").write_bytes(model.regions_onnx)
    card = json.loads((old / "model.json").read_text())
    card["crc32"] = {name: zlib.crc32((old / name).read_bytes()) for name in card["crc32"]}
    (old / "model.json").write_text(json.dumps(card))
    run = copied(recorded, tmp_path / "run", slice(55))
    shutil.copy(recorded.folder / "groundtruth.txt", run.folder)
    base = read_model(old)
    new = validated_model(build_map([read_run(run.folder)], 1000, base), None, base)
    assert np.isin(base.arrays.ids, new.arrays.ids).mean() > 0.9
    assert new.regions_onnx == model.regions_onnx
    assert new.card.validation["tracked"]["median_position_m"] < 0.0003


def test_a_wall_that_shows_in_two_places_is_refused(tmp_path):
    # The camera slides along a flat wall, 30 mm away, whose pattern comes again after 120 mm.
    camera, random = CameraModel(160, 160, 110.0, 110.0, 79.5, 79.5), np.random.default_rng(0)
    noise = sum(size * cv2.GaussianBlur(random.normal(size=(400, 600)), (0, 0), size) for size in (2, 5, 10))
    wall = np.tile((np.exp(0.15 * noise / noise.std())[:, :, None] * (70, 80, 160)).astype(np.uint8), (1, 2, 1))
    world_H_wall = np.array([[2e-4, 0, -0.03], [0, 2e-4, -0.04], [0, 0, 0.03], [0, 0, 1]])
    along_m = np.cumsum(np.linspace(0.0005, 0.003, 70).clip(max=0.0025))
    poses = (Pose.from_rotvec([x_m, 0, 0], [0.2, 0, 0]) for x_m in along_m)
    images = (
        cv2.warpPerspective(wall, camera.matrix @ pose.inverse().matrix @ world_H_wall, (160, 160)) for pose in poses
    )
    write_run(tmp_path / "run", camera, (Frame(i * 10**8, image) for i, image in enumerate(images)), None, "phantom")
    with pytest.raises(InputError, match="the same wall shows in two places"):
        build_map([read_run(tmp_path / "run")], 1000)


def test_a_lens_that_has_not_settled_by_the_last_round_is_refused(recorded, tmp_path, monkeypatch):
    run = copied(recorded, tmp_path / "run", slice(0, 160, 3))
    shutil.copy(recorded.folder / "groundtruth.txt", run.folder)
    lens = replace(run.camera, fx=1.04 * run.camera.fx, fy=0.98 * run.camera.fy)
    monkeypatch.setattr(map_building, "ROUNDS", replace(ROUNDS, search_radii=(4, 2)))
    monkeypatch.setattr(rounds, "REFINEMENT", replace(rounds.REFINEMENT, max_rounds=2))
    with pytest.raises(InputError, match="its estimate does not settle"):
        build_map([replace(read_run(run.folder), camera=lens)], 1000)


def test_with_no_calibration_a_video_that_does_not_determine_the_lens_is_refused(recorded, tmp_path):
    run = copied(recorded, tmp_path / "run", slice(55))
    for path in run.image_paths[1:]:
        shutil.copy(run.image_paths[0], path)
    (run.folder / "camera.yaml").unlink()
    with pytest.raises(InputError, match="does not determine the lens"):
        build_map([read_run(run.folder, guess_lens=True)], 1000)


def test_a_map_that_grew_with_a_wrong_lens_is_grown_again(recorded, tmp_path, capsys):
    run, true = copied(recorded, tmp_path / "run", slice(100)), recorded.camera
    mapped = build_map([replace(run, camera=replace(true, fx=1.08 * true.fx, fy=1.08 * true.fy))], 100)
    assert "Starting again with the corrected one" in "".join(capsys.readouterr())
    assert mapped.reconstruction.lenses[0].fx == pytest.approx(true.fx, rel=0.01)

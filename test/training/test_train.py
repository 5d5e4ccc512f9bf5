import resource
import shutil
import sys
from dataclasses import replace

import numpy as np
import pytest

from capsule_pose_ros.cli.main import main
from capsule_pose_ros.core.frame import Frame
from capsule_pose_ros.core.metrics import error_vectors, lengths
from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.core.trajectory import Trajectory
from capsule_pose_ros.evaluation.prediction import predict
from capsule_pose_ros.formats.model import read_card, read_model
from capsule_pose_ros.formats.run import read_run
from capsule_pose_ros.formats.tum import format_tum
from capsule_pose_ros.learning.holdout import Role, covered_share
from capsule_pose_ros.localization.localizer import Localizer
from capsule_pose_ros.simulation.capsule import SimulatedCapsule
from capsule_pose_ros.training import train as training
from capsule_pose_ros.training import validation
from capsule_pose_ros.training.checkpoint import Checkpoint
from capsule_pose_ros.training.settings import HOLD_OUT


def train(run, out, *options):
    return main(["train", str(run.folder), "--out", str(out), *options])


@pytest.fixture(scope="module")
def late(recorded, tmp_path_factory):
    """The frames' stamps are 150 ms late."""
    folder, truth = shutil.copytree(recorded.folder, tmp_path_factory.mktemp("late") / "run"), recorded.truth()
    (folder / "groundtruth.txt").write_text(format_tum(replace(truth, stamps_ns=truth.stamps_ns - 150_000_000)))
    return read_run(folder)


@pytest.fixture(scope="module")
def staged(late):
    """The model that the two stages make, each alone."""
    out = late.folder.parent / "model"
    for stage in ("mapping", "validation"):
        assert not out.exists()
        assert train(late, out, "--stage", stage) == 0
    return out


@pytest.fixture
def resumable(staged, tmp_path):
    shutil.copytree(f"{staged}.checkpoint", tmp_path / "model.checkpoint")
    return tmp_path / "model"


def test_a_fresh_model_localizes_an_unseen_path(staged):
    card = read_card(staged)
    assert card.world_frame_id == "sim_phantom"
    assert card.tolerances.position_m <= 0.005
    assert card.training["runs"][0]["delay_s"] == pytest.approx(0.15, abs=0.002)

    # Backwards through the mapped part, up to 6 mm beside the recorded path, looking elsewhere and rolling otherwise.
    capsule, times_s = SimulatedCapsule(seed=3), np.arange(120) / 12
    waves = np.sin(times_s[:, None] * [0.9, 0.6, 0.7, 0.8, 0.5, 0.3] + np.arange(6))
    offsets = (Pose.from_rotvec(0.0035 * wave[:3], wave[3:] * [0.15, 0.15, 1.5]) for wave in waves)
    poses = [capsule.path.pose(10.3 - time_s) @ offset for time_s, offset in zip(times_s, offsets, strict=True)]
    truth = Trajectory.from_poses((1e9 * times_s).astype(int), poses)
    frames = (Frame(int(at), capsule.renderer.render(poses[i], 1000 + i)) for i, at in enumerate(truth.stamps_ns))
    prediction = predict(Localizer(read_model(staged), capsule.camera), frames)
    errors = error_vectors(prediction.poses, truth.select(prediction.posed))
    assert prediction.posed.mean() > 0.85
    assert (np.median(lengths(errors), axis=0) < (0.0002, np.radians(0.3))).all()
    assert (lengths(errors) < (0.002, np.radians(3))).all()
    assert covered_share(errors, prediction.covariances) >= 0.9


def test_the_saved_map_has_all_keyframes_and_the_test_frames_set_nothing(staged, late):
    model, mapped = read_model(staged), Checkpoint(staged.with_suffix(".checkpoint"), [late]).read_map()
    assert np.array_equal(model.arrays.points_m, mapped.reconstruction.map.points_m)
    assert len(model.arrays.viewpoints) == len(mapped.frames)
    assert model.card.validation["tracked"]["median_position_m"] < 0.0003

    # The test frames' poses are now 2 mm off. That must show in the figures, and not in the settings.
    is_test, truth = HOLD_OUT.roles(mapped.frames.run_numbers) == Role.TEST, mapped.frames.truth
    frames = replace(
        mapped.frames, truth=replace(truth, positions_m=truth.positions_m + np.outer(is_test, [0.002, 0, 0]))
    )
    misled = validation.validated_model(replace(mapped, frames=frames), None)
    assert misled.settings == model.settings
    assert misled.card.validation["tracked"]["median_position_m"] == pytest.approx(0.002, abs=0.0003)


def test_an_interrupted_training_keeps_its_map_and_resumes(late, tmp_path, monkeypatch, capsys):
    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(training, "validated_model", interrupt)
        assert train(late, tmp_path / "model") != 0
    output = capsys.readouterr().out
    assert "time offset" in output
    assert "Thin coverage" in output
    assert [path.name for path in tmp_path.iterdir()] == ["model.checkpoint"]

    monkeypatch.delattr(training, "build_map")
    # No model meets this, and the result says so.
    monkeypatch.setattr(validation, "VALIDATION", replace(validation.VALIDATION, min_localized_share=1.1))
    assert train(late, tmp_path / "model") == 1
    assert "does not localize" in capsys.readouterr().err
    assert read_card(tmp_path / "model").validation["localizes"] is False
    assert [path.name for path in tmp_path.iterdir()] == ["model"]


def test_a_moved_run_gives_the_same_model_without_torch(late, staged, resumable, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    assert train(read_run(shutil.copytree(late.folder, tmp_path / "moved")), resumable) == 0
    np.testing.assert_equal(vars(read_model(resumable).places), vars(read_model(staged).places))
    assert read_model(resumable).settings == read_model(staged).settings


@pytest.mark.parametrize("changed", ["groundtruth.txt", "camera.yaml", "rgb.txt", "images"])
def test_a_checkpoint_of_other_inputs_is_refused_and_kept(late, recorded, resumable, tmp_path, changed, capsys):
    folder = shutil.copytree(late.folder, tmp_path / "changed")
    if changed == "images":
        for number in range(50, 55):
            shutil.copy(late.image_paths[0], read_run(folder).image_paths[number])
    else:
        old = (folder / changed).read_text()
        other = {"groundtruth.txt": format_tum(recorded.truth()), "camera.yaml": old.replace("142.5", "142.6")}
        (folder / changed).write_text(other.get(changed, "".join(old.splitlines(True)[:-1])))
    assert train(read_run(folder), resumable) == 1
    assert "checkpoint for other runs" in capsys.readouterr().err
    assert len(list(resumable.with_suffix(".checkpoint").iterdir())) == 2


@pytest.mark.parametrize("name", ["frames.npz", "reconstruction.npz"])
def test_a_damaged_checkpoint_is_named(late, resumable, name, capsys):
    path = resumable.with_suffix(".checkpoint") / name
    path.write_bytes(path.read_bytes()[:-200])
    assert train(late, resumable) == 1
    assert f"{name} is damaged" in capsys.readouterr().err


def test_a_stage_names_the_one_that_must_come_first(late, tmp_path, capsys):
    assert train(late, tmp_path / "model", "--stage", "validation") == 1
    assert "`--stage mapping` first" in capsys.readouterr().err


def test_training_does_not_start_without_room(late, tmp_path, capsys):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10**7, limits[1]))
    try:
        assert train(late, tmp_path / "model") == 1
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    output = capsys.readouterr()
    assert "no room" in output.err
    assert "Mapping" not in output.out


def test_a_run_is_never_the_output(recorded, capsys):
    assert train(recorded, recorded.folder) == 1
    assert "an input of this command" in capsys.readouterr().err


def test_millimetres_are_named(relabelled, tmp_path, capsys):
    run = relabelled(lambda truth: replace(truth, positions_m=1000 * truth.positions_m))
    assert train(run, tmp_path / "model") == 1
    assert "in metres" in capsys.readouterr().err
    assert not list(tmp_path.glob("model*"))


@pytest.mark.parametrize("options", [("--from", "phantom_posenet"), ("--from", "phantom", "--method", "posenet")])
def test_only_a_map_model_is_added_to(recorded, tmp_path, options, capsys):
    assert train(recorded, tmp_path / "model", *options) == 1
    assert "Leave out --from" in capsys.readouterr().err


def test_a_checkpoint_is_for_one_base_model(late, staged, resumable, capsys):
    assert train(late, resumable, "--from", str(staged)) == 1
    assert "checkpoint for other runs" in capsys.readouterr().err

"""Training at toy size, on a scene whose colour gives the pose away."""

import urllib.error
from dataclasses import replace

import numpy as np
import pytest

torch = pytest.importorskip("torch")

from capsule_pose_ros.core.camera import CameraModel  # noqa: E402
from capsule_pose_ros.core.errors import InputError  # noqa: E402
from capsule_pose_ros.core.frame import Frame  # noqa: E402
from capsule_pose_ros.core.pose import Pose  # noqa: E402
from capsule_pose_ros.core.trajectory import Trajectory  # noqa: E402
from capsule_pose_ros.formats.model import read_model, write_model  # noqa: E402
from capsule_pose_ros.formats.run import read_run, write_run  # noqa: E402
from capsule_pose_ros.learning.frames import read_posed_frames  # noqa: E402
from capsule_pose_ros.localization.localizer import Localizer  # noqa: E402
from capsule_pose_ros.posenet.training import backbones, fit, step, train  # noqa: E402
from capsule_pose_ros.posenet.training.recipe import SCHEDULE, Recipe  # noqa: E402

TOY = Recipe(transfer=False, distort=False, turn=False, enhance=False, impostors=0, batch_size=8, input_px=64)
ONE_EPOCH = replace(TOY, batch_size=64, max_epochs=1)
NO_HURRY_MINUTES = 1e4


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    rng, folder = np.random.default_rng(0), tmp_path_factory.mktemp("runs")
    for number in range(5):
        places, stamps_ns = rng.uniform(-1, 1, 14), np.arange(14) * 10**8
        poses = [Pose.from_rotvec([1 + 0.05 * place, 2, 3], [0.5, place, 0]) for place in places]
        images = [rng.normal([128 + 90 * place, 128, 128 - 90 * place], 8, (64, 64, 3)) for place in places]
        frames = map(Frame, stamps_ns.tolist(), np.clip(images, 0, 255).astype(np.uint8))
        truth = Trajectory.from_poses(stamps_ns, poses)
        write_run(folder / str(number), CameraModel(64, 64, 40, 40, 31.5, 31.5), frames, truth, "bench")
    return [read_run(folder / str(number)) for number in range(5)]


@pytest.fixture(autouse=True)
def checks_by_steps_alone(monkeypatch):
    """Otherwise a loaded machine would check, and so change beta, at other steps."""
    monkeypatch.setattr(fit, "SCHEDULE", replace(SCHEDULE, checks=4, max_checking_share=1e9))


def test_it_learns_and_the_written_model_gives_its_poses(runs, tmp_path):
    trained = train.train_network(read_posed_frames(runs), NO_HURRY_MINUTES, None, replace(TOY, max_epochs=14))
    write_model(tmp_path / "model", train.export_model(trained))
    model = read_model(tmp_path / "model")
    assert (model.card.method, model.card.world_frame_id) == ("posenet", "bench")
    # A constant pose is 25 mm and 0.5 rad off.
    assert model.card.validation["mean_position_m"] < 0.013
    assert model.card.validation["mean_rotation_rad"] < 0.3
    solver = Localizer(model, runs[-1].camera).solver
    positions_m = [solver.regress(image).world_T_camera.position_m for image in trained.split.test.images_bchw.numpy()]
    assert np.linalg.norm(positions_m - trained.network.regress(trained.split.test).positions_m, axis=1).mean() < 0.003
    assert np.array_equal(solver.preprocess(runs[-1].frame(3).image_bgr), trained.split.test.images_bchw[0])
    assert (model.card.validation["calibration_frames"], model.card.validation["frames"]) == (10, 4)
    # This scene looks the same in a mirror, so no gate can admit it.
    assert not model.card.validation["localizes"]


def test_an_interrupted_training_resumes_and_a_foreign_checkpoint_is_refused(runs, tmp_path, monkeypatch):
    checkpoint, steps = tmp_path / "checkpoint", []
    recipe = Recipe(transfer=False, batch_size=14, impostors=5, max_epochs=2, input_px=64)
    real_step = step.Stepper.__call__

    def interrupted_once(self, rate_share):
        steps.append(rate_share)
        if len(steps) == 4:
            raise KeyboardInterrupt
        real_step(self, rate_share)

    monkeypatch.setattr(step.Stepper, "__call__", interrupted_once)
    monkeypatch.setattr(fit, "SCHEDULE", replace(fit.SCHEDULE, patience_share=1))
    with pytest.raises(KeyboardInterrupt):
        train.train_network(read_posed_frames(runs), NO_HURRY_MINUTES, checkpoint, recipe)
    assert train.train_network(read_posed_frames(runs), NO_HURRY_MINUTES, checkpoint, recipe).provenance["steps"] == 8
    assert len(steps) == 9
    with pytest.raises(InputError, match="other runs or settings"):
        train.train_network(read_posed_frames(runs[1:]), NO_HURRY_MINUTES, checkpoint, recipe)
    checkpoint.write_bytes(checkpoint.read_bytes()[:5000])
    with pytest.raises(InputError, match="checkpoint is damaged"):
        train.train_network(read_posed_frames(runs), NO_HURRY_MINUTES, checkpoint, recipe)


def test_a_checkpoint_brings_back_each_moment_of_adam(tmp_path):
    def stepped(layer, optimizer):
        layer.weight.grad = layer.weight.detach().cos()
        optimizer.step()

    layers = [torch.nn.Conv2d(3, 4, 3, bias=False).to(memory_format=torch.channels_last) for _ in range(2)]
    first, second = (torch.optim.Adam(layer.parameters(), 0.1, fused=True) for layer in layers)
    stepped(layers[0], first)
    parts = {"weights": layers[0].state_dict(), "adam0": first.state_dict()["state"][0]}
    fit._write_checkpoint(tmp_path / "saved", {"identity": "same"}, parts)
    saved = fit._read_checkpoint(tmp_path / "saved", "same")
    layers[1].load_state_dict(saved["weights"])
    fit._restore_adam(second, saved)
    stepped(layers[0], first)
    stepped(layers[1], second)
    assert torch.equal(layers[0].weight, layers[1].weight)


def test_it_stops_early_when_nothing_improves(runs, monkeypatch):
    monkeypatch.setattr(step.Stepper, "_step", lambda self: None)
    provenance = train.train_network(
        read_posed_frames(runs), NO_HURRY_MINUTES, None, replace(TOY, max_epochs=10)
    ).provenance
    assert provenance["stopped_early"]
    assert provenance["steps"] < 70


def test_transfer_loads_the_weight_file_and_slows_the_first_layers(runs, monkeypatch):
    weights = backbones.googlenet_layers().state_dict()
    published = {**weights, "fc.weight": torch.zeros(1000, 1024), "aux1.fc2.bias": torch.zeros(1000)}
    monkeypatch.setattr(torch.hub, "load_state_dict_from_url", lambda *_, **__: published)
    trained = train.train_network(read_posed_frames(runs), NO_HURRY_MINUTES, None, replace(ONE_EPOCH, transfer=True))
    first, last = (
        (trained.network.layers.state_dict()[name] - weights[name]).abs().max()
        for name in ("conv1.conv.weight", "inception5b.branch1.conv.weight")
    )
    assert float(first / last) == pytest.approx(0.1, rel=0.05)


def test_without_the_weight_file_it_says_so_and_trains_from_scratch(runs, monkeypatch, capsys):
    def offline(*_, **__):
        raise urllib.error.URLError("no route")

    monkeypatch.setattr(torch.hub, "load_state_dict_from_url", offline)
    trained = train.train_network(read_posed_frames(runs), NO_HURRY_MINUTES, None, replace(ONE_EPOCH, transfer=True))
    assert "could not be downloaded" in capsys.readouterr().out
    assert trained.provenance["recipe"]["transfer"] is False

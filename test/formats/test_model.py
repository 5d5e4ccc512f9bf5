import json

import numpy as np
import pytest

from capsule_pose_ros.core.camera import CameraModel
from capsule_pose_ros.core.errors import InputError
from capsule_pose_ros.core.estimate import Tolerances
from capsule_pose_ros.formats.atomic import whole
from capsule_pose_ros.formats.model import Model, ModelCard, read_model, write_model

CARD = ModelCard("map", "rig", CameraModel(64, 48, 50.0, 51.0, 31.0, 23.0), Tolerances(0.004, 0.07), {"a": 1}, {}, {})


@pytest.fixture
def folder(tmp_path):
    write_model(tmp_path / "modèle 1", Model(CARD, b"network", {"points_m": np.eye(3)}))
    return tmp_path / "modèle 1"


def test_a_model_reads_back(folder):
    model = read_model(folder)
    assert vars(model.card) == vars(CARD)
    assert model.network_onnx == b"network"
    assert np.array_equal(model.arrays["points_m"], np.eye(3))


@pytest.mark.parametrize("name", ["model.json", "network.onnx", "map.npz"])
@pytest.mark.parametrize("missing", [False, True])
def test_a_missing_or_cut_file_is_named(folder, name, missing):
    path = folder / name
    path.unlink() if missing else path.write_bytes(path.read_bytes()[:-3])
    with pytest.raises(InputError, match=name):
        read_model(folder)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"format_version": 2}, "Upgrade"),
        ({"tolerances": {"position_m": "5 mm", "rotation_rad": 0.1}}, "damaged"),
        ({"camera": None}, "damaged"),
    ],
)
def test_an_edited_card_is_refused(folder, change, cause):
    path = folder / "model.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(InputError, match=cause):
        read_model(folder)


def test_a_model_is_never_overwritten(folder):
    with pytest.raises(InputError, match="already exists"):
        write_model(folder, Model(CARD, b"other", {}))
    assert read_model(folder).network_onnx == b"network"


def test_an_interrupted_write_leaves_nothing(tmp_path):
    with pytest.raises(KeyboardInterrupt), whole(tmp_path / "out") as draft:
        draft.write_text("half")
        raise KeyboardInterrupt
    assert not list(tmp_path.iterdir())

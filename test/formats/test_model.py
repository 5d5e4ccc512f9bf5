import io
import json
import shutil
import zipfile
import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from capsule_pose_ros.cli.main import main
from capsule_pose_ros.core.errors import InputError
from capsule_pose_ros.formats.model import find_model, read_model, write_model
from capsule_pose_ros.localization.localizer import Localizer
from capsule_pose_ros.simulation.capsule import SimulatedCapsule

# As 0.1.0 wrote it: the few patches that the first frame of the simulator's path 503 shows.
VERSION_1 = Path(__file__).parents[1] / "data/v1/model"
SOURCES = {"map": VERSION_1, "posenet": find_model("phantom_posenet")}


def copied(tmp_path, method="map"):
    return shutil.copytree(SOURCES[method], tmp_path / "modèle 1")


def edit_card(folder, path, value):
    card = parent = json.loads((folder / "model.json").read_text())
    *sections, name = path.split("/")
    for section in sections:
        parent = parent[section]
    parent.pop(name) if value is None else parent.update({name: value})
    (folder / "model.json").write_text(json.dumps(card))


def replace_file(folder, name, data):
    """With the right checksum."""
    (folder / name).write_bytes(data)
    edit_card(folder, f"crc32/{name}", zlib.crc32(data))


def replace_arrays(folder, arrays):
    buffer = io.BytesIO()
    np.savez(buffer, **{name: array for name, array in arrays.items() if array is not None})
    replace_file(folder, "map.npz", buffer.getvalue())


def test_a_version_1_model_localizes():
    capsule = SimulatedCapsule(seed=503)
    (frame,) = capsule.frames(capsule.stamps_ns(1))
    fix = Localizer(read_model(VERSION_1), capsule.camera).localize(frame).fix
    assert np.linalg.norm(fix.world_T_camera.position_m - capsule.path.pose(0.0).position_m) < 0.0005


@pytest.mark.parametrize("method", SOURCES)
def test_a_model_reads_back_and_is_never_overwritten(tmp_path, method):
    model = read_model(SOURCES[method])
    write_model(tmp_path / "modèle", model)
    with pytest.raises(InputError, match="already exists"):
        write_model(tmp_path / "modèle", replace(model, network_onnx=b"other"))
    again = read_model(tmp_path / "modèle")
    assert json.loads((tmp_path / "modèle/model.json").read_text())["format_version"] == 3
    assert (vars(again.card), again.settings) == (vars(model.card), model.settings)
    assert again.network_onnx == model.network_onnx
    np.testing.assert_equal(vars(again.arrays), vars(model.arrays))


@pytest.mark.parametrize("name", ["model.json", "network.onnx", "map.npz"])
@pytest.mark.parametrize("missing", [False, True])
def test_a_missing_or_cut_file_is_named(tmp_path, name, missing):
    path = copied(tmp_path) / name
    path.unlink() if missing else path.write_bytes(path.read_bytes()[:-3])
    with pytest.raises(InputError, match=name):
        read_model(path.parent)


@pytest.mark.parametrize("name", ["network.onnx", "map.npz"])
@pytest.mark.parametrize("share", [0, 0.5])
def test_a_cut_file_with_the_right_checksum_is_named(tmp_path, name, share, capfd):
    folder = copied(tmp_path)
    data = (folder / name).read_bytes()
    replace_file(folder, name, data[: int(share * len(data))])
    with pytest.raises(InputError, match=f"{name} is damaged"):
        read_model(folder)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("method", "path", "value"),
    [
        *(("map", "settings/variance_scale", value) for value in (0, -1, 1e-9, np.nan, "1", True, None, 10**400)),
        *(("map", "tolerances/position_m", value) for value in (0, -0.005, np.inf, np.nan, "5 mm", None)),
        *(("map", "camera/fx", value) for value in (0, -142, np.nan, None)),
        ("map", "settings/depth_m", 0),
        ("map", "settings/label_sigma_m", -1),
        ("map", "camera/width", 10**6),
        ("map", "camera/height", 250.5),
        ("map", "camera/cx", 1e4),
        ("map", "camera/distortion", [np.nan] * 5),
        ("map", "camera/distortion", ["a"]),
        ("map", "camera/distortion_model", "other"),
        ("map", "camera", None),
        ("map", "world_frame_id", 3),
        ("map", "format_version", 4),
        ("map", "format_version", None),
        ("map", "method", "posenet"),
        ("map", "method", ["map"]),
        ("posenet", "settings/input_px", 112),
        ("posenet", "settings/enhance", "no"),
    ],
)
def test_an_edited_card_is_refused(tmp_path, method, path, value):
    edit_card(folder := copied(tmp_path, method), path, value)
    with pytest.raises(InputError, match=r"model\.json"):
        read_model(folder)


@pytest.mark.parametrize("method", SOURCES)
@pytest.mark.parametrize(
    "spoil",
    [
        lambda array: None,
        lambda array: array[..., :-1] if array.size > 1 else np.ones((1, 5), array.dtype),
        lambda array: array[None],
        lambda array: array.astype(np.int32),
        lambda array: array.astype(object),
        lambda array: np.full(array.shape if array.size else (1,), np.nan, np.promote_types(array.dtype, np.float16)),
    ],
    ids=["missing", "cut", "reshaped", "retyped", "pickled", "nan"],
)
def test_each_spoiled_array_is_refused(tmp_path, method, spoil):
    folder, whole = copied(tmp_path, method), dict(np.load(SOURCES[method] / "map.npz"))
    for name, array in whole.items():
        replace_arrays(folder, whole | {name: spoil(array)})
        with pytest.raises(InputError, match=r"map\.npz is damaged"):
            read_model(folder)


@pytest.mark.parametrize(
    ("method", "change", "cause"),
    [
        ("map", lambda arrays: {name: array[:12] for name, array in arrays.items()}, "too few"),
        ("map", lambda arrays: arrays | {"axes_m": 0 * arrays["axes_m"]}, "no size"),
        ("map", lambda arrays: arrays | {"points_m": arrays["points_m"] + 1}, "outside map.npz"),
        ("posenet", lambda arrays: arrays | {"covariance": np.zeros((6, 6))}, "positive definite"),
        ("posenet", lambda arrays: arrays | {"bank": arrays["bank"][:0]}, "empty"),
        ("posenet", lambda arrays: arrays | {name: arrays[name][:9] for name in ("late_mean", "late_basis")}, "onnx"),
    ],
)
def test_arrays_that_make_no_sense_are_refused(tmp_path, method, change, cause):
    replace_arrays(folder := copied(tmp_path, method), change(dict(np.load(SOURCES[method] / "map.npz"))))
    with pytest.raises(InputError, match=cause):
        read_model(folder)


@pytest.mark.parametrize(("method", "other"), [("map", "posenet"), ("posenet", "map")])
def test_the_other_method_s_network_is_refused(tmp_path, method, other, capsys):
    replace_file(folder := copied(tmp_path, method), "network.onnx", (SOURCES[other] / "network.onnx").read_bytes())
    assert main(["benchmark", "--model", str(folder)]) == 1
    assert "network.onnx is damaged: it takes images of the shape" in capsys.readouterr().err


def test_an_array_with_a_garbled_header_is_refused(tmp_path):
    buffer = io.BytesIO()
    with zipfile.ZipFile(VERSION_1 / "map.npz") as whole, zipfile.ZipFile(buffer, "w") as garbled:
        garbled.writestr("points_m.npy", whole.read("points_m.npy").replace(b"}", b"(", 1))
    replace_file(folder := copied(tmp_path), "map.npz", buffer.getvalue())
    with pytest.raises(InputError, match=r"map\.npz is damaged"):
        read_model(folder)


def test_a_network_for_another_camera_is_refused(tmp_path):
    edit_card(folder := copied(tmp_path), "camera/height", 140)
    with pytest.raises(InputError, match=r"modèle 1/network\.onnx .* calls for"):
        Localizer(read_model(folder), SimulatedCapsule().camera)

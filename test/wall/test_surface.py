import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from capsule_pose_ros.cli.main import main
from capsule_pose_ros.core.camera import CameraModel
from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.evaluation.model_report import write_model_report
from capsule_pose_ros.formats.model import read_model
from capsule_pose_ros.map.landmarks import Map
from capsule_pose_ros.simulation.stomach import Stomach
from capsule_pose_ros.simulation.true_wall import TrueWall
from capsule_pose_ros.wall.colours import landmark_colours
from capsule_pose_ros.wall.strength import Grade, grade_wall
from capsule_pose_ros.wall.surface import build_surface

CAMERA = CameraModel(240, 240, 140.0, 140.0, 119.5, 119.5)
V1_MODEL = Path(__file__).parents[1] / "data/v1/model"


def test_the_mesh_lies_on_the_wall_without_its_strays(ball):
    lone, cluster = ball.select(slice(80)), ball.select(ball.sights[:, 0] > 0.97)
    strays = lone.joined(cluster)
    surface = build_surface(ball.joined(strays._replace(points_m=0.6 * strays.points_m)), 0.03)
    off_m = np.abs(np.linalg.norm(surface.vertices_m, axis=1) - 0.03)
    assert np.median(off_m) < 1e-4 and off_m.max() < 6e-4
    assert surface.areas_m2.sum() == pytest.approx(4 * np.pi * 0.03**2, rel=0.02)
    assert ((surface.normals * surface.vertices_m).sum(axis=1) < 0).all()


def test_it_is_open_where_nothing_was_seen(ball):
    surface = build_surface(ball.select(ball.points_m[:, 2] < 0.02), 0.03)
    assert 0.02 < surface.vertices_m[:, 2].max() < 0.023
    assert np.median(surface.vertices_m[surface.rim, 2]) == pytest.approx(0.021, abs=0.001)


@pytest.mark.parametrize("count", [0, 5, 20])
def test_a_few_scattered_landmarks_make_no_wall(ball, count):
    assert not len(build_surface(ball.select(slice(count)), 0.03).faces)


def test_colours_come_from_the_images_whatever_the_light(ball):
    image_bgr = np.zeros((240, 240, 3))
    image_bgr[:, :120], image_bgr[:, 120:] = (60, 90, 200), (90, 200, 60)
    lit_bgr = (image_bgr * np.linspace(0.3, 1, 240)[:, None, None]).astype(np.uint8)
    surface = build_surface(ball, 0.03, colours_rgb=landmark_colours(ball, [(lit_bgr, CAMERA, Pose.identity())]))
    x_m, _, z_m = surface.vertices_m.T
    for side, expected in (x_m < -0.004, (210, 94, 63)), (x_m > 0.004, (63, 210, 94)):
        assert np.abs(surface.colours_rgb[side & (z_m > 0.026)] - np.array(expected)).max() < 12


def test_each_planted_weakness_is_named(ball):
    surface, (x, y, z) = build_surface(ball, 0.03, 1 / 16), ball.sights.T
    weak = ball.select(np.arange(len(x)))
    weak.qualities[z > 0.8] = 0.01
    weak.axes_m[x > 0.8] = ball.axes_m[x > 0.8] * 8e-4 / np.linalg.norm(ball.axes_m[x > 0.8], axis=2, keepdims=True)
    weak.sights[y > 0.8] = 0.8, 0.6, 0
    grades = grade_wall(surface, weak, CAMERA)
    places = {Grade.SPARSE: (0, 0, 1), Grade.FROM_AFAR: (1, 0, 0), Grade.ONE_SIDED: (0, 1, 0), Grade.STRONG: (0, 0, -1)}
    assert {grade: grades[surface.tree.query(0.03 * np.array(at))[1]] for grade, at in places.items()} == {
        grade: grade for grade in places
    }


def test_a_models_report_finds_the_wall_that_it_lacks(ball, tmp_path):
    model, landmarks = read_model(V1_MODEL), Map.empty().extended(ball.select(ball.points_m[:, 2] < 0.015))
    arrays = replace(model.arrays, **vars(landmarks.to_arrays()))
    card = replace(model.card, camera=CAMERA, world_frame_id="<b>lab", validation={})
    model = replace(model, card=card, arrays=arrays, settings=replace(model.settings, depth_m=0.03))
    assert "of the map's outline is open" in write_model_report(tmp_path, model)[0]
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "Partly mapped" in page and "&lt;b&gt;lab" in page
    first = page.split("<tr><td>1</td><td>")[1]
    centre_mm = [int(each) for each in first.split("(")[1].split(")")[0].split(",")]
    assert first.startswith("absent") and np.linalg.norm(np.subtract(centre_mm, (0, 0, 15))) < 8


def test_another_reader_finds_the_true_wall_in_an_export(tmp_path):
    trimesh = pytest.importorskip("trimesh")
    assert main(["export", "phantom", "--out", str(tmp_path / "wall.ply")]) == 0
    mesh = trimesh.load(tmp_path / "wall.ply", process=False)
    off_m = np.abs(TrueWall(Stomach()).distances_m(mesh.vertices[::20]))
    assert np.median(off_m) < 1.5e-4 and np.mean(off_m < 1e-3) > 0.99
    red, _, blue, _ = mesh.visual.vertex_colors.T
    assert red.mean() > blue.mean() + 40 and red.std() > 2 and mesh.volume < 0


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("model --out mine.ply", "already exists"),
        ("model --out model/map.npz --overwrite", "ends in .ply"),
        ("phantom_posenet --out new.ply", "holds no wall"),
    ],
)
def test_an_export_is_refused(command, cause, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(V1_MODEL, "model")
    Path("mine.ply").write_text("mine")
    assert main(["export", *command.split()]) == 1 and cause in capsys.readouterr().err
    assert Path("mine.ply").read_text() == "mine" and not Path("new.ply").exists()

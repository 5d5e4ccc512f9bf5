"""`predict` and `evaluate`, as a user runs them. The tests of each method check its accuracy."""

import csv
import json
import re
import resource
import shutil
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from capsule_pose_ros.cli.main import main
from capsule_pose_ros.core.camera import CameraModel
from capsule_pose_ros.core.frame import Frame
from capsule_pose_ros.core.pose import LINK_T_OPTICAL, Pose
from capsule_pose_ros.core.trajectory import Trajectory
from capsule_pose_ros.evaluation.similarity import apply_similarity
from capsule_pose_ros.evaluation.text import summary_rows
from capsule_pose_ros.formats.camera_yaml import format_camera
from capsule_pose_ros.formats.model import find_model
from capsule_pose_ros.formats.run import read_run, write_run
from capsule_pose_ros.formats.tum import format_tum, read_tum
from capsule_pose_ros.simulation.stomach import Stomach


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

    call.run = run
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


def test_the_verdict_and_the_table_name_the_wrong_and_the_lost_frames(evaluate, noisy, tmp_path, browser):
    noisy.positions_m[7, 0] += 0.02
    assert evaluate(noisy) == 0
    browser.get((tmp_path / "out/report.html").as_uri())
    assert browser.find_element("css selector", "h1 + p").text.startswith("Wrong poses. 1 of 179 published poses")
    assert browser.execute_script("return [...document.images].every(image => image.naturalWidth > 0)")
    rows = list(csv.DictReader((tmp_path / "out/frames.csv").read_text().splitlines()))
    assert [row["x_m"] == "" for row in rows] == [True] * 20 + [False] * 179
    assert [row["frame"] for row in rows if float(row["position_error_mm"] or 0) > 10] == ["27"]
    assert float(rows[27]["x_m"]) == pytest.approx(noisy.positions_m[7, 0], abs=1e-7)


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


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_a_full_disk_leaves_the_earlier_report_whole(evaluate, noisy, tmp_path, capsys):
    assert evaluate(noisy) == 0
    before, limits = contents(tmp_path / "out"), resource.getrlimit(resource.RLIMIT_FSIZE)
    # Room for the two trajectories, and not for the page.
    resource.setrlimit(resource.RLIMIT_FSIZE, (40_000, limits[1]))
    try:
        assert evaluate(noisy.select(slice(50)), "--overwrite") == 1
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "out cannot be written: there is no room" in capsys.readouterr().err
    assert contents(tmp_path / "out") == before


@pytest.mark.parametrize(
    "command",
    [
        *(f"predict run --out run/{name}" for name in ("groundtruth.txt", "rgb.txt", "camera.yaml", "rgb/000003.jpg")),
        "predict link --out run/run.json",
        "predict run --model model --out model/map.npz",
        "predict bag --out bag/metadata.yaml",
        "predict bag --out bag/bag.db3",
        "predict bag/bag.db3 --out bag/metadata.yaml",
        "predict bag --calibration link/camera.yaml --out run/camera.yaml",
        "evaluate run --out linked",
        "evaluate run --estimate report/estimate.tum --out report",
        "evaluate run --truth report/estimate.tum --out report",
    ],
)
def test_no_input_is_overwritten(command, tmp_path, monkeypatch, capsys, camera, frames, truth, messages, write_bag):
    monkeypatch.chdir(tmp_path)
    write_run(tmp_path / "run", camera, frames, truth, "phantom")
    write_bag(messages.images(frames) + messages.info(camera))
    shutil.copytree(find_model("phantom"), "model")
    (tmp_path / "link").symlink_to("run")
    for name in "report", "linked":
        (tmp_path / name).mkdir()
    (tmp_path / "report/estimate.tum").write_text(format_tum(truth))
    (tmp_path / "linked/truth.tum").symlink_to("../run/groundtruth.txt")
    before = contents(tmp_path)
    assert main([*command.split(), "--overwrite"]) == 1
    assert "an input of this command" in capsys.readouterr().err
    assert contents(tmp_path) == before


@pytest.mark.parametrize("way", ["absolute", "parent", "link"])
def test_images_outside_the_run_are_shown_only_when_asked(evaluate, noisy, tmp_path, way):
    (evaluate.run / "rgb").rename(tmp_path / "private")
    prefix = {"absolute": f"{tmp_path}/private/", "parent": "../private/", "link": "rgb/"}[way]
    (evaluate.run / "rgb").symlink_to(tmp_path / "private")
    (evaluate.run / "rgb.txt").write_text((evaluate.run / "rgb.txt").read_text().replace("rgb/", prefix))
    assert len(list(read_run(evaluate.run).frames())) == 199
    for options, shown in ((), 0), (("--outside-images", "--overwrite"), 7):
        assert evaluate(noisy, *options) == 0
        page = (tmp_path / "out/report.html").read_text("utf-8")
        assert (page.count("data:image/jpeg"), page.count("--outside-images")) == (shown, 7 - shown)


def test_without_truth_there_is_a_report_and_no_error_figure(evaluate, noisy, tmp_path, capsys):
    assert evaluate(noisy) == 0
    (evaluate.run / "groundtruth.txt").unlink()
    assert evaluate(noisy, "--overwrite") == 0
    summary = json.loads((tmp_path / "out/summary.json").read_text())
    assert (summary["frames_scored"], summary["frames_published"], summary["longest_loss_frames"]) == (0, 179, 20)
    assert summary["truth"] is summary["median_position_mm"] is summary["published_outside_5mm_5deg"] is None
    assert not (tmp_path / "out/truth.tum").exists()
    assert "no error was measured" in capsys.readouterr().out
    assert evaluate(noisy, "--overwrite", "--align") == 1
    assert "has no groundtruth.txt" in capsys.readouterr().err


def test_a_video_gives_the_poses_of_its_frames(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["simulate", "run", "--frames", "12", "--rate", "20", "--seed", "900"]) == 0
    run = read_run(tmp_path / "run")
    writer = cv2.VideoWriter("a.avi", cv2.VideoWriter_fourcc(*"FFV1"), 20, (run.camera.width, run.camera.height))
    for frame in run.frames():
        writer.write(frame.image_bgr)
    writer.release()
    (tmp_path / "a.mjpeg").write_bytes(b"".join(path.read_bytes() for path in run.image_paths))
    (tmp_path / "small.yaml").write_text(format_camera(run.camera.resized(100, 100)))

    assert main(["predict", "run", "--out", "run/poses.tum"]) == 0
    expected = read_tum(tmp_path / "run/poses.tum")
    assert main(["predict", "run", "--out", "run/poses.tum", "--overwrite"]) == 0
    assert main(["predict", "a.avi", "--calibration", "run/camera.yaml", "--out", "a.tum"]) == 0
    assert len(expected) > 9 and (tmp_path / "a.tum").read_text() == (tmp_path / "run/poses.tum").read_text()
    assert main(["evaluate", "a.avi", "--out", "bare"]) == 0
    assert json.loads((tmp_path / "bare/summary.json").read_text())["frames_published"] == len(expected)
    assert main(["evaluate", "a.mjpeg", "--rate", "20", "--truth", "run/groundtruth.txt", "--out", "scored"]) == 0
    summary = json.loads((tmp_path / "scored/summary.json").read_text())
    assert summary["median_position_mm"] < 1 and 0.02 < summary["coverage"]["share_seen"] < 0.3
    last = list(csv.DictReader((tmp_path / "scored/frames.csv").read_text().splitlines()))[-1]
    true_m = Stomach().clearance_m(run.truth().positions_m[-1])
    assert float(last["clearance_mm"]) == pytest.approx(1e3 * true_m, abs=1)
    for command, cause in [
        ("predict a.mjpeg --out b.tum", "a.mjpeg has no frame times"),
        ("predict a.avi --calibration small.yaml --out b.tum", "the calibration is for 100x100"),
        ("predict a.avi --out a.avi --overwrite", "an input of this command"),
        ("predict run --save model --out b.tum", "Add --explore"),
        ("predict run --model none --save run --out b.tum", "an input of this command"),
        ("predict run --model none --save model --out model/b.tum", "a folder of its own"),
        ("predict run --model none --single-frame --out b.tum", "Leave out --single-frame"),
        ("predict a.avi --model none --out b.tum", "without a calibration"),
        ("predict run --rate 20 --out b.tum", "--rate is for a video"),
    ]:
        assert main(command.split()) == 1
        assert cause in capsys.readouterr().err


def test_a_version_1_summary_is_still_put_in_words():
    summary = json.loads((Path(__file__).parents[1] / "data/v1/summary.json").read_text())
    rows = summary_rows(summary)
    assert (rows["Published"], rows["Median of all frames"]) == ("2 of 3 frames (66.7%)", "1.000 mm, 0.000 deg")


@pytest.mark.parametrize("choice", ["--pose-topic /vrpn/rod/pose", "--body rod"])
def test_the_topics_of_a_bag_can_be_chosen_as_its_refusals_advise(
    choice, tmp_path, monkeypatch, capsys, camera, frames, truth, messages, write_bag
):
    monkeypatch.chdir(tmp_path)
    rod = truth.transformed(body_T_new=LINK_T_OPTICAL.inverse())
    records = messages.poses(rod, "/vrpn/rod/pose") + messages.poses(truth, "/vrpn/arm/pose")
    records += messages.images(frames, "/a/image") + messages.images(frames[:2], "/b/image")
    write_bag(records + messages.info(camera, "/a/camera_info"))
    Path("poses.tum").write_text(format_tum(truth))
    command = "evaluate bag --estimate poses.tum --out out"
    for advice, option in ("--image-topic", "--image-topic /a/image"), ("--pose-topic", choice):
        assert main(command.split()) == 1 and advice in capsys.readouterr().err
        command += f" {option}"
    assert main(command.split()) == 0
    summary = json.loads(Path("out/summary.json").read_text())
    assert summary["frames"] == len(frames) and summary["published_rotation_deg"]["max"] < 0.01

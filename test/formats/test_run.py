import cv2
import numpy as np
import pytest

from capsule_pose_ros.core.errors import InputError
from capsule_pose_ros.formats import run
from capsule_pose_ros.formats.run import read_run, write_run


@pytest.fixture
def folder(tmp_path, camera, frames, truth):
    write_run(tmp_path / "prise été 1", camera, frames, truth, "sim_phantom", ".png")
    return tmp_path / "prise été 1"


def test_round_trip(folder, camera, frames, truth, assert_same):
    found = read_run(folder)
    assert (found.camera, found.world_frame_id) == (camera, "sim_phantom")
    assert_same(found.truth(), truth)
    for read, written in zip(found.frames(), frames, strict=True):
        assert read.stamp_ns == written.stamp_ns and (read.image_bgr == written.image_bgr).all()


@pytest.mark.parametrize("separator", [" ", "\t", ",", ";"])
def test_an_edited_index_reads_alike(folder, frames, separator):
    (folder / "rgb").rename(folder / "my frames")
    lines = (folder / "rgb.txt").read_text().replace(" rgb/", f"{separator}my frames\\").splitlines()
    (folder / "rgb.txt").write_bytes(
        "\r\n".join(["Frames", "time file", *lines[::-1], "", lines[0]]).encode("utf-8-sig")
    )
    found = read_run(folder)
    assert list(found.stamps_ns) == [frame.stamp_ns for frame in frames]
    assert (found.frame(3).image_bgr == frames[3].image_bgr).all()


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("rgb.txt", None, "has no rgb.txt"),
        ("rgb.txt", b"# nothing\n", "lists no frames"),
        ("rgb.txt", b"1 a.png\n1 b.png\n", "line 2: a second image"),
        ("rgb.txt", b"1 a.png\n2\n", "line 2: no image"),
        ("camera.yaml", None, "has no camera.yaml"),
        ("camera.yaml", b"", "camera.yaml holds no"),
        ("groundtruth.txt", None, "has no groundtruth.txt"),
        ("run.json", b"{", "run.json is damaged"),
        ("run.json", b'{"format_version": 2}', "Upgrade"),
        ("rgb/000002.png", None, "000002.png is missing"),
        ("rgb/000002.png", b"junk", "000002.png is cut short, damaged"),
        ("rgb/000002.png", cv2.imencode(".png", np.zeros((9, 9), np.uint8))[1].tobytes(), "9x9, but the calibration"),
    ],
)
def test_each_missing_or_damaged_file_is_named(folder, name, content, cause):
    (folder / name).unlink()
    if content is not None:
        (folder / name).write_bytes(content)
    with pytest.raises(InputError, match=cause):
        found = read_run(folder)
        found.truth()
        list(found.frames())


def test_length_is_limited_and_nothing_is_overwritten(folder, tmp_path, camera, frames, monkeypatch):
    with pytest.raises(InputError, match="already exists"):
        write_run(folder, camera, frames, None, "phantom")
    monkeypatch.setattr(run, "MAX_FRAMES", 5)
    with pytest.raises(InputError, match="limit of 5 frames"):
        read_run(folder)
    with pytest.raises(InputError, match="limit of 5 frames"):
        write_run(tmp_path / "long", camera, frames, None, "phantom")
    assert list(tmp_path.iterdir()) == [folder]

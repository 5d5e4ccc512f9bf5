import re

import av
import cv2
import numpy as np
import pytest

from capsule_pose_ros.core.errors import InputError
from capsule_pose_ros.core.frame import Frame
from capsule_pose_ros.formats.video import Video

IMAGES = [np.full((48, 64, 3), 20 * number, np.uint8) for number in range(10)]


def write_video(path, codec, rate_hz):
    writer = cv2.VideoWriter(str(path), cv2.CAP_FFMPEG, cv2.VideoWriter_fourcc(*codec), rate_hz, (64, 48))
    for image in IMAGES:
        writer.write(image)
    writer.release()
    return path


def times_ms(video):
    return [round(frame.stamp_ns / 1e6) for frame in video.frames()]


@pytest.mark.parametrize(("name", "codec"), [("a.avi", "MJPG"), ("a.mkv", "MJPG"), ("a.mp4", "mp4v")])
def test_a_container_has_frame_times_even_at_the_rate_that_ffmpeg_makes_up(tmp_path, name, codec):
    video = Video(write_video(tmp_path / name, codec, 25))
    assert video.has_frame_times
    assert times_ms(video) == list(range(0, 400, 40))


@pytest.mark.parametrize("part", [b"%s", b"--frame\r\nContent-Type: image/jpeg\r\n\r\n%s\r\n"])
def test_a_bare_stream_says_that_it_has_none_and_takes_a_rate(tmp_path, part):
    path = tmp_path / "capture.mjpg"
    path.write_bytes(b"".join(part % cv2.imencode(".jpg", image)[1].tobytes() for image in IMAGES))
    with pytest.raises(InputError, match=r"capture\.mjpg has no frame times.*--rate"):
        Video(path).require_frame_times()
    assert Video(path, 10).has_frame_times
    assert times_ms(Video(path, 10))[:9] == list(range(0, 900, 100))


@pytest.mark.parametrize(("bad_ms", "lost"), [(0, []), (10**9, [160]), (300, [160])])
def test_one_bad_time_moves_no_other_frame(tmp_path, monkeypatch, bad_ms, lost):
    video, good_ms = Video(write_video(tmp_path / "a.avi", "MJPG", 25)), range(0, 400, 40)
    decoded = (Frame(10**6 * (bad_ms if at == 160 else at), IMAGES[0]) for at in good_ms)
    monkeypatch.setattr(video, "_decoded", lambda: decoded)
    assert times_ms(video) == [at for at in good_ms if at not in lost]


def test_a_huge_frame_is_refused_by_its_header(tmp_path):
    cv2.imwrite(str(tmp_path / "a.png"), np.zeros((16, 5000), np.uint8))
    with pytest.raises(InputError, match="5000x16"):
        Video(tmp_path / "a.png")


def test_text_is_no_video(tmp_path):
    (tmp_path / "rgb.txt").write_text("1000.000000 rgb/000000.jpg\n" * 300)
    with pytest.raises(InputError, match="is not a video"):
        Video(tmp_path / "rgb.txt")


def test_a_damaged_frame_costs_only_itself_and_a_cut_file_is_noticed(tmp_path):
    data = (path := write_video(tmp_path / "a.avi", "MJPG", 25)).read_bytes()
    starts = [found.start() for found in re.finditer(b"\xff\xd8", data)]
    path.write_bytes(data[: starts[4]] + bytes(starts[5] - starts[4] - 8) + data[starts[5] - 8 :])
    for video in Video(path), Video(path, 25):
        assert times_ms(video) == [at for at in range(0, 400, 40) if at != 160]
        assert (video.left_out, video.shortfall_s) == (1, 0)
    path.write_bytes(data[: starts[3] - 8])
    assert len(times_ms(video := Video(path))) == 3 and video.shortfall_s == pytest.approx(0.28)


@pytest.mark.parametrize("name", ["a.avi", "a.flv"])
def test_a_varying_rate_is_no_loss_of_frames(tmp_path, name):
    with av.open(tmp_path / name, "w") as file:
        stream = file.add_stream("libx264", 25)
        stream.width, stream.height = 64, 48
        for number, image in enumerate(IMAGES):
            frame = av.VideoFrame.from_ndarray(image, "bgr24")
            frame.pts = number + number // 2
            file.mux(stream.encode(frame))
        file.mux(stream.encode(None))
    video = Video(tmp_path / name)
    assert len(times_ms(video)) == 10 < video.listed_frames and (video.left_out, video.shortfall_s) == (0, 0)

import os
import socket
import time
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

from capsule_pose_ros.devices import raw_stream
from capsule_pose_ros.devices.raw_stream import FrameSplitter

PAUSE = None


def bgra(value):
    return bytes([value, 20, 200, 255]) * (32 * 24)


@pytest.mark.parametrize(
    ("stream", "frames", "dropped", "damaged"),
    [
        ([b"ab", b"cd", b"efgh"], [b"abcd", b"efgh"], 0, 0),
        ([b"abcdefghij", b"kl"], [b"ijkl"], 2, 0),
        ([b"ab", PAUSE, b"cd", PAUSE, b"efgh"], [b"abcd", b"efgh"], 0, 0),
        ([b"ab", PAUSE, b"ef", b"gh", PAUSE, b"ijkl"], [b"efgh", b"ijkl"], 0, 1),
        ([b"abefgh", PAUSE, b"ijkl", PAUSE, b"mnop"], [b"ijkl", b"mnop"], 0, 1),
    ],
    ids=["pieces", "backlog", "stall", "short frame", "short frame with no pause after it"],
)
def test_no_shifted_frame_is_ever_given(stream, frames, dropped, damaged):
    splitter = FrameSplitter(4)
    assert (splitter.feed(b"0123"), splitter.pause()) == (None, b"0123")
    found = [splitter.pause() if data is PAUSE else splitter.feed(data) for data in stream]
    assert (list(filter(None, found)), splitter.dropped, splitter.damaged) == (frames, dropped, damaged)


@pytest.mark.parametrize("size", [2, 3, 6, 8, 16])
def test_frames_of_another_size_never_add_up_to_one(size):
    splitter = FrameSplitter(4)
    assert not any(splitter.feed(bytes(size)) or splitter.pause() for _ in range(24))
    assert splitter.burst_bytes == size


@pytest.fixture
def relay():
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(30)
        yield server, f"tcp://127.0.0.1:{server.getsockname()[1]}"


def test_a_slow_consumer_gets_the_newest_frame_and_drops_are_counted(relay, grab, until):
    grabber = grab(relay[1])
    with relay[0].accept()[0] as link:
        for value in range(8):
            sent_ns = time.time_ns()
            link.sendall(bgra(value))
            until(lambda count=value + 1: grabber.received == count)
        capture = grabber.take(0)
        assert (capture.image_bgr == [7, 20, 200]).all() and sent_ns <= capture.stamp_ns <= time.time_ns()
        assert (grabber.dropped, grabber.take(0), grabber.problem) == (7, None, "")


def test_frames_that_a_stall_held_up_are_left_out(relay, grab, until, monkeypatch):
    clock = SimpleNamespace(monotonic=time.monotonic)
    monkeypatch.setattr(raw_stream, "time", clock)
    grabber, start_ns, values = grab(relay[1], rate_hz=25), time.time_ns(), []
    with relay[0].accept()[0] as link:
        for value in range(60):
            held_up_s = 1.8 + (value - 20) * 0.004 if value >= 20 else 0
            clock.time_ns = partial(int, start_ns + round(max(value / 25, held_up_s) * 1e9))
            link.sendall(bgra(value))
            until(lambda count=value + 1: grabber.received + grabber.source.withheld == count)
            if capture := grabber.take(0):
                values.append(capture.image_bgr[0, 0, 0])
    assert values[:20] == list(range(20)) and values[-1] == 59 and not set(values) & set(range(20, 42))


def test_a_short_frame_is_dropped_and_a_vanished_relay_is_found_again(relay, grab, until):
    grabber = grab(relay[1])
    with relay[0].accept()[0] as link:
        link.sendall(bgra(1)[:1001])
        capture = until(lambda: link.sendall(bgra(2)) or grabber.take(0.1))
        assert (capture.image_bgr == [2, 20, 200]).all() and grabber.damaged == 1
    until(lambda: relay[1] in grabber.problem)
    with relay[0].accept()[0] as link:
        link.sendall(bgra(3))
        until(lambda: (capture := grabber.take(0.1)) and capture.image_bgr[0, 0, 0] == 3)
        assert grabber.problem == ""


def test_frames_of_another_size_are_named(relay, grab, until, monkeypatch):
    monkeypatch.setattr(raw_stream, "SILENCE_S", 0.5)
    grabber = grab(relay[1])
    links = []

    def complained():
        links.append(relay[0].accept()[0])
        links[-1].sendall(bytes(1000))
        return "1000 bytes at a time, but a 32x24 bgra8 frame has 3072" in grabber.problem

    until(complained)
    assert grabber.received == 0
    for link in links:
        link.close()


def test_ten_bit_bayer_from_a_pipe_whose_writer_comes_and_goes(tmp_path, grab, until):
    os.mkfifo(tmp_path / "pipe")
    grabber = grab(tmp_path / "pipe", pixel_format="bayer_grbg10", black_level=23, gains_rgb=(2.0, 1.0, 1.0))
    for red in 223, 423:
        with (tmp_path / "pipe").open("wb", buffering=0) as pipe:
            pipe.write(np.tile([[223, red], [23, 223]], (12, 16)).astype("<u2").tobytes())
            assert (grabber.take(30).image_bgr == [0, 51, round((red - 23) * 0.51)]).all()
        until(lambda: "was closed" in grabber.problem)

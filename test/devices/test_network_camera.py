import re
import select
import socketserver
import struct
import threading
import time
from contextlib import contextmanager, suppress

import cv2
import numpy as np
import pytest

JPEG = cv2.imencode(".jpg", np.full((24, 32, 3), (30, 110, 220), np.uint8))[1].tobytes()


@contextmanager
def serving(talk):
    """A loopback server that calls `talk(handler)` for each connection. Gives its host and port."""

    class Handler(socketserver.StreamRequestHandler):
        def read_request(self):
            return b"".join(iter(lambda: self.rfile.readline().rstrip(b"\r\n"), b"")).decode()

        def handle(self):
            with suppress(OSError):
                talk(self)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield f"127.0.0.1:{server.server_address[1]}"
        server.shutdown()


def mjpeg(parts, requests=None, kind=b"multipart/x-mixed-replace; boundary=frame"):
    def talk(link):
        ([] if requests is None else requests).append(link.read_request())
        link.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Type: %s\r\n\r\n" % kind)
        for headers, jpeg in parts():
            link.wfile.write(b"--frame\r\nContent-Type: image/jpeg\r\n%s\r\n%s\r\n" % (headers, jpeg))

    return talk


@pytest.mark.parametrize("headers", [b"Content-Length: %d\r\n" % len(JPEG), b""])
def test_mjpeg_passes_through_and_reconnects(grab, until, headers):
    requests = []
    with serving(mjpeg(lambda: [(headers, JPEG)], requests)) as host:
        grabber = grab(f"http://lab:s%40me@{host}/stream?key=secret")
        for _ in range(2):
            capture = grabber.take(30)
            assert capture.jpeg == JPEG and np.abs(capture.image_bgr.astype(int) - [30, 110, 220]).max() < 3
        problem = until(lambda: grabber.problem)
    assert "Basic bGFiOnNAbWU=" in requests[1] and "key=secret" in requests[1]
    assert f"http://{host}/stream " in problem and "secret" not in problem


def test_the_cameras_own_stamps_survive_late_delivery_and_short_jpegs_are_dropped(grab, until):
    taken = threading.Semaphore(0)

    def parts():
        for stamp_s, jpeg in (100.0, JPEG), (100.001, JPEG[:-9]), (100.002, JPEG):
            yield b"Content-Length: %d\r\nX-Timestamp: %.6f\r\n" % (len(jpeg), stamp_s), jpeg
            if jpeg == JPEG:
                taken.acquire(timeout=30)

    with serving(mjpeg(parts)) as host:
        grabber = grab(f"http://{host}/")
        first = grabber.take(30)
        time.sleep(0.02)
        taken.release()
        assert (grabber.take(30).stamp_ns - first.stamp_ns, grabber.damaged) == (2_000_000, 1)


def test_a_web_page_or_another_size_is_named(grab, until):
    with serving(mjpeg(list, kind=b"text/html")) as host:
        page = grab(f"http://{host}/")
        until(lambda: "gives text/html" in page.problem)
    with serving(mjpeg(lambda: [(b"", JPEG)])) as host:
        wide = grab(f"http://{host}/", width=64)
        until(lambda: "gives 32x24, not 64x24" in wide.problem)
        assert wide.received == 0


def rtsp(link):
    """JPEG over RTP (RFC 2435) at 25 fps, interleaved on the control connection."""
    sdp = "v=0\r\nm=video 0 RTP/AVP 26\r\na=control:video\r\n"
    request = ""
    while not request.startswith("PLAY"):
        if not (request := link.read_request()):
            return
        body = sdp * request.startswith("DESCRIBE")
        sequence = re.search(r"CSeq: (\d+)", request)[1]
        status = "461 Unsupported Transport" if request.startswith("SETUP") and "/TCP" not in request else "200 OK"
        head = f"RTSP/1.0 {status}\r\nCSeq: {sequence}\r\nSession: 1\r\nTransport: RTP/AVP/TCP;interleaved=0-1\r\n"
        link.wfile.write(f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode())
    # 4:2:0 at quality 95, which stands for the standard tables; the size is in blocks of 8 pixels.
    payload = struct.pack(">I4B", 0, 1, 95, 4, 3) + JPEG[JPEG.index(b"\xff\xda") + 14 :]
    start_s = time.monotonic()
    for number in range(60_000):
        packet = struct.pack(">2BH2I", 0x80, 0x80 | 26, number, number * 3600, 1) + payload
        link.wfile.write(struct.pack(">cBH", b"$", 0, len(packet)) + packet)
        wait_s = max(start_s + (number + 1) / 25 - time.monotonic(), 0)
        if select.select([link.request], [], [], wait_s)[0] and not link.request.recv(4096):
            return


def test_rtsp(grab):
    with serving(rtsp) as host:
        grabber = grab(f"rtsp://{host}/camera")
        first, second = grabber.take(60), grabber.take(60)
        assert np.abs(first.image_bgr.astype(int) - [30, 110, 220]).max() < 6 and first.image_bgr.shape == (24, 32, 3)
        assert first.stamp_ns < second.stamp_ns <= time.time_ns()

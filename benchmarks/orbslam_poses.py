"""Runs monocular ORB-SLAM3 on a pinhole run, and writes a row a frame: its map's number, its time and its pose.

It needs `pyorbslam3` (GPL), OpenCV and `pyyaml`, in an environment of their own, and nothing of this package.
`orbslam_peers.py` calls it.
"""

import argparse
import os
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
import pyorbslam3
import yaml
from pacing import wait_for_mapping


def write_settings(path: Path, calibration: dict, rate_hz: float, arguments: argparse.Namespace) -> None:
    fx, _, cx, _, fy, cy, *_ = calibration["camera_matrix"]["data"]
    zoom = arguments.zoom
    values = {
        "File.version": '"1.0"',
        "Camera.type": '"PinHole"',
        "Camera1.fx": fx * zoom,
        "Camera1.fy": fy * zoom,
        "Camera1.cx": (cx + 0.5) * zoom - 0.5,
        "Camera1.cy": (cy + 0.5) * zoom - 0.5,
        "Camera.width": round(calibration["image_width"] * zoom),
        "Camera.height": round(calibration["image_height"] * zoom),
        "Camera.fps": round(rate_hz),
        "Camera.RGB": 0,
        "ORBextractor.nFeatures": arguments.features,
        "ORBextractor.scaleFactor": 1.2,
        "ORBextractor.nLevels": arguments.levels,
        "ORBextractor.iniThFAST": arguments.fast,
        "ORBextractor.minThFAST": arguments.fast // 3,
    }
    # It insists on its viewer's settings, even without a viewer.
    sizes = "KeyFrameSize KeyFrameLineWidth GraphLineWidth PointSize CameraSize CameraLineWidth"
    values |= {f"Viewer.{name}": 1.0 for name in [*sizes.split(), *(f"Viewpoint{axis}" for axis in "XYZF")]}
    path.write_text("%YAML:1.0\n" + "".join(f"{name}: {value}\n" for name, value in values.items()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("run", type=Path, metavar="RUN")
    add("out", type=Path, metavar="FILE")
    add("--vocabulary", type=Path, required=True, metavar="FILE")
    for name, kind in ("zoom", float), ("blur", float), ("features", int), ("levels", int), ("fast", int):
        add(f"--{name}", type=kind, required=True)
    arguments = parser.parse_args()
    lines = [line.split() for line in (arguments.run / "rgb.txt").read_text().splitlines() if line[:1].isdigit()]
    times_s = [float(stamp) for stamp, _ in lines]
    period_s = float(np.median(np.diff(times_s)))
    with tempfile.TemporaryDirectory() as scratch:
        settings, calibration = Path(scratch, "settings.yaml"), (arguments.run / "camera.yaml").read_text()
        write_settings(settings, yaml.safe_load(calibration), 1 / period_s, arguments)
        slam = pyorbslam3.Slam(arguments.vocabulary, settings, pyorbslam3.Sensor.MONOCULAR)

    rows, piece, has_map = [], 0, False
    for time_s, (_, name) in zip(times_s, lines, strict=True):
        image = cv2.imread(str(arguments.run / name), cv2.IMREAD_GRAYSCALE)
        image = cv2.resize(image, None, fx=arguments.zoom, fy=arguments.zoom, interpolation=cv2.INTER_CUBIC)
        image = cv2.GaussianBlur(image, (0, 0), arguments.blur) if arguments.blur else image
        start_s, all_start_s = time.thread_time(), time.process_time()
        result = slam.track_monocular(image, time_s)
        tracking_s = time.thread_time() - start_s
        wait_for_mapping(period_s)
        # It does not say which map it is in, but a new one always starts from a state without any pose.
        piece, has_map = piece + (result.pose_valid and not has_map), result.pose_valid
        matrix = result.pose_wc[:3] if result.ok else np.full((3, 4), np.nan)
        rows.append([piece, tracking_s, time.process_time() - all_start_s, *matrix.ravel()])
    np.savetxt(arguments.out, rows, "%.9g", header="map tracking_s all_threads_s world_T_camera(3x4)")
    # Its shutdown can crash or hang.
    os._exit(0)


if __name__ == "__main__":
    main()

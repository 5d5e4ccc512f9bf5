"""Runs COLMAP on a run, and writes a TUM file for `capsule-pose evaluate --estimate --align`.

It needs `pycolmap` and `pyyaml`, in an environment of their own, and nothing of this package.
"""

import argparse
import tempfile
from pathlib import Path

import pycolmap
import yaml

# COLMAP's default finds next to nothing on mucosa.
PEAK_THRESHOLD = 0.001


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, metavar="RUN", help="a run with a plumb_bob calibration")
    parser.add_argument("out", type=Path, metavar="FILE")
    arguments = parser.parse_args()
    calibration = yaml.safe_load((arguments.run / "camera.yaml").read_text())
    if calibration["distortion_model"] != "plumb_bob" or arguments.out.exists():
        parser.error("RUN must have a plumb_bob calibration, and FILE must be new")
    rows = (line.split() for line in (arguments.run / "rgb.txt").read_text().splitlines() if line[:1].isdigit())
    stamps = {name: stamp for stamp, name in rows}

    fx, _, cx, _, fy, cy, *_ = calibration["camera_matrix"]["data"]
    # COLMAP puts the centre of the first pixel at (0.5, 0.5).
    lens = [fx, fy, cx + 0.5, cy + 0.5, *calibration["distortion_coefficients"]["data"], 0, 0, 0]
    reader = {"camera_model": "FULL_OPENCV", "camera_params": ",".join(map(str, lens))}
    extraction = {"sift": {"peak_threshold": PEAK_THRESHOLD, "max_num_features": 1000}}
    mapping = {"ba_refine_focal_length": False, "ba_refine_extra_params": False, "random_seed": 0}
    with tempfile.TemporaryDirectory() as scratch:
        database = Path(scratch, "features.db")
        pycolmap.extract_features(database, arguments.run, list(stamps), pycolmap.CameraMode.SINGLE, reader, extraction)
        pycolmap.match_sequential(database, pairing_options={"overlap": 5})
        pieces = pycolmap.incremental_mapping(database, arguments.run, scratch, mapping).values()

    # Each piece has its own frame and scale, so one file can hold only one.
    images = max((list(piece.images.values()) for piece in pieces), key=len, default=[])
    with arguments.out.open("w") as file:
        for image in sorted((each for each in images if each.has_pose), key=lambda each: float(stamps[each.name])):
            world_T_camera = image.cam_from_world().inverse()
            print(stamps[image.name], *world_T_camera.translation, *world_T_camera.rotation.quat, file=file)
    print(f"The largest of {len(pieces)} reconstructions has {len(images)} of {len(stamps)} frames.")


if __name__ == "__main__":
    main()

"""Runs COLMAP on a run, and writes a TUM file for `capsule-pose evaluate --estimate --align`.

It needs `pycolmap` and `pyyaml`, in an environment of their own, and nothing of this package. It uses the run's
`masks/` and `features.npz` where `peer_runs.py` has written them.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pycolmap
import yaml

# COLMAP's default finds next to nothing on mucosa.
SIFT = {"peak_threshold": 0.001, "max_num_features": 1000}
# Each frame is matched with those 1, 2, 4 and so on up to 128 after it.
PAIRING = {"overlap": 8}
# The defaults want more matches and parallax in the first pair than small pictures of a near wall have.
INCREMENTAL = {
    "ba_refine_focal_length": False,
    "ba_refine_extra_params": False,
    "extract_colors": False,
    "mapper": {"init_min_num_inliers": 50, "init_min_tri_angle": 4.0, "abs_pose_min_num_inliers": 15},
}
GLOBAL = {"mapper": {"bundle_adjustment": {"refine_focal_length": False, "refine_extra_params": False}}}
REPEATABLE = {"random_seed": 0, "num_threads": 1}


def rows_of(path: Path) -> list[list[str]]:
    return [line.split() for line in path.read_text().splitlines() if line[:1].isdigit()]


def add_features(database: Path, run: Path, names: list[str], calibration: dict) -> None:
    fx, _, cx, _, fy, cy, *_ = calibration["camera_matrix"]["data"]
    distortion = calibration["distortion_coefficients"]["data"]
    # COLMAP puts the centre of the first pixel at (0.5, 0.5).
    lens = [fx, fy, cx + 0.5, cy + 0.5, *([*distortion, 0, 0, 0] if any(distortion) else [])]
    model = "FULL_OPENCV" if any(distortion) else "PINHOLE"
    reader, single = {"camera_model": model, "camera_params": ",".join(map(str, lens))}, pycolmap.CameraMode.SINGLE
    if not (run / "features.npz").exists():
        reader["mask_path"] = run / "masks" if (run / "masks").exists() else ""
        pycolmap.extract_features(database, run, names, single, reader, {"sift": SIFT, "num_threads": 1})
        return
    features = dict(np.load(run / "features.npz"))
    with pycolmap.Database.open(database) as store:
        pycolmap.import_images(database, run, single, names, reader)
        for image in store.read_all_images():
            own = features["frames"] == names.index(image.name)
            # COLMAP keeps RootSIFT as bytes, with a length of 512.
            descriptors = np.rint(512 * features["descriptors"][own]).clip(0, 255).astype(np.uint8)
            store.write_keypoints(image.image_id, (features["pixels"][own] + 0.5).astype(np.float32))
            store.write_descriptors(
                image.image_id, pycolmap.FeatureDescriptors(pycolmap.FeatureExtractorType.SIFT, descriptors)
            )


def posed_reconstruction(database: Path, run: Path, stamps: dict[str, str]) -> pycolmap.Reconstruction:
    """No points yet, and the poses that the run's ground truth has at the frames' stamps."""
    truth = {stamp: np.array(values, float) for stamp, *values in rows_of(run / "groundtruth.txt")}
    reconstruction = pycolmap.Reconstruction()
    with pycolmap.Database.open(database) as store:
        reconstruction.add_camera_with_trivial_rig(*store.read_all_cameras())
        for image in store.read_all_images():
            if (pose := truth.get(stamps[image.name])) is not None:
                bare = pycolmap.Image(name=image.name, camera_id=image.camera_id, image_id=image.image_id)
                world_T_camera = pycolmap.Rigid3d(pycolmap.Rotation3d(pose[3:]), pose[:3])
                reconstruction.add_image_with_trivial_frame(bare, world_T_camera.inverse())
    return reconstruction


def reconstruct(mapper: str, database: Path, run: Path, stamps: dict[str, str]) -> list[pycolmap.Reconstruction]:
    where = database, run, database.parent
    if mapper == "posed":
        posed = posed_reconstruction(database, run, stamps)
        return [pycolmap.triangulate_points(posed, *where, options=INCREMENTAL | REPEATABLE)]
    if mapper == "global":
        return list(pycolmap.global_mapping(*where, GLOBAL | REPEATABLE).values())
    return list(pycolmap.incremental_mapping(*where, INCREMENTAL | REPEATABLE).values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("run", type=Path, metavar="RUN", help="a run with a plumb_bob calibration")
    add("out", type=Path, metavar="FILE")
    add("--mapper", choices=["incremental", "global", "posed"], default="incremental", help="posed only triangulates")
    add("--points", type=Path, metavar="FILE", help="also write `frame keypoint x y z` for each observation")
    arguments = parser.parse_args()
    calibration = yaml.safe_load((arguments.run / "camera.yaml").read_text())
    if calibration["distortion_model"] != "plumb_bob" or arguments.out.exists():
        parser.error("RUN must have a plumb_bob calibration, and FILE must be new")
    stamps = {name: stamp for stamp, name in rows_of(arguments.run / "rgb.txt")}
    names = list(stamps)

    with tempfile.TemporaryDirectory() as scratch:
        database = Path(scratch, "features.db")
        add_features(database, arguments.run, names, calibration)
        pycolmap.match_sequential(database, {"num_threads": 1}, PAIRING, {"ransac": {"random_seed": 0}})
        pieces = reconstruct(arguments.mapper, database, arguments.run, stamps)

    # Each piece has its own frame and scale, so one file can hold only one.
    piece = max(pieces, key=lambda each: each.num_reg_images(), default=pycolmap.Reconstruction())
    images = sorted(map(piece.image, piece.reg_image_ids()), key=lambda image: float(stamps[image.name]))
    if arguments.points:
        observations = [
            (names.index(image.name), index, *piece.point3D(point.point3D_id).xyz)
            for image in images
            for index, point in enumerate(image.points2D)
            if point.has_point3D()
        ]
        np.savetxt(arguments.points, observations, "%.9g")
    with arguments.out.open("w") as file:
        for image in images:
            world_T_camera = image.cam_from_world().inverse()
            print(stamps[image.name], *world_T_camera.translation, *world_T_camera.rotation.quat, file=file)
    print(f"The largest of {len(pieces)} reconstructions has {len(images)} of {len(stamps)} frames.")


if __name__ == "__main__":
    main()

"""The wall's surface, clearance and coverage against the simulator's true wall, and against real depth maps.

python benchmarks/wall.py FOLDER [--stomachs N...] [--frames N] [--depth-run RUN]

FOLDER keeps the runs and maps. RUN has poses, and in `depth/` a 16-bit PNG for some frames: z in units of 0.01 mm.
"""

import argparse
import resource
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
from large_model import large_model
from runs import simulate_runs

from capsule_pose_ros.core.camera import CameraModel
from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.core.trajectory import Trajectory
from capsule_pose_ros.evaluation.model_report import write_model_report
from capsule_pose_ros.evaluation.prediction import predict
from capsule_pose_ros.formats.model import read_model
from capsule_pose_ros.formats.run import Run, read_run
from capsule_pose_ros.localization.localizer import Localizer
from capsule_pose_ros.map.reconstruction import Reconstruction
from capsule_pose_ros.map.storage import read_reconstruction, write_reconstruction
from capsule_pose_ros.simulation.anatomy import Anatomy
from capsule_pose_ros.simulation.capsule import SimulatedCapsule
from capsule_pose_ros.simulation.true_wall import TrueWall
from capsule_pose_ros.training.map_building import build_map
from capsule_pose_ros.vision.view import sees
from capsule_pose_ros.wall.clearance import Clearance
from capsule_pose_ros.wall.coverage import Coverage
from capsule_pose_ros.wall.raster import rasterize
from capsule_pose_ros.wall.regions import largest_regions
from capsule_pose_ros.wall.surface import Surface, build_surface, model_surface

SAMPLES = 20_000
NEAR_M = 0.001
# A clearance that is too large by this much would mislead a controller.
MISLEADING_M = 0.002
PATCH_RADIUS_M = 0.01


def poses_of(path: Trajectory) -> list[Pose]:
    return [path.pose(row) for row in range(len(path))]


def mapped(file: Path, runs: Sequence[Run]) -> Reconstruction:
    if not file.exists():
        write_reconstruction(file, build_map(runs, sum(map(len, runs))).reconstruction)
    return read_reconstruction(file)


def seen_by(wall: TrueWall, camera: CameraModel, poses: list[Pose], points_m: np.ndarray) -> np.ndarray:
    """(poses, points)"""
    return np.array([wall.sees(camera, pose, points_m) for pose in poses])


def surface_row(surface: Surface, wall: TrueWall, seen_m: np.ndarray) -> str:
    """By area. `seen_m` are samples of the true wall that the mapped frames showed."""
    faces = np.random.default_rng(0).choice(len(surface.faces), SAMPLES, p=_face_shares(surface))
    weights = np.random.default_rng(1).dirichlet(np.ones(3), SAMPLES)
    off_m = np.abs(wall.distances_m(np.einsum("nk,nki->ni", weights, surface.vertices_m[surface.faces[faces]])))
    held = np.mean(surface.tree.query(seen_m)[0] < NEAR_M)
    return (
        f"median {1e3 * np.median(off_m):.3f} mm; {np.mean(off_m < NEAR_M):.1%} within 1 mm; "
        f"{held:.1%} of the seen wall has a vertex within 1 mm"
    )


def _face_shares(surface: Surface) -> np.ndarray:
    first, second, third = surface.vertices_m[surface.faces.T].astype(float)
    areas = np.linalg.norm(np.cross(second - first, third - first), axis=1)
    return areas / areas.sum()


def clearance_row(surface: Surface, wall: TrueWall, poses: list[Pose]) -> str:
    clearance, start_s = Clearance(surface), time.process_time()
    found_m = np.array([clearance.at(pose) for pose in poses])
    each_s = (time.process_time() - start_s) / len(poses)
    errors_m = (found_m - wall.distances_m(np.array([pose.position_m for pose in poses])))[np.isfinite(found_m)]
    if not len(errors_m):
        return "never known"
    return (
        f"known for {len(errors_m) / len(poses):.0%}; median error {1e3 * np.median(np.abs(errors_m)):.2f} mm; "
        f"{np.sum(errors_m > MISLEADING_M)} of {len(poses)} over 2 mm too large, worst {1e3 * errors_m.max():.1f} mm; "
        f"{1e3 * each_s:.2f} ms each"
    )


def coverage_rows(surface: Surface, wall: TrueWall, seed: int) -> list[str]:
    """The shipped model's published poses, against what the true poses showed of the true wall."""
    capsule, points_m = SimulatedCapsule(seed=seed), wall.samples(SAMPLES)[0]
    stamps_ns, camera = capsule.stamps_ns(150, 5.0), capsule.camera
    prediction = predict(Localizer(read_model("phantom"), camera), capsule.frames(stamps_ns))
    seen = seen_by(wall, camera, poses_of(capsule.path.trajectory(stamps_ns)), points_m)

    def cover(frames: np.ndarray) -> Coverage:
        coverage = Coverage(surface, camera)
        for pose in poses_of(prediction.poses.select(frames[prediction.posed])):
            coverage.add(pose)
        return coverage

    shares = [(cover(np.arange(150) < end).share, seen[:end].any(axis=0).mean()) for end in (10, 50, 150)]
    # The patch is planted by leaving out every frame that shows any of it.
    centre_m = points_m[np.abs(seen.sum(axis=0) - 10).argmin()]
    coverage = cover(~seen[:, np.linalg.norm(points_m - centre_m, axis=1) < PATCH_RADIUS_M].any(axis=1))
    patch = np.linalg.norm(surface.vertices_m - centre_m, axis=1) < PATCH_RADIUS_M
    missed_m2 = largest_regions(surface, patch & ~coverage.seen)[0].area_m2
    return [
        "after 2, 10 and 30 s: " + ", ".join(f"{found:.1%} (true {true:.1%})" for found, true in shares),
        f"a planted patch of 2 cm: {np.mean(~coverage.seen[patch]):.1%} shown as missed, {1e4 * missed_m2:.1f} sq cm",
    ]


def depth_row(surface: Surface, run: Run) -> str:
    """At the run's own poses, with no fit."""
    errors_m, valid_pixels, camera = [], 0, run.camera
    for file in sorted((run.folder / "depth").glob("*.png")):
        true_m = 1e-5 * cv2.imread(str(file), cv2.IMREAD_UNCHANGED)
        points_m = run.truth().bridged(run.stamps_ns[[int(file.stem)]]).pose(0).inverse().apply(surface.vertices_m)
        ahead = points_m[:, 2] > 1e-4
        places = np.full(points_m.shape, np.nan, np.float32)
        places[ahead] = np.column_stack([camera.project(points_m[ahead]), points_m[ahead, 2]])
        places[np.flatnonzero(ahead)[~sees(camera, points_m[ahead] / points_m[ahead, 2:])]] = np.nan
        found_m = np.empty(true_m.shape, np.float32)
        rasterize(places, surface.faces, found_m, np.empty(true_m.shape, np.int32))
        errors_m.append(np.abs(found_m - true_m)[(true_m > 0) & np.isfinite(found_m)])
        valid_pixels += np.count_nonzero(true_m)
    all_m = np.concatenate(errors_m)
    return (
        f"median depth error {1e3 * np.median(all_m):.2f} mm over {len(all_m) / valid_pixels:.1%} of the valid pixels"
    )


def shipped_stomach() -> None:
    model, capsule = read_model("phantom"), SimulatedCapsule(seed=900)
    wall, path = TrueWall(capsule.stomach), poses_of(capsule.path.trajectory(capsule.stamps_ns(1000, 2.0)))
    surface = model_surface(model)
    print(f"phantom: {len(surface.faces)} triangles")
    print("  surface    ", surface_row(surface, wall, wall.samples(SAMPLES)[0]))
    print("  clearance  ", clearance_row(surface, wall, path))
    for axis, name in enumerate("xyz"):
        half = surface.select(surface.vertices_m[:, axis] < np.median(surface.vertices_m[:, axis]))
        print(f"  half by {name}  ", clearance_row(half, wall, path))
    for seed in 901, 902:
        print("  coverage   ", "\n              ".join(coverage_rows(surface, wall, seed)))


def timings() -> None:
    """The shipped map, and ten copies of it."""
    camera = SimulatedCapsule().camera
    for copies in 1, 10:
        large, times_s = large_model(copies), [time.process_time()]
        surface = model_surface(large)
        times_s.append(time.process_time())
        Clearance(surface)
        times_s.append(time.process_time())
        coverage = Coverage(surface, camera)
        for turn_rad in np.linspace(0, 2 * np.pi, 100):
            coverage.add(Pose.from_rotvec([-0.04, 0.02, 0], [turn_rad, 0, 0]))
        times_s.append(time.process_time())
        with tempfile.TemporaryDirectory() as folder:
            write_model_report(Path(folder), large)
        mesh_s, clearance_s, coverage_s, report_s = np.diff([*times_s, time.process_time()])
        print(
            f"{len(large.arrays.ids)} landmarks: surface {mesh_s:.1f} s, clearance ready in {clearance_s:.2f} s, "
            f"coverage {10 * coverage_s:.1f} ms a pose, the model's report {report_s:.1f} s; "
            f"peak {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3:.0f} MB"
        )


def other_stomach(folder: Path, number: int, frames: int) -> None:
    """Mapped from one run of so many frames, with its poses."""
    runs = simulate_runs(folder, [number], frames, 4.0, "--stomach", str(number), "--varied")
    reconstruction = mapped(folder / f"stomach_{number}_{frames}.npz", runs)
    capsule = SimulatedCapsule(seed=900, anatomy=Anatomy.varied(number))
    surface, wall = build_surface(reconstruction.map.patches, reconstruction.depth_m), TrueWall(capsule.stomach)
    points_m = wall.samples(SAMPLES // 4)[0]
    seen = seen_by(wall, capsule.camera, poses_of(runs[0].truth().bridged(runs[0].stamps_ns[::4])), points_m).any(
        axis=0
    )
    print(f"stomach {number}, {frames} frames that show {seen.mean():.0%} of it: {len(reconstruction.map)} landmarks")
    print("  surface    ", surface_row(surface, wall, points_m[seen]))
    print(
        "  clearance  ", clearance_row(surface, wall, poses_of(capsule.path.trajectory(capsule.stamps_ns(1000, 2.0))))
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--stomachs", type=int, nargs="*", default=[4])
    parser.add_argument("--frames", type=int, default=3000, help="of the run that maps each of them")
    parser.add_argument("--depth-run", type=Path)
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    shipped_stomach()
    timings()
    for number in arguments.stomachs:
        other_stomach(arguments.folder, number, arguments.frames)
    if arguments.depth_run:
        run = read_run(arguments.depth_run)
        reconstruction = mapped(arguments.folder / "depth_run.npz", [run])
        print(f"{run.folder}:", depth_row(build_surface(reconstruction.map.patches, reconstruction.depth_m), run))


if __name__ == "__main__":
    main()

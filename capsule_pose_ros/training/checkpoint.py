"""The folder in which `train` keeps a finished map."""

import hashlib
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import numpy as np

from capsule_pose_ros.core.errors import InputError
from capsule_pose_ros.core.trajectory import Trajectory
from capsule_pose_ros.formats.atomic import together
from capsule_pose_ros.formats.model_parts import MapModel
from capsule_pose_ros.formats.run import Run
from capsule_pose_ros.formats.schema import Array, checked, read_arrays, refusing, write_arrays
from capsule_pose_ros.learning.frames import posed_frames
from capsule_pose_ros.map.storage import read_reconstruction, write_reconstruction
from capsule_pose_ros.runtime.resources import package_version
from capsule_pose_ros.training.mapped import Mapped, Recovery

REMEDY = "Remove the checkpoint to start afresh."


@dataclass(frozen=True, eq=False)
class _Frames:
    """The digests are of the runs' lists, calibrations and poses, and of the chosen frames' images."""

    runs_digest: Annotated[np.ndarray, Array("uint8", (32,))]
    images_digest: Annotated[np.ndarray, Array("uint8", (32,))]
    delays_ns: Annotated[np.ndarray, Array("int64", ("runs",))]
    run_numbers: Annotated[np.ndarray, Array("int64", ("frames",), 0)]
    frame_numbers: Annotated[np.ndarray, Array("int64", ("frames",), 0)]
    stretches: Annotated[np.ndarray, Array("int64", ("frames",), 0)]
    limit: Annotated[np.ndarray, Array("int64", ())]
    seconds: Annotated[np.ndarray, Array("float64", (), 0)]


@dataclass(frozen=True, eq=False)
class _Recovered:
    """All runs' trajectories, one after the other, and the rest of a `Recovery`. The frame's id is in UTF-8."""

    run_numbers: Annotated[np.ndarray, Array("int64", ("poses",), 0)]
    stamps_ns: Annotated[np.ndarray, Array("int64", ("poses",))]
    positions_m: Annotated[np.ndarray, Array("float64", ("poses", 3))]
    quats_xyzw: Annotated[np.ndarray, Array("float64", ("poses", 4))]
    sigmas: Annotated[np.ndarray, Array("float64", (2,), 0)]
    frame_sigmas: Annotated[np.ndarray, Array("float64", (2,), 0)]
    world_frame_id: Annotated[np.ndarray, Array("uint8", ("bytes",))]


class Checkpoint:
    """For these runs and this `base` alone: it refuses the work on others, or on these before a change."""

    def __init__(self, folder: Path, runs: Sequence[Run], base: MapModel | None = None) -> None:
        self.folder, self._runs, self._base = folder, runs, base
        self._paths = [folder / name for name in ("frames.npz", "reconstruction.npz", "poses.npz")]
        self._frames_path, self._reconstruction_path, self._poses_path = self._paths

    def read_map(self) -> Mapped | None:
        if not self._frames_path.exists():
            self._expect(not self.folder.is_file() and not any(path.exists() for path in self._paths))
            return None
        with refusing(self._frames_path, REMEDY):
            stored = checked(_Frames, read_arrays(self._frames_path))
        self._expect(np.array_equal(stored.runs_digest, self._runs_digest()))
        self._expect(
            np.array_equal(stored.images_digest, self._images_digest(stored.run_numbers, stored.frame_numbers))
        )
        columns = stored.run_numbers, stored.frame_numbers, stored.stretches
        paths, recovery = self._read_recovery() if self._poses_path.exists() else ([], None)
        frames = posed_frames(self._runs, stored.delays_ns.tolist(), *columns, paths)
        reconstruction = read_reconstruction(self._reconstruction_path)
        return Mapped(reconstruction, frames, int(stored.limit), float(stored.seconds), None, recovery)

    def _read_recovery(self) -> tuple[list[Trajectory], Recovery]:
        with refusing(self._poses_path, REMEDY):
            stored = checked(_Recovered, read_arrays(self._poses_path))
            recovery = Recovery(stored.world_frame_id.tobytes().decode(), stored.sigmas, stored.frame_sigmas)
        poses = Trajectory(stored.stamps_ns, stored.positions_m, stored.quats_xyzw)
        return [poses.select(stored.run_numbers == number) for number in range(len(self._runs))], recovery

    def write_map(self, mapped: Mapped) -> None:
        frames = mapped.frames
        digests = self._runs_digest(), self._images_digest(frames.run_numbers, frames.frame_numbers)
        columns = np.array(frames.delays_ns), frames.run_numbers, frames.frame_numbers, frames.stretches
        stored = _Frames(*digests, *columns, np.array(mapped.limit), np.array(mapped.seconds))
        with together(self._paths, overwrite=True) as (frames_draft, reconstruction_draft, poses_draft):
            write_arrays(frames_draft, vars(stored))
            write_reconstruction(reconstruction_draft, mapped.reconstruction)
            if recovery := mapped.recovery:
                paths, name = frames.run_truths, np.frombuffer(recovery.world_frame_id.encode(), np.uint8)
                numbers = np.arange(len(paths)).repeat(list(map(len, paths)))
                parts = zip(*((path.stamps_ns, path.positions_m, path.quats_xyzw) for path in paths), strict=True)
                stamps_ns, positions_m, quats_xyzw = map(np.concatenate, parts)
                sigmas = recovery.sigmas, recovery.frame_sigmas
                write_arrays(poses_draft, vars(_Recovered(numbers, stamps_ns, positions_m, quats_xyzw, *sigmas, name)))

    def remove(self) -> None:
        """Any other file in the folder stays."""
        for path in self._paths:
            path.unlink(missing_ok=True)
        with suppress(OSError):
            self.folder.rmdir()

    def _expect(self, is_ours: bool) -> None:
        if not is_ours:
            raise InputError(
                f"{self.folder} is a checkpoint for other runs, or for another version, method or --from. {REMEDY}"
            )

    def _runs_digest(self) -> np.ndarray:
        parts = [package_version().encode()]
        if self._base:
            parts += [self._base.arrays.ids.tobytes(), self._base.arrays.points_m.tobytes()]
        for run in self._runs:
            parts += [f"{run.camera} {run.world_frame_id} {len(run)}".encode(), run.stamps_ns.tobytes()]
            if run.has_truth:
                given, axes = run.priors()
                parts += [
                    bytes(axes),
                    *(each.tobytes() for each in (given.stamps_ns, given.positions_m, given.quats_xyzw)),
                ]
        return _digest(parts)

    def _images_digest(self, run_numbers: np.ndarray, frame_numbers: np.ndarray) -> np.ndarray:
        rows = zip(run_numbers, frame_numbers, strict=True)
        return _digest(self._runs[run].image_paths[frame].read_bytes() for run, frame in rows)


def _digest(parts: Iterable[bytes]) -> np.ndarray:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part)
    return np.frombuffer(digest.digest(), np.uint8)

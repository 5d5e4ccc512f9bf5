"""A map with its evidence: keyframes, what was observed in them, and the priors on their poses."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from capsule_pose_ros.core.camera import CameraModel
from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.map.landmarks import Map
from capsule_pose_ros.map.poses import Poses
from capsule_pose_ros.map.priors import PosePriors

# With this many observations, the images pin a keyframe down.
PINNING_OBSERVATIONS = 15


@dataclass(frozen=True, eq=False)
class RigCamera:
    """One camera of the capsule: its pinhole view, and where it sits. A keyframe's pose is the first camera's."""

    view: CameraModel
    first_T_camera: Pose = field(default_factory=Pose.identity)


@dataclass(frozen=True, eq=False)
class Keyframes:
    """Row by row, in order of time within each run: the frame of a run that it is, and its pose in the world.

    Keyframes follow each other closely within one of `stretches`. Their images stay in the runs.
    """

    run_numbers: np.ndarray
    frame_numbers: np.ndarray
    stamps_ns: np.ndarray
    stretches: np.ndarray
    poses: Poses

    def __len__(self) -> int:
        return len(self.poses)

    def joined(self, other: Keyframes) -> Keyframes:
        """The others begin a new stretch."""
        return Keyframes(
            np.append(self.run_numbers, other.run_numbers),
            np.append(self.frame_numbers, other.frame_numbers),
            np.append(self.stamps_ns, other.stamps_ns),
            np.append(self.stretches, other.stretches + self.stretches.max() + 1),
            self.poses.joined(other.poses),
        )


class Observations(NamedTuple):
    """Row by row, sorted by keyframe: that camera saw that landmark, as a `MATCH` that was found.

    `keyframes`, `cameras` and `landmarks` are rows of the reconstruction's keyframes, cameras and map.
    """

    keyframes: np.ndarray
    cameras: np.ndarray
    landmarks: np.ndarray
    matches: np.ndarray

    @staticmethod
    def gather(per_keyframe: Iterable[tuple[np.ndarray, np.ndarray]]) -> Observations:
        """From the landmarks and matches of the first camera in each keyframe."""
        landmarks, matches = zip(*per_keyframe, strict=True)
        keyframes = np.repeat(np.arange(len(landmarks)), [len(rows) for rows in landmarks])
        cameras = np.zeros(len(keyframes), np.uint8)
        return Observations(keyframes, cameras, np.concatenate(landmarks), np.concatenate(matches))

    def select(self, rows: np.ndarray | slice) -> Observations:
        if isinstance(rows, slice):
            return Observations(*(column[rows] for column in self))
        # Indexing the records of the matches would be many times slower.
        rows = np.flatnonzero(rows) if rows.dtype == bool else rows
        return Observations(*(column.take(rows) for column in self))

    def shifted(self, shifts_px: np.ndarray) -> Observations:
        matches = self.matches.copy()
        matches["x"] += shifts_px[:, 0]
        matches["y"] += shifts_px[:, 1]
        return self._replace(matches=matches)

    def of_keyframe(self, keyframe: int) -> Observations:
        return self.select(slice(*np.searchsorted(self.keyframes, (keyframe, keyframe + 1))))

    def of_keyframes(self, kept: np.ndarray) -> Observations:
        """Those in the keyframes of the mask `kept`, which are numbered anew."""
        observations = self.select(kept[self.keyframes])
        return observations._replace(keyframes=(np.cumsum(kept) - 1)[observations.keyframes])

    def first_keyframes(self, landmarks: int) -> np.ndarray:
        """For each of so many landmarks, the first keyframe that observes it, or 0."""
        first = np.zeros(landmarks, np.int64)
        first[self.landmarks[::-1]] = self.keyframes[::-1]
        return first

    def of_landmarks(self, kept: np.ndarray) -> Observations:
        """Those of the landmarks in the mask `kept`, renumbered to match `Map.select(kept)`."""
        observations = self.select(kept[self.landmarks])
        return observations._replace(landmarks=(np.cumsum(kept) - 1)[observations.landmarks])


class Inheritance(NamedTuple):
    """Landmarks with an id below `next_id` come from an earlier model, whose observations are gone.

    Each is taken to be known to so many of its texels, across its line of sight and along it.
    """

    next_id: int = 0
    across_texels: float = 1.0
    along_texels: float = 1.0


@dataclass(frozen=True, eq=False)
class Reconstruction:
    """All that mapping knows. `priors` has an entry for each source, and `rounds` counts the refinements so far.

    Landmarks with an id below `first_free_id` stay in place, as a model's do while a localizer explores beyond it.
    `lenses` has the first camera of each run, as refined so far. Its readout is taken out of the observations.
    """

    cameras: tuple[RigCamera, ...]
    keyframes: Keyframes
    priors: tuple[PosePriors, ...]
    map: Map
    observations: Observations
    rounds: int = 0
    first_free_id: int = 0
    lenses: tuple[CameraModel, ...] = ()
    inheritance: Inheritance = field(default_factory=Inheritance)

    @property
    def held(self) -> np.ndarray:
        """For each landmark, whether it stays in place."""
        return self.map.ids < self.first_free_id

    @property
    def inherited(self) -> np.ndarray:
        """For each landmark, whether it comes from an earlier model."""
        return self.map.ids < self.inheritance.next_id

    def inherited_informations(self) -> np.ndarray:
        """(n, 3, 3): the inverse covariance of what that model knew of each landmark's place."""
        informations, old = np.zeros((len(self.map), 3, 3)), self.map.patches.select(self.inherited)
        along, (_, across_texels, along_texels) = old.sights[:, :, None] * old.sights[:, None], self.inheritance
        areas_m2 = np.linalg.norm(old.axes_m, axis=2).prod(axis=1)[:, None, None]
        informations[self.inherited] = ((np.eye(3) - along) / across_texels**2 + along / along_texels**2) / areas_m2
        return informations

    @property
    def view(self) -> CameraModel:
        """That of the first camera."""
        return self.cameras[0].view

    @property
    def pinned(self) -> np.ndarray:
        """For each keyframe, whether the images pin it down."""
        return np.bincount(self.observations.keyframes, minlength=len(self.keyframes)) >= PINNING_OBSERVATIONS

    @property
    def depth_m(self) -> float:
        """The usual distance from a keyframe to a landmark that it observes."""
        some = self.observations.select(slice(None, None, len(self.observations.keyframes) // 100_000 + 1))
        offsets_m = self.map.points_m[some.landmarks] - self.keyframes.poses.positions_m[some.keyframes]
        return float(np.median(np.linalg.norm(offsets_m, axis=1)))

    def observed_m(self) -> np.ndarray:
        """(observations, 3): each one's landmark, in the frame of its keyframe."""
        seen, poses = self.observations, self.keyframes.poses
        arms_m = self.map.points_m[seen.landmarks] - poses.positions_m[seen.keyframes]
        return np.einsum("nji,nj->ni", poses.rotations[seen.keyframes], arms_m)

    def points_in(self, keyframe: int) -> np.ndarray:
        """The world points (n, 3) that the keyframe observes."""
        return self.map.points_m[self.observations.of_keyframe(keyframe).landmarks]

    def with_landmarks(self, kept: np.ndarray) -> Reconstruction:
        """Only those in the mask `kept`, with their observations."""
        return replace(self, map=self.map.select(kept), observations=self.observations.of_landmarks(kept))

    def extended(self, keyframes: Keyframes, priors: Iterable[PosePriors]) -> Reconstruction:
        """With more keyframes, which observe nothing yet. Their `priors` count rows from the first of them."""
        first = len(self.keyframes)
        shifted = (
            replace(
                each, keyframes=each.keyframes + first, origins=None if each.origins is None else each.origins + first
            )
            for each in priors
        )
        return replace(self, keyframes=self.keyframes.joined(keyframes), priors=(*self.priors, *shifted))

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
        return Observations(*(column[rows] for column in self))

    def of_keyframe(self, keyframe: int) -> Observations:
        return self.select(slice(*np.searchsorted(self.keyframes, (keyframe, keyframe + 1))))

    def first_keyframes(self, landmarks: int) -> np.ndarray:
        """For each of so many landmarks, the first keyframe that observes it, or 0."""
        first = np.zeros(landmarks, np.int64)
        first[self.landmarks[::-1]] = self.keyframes[::-1]
        return first

    def of_landmarks(self, kept: np.ndarray) -> Observations:
        """Those of the landmarks in the mask `kept`, renumbered to match `Map.select(kept)`."""
        observations = self.select(kept[self.landmarks])
        return observations._replace(landmarks=(np.cumsum(kept) - 1)[observations.landmarks])


@dataclass(frozen=True, eq=False)
class Reconstruction:
    """All that mapping knows. `priors` has an entry for each source, and `rounds` counts the refinements so far.

    Landmarks with an id below `first_free_id` come from an earlier model, whose evidence is gone: they stay in place.
    """

    cameras: tuple[RigCamera, ...]
    keyframes: Keyframes
    priors: tuple[PosePriors, ...]
    map: Map
    observations: Observations
    rounds: int = 0
    first_free_id: int = 0

    @property
    def held(self) -> np.ndarray:
        """For each landmark, whether it stays in place."""
        return self.map.ids < self.first_free_id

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

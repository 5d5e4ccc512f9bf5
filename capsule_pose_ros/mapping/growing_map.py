"""The state of a map that is still growing, and the steps that change it: append, observe, adjust and seed."""

import numpy as np

from capsule_pose_ros.core.camera import CameraModel
from capsule_pose_ros.core.pose import Pose, unit
from capsule_pose_ros.map.landmarks import Map
from capsule_pose_ros.map.poses import Poses
from capsule_pose_ros.map.reconstruction import Keyframes, Observations, Reconstruction, RigCamera
from capsule_pose_ros.mapping.appearance import average_appearance
from capsule_pose_ros.mapping.assumptions import Assumptions, velocity_changes
from capsule_pose_ros.mapping.bundle import Adjustment, adjust
from capsule_pose_ros.mapping.depth import DEPTH
from capsule_pose_ros.mapping.growth_settings import GROWTH
from capsule_pose_ros.mapping.rigid_alignment import RigidAligner
from capsule_pose_ros.mapping.seeding import cut_patches
from capsule_pose_ros.vision.matching import MATCH, match_all
from capsule_pose_ros.vision.patches import Patches
from capsule_pose_ros.vision.resection import OUTLIERS

# What is kept of a landmark: how often it was tried, whether it was seen with parallax, the first keyframe that saw it,
# and the guess of its inverse distance there. `row` is that observation's, or -1 once the guess is no longer needed.
RECORD = np.dtype(
    [("tries", float), ("solid", bool), ("host", int), ("row", int), ("nearness", float), ("sigma", float)]
)
NO_ROWS, NO_MATCHES = np.zeros(0, np.int64), np.zeros(0, MATCH)


class GrowingMap:
    """Keyframes and landmarks are only ever appended, so their rows last. A track is a chain of tracked frames."""

    def __init__(self, view: CameraModel, pyramid_shape: tuple[int, ...]) -> None:
        self.view, self.patches, self.poses = view, Patches.blank(0), Poses.of([])
        self.seen = self._room = Observations.gather([(NO_ROWS, NO_MATCHES)])
        # Pages that are never written take no memory.
        self._pyramids = np.zeros((GROWTH.max_keyframes, *pyramid_shape), np.int8)
        self._records, self._stamps_ns, self._tracks, self._track_start = np.zeros(0, RECORD), NO_ROWS, NO_ROWS, 0

    def __len__(self) -> int:
        return len(self.poses)

    @property
    def pyramids(self) -> np.ndarray:
        return self._pyramids[: len(self)]

    @property
    def is_full(self) -> bool:
        return len(self) == GROWTH.max_keyframes

    def begin_track(self) -> None:
        self._track_start = len(self)

    def count_solid(self, landmarks: np.ndarray) -> int:
        """How many of them were seen with parallax."""
        return int(np.count_nonzero(self._records["solid"][landmarks]))

    def reconstruction(self) -> Reconstruction:
        """Its keyframes are in the order in which they were added, and name no frames."""
        return self._as_reconstruction(self.poses, self.patches, self.seen)

    def points_in(self, keyframe: int) -> np.ndarray:
        return self.patches.points_m[self.seen.of_keyframe(keyframe).landmarks]

    def aligner(self, rows: np.ndarray | None = None) -> RigidAligner:
        """On those landmarks, or on all."""
        return RigidAligner(self.view, self.patches, rows)

    def append(
        self, stamp_ns: int, pyramid: np.ndarray, camera_T_world: Pose, rows: np.ndarray, matches: np.ndarray
    ) -> None:
        self._pyramids[len(self)] = pyramid
        self._stamps_ns, self._tracks = np.append(self._stamps_ns, stamp_ns), np.append(self._tracks, self._track_start)
        self.poses = self.poses.joined(Poses.of([camera_T_world.inverse()]))
        self.add_observations(rows, matches)

    def observe(self, aligner: RigidAligner, pyramid: np.ndarray, pose: Pose) -> tuple[np.ndarray, np.ndarray]:
        """The aligner's landmarks that are found at that camera_T_world, and their matches."""
        rows, matches = aligner.search(pyramid, pose, GROWTH.cells_px, 2)
        self._records["tries"][rows] += matches["visible"]
        return rows[matches["found"]], matches[matches["found"]]

    def add_observations(self, rows: np.ndarray, matches: np.ndarray) -> None:
        """To the newest keyframe. The columns are views of longer arrays, so that they are seldom copied."""
        start, end = len(self.seen.keyframes), len(self.seen.keyframes) + len(rows)
        if end > len(self._room.keyframes):
            self._room = Observations(*(np.resize(column, 2 * end) for column in self.seen))
        for column, values in zip(self._room, (len(self) - 1, 0, rows, matches), strict=True):
            column[start:end] = values
        self.seen = self._room.select(slice(end))

    def window(self) -> tuple[int, np.ndarray]:
        """The first of the newest keyframes, and the landmarks that they observe."""
        first = max(len(self) - GROWTH.window, self._track_start)
        return first, np.unique(self.seen.landmarks[np.searchsorted(self.seen.keyframes, first) :])

    def adjust_all(self, miss_px: float = 1.0) -> np.ndarray:
        """`miss_px` is how far the newest observations may be off. Returns each observation's chi2."""
        slacks_px = (*(miss_px / 2.5 ** np.arange(np.log(2 * miss_px))), 0.25)
        whole = self.reconstruction()
        result = adjust(whole, slacks_px, assumptions=self._assumed(whole, self._records[self._records["row"] >= 0], 0))
        self.poses, self.patches = result.reconstruction.keyframes.poses, _carried(whole, result)
        return result.chi2

    def adjust_window(self) -> None:
        """Adjusts the newest keyframes, rates and averages their patches, and drops the newest one's outliers."""
        (first, landmarks), seen = self.window(), self.seen
        first, numbers = max(first, 1), np.full(len(self._records), -1)
        numbers[landmarks] = np.arange(len(landmarks))
        rows = np.flatnonzero((numbers >= 0)[seen.landmarks])
        owners, is_new = numbers[seen.landmarks[rows]], seen.keyframes[rows] >= first
        earlier = np.bincount(owners[~is_new], minlength=len(landmarks))[owners]
        is_guess = self._records["row"][seen.landmarks[rows]] == rows
        is_drawn = np.random.default_rng(0).random(len(rows)) * earlier < GROWTH.holding_observations
        rows, is_guess = (column[is_new | is_guess | is_drawn] for column in (rows, is_guess))
        guesses = self._records[seen.landmarks[rows[is_guess]]]
        guesses["row"] = np.flatnonzero(is_guess)
        near = seen.select(rows)._replace(landmarks=numbers[seen.landmarks[rows]])
        window = self._as_reconstruction(self.poses, self.patches.select(landmarks), near)
        result = adjust(window, GROWTH.slacks_px, fixed=first, assumptions=self._assumed(window, guesses, first))
        self._records["row"][landmarks[result.depth_sigmas < GROWTH.known_depth_sigma]] = -1
        self.poses, patches = result.reconstruction.keyframes.poses, _carried(window, result)

        fits, is_newest = result.chi2 < OUTLIERS.inlier_chi2, near.keyframes == len(self) - 1
        hits = np.bincount(owners, minlength=len(landmarks)) - np.bincount(near.landmarks, ~fits, len(landmarks))
        strengths = np.bincount(near.landmarks, fits * near.matches["correlation"] ** 2) / np.bincount(near.landmarks)
        patches.qualities[:] = (strengths * hits / (self._records["tries"][landmarks] + 2)).clip(0.01, 1)
        due = np.isin(hits, GROWTH.averaged_at) & (np.bincount(near.landmarks, is_newest & fits) > 0)
        young = self._as_reconstruction(self.poses, patches, near.select(fits)).with_landmarks(due)
        _assign(patches, due, average_appearance(young, self._pyramids).patches)
        _assign(self.patches, landmarks, patches)

        start = len(seen.keyframes) - np.count_nonzero(is_newest)
        self.seen, kept = seen.select(slice(start)), seen.select(rows[is_newest & fits])
        self.add_observations(kept.landmarks, kept.matches)
        points_m, eyes_m = self.patches.points_m[kept.landmarks], self.poses.positions_m
        sights = unit(points_m - eyes_m[-1]) - unit(points_m - eyes_m[self._records["host"][kept.landmarks]])
        self._records["solid"][kept.landmarks] |= np.linalg.norm(sights, axis=1) > GROWTH.solid_parallax_rad

    def seed(self, anchors_m: np.ndarray) -> None:
        """New patches in the newest keyframe, on the wall through `anchors_m` (camera frame)."""
        pose, pyramid, anchors_m = self.poses.pose(-1), self.pyramids[-1], anchors_m[anchors_m[:, 2] > 0]
        if len(anchors_m) >= DEPTH.min_anchors:
            covering = self.seen.of_keyframe(len(self) - 1).matches
            anchors_m = anchors_m[:: len(anchors_m) // GROWTH.max_anchors + 1]
            seeds = cut_patches(self.view, pyramid, pose, covering, anchors_m, GROWTH.spacings_px)
            seeds.qualities[:] = GROWTH.seed_quality
            matches = match_all(pyramid, seeds, np.arange(len(seeds.points_m)), self.view.matrix, pose.inverse(), 0)
            seeds, matches = seeds.select(matches["found"]), matches[matches["found"]]
            usual = 1 / np.median(np.linalg.norm(anchors_m, axis=1))
            nearness = (1 / np.linalg.norm(seeds.points_m - pose.position_m, axis=1)).clip(usual / 2, usual * 2)
            records = np.ones(len(matches), RECORD)
            records["row"] = len(self.seen.keyframes) + np.arange(len(matches))
            # The first keyframe's depths come from two views.
            records["host"], records["solid"] = len(self) - 1, len(self) == 1
            records["nearness"], records["sigma"] = nearness, GROWTH.guess_sigma * usual
            self.add_observations(len(self._records) + np.arange(len(matches)), matches)
            self.patches, self._records = self.patches.joined(seeds), np.append(self._records, records)

    def _assumed(self, part: Reconstruction, guesses: np.ndarray, fixed: int) -> Assumptions:
        return Assumptions(
            guesses["row"], guesses["nearness"], guesses["sigma"], velocity_changes(part.keyframes, fixed)
        )

    def _as_reconstruction(self, poses: Poses, patches: Patches, seen: Observations) -> Reconstruction:
        rows, count = np.arange(len(poses)), len(patches.points_m)
        keyframes = Keyframes(0 * rows, rows, self._stamps_ns, self._tracks, poses)
        return Reconstruction((RigCamera(self.view),), keyframes, (), Map(patches, np.arange(count), count), seen)


def _carried(before: Reconstruction, result: Adjustment) -> Patches:
    """The adjusted patches, turned and resized so that each looks the same from the first keyframe that saw it."""
    patches, seen, after = before.map.patches, before.observations, result.reconstruction
    hosts = seen.first_keyframes(len(before.map))
    was, now = before.keyframes.poses, after.keyframes.poses
    turns = (now @ was.inverse()).rotations[hosts]
    arms_m = after.map.points_m - now.positions_m[hosts]
    growth = np.linalg.norm(arms_m, axis=1) / np.linalg.norm(patches.points_m - was.positions_m[hosts], axis=1)
    return after.map.updated(
        axes_m=patches.axes_m @ turns.transpose(0, 2, 1) * growth[:, None, None],
        sights=np.einsum("nij,nj->ni", turns, patches.sights),
    ).patches


def _assign(patches: Patches, rows: np.ndarray, values: Patches) -> None:
    for column, new in zip(patches, values, strict=True):
        column[rows] = new

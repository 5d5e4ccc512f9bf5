"""All the pieces of a live map. It takes keyframes, finds lost frames, starts pieces and merges them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from capsule_pose_ros.core.camera import CameraModel, RightCamera
from capsule_pose_ros.core.estimate import MapEvent
from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.formats.model_parts import MapModel
from capsule_pose_ros.map.landmarks import Map
from capsule_pose_ros.map.poses import Poses
from capsule_pose_ros.mapping.anchoring import Similarity
from capsule_pose_ros.mapping.depth import wall_points
from capsule_pose_ros.mapping.drift import Drift, drift_step
from capsule_pose_ros.mapping.growing_map import Shot
from capsule_pose_ros.mapping.growth_settings import ATLAS, LIMITS
from capsule_pose_ros.mapping.incremental import IncrementalMapper
from capsule_pose_ros.mapping.rigid_alignment import Located
from capsule_pose_ros.mapping.shutter import Shutter
from capsule_pose_ros.mapping.starter import Starter
from capsule_pose_ros.mapping.young_index import YoungIndex
from capsule_pose_ros.tracking.places import PLACES, Places
from capsule_pose_ros.vision.matching import pixels_of
from capsule_pose_ros.vision.resection import stepped
from capsule_pose_ros.vision.view import pixel_rays


class Update(NamedTuple):
    """One piece as it is now. Nothing in it changes afterwards, so a tracker in another thread may use it.

    `confirmed`, `solid`, `offered` and `drift` go by the rows of `landmarks`. Only those near the camera are offered.
    `new_T_old` is how the map has moved around the camera, and `found` the last pose of frames that were lost.
    """

    piece: int
    pieces: tuple[int, ...]
    is_stereo: bool
    landmarks: Map
    confirmed: np.ndarray
    solid: np.ndarray
    offered: YoungIndex
    drift: Drift
    places: Places
    keyframes: Poses
    depth_m: float
    readout_s: float
    new_T_old: Pose
    found: Pose | None
    event: MapEvent | None


class Atlas:
    """Pieces go by number, and a `base` model is piece 0. Poses are world_T_camera, in the piece's own frame."""

    def __init__(
        self, camera: CameraModel, view: CameraModel, right: RightCamera | None, base: MapModel | None
    ) -> None:
        self._view, self._starter = view, Starter(view, right)
        self._pieces: dict[int, IncrementalMapper] = {}
        self._piece = self._tracked = self._next_piece = self._searches = self._added = 0
        self._shutter = Shutter(camera, view)
        if base:
            self._open(IncrementalMapper.in_model(base, view, right.left_T_right if right else None))
        self._new_T_old = Pose.identity()
        self._event: MapEvent | None = None
        # The last pose, the step that led to it, and its stamp.
        self._trail: tuple[Pose, Pose, int] | None = None
        self._lost_ns: int | None = None

    def extend(self, piece: int, shot: Shot, pose: Pose, is_new_track: bool) -> Update:
        """Takes a tracked frame as a keyframe."""
        self._piece, self._tracked, self._lost_ns = piece, piece, None
        self._starter.reset()
        if is_new_track:
            self._mapper.map.begin_track()
        pose = self._add(shot, pose)
        # The second camera has come back, and gives the scale that the piece lacks.
        if self._rank(self._piece)[:2] == (False, False) and (mapper := self._starter.from_pair(shot)):
            self._merge(self._open(mapper), shot, mapper.relocalize(shot.pyramid, [Pose.identity()]), pose)
        return self._update(None)

    def recover(self, piece: int, shots: Sequence[Shot], trail: tuple[Pose, Pose, int] | None) -> Update | None:
        """For frames that the tracker has lost. `trail` is its last pose, step and stamp, if it had any since."""
        self._tracked = piece
        if trail:
            self._piece, self._trail, self._lost_ns = piece, trail, None
            self._starter.reset()
        added, lost = self._added, self._follow(shots)
        if lost and not self._relocalize(lost[-1]) and not self._start(lost):
            return self._update(None) if self._added != added and self._piece in self._pieces else None
        self._lost_ns = None
        return self._update(self._trail[0] if self._trail else None)

    def forget(self, piece: int) -> None:
        del self._pieces[piece]
        self._trail = self._lost_ns = None

    @property
    def _mapper(self) -> IncrementalMapper:
        return self._pieces[self._piece]

    def _follow(self, shots: Sequence[Shot]) -> list[Shot]:
        """Tracks on from the trail, more leniently than a published pose allows. Gives the frames left over."""
        if not self._trail or self._piece not in self._pieces:
            return list(shots)
        lost: list[Shot] = []
        for shot in shots:
            pose, step, stamp_ns = self._trail
            is_near, guesses = (
                0 <= (shot.stamp_ns - stamp_ns) * 1e-9 < ATLAS.trail_s,
                [(pose @ step).inverse(), pose.inverse()],
            )
            if not (is_near and (found := self._mapper.track(shot.pyramid, guesses, needs_scale=False))):
                lost.append(shot)
                continue
            step = step if lost else (found.camera_T_world @ pose).inverse()
            pose = found.camera_T_world.inverse()
            if lost or shot is shots[-1] or self._mapper.wants_keyframe(found):
                pose = self._add(shot, pose)
            self._trail, lost = (pose, step, shot.stamp_ns), []
        return lost

    def _relocalize(self, shot: Shot) -> bool:
        self._searches += 1
        for piece in sorted(self._pieces, key=self._rank, reverse=True):
            mapper = self._pieces[piece]
            if found := mapper.relocalize(shot.pyramid, [], self._searches % len(PLACES.attempts)):
                self._piece = piece
                mapper.resume(found.rows)
                self._trail = self._add(shot, found.camera_T_world.inverse()), Pose.identity(), shot.stamp_ns
                return True
        return False

    def _start(self, shots: list[Shot]) -> bool:
        """A loss is often brief, so a new piece waits for a while."""
        self._lost_ns = min(self._lost_ns or shots[0].stamp_ns, shots[0].stamp_ns)
        if self._pieces and (shots[-1].stamp_ns - self._lost_ns) * 1e-9 < ATLAS.patience_s:
            return False
        first, rest = self._starter.from_pair(shots[-1]), shots[:0]
        for number, shot in enumerate([] if first else shots):
            if begun := self._starter.extend(shot):
                first, rest = begun[0], begun[1] + shots[number + 1 :]
                break
        if not first:
            return False
        before = self._piece, self._next_piece, self._new_T_old, self._event
        self._piece = piece = self._open(first)
        self._trail = Pose.identity(), Pose.identity(), int(first.map.stamps_ns[0])
        if rest:
            step = 1e-9 * (rest[0].stamp_ns - self._trail[2]) * first.map.rates[0]
            self._trail = Pose.identity(), stepped(Pose.identity(), step).inverse(), rest[0].stamp_ns
        if self._follow(rest) and self._piece == piece:
            del self._pieces[piece]
            (self._piece, self._next_piece, self._new_T_old, self._event), self._trail = before, None
            return False
        self._event = self._event or MapEvent.STARTED
        return True

    def _open(self, mapper: IncrementalMapper) -> int:
        mapper.map.shutter = self._shutter
        self._pieces[self._next_piece], self._next_piece = mapper, self._next_piece + 1
        return self._next_piece - 1

    def _rank(self, piece: int) -> tuple[bool, bool, int]:
        """Of two pieces that merge, the higher keeps its frame."""
        grown = self._pieces[piece].map
        return grown.first_free_id > 0, len(grown.cameras) > 1, len(grown)

    def _add(self, shot: Shot, pose: Pose) -> Pose:
        """The keyframe's pose afterwards, in whichever piece is then the present one."""
        mapper, loops, pose = self._mapper, self._mapper.loops, pose.orthonormal()
        if not mapper.add_keyframe(shot, pose.inverse()):
            return pose
        self._added += 1
        if self._added % LIMITS.every == 0:
            mapper.thin()
        self._event = self._event or (MapEvent.LOOP_CLOSED if mapper.loops > loops else None)
        pose = self._moved(pose)
        others = [piece for piece in self._pieces if piece != self._piece]
        if others and (found := self._pieces[other := others[self._added % len(others)]].relocalize(shot.pyramid, [])):
            pose = self._merge(other, shot, found, pose)
        return pose

    def _moved(self, was: Pose) -> Pose:
        now = self._mapper.map.poses.pose(-1)
        self._new_T_old = (now @ was.inverse() @ self._new_T_old).orthonormal()
        return now

    def _merge(self, other: int, shot: Shot, found: Located | None, pose: Pose) -> Pose:
        """The newest keyframe, at that pose, is `found` in the other piece too. Both must show one wall."""
        ours, theirs = self._mapper.map, self._pieces[other].map
        rows = ours.seen.of_keyframe(len(ours) - 1).landmarks
        if not found or len(rows := rows[ours.records["solid"][rows]]) < ATLAS.min_common:
            return pose
        own_m = wall_points(pose, ours.patches.points_m[rows], pixel_rays(self._view, pixels_of(found.matches)))
        depths_m = found.camera_T_world.apply(theirs.patches.points_m[found.rows])[:, 2]
        ratios = np.log(np.abs(depths_m / pose.inverse().apply(own_m)[:, 2]))
        if np.median(np.abs(ratios - np.median(ratios))) > ATLAS.max_depth_scatter:
            return pose
        scale = 1.0 if len(ours.cameras) == len(theirs.cameras) == 2 else float(np.exp(np.median(ratios)))
        sides = [(other, found.camera_T_world.inverse(), found.rows), (self._piece, pose, rows)]
        if self._rank(self._piece) > self._rank(other):
            sides, scale = sides[::-1], 1 / scale
        (self._piece, there, kept_rows), (gone, here, gone_rows) = sides
        mapper, first = self._mapper, len(self._mapper.map.landmarks)
        joint = np.diag(np.repeat([found.depth_m, 1.0], 3) * ATLAS.merging_sigma) ** 2
        drift = mapper.map.drift.at(kept_rows) + drift_step(there.position_m, joint, ATLAS.merging_scale_sigma)
        similarity = Similarity(there @ Pose(here.rotation, scale * here.position_m).inverse(), scale)
        mapper.absorb(self._pieces.pop(gone), similarity, drift)
        mapper.weld(shot, there.inverse(), kept_rows, gone_rows + first)
        self._event = MapEvent.MERGED
        return self._moved(pose)

    def _update(self, found: Pose | None) -> Update:
        while len(self._pieces) > LIMITS.pieces:
            # The tracker may find its way back into its own piece meanwhile.
            del self._pieces[min(self._pieces.keys() - {self._piece, self._tracked}, key=self._rank)]
        mapper, grown = self._mapper, self._mapper.map
        is_near, confirmed = grown.mask(mapper.local_rows) | grown.held, grown.confirmed
        kept = is_near | confirmed
        landmarks = grown.landmarks.select(kept)
        offered = landmarks.patches._replace(qualities=landmarks.patches.qualities * is_near[kept])
        seen_m = grown.points_in(len(grown) - 1) - grown.poses.positions_m[-1:] if len(grown) else np.ones((1, 3))
        update = Update(
            self._piece,
            tuple(self._pieces),
            len(grown.cameras) > 1,
            landmarks,
            confirmed[kept],
            grown.records["solid"][kept],
            YoungIndex(offered, self._view, ATLAS.sigma_factor * grown.records["sigma"][kept], grown.trusts[kept]),
            grown.drift._replace(rows=grown.drift.rows[kept]),
            mapper.places,
            grown.poses,
            float(np.median(np.linalg.norm(seen_m, axis=1))),
            self._shutter.readout_s,
            self._new_T_old,
            found,
            self._event,
        )
        self._new_T_old, self._event = Pose.identity(), None
        return update

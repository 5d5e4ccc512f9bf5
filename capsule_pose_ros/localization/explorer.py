"""A world that grows: the tracker's side of mapping.

The tracker works in the frame of one piece of map, as the mapper last gave it. The mapper has one job at a time, and a
frame that comes while it is busy is no keyframe. So the two share nothing that changes.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace

import numpy as np

from capsule_pose_ros.core.camera import RightCamera
from capsule_pose_ros.core.errors import InputError
from capsule_pose_ros.core.estimate import Fix, MapEvent, Reason, Tolerances
from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.formats.model_parts import MapModel
from capsule_pose_ros.formats.world_frame import is_unscaled
from capsule_pose_ros.localization.anchor import Anchor, fit_tie, is_noticeable
from capsule_pose_ros.localization.live_piece import LivePiece
from capsule_pose_ros.localization.live_prior import PRIOR
from capsule_pose_ros.localization.live_sway import LiveSway
from capsule_pose_ros.localization.tracker import Eye, Images
from capsule_pose_ros.localization.warm_up import load_kernels
from capsule_pose_ros.localization.world import MapSnapshot, Published, World
from capsule_pose_ros.mapping.atlas import Atlas, Update
from capsule_pose_ros.mapping.growing_map import Shot
from capsule_pose_ros.mapping.growth_settings import ATLAS, GROWTH
from capsule_pose_ros.mapping.incremental import is_new_view
from capsule_pose_ros.tracking.alignment import Alignment
from capsule_pose_ros.tracking.forecast import Basis

# A job runs in the mapper's thread. What it returns is then called in the tracker's.
Job = Callable[[], Callable[[], None]]


class Explorer(World):
    def __init__(self, model: MapModel | None, eyes: Sequence[Eye], tolerances: Tolerances, background: bool) -> None:
        self._eyes, self._base = eyes, model
        self._piece = self._first = LivePiece(0, model, eyes, tolerances)
        super().__init__(self._piece.tracker, tolerances)
        self._executor = ThreadPoolExecutor(1, "mapper") if background else None
        self._job: Future[Callable[[], None]] | None = None
        self._lost: deque[Shot] = deque(maxlen=ATLAS.waiting_shots)
        load_kernels(mapping=True)

    def reset(self) -> None:
        """A job that is still running is left with the old atlas."""
        base, first = self._base, self._first
        has_scale = len(self._eyes) > 1 and not (base and is_unscaled(base.card.world_frame_id))
        camera = self._eyes[0].camera
        camera = replace(camera, readout_s=camera.readout_s or (base.card.camera.readout_s if base else 0.0))
        self._atlas = Atlas(camera, first.view, RightCamera(*self._eyes[1]) if has_scale else None, base)
        first.clear()
        self._pieces: dict[int, LivePiece] = {0: first} if base else {}
        self._event: MapEvent | None = None
        self._job, self._sway = None, LiveSway()
        self.world_T_odom, self._last = Pose.identity(), None
        self._show(first)
        super().reset()

    def forget_track(self) -> None:
        super().forget_track()
        self._lost.clear()
        # In the piece's frame: the last pose, the step that led to it, its stamp, and where to pick the track up.
        self._trail: tuple[Pose, Pose, int] | None = None
        self._found: Pose | None = None
        self._is_new_track, self._is_on_model, self._tracked = True, self._base is not None, 0
        self._offered_ns = 0
        # In another piece than the model's: where and when the model's tracker found the last frame.
        self._in_model: tuple[Pose, int] | None = None
        if self._piece is not self._first:
            self._first.tracker.reset()

    def tolerate(self, tolerances: Tolerances) -> None:
        super().tolerate(own := self._piece.in_own_units(tolerances))
        self._tolerances, self._limits = tolerances, tolerances if self._piece.anchor.tie else own

    def admits(self, covariance: np.ndarray) -> bool:
        return self._limits.admit(covariance)

    def catch_up(self) -> None:
        if self._job and self._job.done():
            job, self._job = self._job, None
            job.result()()
        if self._in_model and not self._job:
            self._return_to_model(*self._in_model)

    def search(self, stamp_ns: int, images: Images, reason: Reason) -> Fix | Reason:
        """Lets the mapper look for the frame, or start a new piece with it."""
        if isinstance(fix := super().search(stamp_ns, images, reason), Fix):
            return fix
        # A model that does not fit the wall or the lens is no reason to map them anew.
        if reason is not Reason.AMBIGUOUS and (reason is Reason.UNFAMILIAR or not self._is_on_model):
            self._lost.append(self._piece.shot(stamp_ns, images, self._sway.share))
        if self._lost and not self._job and not self._found:
            shots, trail, self._trail = list(self._lost), self._trail, None
            self._lost.clear()
            self._map(self._atlas.recover, self._piece.number, shots, trail)
        if found := self._found:
            self._found = None
            if isinstance(fix := self.tracker.solve(images, found, 0.0), Fix):
                self._is_new_track = False
                return fix
        return reason if self._pieces else Reason.STARTING

    def adopt(self, stamp_ns: int, images: Images, fix: Fix) -> Published:
        piece, solver, last = self._piece, self._piece.solver, self._trail
        assert solver.alignment
        pose, rows = solver.alignment.camera_T_world.inverse(), solver.alignment.rows
        self._is_new_track |= bool(last and (stamp_ns - last[2]) * 1e-9 > ATLAS.trail_s)
        self._trail, self._found = (pose, last[0].inverse() @ pose if last else Pose.identity(), stamp_ns), None
        self._lost.clear()
        self._tracked, self._is_on_model = self._tracked or len(rows), piece.shows_model(rows)
        period_s = (stamp_ns - last[2]) * 1e-9 if last else 0.0
        variances = piece.follow(solver.alignment, self._sway, period_s)
        solver.expect_young_map(not self._is_on_model)
        published = piece.publish(Published(fix, *self.tracker.motion.twist()), rows, variances)
        self._last = published.fix.world_T_camera
        self._follow_prior(stamp_ns, fix, published.fix)
        if piece.has_failed(published.fix, period_s, self._limits) and not self._job:
            self._atlas.forget(piece.number)
            self._pieces = {number: each for number, each in self._pieces.items() if each is not piece}
            self._show(self._first)
            self.forget_track()
            return published._replace(fix=replace(published.fix, held=True))
        # A model that does not fit the wall or the lens must not grow, nor any map from a pose that is only carried on.
        is_sound = not (fix.held and self._is_on_model) and solver.alignment.basis is not Basis.MOVING
        # A faint view in doubt may have slid. Landmarks cut from it would fit well, and take the track from the model.
        if self._base and piece is self._first and fix.is_faint:
            is_sound = is_sound and piece.is_sure(published.fix, self._limits)
        if is_sound and not self._job and not piece.is_modelled(solver.alignment):
            self._offer(stamp_ns, images, pose, solver.alignment)
        if not self._job and piece.anchor.is_due:
            self._fit_tie(stamp_ns)
        return published

    def seek_model(self, stamp_ns: int, images: Images, period_s: float) -> None:
        """Only the model's frame is the lab's. Its tracker finds faint views that the mapper would pass over."""
        self._in_model, tracker = None, self._first.tracker
        if self._base and self._piece is not self._first:
            fix = tracker.solve(images, tracker.motion.predict(stamp_ns), period_s)
            if isinstance(fix, Fix) and tracker.motion.follow(stamp_ns, fix) and not fix.held:
                self._in_model = fix.world_T_camera, stamp_ns

    def take_event(self) -> MapEvent | None:
        event, self._event = self._event, None
        return event

    def snapshot(self) -> MapSnapshot | None:
        return self._piece.snapshot(self.revision)

    def to_model(self) -> MapModel:
        """Of the model's piece, or else of the largest."""
        if not (pieces := list(self._pieces.values())):
            raise InputError("There is no map to save yet. Move the camera sideways along the wall, and try again.")
        return max(pieces, key=lambda piece: piece.size).to_model()

    def close(self) -> None:
        if self._executor:
            self._executor.shutdown(cancel_futures=True)

    def _to_map(self, world_T_camera: Pose) -> Pose:
        return self._piece.to_map(world_T_camera)

    def _offer(self, stamp_ns: int, images: Images, pose: Pose, alignment: Alignment) -> None:
        """Hands a tracked frame to the mapper, if it shows enough that is new, or a wall that has moved on."""
        piece, update, is_new_track = self._piece, self._piece.update, self._is_new_track
        kept_share, is_late = (
            len(alignment.rows) / self._tracked,
            stamp_ns > self._offered_ns + 1e9 * GROWTH.displaced_s,
        )
        if (
            not update
            or is_new_track
            or (is_late and alignment.moved_m > GROWTH.displaced_share * update.depth_m)
            or is_new_view(pose.inverse() @ update.keyframes.pose(-1), update.depth_m, kept_share)
        ):
            self._is_new_track, self._offered_ns = False, stamp_ns
            shot = piece.shot(stamp_ns, images, self._sway.share, True)
            self._map(self._atlas.extend, piece.number, shot, pose, is_new_track, now=False)

    def _submit(self, job: Job) -> None:
        if self._executor:
            self._job = self._executor.submit(job)
        else:
            self._job = Future()
            self._job.set_result(job())

    def _map(self, step: Callable[..., Update | None], *arguments: object, now: bool = True) -> None:
        """Unless it is wanted `now`, even a finished result waits for the next frame: this one has its pose."""
        pieces, tolerances = dict(self._pieces), self._tolerances

        def job() -> Callable[[], None]:
            if not (update := step(*arguments)):
                return lambda: None
            piece = pieces.get(update.piece) or LivePiece(update.piece, None, self._eyes, tolerances, update.depth_m)
            return lambda: self._take(piece, update)

        self._submit(job)
        if now:
            self.catch_up()

    def _take(self, piece: LivePiece, update: Update) -> None:
        old, trail = self._piece, self._trail
        self._pieces = {n: each for n, each in (self._pieces | {piece.number: piece}).items() if n in update.pieces}
        piece.use(update)
        if piece is not old and update.event is not MapEvent.MERGED and (trail or not update.found):
            # The tracker has found its way back meanwhile.
            return
        is_carried = piece is old or trail is not None
        self._event = self._event or update.event or (None if piece is old else MapEvent.RESUMED)
        if piece is not old:
            piece.tracker.reset()
            piece.tracker.motion = old.tracker.motion if is_carried else piece.tracker.motion
            self.prior.forget_fixes()
        piece.tracker.motion.move(update.new_T_old)
        if self._last:
            before = old.to_map(self._last)
            self._jump_to(piece.to_world(update.new_T_old @ before if is_carried else update.found or before))
        self._trail = trail and (update.new_T_old @ trail[0], *trail[1:])
        self._found, self._tracked = None if trail else update.found, 0
        self._show(piece)

    def _return_to_model(self, pose: Pose, stamp_ns: int) -> None:
        """The piece that is left may merge later."""
        self._in_model = None
        if self._piece is not self._first:
            self._trail, self._found, self._tracked = (pose, Pose.identity(), stamp_ns), None, 0
            self._is_new_track, self._is_on_model, self._event = True, True, MapEvent.RESUMED
            self._lost.clear()
            self.prior.forget_fixes()
            if self._last:
                self._jump_to(self._first.to_world(pose))
            self._show(self._first)

    def _jump_to(self, world_T_camera: Pose) -> None:
        """The last pose is now said to be there. In `odom` it stays."""
        assert self._last
        moved = world_T_camera @ self._last.inverse() @ self.world_T_odom
        self.world_T_odom, self._last = moved.orthonormal(), world_T_camera

    def _show(self, piece: LivePiece) -> None:
        self._piece, self.tracker, self.frame_id = piece, piece.tracker, piece.frame_id
        self.revision += 1
        self.tolerate(self._tolerances)

    def _follow_prior(self, stamp_ns: int, fix: Fix, published: Fix) -> None:
        """A prior that contradicts the images has no say in the frame."""
        piece, prior = self._piece, self.prior
        if fix.held or not (pairs := prior.pair(stamp_ns, fix)):
            return
        chi2 = np.zeros(len(pairs.poses))
        if prior.frame_id == self.frame_id:
            chi2 = pairs.chi2(piece.similarity.poses(pairs.poses), published.covariance)
            prior.judge(stamp_ns, chi2)
        if piece.is_untied:
            piece.anchor = piece.anchor if piece.anchor.frame_id == prior.frame_id else Anchor(prior.frame_id)
            piece.anchor.add(pairs, (chi2 < 2 * PRIOR.contradicting_chi2) & (not prior.contradicts(stamp_ns)))

    def _fit_tie(self, stamp_ns: int) -> None:
        piece, anchor = self._piece, self._piece.anchor
        arguments = (anchor.frame_id, anchor.take(), piece.is_metric, self._tolerances)

        def job() -> Callable[[], None]:
            tie, chi2 = fit_tie(*arguments)

            def take() -> None:
                if piece is not self._piece or anchor is not piece.anchor:
                    return
                if not anchor.tie and len(chi2):
                    self.prior.judge(stamp_ns, chi2)
                if tie and self._last:
                    last, before, is_first = self._last, piece.to_map(self._last), not anchor.tie
                    anchor.tie = tie
                    self._jump_to(piece.to_world(before))
                    if is_first or is_noticeable(last.inverse() @ self._last, self._tolerances):
                        self._event = self._event or MapEvent.ANCHORED
                    self._show(piece)

            return take

        self._submit(job)

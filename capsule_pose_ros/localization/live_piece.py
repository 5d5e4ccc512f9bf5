"""One piece of a growing map as the tracker has it, and how its poses are published."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import astuple, replace
from typing import cast

import numpy as np

from capsule_pose_ros.core.camera import CameraModel
from capsule_pose_ros.core.errors import InputError
from capsule_pose_ros.core.estimate import Fix, Reason, Tolerances
from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.formats.model_parts import MIN_LANDMARKS, MapModel
from capsule_pose_ros.formats.world_frame import is_unscaled, is_untied, piece_frame
from capsule_pose_ros.localization.anchor import Anchor
from capsule_pose_ros.localization.live_sway import LiveSway
from capsule_pose_ros.localization.map_solver import MapSolver
from capsule_pose_ros.localization.tracker import Eye, Images, Tracker
from capsule_pose_ros.localization.world import MapSnapshot, Published
from capsule_pose_ros.map.landmarks import Map
from capsule_pose_ros.mapping.anchoring import Similarity
from capsule_pose_ros.mapping.atlas import Update
from capsule_pose_ros.mapping.drift import pose_covariance
from capsule_pose_ros.mapping.growing_map import Shot
from capsule_pose_ros.mapping.growth_settings import ATLAS, DRIFT, GROWTH, START
from capsule_pose_ros.mapping.map_model import map_model
from capsule_pose_ros.tracking.alignment import Alignment
from capsule_pose_ros.tracking.places import Places
from capsule_pose_ros.vision.patches import PatchIndex

SAME = Similarity(Pose.identity(), 1.0)


class LivePiece:
    """It grows from the `base` model, or from nothing. `update` is what the mapper last said of it."""

    def __init__(
        self,
        number: int,
        base: MapModel | None,
        eyes: Sequence[Eye],
        tolerances: Tolerances,
        depth_m: float = START.unscaled_depth,
    ) -> None:
        self.number, self._base, self._eyes = number, base, eyes
        self._model = base or map_model(Map.empty(), Places.empty(), eyes[0].camera, "", depth_m)
        self.tracker = Tracker(self._model, eyes, tolerances)
        self._solvers = cast(list[MapSolver], self.tracker.solvers)
        self.update: Update | None = None
        self.anchor, self._farthest_m = Anchor(), START.unscaled_depth
        # Where the camera last saw wall whose depth is known.
        self._scaled_m = np.zeros(3)
        self._served_s = self._withheld_s = 0.0

    @property
    def view(self) -> CameraModel:
        return self._solvers[0].view

    @property
    def solver(self) -> MapSolver:
        """The one that gave the last fix."""
        return self._solvers[self.tracker.eye]

    @property
    def frame_id(self) -> str:
        return tie.frame_id if (tie := self.anchor.tie) else self._own_frame_id

    @property
    def is_untied(self) -> bool:
        """Whether a prior may give it another frame."""
        return is_untied(self._own_frame_id)

    @property
    def is_metric(self) -> bool:
        return not is_unscaled(self._own_frame_id)

    @property
    def similarity(self) -> Similarity:
        """From the piece's own frame to the world."""
        return tie.similarity if (tie := self.anchor.tie) else SAME

    @property
    def size(self) -> float:
        return np.inf if self._base else self.update.confirmed.sum() if self.update else 0

    def in_own_units(self, tolerances: Tolerances) -> Tolerances:
        """Without a scale, the most open view so far counts as having its wall at the usual distance in a stomach.

        So a start close to the wall, which makes the map's unit small, does not tighten them for good.
        """
        is_guessed = not (self.is_metric or self._base or self.anchor.tie)
        factor = self._farthest_m / START.unscaled_depth if is_guessed else 1 / self.similarity.scale
        return replace(tolerances, position_m=factor * tolerances.position_m)

    def clear(self) -> None:
        """Forgets all that has grown."""
        if self.update:
            for solver, eye in zip(self._solvers, self._eyes, strict=True):
                solver.sweep.assume(eye.camera.readout_s)
            landmarks = Map.from_arrays(self._model.arrays)
            self._use(PatchIndex(landmarks.patches, self.view), Places.of(self._model), landmarks)
        self.update, self.anchor, self._farthest_m = None, Anchor(), START.unscaled_depth

    def use(self, update: Update) -> None:
        self._scaled_m = update.new_T_old.apply(self._scaled_m) if self.update else np.zeros(3)
        self.update, self._farthest_m = update, max(self._farthest_m, update.depth_m)
        for solver in self._solvers:
            solver.sweep.assume(update.readout_s)
        self._use(update.offered, update.places, update.landmarks, update.new_T_old)

    def shot(self, stamp_ns: int, images: Images, sway: float, is_tracked: bool = False) -> Shot:
        """Of the frame that was last solved. If the right camera is alone, it stands in for the left one."""
        eyes = [eye for eye, image in enumerate(images) if not isinstance(image, Reason)]
        pyramids = [self._solvers[eye].pyramid for eye in ([self.tracker.eye] if is_tracked else eyes)]
        if is_tracked and not self.tracker.eye and len(eyes) > 1:
            pyramids.append(self._solvers[1].prepare(cast(np.ndarray, images[1])))
        return Shot(stamp_ns, pyramids[0], pyramids[1] if len(pyramids) > 1 else None, sway)

    def follow(self, alignment: Alignment, sway: LiveSway, period_s: float) -> np.ndarray:
        """Takes in a frame. Gives the variances (6,) that a moving wall and guessed depths add to its pose."""
        rows, position_m = alignment.rows, alignment.camera_T_world.inverse().position_m
        solid = np.count_nonzero(self.update.solid[rows]) if self.update else len(rows)
        depth_m = self.update.depth_m if self.update else self._model.settings.depth_m
        sway.follow(alignment, depth_m, solid / max(len(rows), 1), period_s)
        # Against a model's wall, the frame's own fit has seen all of the displacement.
        variances = np.zeros(6) if self.shows_model(rows) else sway.variances(depth_m)
        if solid >= GROWTH.min_solid:
            self._scaled_m = position_m
        else:
            variances[:3] += np.square(DRIFT.guessed_travel_sigma * (position_m - self._scaled_m)).sum()
        return variances

    def is_sure(self, fix: Fix, limits: Tolerances) -> bool:
        """`limits` that are tighter than the usual ones are not the map's fault."""
        return Tolerances(*map(max, astuple(limits), astuple(self._model.card.tolerances))).admit(fix.covariance)

    def has_failed(self, fix: Fix, period_s: float, limits: Tolerances) -> bool:
        """Takes in a fix. A new piece that soon stops giving poses has begun badly, and would never recover."""
        if self._base or self._served_s > ATLAS.trial_s:
            return False
        serves = not fix.held and self.is_sure(fix, limits)
        self._served_s += serves * period_s
        self._withheld_s = 0.0 if serves else self._withheld_s + period_s
        return self._withheld_s > ATLAS.failing_s

    def shows_model(self, rows: np.ndarray) -> bool:
        """Whether enough of those landmarks are the model's to place a frame."""
        return int(self._is_held(rows).sum()) >= min(DRIFT.placing, len(rows) / 2)

    def is_modelled(self, alignment: Alignment) -> bool:
        """Whether the model covers so much of the frame that there is nothing to add."""
        if not self._base:
            return False
        matches, side = alignment.matches[self._is_held(alignment.rows)], ATLAS.modelled_cells
        cells = side * matches["x"] // self.view.width + side * (side * matches["y"] // self.view.height)
        return len(np.unique(cells)) >= ATLAS.modelled_share * side**2

    def to_world(self, pose: Pose) -> Pose:
        return self.similarity.new_T_old @ Pose(pose.rotation, self.similarity.scale * pose.position_m)

    def to_map(self, world_T_camera: Pose) -> Pose:
        pose = self.similarity.new_T_old.inverse() @ world_T_camera
        return Pose(pose.rotation, pose.position_m / self.similarity.scale)

    def publish(self, own: Published, rows: np.ndarray, variances: np.ndarray) -> Published:
        """With the drift of those landmarks and what `follow` gave, in the world's frame and scale."""
        fix, twist, twist_covariance = own
        pose, covariance = fix.world_T_camera, fix.covariance + np.diag(variances)
        if self.update:
            covariance = covariance + self._covariance(self.update.drift.at(rows), pose.position_m)
        if self.tracker.eye and not self.is_metric:
            # The way from the right camera to the left one is known in metres, and this map has none.
            baseline_m = ATLAS.unscaled_baseline_sigma * pose.rotation @ self._eyes[1].left_T_eye.position_m
            covariance = covariance + np.pad(np.outer(baseline_m, baseline_m), (0, 3))
        if not (tie := self.anchor.tie):
            return own._replace(fix=replace(fix, covariance=covariance))
        new_T_old, scales = tie.similarity.new_T_old, np.repeat([tie.similarity.scale, 1.0], 3)
        covariance = new_T_old.rotate_covariance(covariance * np.outer(scales, scales))
        covariance = covariance + tie.covariance + self.anchor.discord
        fix = replace(
            fix,
            world_T_camera=self.to_world(pose),
            covariance=covariance,
            landmarks_m=new_T_old.apply(scales[0] * fix.landmarks_m),
        )
        if twist is None or twist_covariance is None:
            return Published(fix, None, None)
        return Published(fix, scales * twist, twist_covariance * np.outer(scales, scales))

    def snapshot(self, revision: int) -> MapSnapshot | None:
        if not (self.update or self._base):
            return None
        frame_id, similarity, landmarks = self._in_world(self.update)
        return MapSnapshot(revision, frame_id, landmarks.patches, similarity.scale * self._model.settings.depth_m)

    def to_model(self) -> MapModel:
        """A piece that is saved is a map of its own, so its frame loses the suffix."""
        if not (update := self.update):
            return self._model
        frame_id, similarity, landmarks = self._in_world(update)
        if len(landmarks) < MIN_LANDMARKS:
            raise InputError("The map is too small to save. Move the camera sideways along the wall, and try again.")
        frame_id = piece_frame(not is_unscaled(frame_id), 0) if is_untied(frame_id) else frame_id
        rows, positions_m = np.flatnonzero(update.confirmed), update.keyframes.positions_m
        grown = update.drift.covariances[update.drift.rows[rows[~self._is_held(rows)]]]
        # One figure has to serve the whole map.
        drift = grown.mean(axis=0) if len(grown) else np.zeros((7, 7))
        variances = np.mean([self._covariance(drift, each).diagonal() for each in positions_m], axis=0)
        variances *= np.repeat([similarity.scale**2, 1.0], 3)
        variances += tie.covariance.diagonal() if (tie := self.anchor.tie) else 0.0
        sigma_m, sigma_rad = np.sqrt(variances.reshape(2, 3).mean(axis=1))
        depth_m, viewpoints = similarity.scale * self._model.settings.depth_m, similarity.poses(update.keyframes)
        camera, base = self._model.card.camera, self._base if similarity is SAME else None
        return map_model(landmarks, update.places, camera, frame_id, depth_m, (sigma_m, sigma_rad), base, viewpoints)

    @property
    def _own_frame_id(self) -> str:
        is_stereo = self.update.is_stereo if self.update else len(self._eyes) > 1
        return self._base.card.world_frame_id if self._base else piece_frame(is_stereo, self.number)

    def _in_world(self, update: Update | None) -> tuple[str, Similarity, Map]:
        """Reads the tie once, since the tracker's thread may replace it."""
        landmarks = update.landmarks.select(update.confirmed) if update else Map.from_arrays(self._model.arrays)
        if tie := self.anchor.tie:
            return tie.frame_id, tie.similarity, tie.similarity.landmarks(landmarks)
        return self._own_frame_id, SAME, landmarks

    def _covariance(self, drift: np.ndarray, position_m: np.ndarray) -> np.ndarray:
        factors = np.sqrt((1.0 if self._base else DRIFT.untied_share, 1.0)).repeat(3)
        return pose_covariance(drift, position_m) * np.outer(factors, factors)

    def _is_held(self, rows: np.ndarray) -> np.ndarray:
        """The model's landmarks come first."""
        return rows < len(self._model.arrays.ids)

    def _use(self, index: PatchIndex, places: Places, landmarks: Map, new_T_old: Pose | None = None) -> None:
        for solver in self._solvers:
            solver.use_map(index, new_T_old)
            solver.recognizer.use(places, landmarks)

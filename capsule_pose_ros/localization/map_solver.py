"""The `map` method: track or recognize, align, cross-check, and say how sure the result is."""

import math
from dataclasses import astuple, dataclass

import numpy as np

from capsule_pose_ros.core.camera import CameraModel
from capsule_pose_ros.core.estimate import Fix, Reason, Tolerances
from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.formats.model_parts import MapModel
from capsule_pose_ros.localization.history import History
from capsule_pose_ros.localization.lens_latch import LensLatch
from capsule_pose_ros.localization.wall_latch import WallLatch
from capsule_pose_ros.localization.warm_up import load_kernels
from capsule_pose_ros.map.label_field import LabelCorrection, LabelField
from capsule_pose_ros.map.landmarks import Map
from capsule_pose_ros.map.viewpoints import Viewpoints
from capsule_pose_ros.tracking.alignment import (
    FROM_CLOSE,
    FROM_NEARBY,
    Aligner,
    Alignment,
)
from capsule_pose_ros.tracking.forecast import Basis
from capsule_pose_ros.tracking.recognition import ATTEMPTS, Recognizer
from capsule_pose_ros.tracking.search import Search
from capsule_pose_ros.tracking.sweep import Sweep
from capsule_pose_ros.vision.patches import PatchIndex
from capsule_pose_ros.vision.pyramid import build_pyramid
from capsule_pose_ros.vision.resection import step_between
from capsule_pose_ros.vision.view import Rectifier, working_view


@dataclass(frozen=True)
class SolverSettings:
    # A cross-check costs as much as a frame, so only one frame in so many has one.
    cross_check_frames: int = 20
    # After so many passes of alignment, recognition gets no further attempt.
    turning_passes: float = 1.5
    # Poses closer than this, in radians and shares of the depth, lead the alignment to the same place.
    same_place: float = 0.2
    # A guess this close is off by about a pixel.
    smooth_miss: float = 0.008
    # Of two places that both match, one wins only with this many times the support.
    clear_lead: float = 1.4
    # No alignment has more, so a track that no rival could beat needs no cross-check.
    best_support: float = 0.9
    # Between frames this far apart, the guess is worth less than recognition, and there is time for every attempt.
    slow_period_s: float = 0.25


SOLVER = SolverSettings()


class MapSolver:
    """Works in the map's own frame, and takes each pose to the lab's at the end.

    It leaves the last frame's `pyramid` and `alignment` for a mapper.
    """

    def __init__(
        self,
        model: MapModel,
        camera: CameraModel,
        tolerances: Tolerances,
        single_frame: bool,
        view: CameraModel | None = None,
    ) -> None:
        self._settings = settings = model.settings
        load_kernels()
        self._label_covariance = np.diag(np.repeat([settings.label_sigma_m, settings.label_sigma_rad], 3) ** 2)
        self._labels = LabelCorrection(LabelField(*(getattr(model.arrays, name) for name in LabelField._fields)))
        self.view = view = view or working_view(camera)
        self.rectify = Rectifier(camera, view)
        self.aligner = Aligner(Map.from_arrays(model.arrays).patches, view, settings.depth_m)
        self.recognizer = Recognizer(model, view)
        self.sweep = Sweep(camera, view)
        self.lens = LensLatch(camera, view, self.rectify, self.aligner, settings.depth_m, single_frame)
        self._history, self._viewpoints = (
            History(self.sweep, settings.depth_m),
            Viewpoints(model.arrays.viewpoints, settings.depth_m),
        )
        self._wall, self._own_tolerances = WallLatch(self.aligner, tolerances), model.card.tolerances
        self.tolerate(tolerances)
        self.reset()
        # The first run of the network sets it up. No live frame should wait for that.
        self.recognizer.recognize(build_pyramid(np.zeros((camera.height, camera.width, 3), np.uint8), self.rectify))

    def reset(self) -> None:
        self._lost_frames = 0
        self.alignment: Alignment | None = None
        self._last_T_map: Pose | None = None
        self._correction = Pose.identity()
        self._forget_track()
        self.sweep.reset()
        self.lens.reset()
        self._wall.reset()

    def tolerate(self, tolerances: Tolerances) -> None:
        """Tighter tolerances than the model's refuse frame by frame. They do not make the wall fit any worse."""
        self._wall.tolerances = Tolerances(*map(max, astuple(tolerances), astuple(self._own_tolerances)))

    def use_map(self, index: PatchIndex, new_T_old: Pose | None = None) -> None:
        """Goes on in other patches, indexed for `view`. `new_T_old` is how the map has moved around the camera."""
        self.aligner.use(index)
        self._wall.forget_rows()
        self._history.forget_rows()
        if new_T_old:
            self.sweep.move(new_T_old)
        if new_T_old and self._last_T_map:
            self._last_T_map = self._last_T_map @ new_T_old.inverse()

    def expect_young_map(self, is_young: bool) -> None:
        self._wall.is_young = is_young

    def prepare(self, image_bgr: np.ndarray) -> np.ndarray:
        """The image's pyramid."""
        return build_pyramid(image_bgr, self.rectify)

    def solve(self, image_bgr: np.ndarray, guess: Pose | None, period_s: float = 0.0) -> Fix | Reason:
        if guess is None:
            self._forget_track()
        self.pyramid = self.prepare(image_bgr)
        self.sweep.advance(period_s)
        search = Search(self.aligner, self.pyramid, self._history.forecast(period_s))
        guess_T_map = guess and (guess @ self._correction).inverse()
        alignment = self._locate(search, guess_T_map, period_s > SOLVER.slow_period_s)
        if isinstance(alignment, Reason):
            self.alignment, self._lost_frames = None, self._lost_frames + 1
            return self._held_for() or alignment
        pose = alignment.camera_T_world
        self.alignment, self._lost_frames, self._last_T_map = alignment, 0, pose
        self._history.follow(alignment, bool(guess_T_map and self._same_place(guess_T_map, pose)))

        covariance, lens, history = (
            self._settings.variance_scale * alignment.covariance,
            self.lens.corrected,
            self._history,
        )
        # A frame that may be in the wrong place says nothing of the wall or the camera.
        if fits := history.is_proven:
            fits = self._wall.admits(
                search, alignment, covariance, period_s, self.lens.is_possible, history.trusts_basis
            )
            self._follow_camera(image_bgr, alignment, period_s)
        held_for = self._held_for() or (None if history.is_proven else Reason.UNFAMILIAR)
        is_soft = self.aligner.is_soft(alignment.moved_m)
        misfit = held_for or (Reason.DEFORMED if is_soft and not self.lens.is_likely else None)

        self._correction, fading = self._labels.at(pose)
        world_T_camera = (self._correction @ pose).inverse()
        labels = self._settings.variance_scale * self._label_covariance + fading
        labels += self._viewpoints.covariance(world_T_camera)
        covariance = world_T_camera.rotate_covariance(alignment.doubt * covariance + self.lens.covariance + labels)
        landmarks_m = (world_T_camera @ pose).apply(alignment.points_m)
        return Fix(world_T_camera, covariance, landmarks_m, misfit, bool(held_for) or not fits, lens)

    def _follow_camera(self, image_bgr: np.ndarray, alignment: Alignment, period_s: float) -> None:
        """Lets the lens and the shutter learn from a frame."""
        pose, correction = alignment.camera_T_world, self.lens.correction
        if not self.lens.wants(alignment, period_s):
            self.sweep.follow(pose, 0.0, 0.0)
            return
        fit = self.lens.probe.fit(pose, alignment.points_m, alignment.matches, self.sweep.rate(pose))
        self.sweep.follow(pose, fit.shortfall_s, fit.weight * (alignment.basis is not Basis.CARRIED))
        self.lens.follow(image_bgr, alignment, fit, self._wall.is_latched)
        if self.lens.correction is not correction:
            self._history.forget_wall()

    def _locate(self, search: Search, guess: Pose | None, is_slow: bool) -> Alignment | Reason:
        if is_slow:
            found = self._relocalize(search, is_slow)
            return (found is Reason.UNFAMILIAR and guess and self._track(search, guess)) or found
        tracked = guess and self._track(search, guess)
        if tracked and not self._history.is_doubtful(tracked):
            return self._cross_check(search, tracked)
        found = self._relocalize(search, is_slow)
        # Where the last view was faint too, a poor alignment may be the best that there is.
        if not (tracked and search.forecast.is_faint) or found is Reason.AMBIGUOUS:
            return found
        return found if isinstance(found, Alignment) and found.support > tracked.support else tracked

    def _held_for(self) -> Reason | None:
        return Reason.WRONG_LENS if self.lens.is_latched else Reason.DEFORMED if self._wall.is_latched else None

    def _forget_track(self) -> None:
        self._unchecked_frames, self._is_smooth = 0, False
        self._history.forget()
        self.sweep.forget_track()

    def _track(self, search: Search, guess: Pose) -> Alignment | None:
        """While the guesses are good, as they are at a high frame rate, the coarse stages are skipped.

        A capsule that has stopped or turned back is nearer to its last pose than to the guess.
        """
        tracked = search.align(guess, FROM_CLOSE, 1) if self._is_smooth else None
        if not (tracked and tracked.settled):
            tracked = search.align(guess, FROM_NEARBY)
        if not tracked and self._last_T_map:
            tracked = search.align_from_afar(self._last_T_map)
        self._is_smooth = tracked is not None and self._same_place(guess, tracked.camera_T_world, SOLVER.smooth_miss)
        return tracked

    def _cross_check(self, search: Search, tracked: Alignment) -> Alignment:
        """Now and then, lets the network propose another place, in case the track has locked on to a look-alike."""
        self._unchecked_frames = (self._unchecked_frames + 1) % SOLVER.cross_check_frames
        if self._unchecked_frames or SOLVER.clear_lead * tracked.support > SOLVER.best_support:
            return tracked
        for start in self.recognizer.recognize(search.pyramid)[:1]:
            rival = self._align_elsewhere(search, start, tracked)
            if rival and rival.support > SOLVER.clear_lead * tracked.support:
                return rival
        return tracked

    def _relocalize(self, search: Search, is_slow: bool) -> Alignment | Reason:
        """While frame after frame is lost, each gets one attempt only, and the next one another."""
        tracking_passes = search.passes_run
        for attempt in [self._lost_frames % len(ATTEMPTS)] if self._lost_frames > 1 and not is_slow else ATTEMPTS:
            found: Alignment | None = None
            starts = self.recognizer.recognize(search.pyramid, attempt)
            close = search.align(starts[0], FROM_CLOSE, 1) if len(starts) == 1 and self.recognizer.is_close else None
            if close and close.settled:
                return close
            for start in starts:
                other = self._align_elsewhere(search, start, found)
                if found and other:
                    return self._better_place(found, other)
                found = found or other
            if found or (search.passes_run - tracking_passes >= SOLVER.turning_passes and not is_slow):
                break
        return found or Reason.UNFAMILIAR

    def _align_elsewhere(self, search: Search, start: Pose, known: Alignment | None) -> Alignment | None:
        return search.align_from_afar(start, lambda pose: not (known and self._same_place(pose, known.camera_T_world)))

    def _better_place(self, *places: Alignment) -> Alignment | Reason:
        other, best = sorted(places, key=lambda place: place.support)
        is_clear = best.support >= SOLVER.clear_lead * other.support
        return best if is_clear or self._same_place(best.camera_T_world, other.camera_T_world) else Reason.AMBIGUOUS

    def _same_place(self, a_T_world: Pose, b_T_world: Pose, reach: float = SOLVER.same_place) -> bool:
        step = step_between(b_T_world, a_T_world).tolist()
        return math.hypot(*step[:3]) < reach * self._settings.depth_m and math.hypot(*step[3:]) < reach

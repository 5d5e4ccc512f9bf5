"""The `map` method: track or recognize, align, cross-check, and say how sure the result is."""

from dataclasses import astuple, dataclass

import numpy as np

from capsule_pose_ros.core.camera import CameraModel
from capsule_pose_ros.core.estimate import Fix, Reason, Tolerances
from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.formats.model_parts import MapModel
from capsule_pose_ros.localization.lens_latch import LensLatch
from capsule_pose_ros.localization.wall_latch import WallLatch
from capsule_pose_ros.localization.warm_up import load_kernels
from capsule_pose_ros.map.label_field import LabelCorrection, LabelField
from capsule_pose_ros.map.landmarks import Map
from capsule_pose_ros.tracking.alignment import (
    FROM_CLOSE,
    FROM_NEARBY,
    Aligner,
    Alignment,
    Search,
)
from capsule_pose_ros.tracking.forecast import Forecast
from capsule_pose_ros.tracking.recognition import ATTEMPTS, Recognizer
from capsule_pose_ros.tracking.sweep import Sweep
from capsule_pose_ros.vision.patches import PatchIndex
from capsule_pose_ros.vision.pyramid import build_pyramid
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
    # A wall that has just moved is still soft, even where one frame shows little of it. The next frame assumes this
    # share of the displacement's running mean, which takes in each frame at this rate.
    assumed_displacement: float = 0.8
    displacement_rate: float = 0.3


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
        self.lens = LensLatch(camera, view, self.aligner, single_frame)
        self._wall, self._own_tolerances = WallLatch(self.aligner, tolerances), model.card.tolerances
        self.tolerate(tolerances)
        self.reset()
        # The first run of the network sets it up. No live frame should wait for that.
        self.recognizer.recognize(build_pyramid(self.rectify(np.zeros((camera.height, camera.width, 3), np.uint8))))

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
        if new_T_old:
            self.sweep.move(new_T_old)
        if new_T_old and self._last_T_map:
            self._last_T_map = self._last_T_map @ new_T_old.inverse()

    def expect_young_map(self, is_young: bool) -> None:
        self._wall.is_young = is_young

    def prepare(self, image_bgr: np.ndarray) -> np.ndarray:
        """The image's pyramid."""
        return build_pyramid(self.rectify(image_bgr))

    def solve(self, image_bgr: np.ndarray, guess: Pose | None, period_s: float = 0.0) -> Fix | Reason:
        if guess is None:
            self._forget_track()
        self.pyramid = pyramid = self.prepare(image_bgr)
        self.sweep.advance(period_s)
        search = Search(self.aligner, pyramid, Forecast(self.sweep, SOLVER.assumed_displacement * self._displacement_m))
        tracked = self._track(search, (guess @ self._correction).inverse()) if guess else None
        alignment = self._cross_check(search, tracked) if tracked else self._relocalize(search)
        self.alignment = None if isinstance(alignment, Reason) else alignment
        if isinstance(alignment, Reason):
            self._lost_frames += 1
            return self._held_for() or alignment
        self._lost_frames, self._last_T_map = 0, alignment.camera_T_world
        rate = SOLVER.displacement_rate if guess else 1.0
        self._displacement_m += rate * (alignment.displacement_m - self._displacement_m)

        is_soft = self.aligner.is_soft(alignment.displacement_m)
        covariance = self._settings.variance_scale * alignment.covariance
        fits = self._wall.admits(search, alignment, covariance, period_s, self.lens.is_possible)
        pose = alignment.camera_T_world
        fit = self.lens.probe.fit(pose, alignment.points_m, alignment.matches, self.sweep.rate(pose))
        self.sweep.follow(pose, fit.shortfall_s, fit.weight)
        lens_covariance = self.lens.follow(image_bgr, alignment, fit, period_s, self._wall.is_latched)
        held_for = self._held_for()
        misfit = held_for or (Reason.DEFORMED if is_soft and not self.lens.is_likely else None)

        self._correction, fading = self._labels.at(alignment.camera_T_world)
        world_T_camera = (self._correction @ alignment.camera_T_world).inverse()
        labels = self._settings.variance_scale * self._label_covariance + fading
        covariance = world_T_camera.rotate_covariance(alignment.doubt * covariance + lens_covariance + labels)
        landmarks_m = (world_T_camera @ alignment.camera_T_world).apply(alignment.points_m)
        return Fix(world_T_camera, covariance, landmarks_m, misfit, bool(held_for) or not fits)

    def _held_for(self) -> Reason | None:
        return Reason.WRONG_LENS if self.lens.is_latched else Reason.DEFORMED if self._wall.is_latched else None

    def _forget_track(self) -> None:
        self._unchecked_frames, self._displacement_m, self._is_smooth = 0, 0.0, False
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

    def _relocalize(self, search: Search) -> Alignment | Reason:
        """While frame after frame is lost, each gets one attempt only, and the next one another."""
        for attempt in [self._lost_frames % len(ATTEMPTS)] if self._lost_frames > 1 else ATTEMPTS:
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
            if found or search.passes_run >= SOLVER.turning_passes:
                break
        return found or Reason.UNFAMILIAR

    def _align_elsewhere(self, search: Search, start: Pose, known: Alignment | None) -> Alignment | None:
        return search.align_from_afar(start, lambda pose: not (known and self._same_place(pose, known.camera_T_world)))

    def _better_place(self, *places: Alignment) -> Alignment | Reason:
        other, best = sorted(places, key=lambda place: place.support)
        is_clear = best.support >= SOLVER.clear_lead * other.support
        return best if is_clear or self._same_place(best.camera_T_world, other.camera_T_world) else Reason.AMBIGUOUS

    def _same_place(self, a_T_world: Pose, b_T_world: Pose, reach: float = SOLVER.same_place) -> bool:
        a_T_b = a_T_world @ b_T_world.inverse()
        close = np.linalg.norm(a_T_b.position_m) < reach * self._settings.depth_m
        return bool(close and np.trace(a_T_b.rotation) > 1 + 2 * np.cos(reach))

"""The `map` method: track or recognize, align, cross-check, and say how sure the result is."""

from dataclasses import astuple

import numpy as np

from capsule_pose_ros.core.camera import CameraModel
from capsule_pose_ros.core.estimate import Fix, Reason, Tolerances
from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.formats.model_parts import MapModel
from capsule_pose_ros.localization.finder import Finder, continues_track
from capsule_pose_ros.localization.footing import FOOTING, Footing
from capsule_pose_ros.localization.history import History
from capsule_pose_ros.localization.lens_latch import LensLatch
from capsule_pose_ros.localization.stretch import Stretch
from capsule_pose_ros.localization.unrest import Unrest
from capsule_pose_ros.localization.wall_latch import WallLatch
from capsule_pose_ros.localization.warm_up import load_kernels
from capsule_pose_ros.map.label_field import LabelCorrection, LabelField
from capsule_pose_ros.map.landmarks import Map
from capsule_pose_ros.map.viewpoints import Viewpoints
from capsule_pose_ros.tracking.alignment import Aligner, Alignment
from capsule_pose_ros.tracking.forecast import Basis
from capsule_pose_ros.tracking.recognition import Recognizer
from capsule_pose_ros.tracking.search import Search
from capsule_pose_ros.tracking.sweep import Sweep
from capsule_pose_ros.vision.patches import PatchIndex
from capsule_pose_ros.vision.pyramid import build_pyramid
from capsule_pose_ros.vision.view import Rectifier, working_view

# A readout that is off by this much makes the first frames look like a bent wall or a wrong lens.
READOUT_LEAP_S = 0.008
# In a faint view, matches cling to where they were looked for, and hide most of a gross error of the lens. The little
# misfit that they do show raises the doubt by this power.
CLINGING_POWER = 3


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
        self._finder = Finder(self.recognizer, self._history, settings.depth_m)
        self._wall, self._own_tolerances = WallLatch(self.aligner, tolerances), model.card.tolerances
        self._stretch, self._footing = Stretch(view.matrix, settings.depth_m), Footing(settings.depth_m)
        self._unrest = Unrest()
        self.tolerate(tolerances)
        self.reset()
        # The first run of the network sets it up. No live frame should wait for that.
        self.recognizer.recognize(build_pyramid(np.zeros((camera.height, camera.width, 3), np.uint8), self.rectify))

    def reset(self) -> None:
        self.alignment: Alignment | None = None
        self._unlearned: tuple[np.ndarray, Alignment, float] | None = None
        self._correction = Pose.identity()
        self._forget_track()
        self._finder.reset()
        self.aligner.reset()
        self.sweep.reset()
        self.lens.reset()
        self._footing.reset()
        self._unrest.reset()
        self._stretch.reset()
        self._wall.reset()

    def tolerate(self, tolerances: Tolerances) -> None:
        """Tighter tolerances than the model's refuse frame by frame. They do not make the wall fit any worse."""
        self._wall.tolerances = Tolerances(*map(max, astuple(tolerances), astuple(self._own_tolerances)))

    def use_map(self, index: PatchIndex, new_T_old: Pose | None = None) -> None:
        """Goes on in other patches, indexed for `view`. `new_T_old` is how the map has moved around the camera."""
        self.aligner.use(index)
        self._wall.forget_frames()
        if new_T_old:
            self.sweep.move(new_T_old)
            self._finder.move(new_T_old)

    def expect_young_map(self, is_young: bool) -> None:
        self._wall.is_young = self._history.is_young = is_young

    def prepare(self, image_bgr: np.ndarray) -> np.ndarray:
        """The image's pyramid."""
        return build_pyramid(image_bgr, self.rectify)

    def solve(self, image_bgr: np.ndarray, guess: Pose | None, period_s: float = 0.0) -> Fix | Reason:
        self.learn()
        if guess is None:
            self._forget_track()
        self.pyramid = self.prepare(image_bgr)
        self.sweep.advance(period_s)
        self._footing.advance(period_s)
        search = Search(self.aligner, self.pyramid, self._history.forecast(period_s))
        guess_T_map = guess and (guess @ self._correction).inverse()
        alignment = self._finder.locate(search, guess_T_map, period_s)
        if isinstance(alignment, Reason):
            self.alignment = None
            return self._held_for() or alignment
        self.alignment, miss = alignment, self._finder.miss(guess_T_map, alignment)
        self._history.follow(alignment, continues_track(miss, alignment.support))
        self._footing.follow(alignment, miss, self._history.contracts)
        self._unrest.follow(alignment, period_s)

        lens, history = self.lens.corrected, self._history
        # A frame that may be in the wrong place says nothing of the wall or the camera.
        if fits := history.is_proven:
            covariance = self._scale(alignment) * alignment.covariance
            # Now and then, one view of a bent wall looks like a contraction.
            fits = alignment.basis is Basis.WHOLE or history.contracts
            fits = fits and self._wall.admits(search, alignment, covariance, period_s, self.lens.is_possible)
            self._stretch.follow(alignment, period_s)
            self._unlearned = image_bgr, alignment, period_s
            if not self.lens.can_wait(alignment):
                self.learn()
        held_for = self._held_for() or (None if history.is_proven else Reason.UNFAMILIAR)
        is_soft = self.aligner.is_soft(alignment.moved_m)
        misfit = held_for or (Reason.DEFORMED if is_soft and not self.lens.is_likely else None)
        self._correction, world_T_camera, covariance, landmarks_m = self._in_world(alignment)
        is_faint = alignment.support < FOOTING.min_support
        return Fix(world_T_camera, covariance, landmarks_m, misfit, bool(held_for) or not fits, lens, is_faint)

    def learn(self) -> None:
        if unlearned := self._unlearned:
            self._unlearned = None
            self._follow_camera(*unlearned)

    def anticipate(self, guess: Pose) -> None:
        self.aligner.anticipate((guess @ self._correction).inverse())

    def rehearse(self, image_bgr: np.ndarray) -> None:
        if found := self.alignment and self.aligner.rehearse(self.prepare(image_bgr), self.alignment.camera_T_world):
            self._in_world(found)

    def _in_world(self, alignment: Alignment) -> tuple[Pose, Pose, np.ndarray, np.ndarray]:
        """The label field's correction, and with it world_T_camera, its covariance and its landmarks."""
        pose, scale = alignment.camera_T_world, self._settings.variance_scale
        correction, fading = self._labels.at(pose)
        world_T_camera = (correction @ pose).inverse()
        labels = scale * self._label_covariance + fading + self._viewpoints.covariance(world_T_camera)
        others = self.lens.covariance + self._stretch.covariance + self._footing.covariance + labels
        covariance = self._covariance(alignment, others)
        landmarks_m = (world_T_camera @ pose).apply(alignment.points_m)
        return correction, world_T_camera, world_T_camera.rotate_covariance(covariance), landmarks_m

    def _covariance(self, alignment: Alignment, others: np.ndarray) -> np.ndarray:
        """A pose must meet the tolerances with all its doubt. On a wall at rest, one that does is taken to be right."""
        own = self._wall.gain * self._scale(alignment) * alignment.covariance
        doubt, is_young = alignment.doubt, self._history.is_young
        if self.aligner.is_soft(alignment.moved_m):
            return doubt * own + others
        if doubt > 1:
            clinging = 1.0 if is_young else min(max(self.lens.misfit, 1.0) ** CLINGING_POWER, doubt)
            doubted = clinging * (doubt * own + others) + (doubt - 1) * self._unrest.covariance
            if not self._wall.tolerances.admit(doubted):
                return doubted
        return (doubt if is_young else alignment.faintness) * own + others

    def _scale(self, alignment: Alignment) -> float:
        """Validation on a wall at rest cannot show that one which moves is any surer than its fit says."""
        scale = self._settings.variance_scale
        return max(scale, 1.0) if self.aligner.is_soft(alignment.moved_m) else scale

    def _follow_camera(self, image_bgr: np.ndarray, alignment: Alignment, period_s: float) -> None:
        """Lets the lens and the shutter learn from a frame."""
        pose, correction, readout_s = alignment.camera_T_world, self.lens.correction, self.sweep.readout_s
        if not self.lens.wants(alignment, period_s):
            self.sweep.follow(pose, 0.0, 0.0)
            return
        fit = self.lens.probe.fit(pose, alignment.points_m, alignment.matches, self.sweep.rate(pose))
        wall_moves = alignment.basis is not Basis.WHOLE or self._history.contracts or self._wall.sways
        self.sweep.follow(pose, fit.shortfall_s, fit.weight, wall_moves)
        # A young map was made through the same lens, so a misfit is far likelier to be the wall's.
        wall_moves |= self._history.is_young
        if abs(self.sweep.readout_s - readout_s) > READOUT_LEAP_S and self.sweep.is_young:
            self.lens.doubt_frames()
            self._history.forget_wall()
            self._stretch.reset()
            self._wall.reset()
            return
        self.lens.follow(image_bgr, alignment, fit, self._wall.is_latched, wall_moves)
        if self.lens.correction is not correction:
            self._history.forget_wall()
            self._wall.forget_frames()
            if self.lens.is_latched:
                self._stretch.reset()
                self._wall.doubt_rest()

    def _held_for(self) -> Reason | None:
        return Reason.WRONG_LENS if self.lens.is_latched else Reason.DEFORMED if self._wall.is_latched else None

    def _forget_track(self) -> None:
        self._finder.forget_track()
        self._history.forget()
        self.sweep.forget_track()

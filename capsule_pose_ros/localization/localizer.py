"""From a frame to an estimate that is safe to steer by."""

from collections.abc import Callable
from dataclasses import astuple

import numpy as np

from capsule_pose_ros.core.camera import CameraModel, RightCamera, check_lens
from capsule_pose_ros.core.errors import InputError
from capsule_pose_ros.core.estimate import Localization, Reason, Tolerances
from capsule_pose_ros.core.frame import Frame
from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.formats.model import Model
from capsule_pose_ros.formats.model_parts import MapModel, PosenetModel
from capsule_pose_ros.formats.world_frame import DEFAULT_WORLD_FRAME_ID
from capsule_pose_ros.localization.probation import Probation
from capsule_pose_ros.localization.screening import Screen, is_blurred
from capsule_pose_ros.localization.tracker import Eye, Images, Solver, Tracker
from capsule_pose_ros.localization.world import MapSnapshot, Published, World

# Without a model to say otherwise.
ORGAN_TOLERANCES = Tolerances(0.005, float(np.radians(5.0)))


class Localizer:
    """Localizes the frames of one capsule, in order. With `single_frame`, each is judged alone.

    With `explore`, or with no model, it grows a map as it goes; the model itself never changes. The mapper runs within
    `localize`, so that a run is repeatable, or in the `background`, so that no frame waits for it.
    """

    def __init__(
        self,
        model: Model | None,
        camera: CameraModel,
        tolerances: Tolerances | None = None,
        single_frame: bool = False,
        *,
        explore: bool = False,
        right: RightCamera | None = None,
        background: bool = False,
    ) -> None:
        self.model, self.camera, self.right, self.single_frame = model, camera, right, single_frame
        self.explores = explore or model is None
        self._eyes = [Eye(camera, Pose.identity()), *([Eye(right.camera, right.left_T_right)] if right else [])]
        for name, eye in zip(("The camera", "The right camera"), self._eyes, strict=False):
            check_lens(name, eye.camera)
        if model:
            self._eyes = [eye._replace(camera=model.card.lens_for(eye.camera)) for eye in self._eyes]
        self._tolerances = tolerances or (model.card.tolerances if model else ORGAN_TOLERANCES)
        self._world = self._open_world(background)
        self._tracked: list[np.ndarray] = []
        self.reset()

    @property
    def tolerances(self) -> Tolerances:
        """They can be set between any two frames."""
        return self._tolerances

    @tolerances.setter
    def tolerances(self, tolerances: Tolerances) -> None:
        if not all(0 < limit < np.inf for limit in astuple(tolerances)):
            raise InputError(f"The tolerances are {astuple(tolerances)}. Give positive, finite metres and radians.")
        self._tolerances = tolerances
        self._world.tolerate(tolerances)

    @property
    def solver(self) -> Solver:
        """The left camera's."""
        return self._tracker.solvers[0]

    @property
    def world_frame_id(self) -> str:
        return self._world.frame_id

    @property
    def map_revision(self) -> int:
        """Rises whenever `current_map` has changed."""
        return self._world.revision

    def localize(self, frame: Frame, publish: Callable[[Localization], object] | None = None) -> Localization:
        """`publish` is given the result as soon as it is known, before the work that serves only later frames."""
        given, stamp_ns = self._as_bgr(frame), int(frame.stamp_ns)
        images = self._screen(given, period_s := self._advance(stamp_ns))
        localization = self._localize(stamp_ns, given[0], images, period_s)
        if publish:
            publish(localization)
        if not self.single_frame:
            for screen, image in zip(self._screens, given, strict=False):
                screen.learn(image)
            self._tracker.learn()
        if not isinstance(images, Reason):
            self._world.seek_model(stamp_ns, images, period_s)
        self._tracked = given if localization.reason is Reason.TRACKED else []
        if self._tracked:
            self._tracker.anticipate()
        return localization

    def rehearse(self) -> None:
        """Runs the last frame's steps again, if it was tracked, and changes nothing.

        Between live frames, other work pushes this code and its data out of the processor's caches. A call just before
        the next frame is due brings them back, and takes nearly as long as a frame.
        """
        if (eye := self._tracker.eye) < len(self._tracked):
            image = self._tracked[eye]
            self._screens[eye].rehearse(image)
            self._tracker.rehearse(image)

    def _localize(self, stamp_ns: int, left_bgr: np.ndarray, images: Images | Reason, period_s: float) -> Localization:
        if isinstance(images, Reason):
            return self._told(stamp_ns, images)
        world = self._world
        world.catch_up()
        guess = self._tracker.motion.predict(stamp_ns)
        fix = self._tracker.solve(images, guess, period_s)
        if isinstance(fix, Reason):
            fix = world.search(stamp_ns, images, fix)
        if isinstance(fix, Reason):
            blurred = fix is Reason.UNFAMILIAR and is_blurred(left_bgr)
            return self._told(stamp_ns, Reason.FEATURELESS if blurred else fix)
        if not self._tracker.motion.follow(stamp_ns, fix):
            return self._told(stamp_ns, Reason.JUMP)
        published = world.adopt(stamp_ns, images, fix)
        if not self._probation.passes(fix, world.admits(published.fix.covariance), period_s) or published.fix.held:
            return self._told(stamp_ns, fix.misfit or Reason.UNCERTAIN)
        return self._told(stamp_ns, Reason.TRACKED if guess else Reason.RECOGNIZED, published)

    def add_prior(
        self, stamp_ns: int, world_T_camera: Pose, covariance: np.ndarray, frame_id: str = DEFAULT_WORLD_FRAME_ID
    ) -> None:
        """Another localizer's pose of the optical frame, in that world frame. It never yields a pose by itself.

        The 6x6 covariance is along the world's axes, as in ROS. A huge variance marks an axis as unknown.
        """
        self._world.prior.add(stamp_ns, world_T_camera, covariance, frame_id)

    def current_map(self) -> MapSnapshot | None:
        """None while there is no map. Any thread may call this."""
        return self._world.snapshot()

    def to_model(self) -> MapModel:
        """The map as it has grown, for `write_model`. Any thread may call this."""
        return self._world.to_model()

    def forget_track(self) -> None:
        """The next frame is localized afresh. A grown map stays, and so does any evidence of a frozen picture."""
        self._world.forget_track()
        self._stamp_ns: int | None = None
        self._probation = Probation()

    def reset(self) -> None:
        """Forgets all earlier frames, and the map that has grown from them."""
        self._world.reset()
        self._screens, self._stamp_ns = [Screen() for _ in self._eyes], None
        self._tracked, self._probation = [], Probation()

    def close(self) -> None:
        """Stops the background mapper."""
        self._world.close()

    @property
    def _tracker(self) -> Tracker:
        return self._world.tracker

    def _open_world(self, background: bool) -> World:
        if self.model and not self.explores:
            return World(Tracker(self.model, self._eyes, self._tolerances, self.single_frame), self._tolerances)
        if isinstance(self.model, PosenetModel):
            raise InputError(f"{self.model.folder} is a posenet model, which has no map to grow. Use a `map` model.")
        if self.single_frame:
            raise InputError("A map cannot grow from frames that are judged alone. Give a model, and do not explore.")
        # The mapper's libraries would cost every other node start-up time and memory.
        from capsule_pose_ros.localization.explorer import Explorer

        return Explorer(self.model, self._eyes, self._tolerances, background)

    def _as_bgr(self, frame: Frame) -> list[np.ndarray]:
        """The images that have come, left first."""
        if not isinstance(frame, Frame):
            raise InputError(f"`localize` was given a {type(frame).__name__}. Give a Frame(stamp_ns, image_bgr).")
        if not isinstance(frame.stamp_ns, int | np.integer):
            raise InputError(f"The stamp is a {type(frame.stamp_ns).__name__}. Give whole nanoseconds, as an int.")
        images = [self._eyes[0].as_bgr(frame.image_bgr, "image")]
        if self.right and frame.right_bgr is not None:
            images.append(self._eyes[1].as_bgr(frame.right_bgr, "right image"))
        return images

    def _advance(self, stamp_ns: int) -> float:
        """The time since the last frame."""
        if self.single_frame or (self._stamp_ns is not None and stamp_ns < self._stamp_ns):
            self.forget_track()
            # A recording that starts over may show any frame again. But a clock that is set back ends no freeze.
            self._screens = [
                screen if screen.liveness.was_stale and not self.single_frame else Screen() for screen in self._screens
            ]
        before_ns, self._stamp_ns = self._stamp_ns, stamp_ns
        return 0.0 if before_ns is None else (stamp_ns - before_ns) * 1e-9

    def _screen(self, given: list[np.ndarray], period_s: float) -> Images | Reason:
        """If no camera has a usable image, the left one's reason."""
        images = [screen.usable(image, period_s) for screen, image in zip(self._screens, given, strict=False)]
        if isinstance(left := images[0], Reason) and isinstance(images[-1], Reason):
            return left
        return images + [Reason.DARK] * (len(self._eyes) - len(images))

    def _told(self, stamp_ns: int, reason: Reason, published: Published | None = None) -> Localization:
        world = self._world
        fix, twist, twist_covariance = published or (None, None, None)
        contradicts, event = world.prior.contradicts(stamp_ns), world.take_event()
        return Localization(
            stamp_ns, reason, fix, twist, twist_covariance, world.frame_id, world.world_T_odom, event, contradicts
        )

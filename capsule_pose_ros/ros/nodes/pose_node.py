"""`pose_node`: the newest image in, and its pose out if that passes the gates."""

import math
import os
import statistics
import time
from functools import lru_cache

from diagnostic_msgs.msg import DiagnosticStatus
from std_srvs.srv import Trigger

from capsule_pose_ros.core.camera import CameraModel, RightCamera
from capsule_pose_ros.core.errors import InputError
from capsule_pose_ros.core.estimate import Localization
from capsule_pose_ros.core.frame import Frame
from capsule_pose_ros.formats import topics
from capsule_pose_ros.formats.rig import load_rig
from capsule_pose_ros.formats.world_frame import (
    DEFAULT_WORLD_FRAME_ID,
    NOT_METRES,
    SIMULATED_WORLD_FRAME_ID,
    choose_world_frame,
    is_unscaled,
)
from capsule_pose_ros.localization.localizer import Localizer
from capsule_pose_ros.ros import cdr
from capsule_pose_ros.ros.cadence import Rate
from capsule_pose_ros.ros.nodes import live_localizer
from capsule_pose_ros.ros.nodes.calibration_input import CalibrationInput
from capsule_pose_ros.ros.nodes.display import Display
from capsule_pose_ros.ros.nodes.graph_node import Diagnosis, GraphNode
from capsule_pose_ros.ros.nodes.image_input import ImageInput, decode
from capsule_pose_ros.ros.nodes.map_display import MapDisplay
from capsule_pose_ros.ros.nodes.pairing import Pair
from capsule_pose_ros.ros.nodes.pose_output import PoseOutput
from capsule_pose_ros.ros.nodes.prior_input import CONTRADICTS, PriorInput
from capsule_pose_ros.ros.nodes.rehearsal import Rehearsal
from capsule_pose_ros.ros.nodes.stamps import WRONG_AGE, HiddenDelay, StampGate
from capsule_pose_ros.ros.nodes.status import State, Status
from capsule_pose_ros.ros.origin import NO_ORIGIN, Origin, OriginWatch
from capsule_pose_ros.ros.parameters import PoseParameters, refuse_for_live_camera
from capsule_pose_ros.runtime.process import release_free_memory
from capsule_pose_ros.runtime.resources import NO_MODEL

LENS_CORRECTED = "the calibration no longer fits the lens, and is being corrected. Run `capsule-pose calibrate camera`"
# An image that is stamped this long ago is a recording, whoever sends it.
RECORDED_AGE_NS = 60 * 10**9
# A latency that the rig knows, but that nobody has subtracted, is covered with this margin.
KNOWN_LATENCY_MARGIN = 1.25


class PoseNode(GraphNode[PoseParameters]):
    def __init__(self) -> None:
        super().__init__("pose_node", PoseParameters)
        settings = self.settings
        self._localizer = live_localizer.open_localizer(settings, live_localizer.read_chosen_model(settings))
        self.closing.callback(lambda: self._localizer.close())
        release_free_memory()
        rig = load_rig(settings.rig)
        known_s = KNOWN_LATENCY_MARGIN * abs(rig.camera_latency_ns) * 1e-9 if rig else 0.0
        self._delay = HiddenDelay(known_s or settings.unmeasured_latency_s)
        follows_clock = bool(self.get_parameter("use_sim_time").value)
        self._gate = StampGate(settings.max_age_s, follows_clock)
        self._origin = Origin.RECORDING if follows_clock else Origin.OTHER_DRIVER
        self._world_frame_id = self._name_of(self._localizer.world_frame_id)
        self._cameras: tuple[CameraModel | None, RightCamera | None] = None, None
        self._last_frame: Frame | None = None
        self._frames, self._poses, self._warning, self._lens_problem = Rate(), Rate(), "", ""
        self._recent: dict[str, list[float]] = {"processing_ms": [], "latency_ms": []}

        moving = [settings.link_frame_id, settings.odom_frame_id] if settings.publish_pose_tf else []
        self.claim(topics.OUTPUTS["pose_node"], [*moving, settings.optical_frame_id])
        self._output = PoseOutput(self)
        self._status = Status(self, self.rivals)
        self._map = MapDisplay(self, self._localizer, self._world_frame_id)
        self._display = Display(self, self._status, self._map)
        self._origins = OriginWatch(self)
        self._calibration = CalibrationInput(self, self._use_cameras)
        self._prior = PriorInput(self)
        self._rehearsal = Rehearsal(self, self._rehearse)
        self.images = ImageInput(self, self._on_frame, self._is_stereo)
        self.create_service(Trigger, "capsule/reset", self._reset)
        self.create_service(Trigger, "capsule/save_model", self._save_model)
        self.closing.callback(self._save_at_the_end)
        self._describe("Ready with")

    def _on_frame(self, pair: Pair) -> None:
        arrived_s = time.monotonic()
        try:
            state, reason = self._admit(pair.stamp_ns) or self._localize(pair, arrived_s)
        except InputError as error:
            state, reason = State.BAD_IMAGE, str(error)
        self._frames.count()
        self._status.report_frame(pair.stamp_ns, arrived_s, state, reason)
        if state in (State.TRACKING, State.LOST):
            self._output.follow_rate(pair.stamp_ns, self.images.skipped)
        self._rehearsal.follow(arrived_s - self.images.transit_s)

    def _rehearse(self) -> None:
        if self.settings.rehearse and self._status.state is State.TRACKING:
            self._localizer.rehearse()
            self.images.rehearse()

    def _admit(self, stamp: int) -> tuple[State, str] | None:
        """Why this image must not reach the localizer, if it must not.

        Asking the graph takes long. Timers do it anyway, which is enough while one sound stream goes on.
        """
        is_routine = self.images.is_familiar and self._status.state in (State.TRACKING, State.LOST)
        if not is_routine and (conflict := self.rivals.problem()):
            return State.CONFLICT, conflict
        if (origin := self._origins.current(look=not is_routine)) is None:
            return State.NO_FRAMES, NO_ORIGIN
        now_ns = self.now_ns()
        if problem := self._gate.problem(stamp, now_ns, Origin.RECORDING in (origin, self._origin)):
            return State.STALE, problem
        origin = Origin.RECORDING if now_ns - stamp > RECORDED_AGE_NS else origin
        if origin is not self._origin:
            before, self._origin = self._origin, origin
            if len({each.world_frame_id(DEFAULT_WORLD_FRAME_ID) for each in (before, origin)}) > 1:
                self._localizer.reset()
                self._start_afresh()
        return None

    def _localize(self, pair: Pair, arrived_s: float) -> tuple[State, str]:
        if self._calibration.problem:
            return State.UNCALIBRATED, self._calibration.problem
        localizer = self._localizer
        frame, eye_problem = decode(pair, localizer.camera, localizer.right)
        if self._status.state is not State.TRACKING:
            self._prior.feed(localizer, self._world_frame_id)
        sent: list[cdr.Row | str] = []
        estimate = localizer.localize(frame, lambda estimate: sent.append(self._publish(estimate, arrived_s)))
        if (pose := sent[0]) is WRONG_AGE:
            return State.STALE, WRONG_AGE
        self._map.measure(None if isinstance(pose, str) else estimate.fix)
        self._prior.feed(localizer, self._world_frame_id)
        self._display.show(frame, localizer.camera, estimate.fix)
        prior_problem = CONTRADICTS if estimate.prior_contradicts else ""
        if estimate.fix:
            self._lens_problem = LENS_CORRECTED if estimate.fix.corrected_lens else ""
        self._warning = prior_problem or eye_problem or self._calibration.right_problem or self._lens_problem
        self._last_frame = frame
        if isinstance(pose, str):
            return State.LOST, pose
        return State.TRACKING, estimate.reason.value + (self._lens_problem and f", but {self._lens_problem}")

    def _publish(self, estimate: Localization, arrived_s: float) -> cdr.Row | str:
        """The pose that went out, or why none did."""
        self._follow_map(estimate)
        if not self._gate.is_timely(estimate.stamp_ns, now_ns := self.now_ns()):
            return WRONG_AGE
        pose = self._output.publish(estimate, self._localizer, self._world_frame_id, self._hidden_delay)
        self._recent["processing_ms"].append((time.monotonic() - arrived_s) * 1e3)
        if not isinstance(pose, str):
            self._recent["latency_ms"].append((now_ns - estimate.stamp_ns) * 1e-6)
            self._poses.count()
            self._display.trail.add(estimate.stamp_ns, self._world_frame_id, pose)
            # A subscriber that Linux has woken on this core would wait for all the work that follows.
            os.sched_yield()
        return pose

    def _follow_map(self, estimate: Localization) -> None:
        if self._name_of(estimate.world_frame_id) != self._world_frame_id:
            self._start_afresh()
        if estimate.event:
            self._output.announce(estimate.stamp_ns, self._world_frame_id, estimate.event)
            self._map.distrust_wall()
            self.get_logger().info(f"In {self._world_frame_id}: {estimate.event.value}.")

    def _start_afresh(self) -> None:
        """For another map, or another world frame."""
        before, self._world_frame_id = self._world_frame_id, self._name_of(self._localizer.world_frame_id)
        self._delay = HiddenDelay(self._delay.delay_s) if self._world_frame_id != before else self._delay
        self._map.show(self._localizer, self._world_frame_id)
        if self._world_frame_id != before:
            self.show_in_force(world_frame_id=self._world_frame_id)
            self.get_logger().info(f"The poses are now in {self._world_frame_id}. Origin: {self._origin.value}.")

    def _name_of(self, own_frame_id: str) -> str:
        return _published_name(self._origin, self.settings.world_frame_id, own_frame_id)

    @property
    def _hidden_delay(self) -> HiddenDelay | None:
        """Images that another node renders of the simulated stomach have passed through no camera."""
        is_driver = self._origin is Origin.OTHER_DRIVER and self._world_frame_id != SIMULATED_WORLD_FRAME_ID
        return self._delay if (is_driver or self._origin is Origin.LIVE_UNMEASURED) and self._delay.delay_s else None

    def _is_stereo(self) -> bool:
        """Asked for each image, so it also takes in the calibration that has come with it."""
        self._calibration.update()
        return self._localizer.right is not None

    def _use_cameras(self, camera: CameraModel, right: RightCamera | None) -> None:
        self._cameras = camera, right
        if not live_localizer.is_made_for(old := self._localizer, camera, right):
            self._replace(live_localizer.open_localizer(self.settings, old.model, camera, right)).close()
            if old.explores and self._poses.total:
                self.get_logger().warning("The calibration has changed, so the map that had grown is given up.")
            del old
            release_free_memory()

    def _replace(self, localizer: Localizer) -> Localizer:
        """Returns the old one."""
        old, self._localizer, self._last_frame = self._localizer, localizer, None
        self._start_afresh()
        return old

    def reconfigure(self, settings: PoseParameters, names: set[str]) -> None:
        """Frames go on with the old model until the new one is ready. A growing map outlasts being named again."""
        explores, new = self._localizer.explores, None
        is_same = settings.model == self.settings.model and explores == (settings.explore or settings.model == NO_MODEL)
        if not is_same or ("model" in names and not explores):
            model, cameras = live_localizer.read_chosen_model(settings), self._cameras
            if model and self._origin in (Origin.LIVE, Origin.LIVE_UNMEASURED):
                refuse_for_live_camera(settings.model, model.card.world_frame_id)
            new = live_localizer.open_localizer(settings, model, *cameras)
            # It then has a track to go on from, and would know a frozen picture.
            if model and (frame := self._last_frame) and cameras is self._cameras:
                new.localize(frame)
        with self.lock:
            self.settings, old = settings, self._replace(new) if new else None
            self._localizer.tolerances = live_localizer.tolerances_of(settings, self._localizer.model)
            if camera := self._cameras[0]:
                self._use_cameras(camera, self._cameras[1])
        if old:
            old.close()

    def reconfigured(self) -> None:
        self._describe("Going on with")

    def _describe(self, opening: str) -> None:
        tolerances, frame_id = self._localizer.tolerances, self._world_frame_id
        self.show_in_force(
            position_tolerance_m=tolerances.position_m,
            rotation_tolerance_rad=tolerances.rotation_rad,
            world_frame_id=frame_id,
            explore=self._localizer.explores,
        )
        model = self.settings.model if self._localizer.model else "no model"
        bounds = f"{tolerances.position_m * 1e3:.3g} mm and {math.degrees(tolerances.rotation_rad):.3g} deg"
        self.get_logger().info(f"{opening} {model}. Tolerances: {bounds} in {frame_id}.")
        if is_unscaled(frame_id):
            self.get_logger().warning(f"{NOT_METRES}, nor are those millimetres real ones.")

    def _reset(self, _: Trigger.Request, reply: Trigger.Response) -> Trigger.Response:
        with self.lock:
            self._localizer.forget_track()
            self._display.trail.clear()
        reply.success, reply.message = True, "The track is forgotten, and the map is kept."
        return reply

    def _save_model(self, _: Trigger.Request, reply: Trigger.Response) -> Trigger.Response:
        reply.success, reply.message = self._save(self.settings.save_to)
        return reply

    def _save_at_the_end(self) -> None:
        """A grown map is not thrown away because `save_to` is taken: it then gets a dated folder."""
        if self.settings.save_to and self._localizer.explores:
            any(self._save(folder)[0] for folder in (self.settings.save_to, ""))

    def _save(self, folder: str) -> tuple[bool, str]:
        """Whether the map was saved, and where or why not."""
        try:
            path = live_localizer.save_map(self._localizer, folder, self._name_of)
        except (InputError, OSError) as error:
            self.get_logger().warning(f"The map was not saved. {error}")
            return False, str(error)
        self.get_logger().info(f"Saved the map as the model {path}.")
        return True, str(path)

    def diagnose(self) -> Diagnosis:
        tolerances, pose_rate_hz = self._localizer.tolerances, self._poses.take_hz()
        prior_rate_hz = self._prior.rate.take_hz()
        values = {
            "model": self.settings.model,
            "explore": self._localizer.explores,
            "world_frame_id": self._world_frame_id,
            "hidden_latency_ms": self._delay.delay_s * 1e3 if self._hidden_delay else 0.0,
            "position_tolerance_mm": tolerances.position_m * 1e3,
            "rotation_tolerance_deg": math.degrees(tolerances.rotation_rad),
            "cameras": 1 + bool(self._localizer.right),
            "readout_ms": self._localizer.camera.readout_s * 1e3,
            "frames": self._frames.total,
            "poses": self._poses.total,
            "dropped_frames": self._status.stamps.missing,
            "frame_rate_hz": self._frames.take_hz(),
            "pose_rate_hz": pose_rate_hz,
            "prior_rate_hz": prior_rate_hz,
            **{name: statistics.median(times) if times else None for name, times in self._recent.items()},
        }
        self._recent = {name: [] for name in self._recent}
        if not pose_rate_hz or self._status.state not in (State.TRACKING, State.LOST):
            return self._status.state.level, self._status.text, values
        if warning := self._warning or (self._prior.problem if prior_rate_hz else ""):
            return DiagnosticStatus.WARN, f"publishing poses, but {warning}", values
        if self._hidden_delay:
            return DiagnosticStatus.WARN, "publishing poses, widened by the motion in the camera's latency", values
        return DiagnosticStatus.OK, "publishing poses", values


@lru_cache(maxsize=4)
def _published_name(origin: Origin, wanted: str, own_frame_id: str) -> str:
    return origin.world_frame_id(choose_world_frame(wanted, own_frame_id), own_frame_id)

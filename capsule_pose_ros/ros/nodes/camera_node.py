"""`camera_node`: publishes a camera, a recording or the simulator, stamped at capture."""

from collections.abc import Callable

import numpy as np
from diagnostic_msgs.msg import DiagnosticStatus
from geometry_msgs.msg import PoseStamped
from rosgraph_msgs.msg import Clock
from std_msgs.msg import Float64, String

from capsule_pose_ros.core.frame import Frame
from capsule_pose_ros.devices.capture import Capture
from capsule_pose_ros.devices.grabber import Grabber
from capsule_pose_ros.formats import topics
from capsule_pose_ros.formats.stereo import MAX_SKEW_NS, halves
from capsule_pose_ros.formats.world_frame import choose_world_frame
from capsule_pose_ros.ros import cdr
from capsule_pose_ros.ros.cadence import Rate
from capsule_pose_ros.ros.messages import header
from capsule_pose_ros.ros.node import LATCHED
from capsule_pose_ros.ros.nodes.camera_eye import CameraEye
from capsule_pose_ros.ros.nodes.camera_setup import set_up_camera
from capsule_pose_ros.ros.nodes.graph_node import DIAGNOSTICS_PERIOD_S, Diagnosis, GraphNode
from capsule_pose_ros.ros.nodes.mounting import Mounting
from capsule_pose_ros.ros.nodes.pairing import LEFT, RIGHT
from capsule_pose_ros.ros.origin import Origin, origin_topic
from capsule_pose_ros.ros.parameters import CameraParameters
from capsule_pose_ros.ros.tools.monitor import RECORDING_ENDED

POLL_S = 0.1
# Discovery finishes on the subscriber's side a moment later than on ours.
SETTLING_POLLS = 3
# A live camera whose rate is further than this from the expected one for some seconds is in the wrong mode.
RATE_TOLERANCE = 0.2
WRONG_RATE_S = 3
SILENCE_NS = 1_000_000_000
NOT_IN_STEP = (
    f"the two cameras take their frames more than {MAX_SKEW_NS / 1e6:g} ms apart, so the left one works alone. "
    "Trigger them together"
)


class CameraNode(GraphNode[CameraParameters]):
    """`hand_over` is for a localizer in this process. It gets each eye's number, stamp and image before DDS does."""

    def __init__(self, hand_over: Callable[[int, int, np.ndarray], None] | None = None) -> None:
        super().__init__("camera_node", CameraParameters)
        sets_clock, self._hand_over = self.get_parameter("use_sim_time").value, hand_over
        self._setup = setup = set_up_camera(self.settings, recorded_stamps=sets_clock)
        live = Origin.LIVE_UNMEASURED if setup.latency_ns is None else Origin.LIVE
        origin = live if setup.source.is_live else Origin.RECORDING if setup.is_recording else Origin.SIMULATION
        frame_id = choose_world_frame(self.settings.world_frame_id, setup.source.world_frame_id)
        self._world_frame_id = origin.world_frame_id(frame_id)
        self._camera_T_link = Mounting(self.settings).camera_T_link
        self._grabbers: list[Grabber] = []
        self._pairs, self._wrong_rate_s, self._out_of_order, self._heard_polls = Rate(), 0.0, 0, 0

        is_stereo, camera = len(setup.lenses) > 1, setup.lenses[LEFT].camera
        right_topics = [topics.RIGHT_IMAGE, topics.RIGHT_CAMERA_INFO] * is_stereo
        self.claim([*topics.OUTPUTS["camera_node"], *right_topics, *(["/clock"] if sets_clock else [])])
        self.publisher(String, origin_topic(self), LATCHED).publish(String(data=origin.value))
        self.publisher(Float64, topics.LATENCY, LATCHED).publish(Float64(data=(setup.latency_ns or 0) * 1e-9))
        self.publisher(Float64, topics.READOUT, LATCHED).publish(Float64(data=camera.readout_s if camera else 0.0))
        self._eyes = [CameraEye(self, eye, lens, is_stereo) for eye, lens in enumerate(setup.lenses)]
        self._truths = self.publisher(PoseStamped, topics.SOURCE_TRUTH) if setup.source.has_truth else None
        self._clock_out = self.publisher(Clock, "/clock", 1) if sets_clock else None
        path = setup.lenses[LEFT].path
        self.show_in_force(rate_hz=float(setup.rate_hz), calibration=str(path or ""), stereo=is_stereo)
        self._has_capture = self.create_guard_condition(self._publish_captures)
        self._starter = self.every(POLL_S, self._start)

    def _start(self) -> None:
        """A recording waits for its subscribers, so that its first frames are not played to nobody."""
        needed = [] if self._hand_over else [self._eyes[LEFT].images]
        needed += [self._truths] if self._truths and self.settings.wait_for_mocap else []
        self._heard_polls += all(each.get_subscription_count() for each in needed)
        if self._heard_polls >= SETTLING_POLLS or not self._setup.is_recording:
            self._starter.cancel()
            self._grabbers = [Grabber(source, self._has_capture.trigger) for source in self._setup.sources]
            for grabber in self._grabbers:
                self.closing.callback(grabber.close)

    def _publish_captures(self) -> None:
        for eye, grabber in reversed(list(enumerate(self._grabbers))):
            if capture := grabber.take(0):
                self._publish(eye, capture)

    def _publish(self, eye: int, capture: Capture) -> None:
        stamp_ns = capture.stamp_ns - (self._setup.latency_ns or 0)
        # Two sources that were triggered together get one stamp, as ROS's stereo nodes expect.
        if len(self._grabbers) > 1 and abs(stamp_ns - (twin_ns := self._eyes[1 - eye].newest_ns)) <= MAX_SKEW_NS:
            stamp_ns = twin_ns
            self._pairs.count()
        # Only a recording that sets the clock may go back, which it does when it starts again.
        if stamp_ns <= self._eyes[eye].newest_ns and not self._clock_out:
            self._out_of_order += 1
            return
        self._out_of_order = 0
        if self._clock_out:
            self._clock_out.publish(Clock(clock=header(stamp_ns, "").stamp))

        images = self._images_of(eye, capture)
        described = dict(images)
        # Poses are the left camera's, so the right one cannot carry on without its calibration.
        if LEFT not in images and stamp_ns - self._eyes[LEFT].newest_ns > SILENCE_NS:
            described[LEFT] = capture.image_bgr
        # A localizer in this process has heard every calibration, so it need not wait for one that is only repeated.
        has_news = any(self._eyes[each].has_news(image_bgr) for each, image_bgr in described.items())
        if not has_news:
            self._localize(stamp_ns, images)
        for each, image_bgr in described.items():
            self._eyes[each].publish_info(stamp_ns, image_bgr)
        if has_news:
            self._localize(stamp_ns, images)
        for each, image_bgr in images.items():
            self._eyes[each].publish_image(stamp_ns, image_bgr, capture.jpeg if len(images) == 1 else None)
        if self._truths and capture.world_T_camera and self._truths.get_subscription_count():
            row = cdr.row_of(capture.world_T_camera @ self._camera_T_link)
            self._truths.publish(cdr.pose_stamped(stamp_ns, self._world_frame_id, row))

    def _localize(self, stamp_ns: int, images: dict[int, np.ndarray]) -> None:
        if self._hand_over:
            for eye, image_bgr in images.items():
                self._hand_over(eye, stamp_ns, image_bgr)

    def _images_of(self, eye: int, capture: Capture) -> dict[int, np.ndarray]:
        """By eye. The right image goes first, so that whoever gets the left one has both."""
        frame = Frame(capture.stamp_ns, capture.image_bgr, capture.right_bgr)
        frame = halves(frame) if self._setup.side_by_side else frame
        if frame.right_bgr is None or len(self._eyes) < 2:
            return {eye: frame.image_bgr}
        return {RIGHT: frame.right_bgr, LEFT: frame.image_bgr}

    def diagnose(self) -> Diagnosis:
        left, latency_ns, rates_hz = (
            self._eyes[LEFT],
            self._setup.latency_ns,
            [eye.rate.take_hz() for eye in self._eyes],
        )
        is_wrong = max(rates_hz) > 0 and abs(max(rates_hz) / self._setup.rate_hz - 1) > RATE_TOLERANCE
        self._wrong_rate_s = self._wrong_rate_s + DIAGNOSTICS_PERIOD_S if is_wrong else 0.0
        if left.size:
            self.show_in_force(width=left.size[0], height=left.size[1])
        values = {
            "format": left.size and "{}x{}".format(*left.size),
            **dict(zip(("frame_rate_hz", "right_frame_rate_hz"), rates_hz, strict=False)),
            "frames": left.rate.total,
            "dropped_frames": sum(grabber.dropped for grabber in self._grabbers),
            "damaged_frames": sum(grabber.damaged for grabber in self._grabbers),
            "calibration": (left.lens.path or "the source's own") if left.lens.camera else "uncalibrated",
            "latency_ms": "uncalibrated" if latency_ns is None else latency_ns * 1e-6,
        }
        return *self._verdict(rates_hz, self._pairs.take_hz()), values

    def _verdict(self, rates_hz: list[float], pair_rate_hz: float) -> tuple[bytes, str]:
        setup, has_frames = self._setup, any(rates_hz)
        if not self._grabbers:
            return DiagnosticStatus.WARN, "waiting for a subscriber before playing the recording"
        for side, grabber in zip(("left", "right"), self._grabbers, strict=False):
            if problem := grabber.problem:
                which = f"the {side} camera: " if len(self._grabbers) > 1 else ""
                return DiagnosticStatus.WARN if has_frames else DiagnosticStatus.ERROR, which + problem
        if self._out_of_order and not has_frames:
            return DiagnosticStatus.ERROR, "the stamps have gone back. If the clock was set, restart the graph"
        if self._grabbers[LEFT].finished:
            return DiagnosticStatus.WARN, RECORDING_ENDED
        if not any(eye.size for eye in self._eyes):
            return DiagnosticStatus.WARN, "waiting for the first frame"
        for eye in self._eyes:
            if eye.problem:
                return DiagnosticStatus.ERROR, eye.problem
        if len(self._grabbers) > 1 and pair_rate_hz < min(rates_hz) / 2:
            return DiagnosticStatus.WARN, NOT_IN_STEP
        if setup.source.is_live and self._wrong_rate_s >= WRONG_RATE_S:
            return (
                DiagnosticStatus.WARN,
                f"the frame rate is not {setup.rate_hz:g} Hz. Check the camera's mode, or set rate_hz",
            )
        if setup.latency_ns is None:
            return DiagnosticStatus.WARN, (
                "the camera's latency is uncalibrated, so stamps are late. "
                "Run `capsule-pose calibrate rig`, and pass rig:=FILE"
            )
        return DiagnosticStatus.OK, "publishing images"

"""`mocap_node`: the ground truth at each image's stamp, and each pose's error against it."""

import time
from collections import deque

import numpy as np
from diagnostic_msgs.msg import DiagnosticStatus
from geometry_msgs.msg import PoseStamped
from sensor_msgs.msg import CameraInfo
from std_msgs.msg import Float64
from tf2_msgs.msg import TFMessage

from capsule_pose_ros.formats import topics
from capsule_pose_ros.formats.pose_rows import is_pose
from capsule_pose_ros.formats.rig import Rig, load_rig
from capsule_pose_ros.formats.world_frame import choose_world_frame, is_untied
from capsule_pose_ros.ros import cdr
from capsule_pose_ros.ros.cadence import Rate
from capsule_pose_ros.ros.node import Inbox, best_effort
from capsule_pose_ros.ros.nodes.graph_node import Diagnosis, GraphNode
from capsule_pose_ros.ros.nodes.mocap_sources import QUEUE, open_source
from capsule_pose_ros.ros.nodes.mounting import Mounting
from capsule_pose_ros.ros.nodes.scoring import Scorer
from capsule_pose_ros.ros.nodes.trail import Trail
from capsule_pose_ros.ros.nodes.truth import Truth
from capsule_pose_ros.ros.origin import OriginWatch
from capsule_pose_ros.ros.parameters import MocapParameters

# Work in batches costs a fraction of work on each sample, and nothing steers by the truth.
BATCH_PERIOD_S = 0.125
CAMERA_SILENCE_S = 1.0
RAW_FRAME_ID = "mocap"
# A mocap stream whose stamps are further than this from our time runs on another clock.
CLOCK_TOLERANCE_S = 0.5
# So many images may wait for their truth, which is held back while a body may be either hidden or at rest.
WAITING = 400


class MocapNode(GraphNode[MocapParameters]):
    def __init__(self) -> None:
        super().__init__("mocap_node", MocapParameters)
        settings = self.settings
        # A source's own truth is calibrated already. With no rig, the tracked body is capsule_link itself.
        is_own, has_phantom = settings.mocap == "auto", bool(settings.phantom_body)
        rig, mounting = None if is_own else load_rig(settings.rig), Mounting(settings)
        self._world_frame_id = choose_world_frame(settings.world_frame_id, rig.world_frame_id if rig else None)
        self._truth = Truth(rig or Rig(mounting.link_T_camera), mounting.camera_T_link, has_phantom, is_own)
        self._scorer = Scorer()
        self._image_stamps_ns: set[int] = set()
        self._estimates: deque[tuple[int, cdr.Row]] = deque(maxlen=WAITING)
        self._image_s = -CAMERA_SILENCE_S
        self._published_ns, self._worked_s = -1, 0.0
        self._rate, self._has_fresh_truth = Rate(), False
        # Two, so that one bad stamp does not pass for a wrong clock.
        self._last_stamps_ns: deque[int] = deque([0], maxlen=2)
        self._age_s, self._aged_count = 0.0, 0

        self.claim(topics.OUTPUTS["mocap_node"], [settings.truth_frame_id])
        self._origins = OriginWatch(self)
        self._raw = [self.publisher(PoseStamped, topic, QUEUE) for topic in topics.RAW_BODIES]
        self._poses = self.publisher(PoseStamped, topics.TRUTH, QUEUE)
        self._errors = [self.publisher(Float64, name, QUEUE) for name in (topics.POSITION_ERROR, topics.ROTATION_ERROR)]
        self._tf = self.publisher(TFMessage, "/tf", QUEUE) if settings.publish_tf else None
        self._trail = Trail(self, "mocap/path")
        self._images = Inbox(self, CameraInfo, topics.CAMERA_INFO, best_effort(QUEUE))
        self._estimate_inbox = Inbox(self, PoseStamped, topics.POSE, best_effort(QUEUE))
        self._is_raw_heard = [False, False]
        self._source = open_source(self, self._on_body)
        self.every(BATCH_PERIOD_S, self._work)

    def _on_body(self, body: int, stamp: int, mocap_T_body: cdr.Row) -> None:
        self._truth.bodies[body].add(stamp, mocap_T_body)
        if self._is_raw_heard[body]:
            self._raw[body].publish(cdr.pose_stamped(stamp, RAW_FRAME_ID, mocap_T_body))
        if body == 0:
            self._rate.count()
            self._last_stamps_ns.append(stamp)

    def _read(self) -> None:
        self._is_raw_heard = [each.get_subscription_count() > 0 for each in self._raw]
        self._source.read()
        stamps_ns = [cdr.stamp_ns(message) for message, _ in self._images.take()]
        for message, _ in self._estimate_inbox.take():
            stamp, frame_id, row = cdr.read_pose_stamped(message)
            stamps_ns.append(stamp)
            if not is_untied(frame_id) and is_pose(row):
                self._estimates.append((stamp, row))
        if stamps_ns:
            self._image_s = time.monotonic()
            self._image_stamps_ns.update(stamps_ns)

    def _work(self) -> None:
        self._read()
        before_ns, fresh_ns = self._truth.newest_ns, self._truth.collect()
        newest_ns = self._truth.newest_ns
        self._has_fresh_truth |= newest_ns != before_ns
        if self._rate.total != self._aged_count:
            self._aged_count, now_ns = self._rate.total, self.now_ns()
            self._age_s = min((now_ns - stamp for stamp in tuple(self._last_stamps_ns)), key=abs) * 1e-9
        if newest_ns < before_ns:
            self._scorer, self._published_ns = Scorer(), -1
            self._image_stamps_ns.clear()
            self._estimates.clear()
        # While no images come, the truth goes out at its own stamps.
        if time.monotonic() - self._image_s > CAMERA_SILENCE_S:
            self._image_stamps_ns.update(fresh_ns)
        due_ns = sorted(stamp for stamp in self._image_stamps_ns if self._published_ns < stamp <= newest_ns)
        self._image_stamps_ns = set(sorted(stamp for stamp in self._image_stamps_ns if stamp > newest_ns)[-WAITING:])
        estimates = dict(each for each in self._estimates if each[0] <= newest_ns)
        self._estimates = deque((each for each in self._estimates if each[0] > newest_ns), WAITING)
        if not (due_ns or estimates) or self.rivals.problem():
            return
        # A timer keeps the origin fresh enough while the truth flows.
        if (origin := self._origins.current(look=time.monotonic() > self._worked_s + 2 * BATCH_PERIOD_S)) is None:
            return
        self._worked_s = time.monotonic()

        truth = self._truth.at(np.array(sorted({*due_ns, *estimates})))
        world_frame_id = origin.world_frame_id(self._world_frame_id)
        for stamp, row in cdr.stamped_rows(truth):
            if stamp > self._published_ns:
                self._publish_truth(stamp, row, world_frame_id)
        self._trail.publish()
        for errors in self._scorer.score(estimates, truth):
            for publisher, error in zip(self._errors, errors, strict=True):
                publisher.publish(cdr.float64(error))

    def _publish_truth(self, stamp: int, world_T_link: cdr.Row, world_frame_id: str) -> None:
        self._published_ns = stamp
        self._poses.publish(cdr.pose_stamped(stamp, world_frame_id, world_T_link))
        self._trail.add(stamp, world_frame_id, world_T_link)
        if self._tf:
            self._tf.publish(cdr.transforms(stamp, (world_frame_id, self.settings.truth_frame_id, world_T_link)))

    def diagnose(self) -> Diagnosis:
        rate_hz = self._rate.take_hz()
        age_s = self._age_s if rate_hz else None
        has_truth, self._has_fresh_truth = self._has_fresh_truth, False
        figures = self._scorer.take_figures(has_truth)
        values = {**self._source.describe(), "mocap_rate_hz": rate_hz, "age_ms": age_s and age_s * 1e3, **figures}
        if abs(age_s or 0) > CLOCK_TOLERANCE_S:
            return DiagnosticStatus.ERROR, "the tracker's stamps are not on this clock. Synchronize the hosts", values
        if not has_truth:
            is_held = any(body.is_held for body in self._truth.bodies) and rate_hz
            cause = "the tracker repeats one pose, as it does for a hidden body" if is_held else self._source.problem
            return DiagnosticStatus.ERROR, f"the error is unknown: {cause}", values
        if self._scorer.is_far_off:
            text = "the poses are far from the truth. Check rig:=FILE, `body` and `phantom_body`"
            return DiagnosticStatus.WARN, text, values
        if self._scorer.has_time_offset:
            text = "the poses lead or lag the truth: the camera's latency has changed. Run `capsule-pose calibrate rig`"
            return DiagnosticStatus.WARN, text, values
        return DiagnosticStatus.OK, "receiving ground truth", values

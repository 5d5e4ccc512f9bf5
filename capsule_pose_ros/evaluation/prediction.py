"""What a localizer, ours or another, said of every frame of a recording."""

from __future__ import annotations

import time
from array import array
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Protocol

import numpy as np

from capsule_pose_ros.core.camera import CameraModel
from capsule_pose_ros.core.estimate import Localization, Reason, Tolerances
from capsule_pose_ros.core.frame import Frame
from capsule_pose_ros.core.trajectory import Trajectory
from capsule_pose_ros.formats.recording import Recording
from capsule_pose_ros.formats.run import Run
from capsule_pose_ros.formats.world_frame import is_untied

IN_THE_FILE = "in the file"
ELSEWHERE = "the pose is in another piece of map"
POSED_REASONS = (Reason.TRACKED.value, Reason.RECOGNIZED.value, IN_THE_FILE)


class Localizes(Protocol):
    @property
    def tolerances(self) -> Tolerances: ...

    def localize(self, frame: Frame) -> Localization: ...


@dataclass(frozen=True, eq=False)
class Prediction:
    """`stamps_ns`, `posed`, `reasons` and `latencies_s` have a row a frame; `poses` and `covariances` a row a pose.

    The poses are all in one world frame. Those that were published in others are in `other_pieces`, and their frames
    count as without a pose. A trajectory read from a file has no latencies, covariances, tolerances or frame.
    `corrected_lens` is the last pose's, if the calibration did not fit.
    """

    stamps_ns: np.ndarray
    posed: np.ndarray
    reasons: np.ndarray
    poses: Trajectory
    latencies_s: np.ndarray | None = None
    covariances: np.ndarray | None = None
    tolerances: Tolerances | None = None
    world_frame_id: str = ""
    other_pieces: dict[str, Trajectory] = field(default_factory=dict)
    corrected_lens: CameraModel | None = None

    @property
    def is_per_frame(self) -> bool:
        """Whether each pose is known to come from its own frame. One from a file may come from a filter."""
        return self.latencies_s is not None

    def losses(self) -> np.ndarray:
        """(n, 2): for each stretch of frames without a pose, its first frame and the one after its last."""
        return np.flatnonzero(np.diff(self.posed, prepend=True, append=True)).reshape(-1, 2)

    def without(self, rows: np.ndarray, reason: str) -> Prediction:
        """The frames of the poses in the mask `rows` count as without a pose, for that reason."""
        posed, reasons, frames = self.posed.copy(), self.reasons.copy(), np.flatnonzero(self.posed)[rows]
        posed[frames], reasons[frames] = False, reason
        covariances = None if self.covariances is None else self.covariances[~rows]
        return replace(self, posed=posed, reasons=reasons, poses=self.poses.select(~rows), covariances=covariances)


def predict(localizer: Localizes, frames: Iterable[Frame], world_frame_id: str | None = None) -> Prediction:
    """Gives the localizer every frame in turn, and keeps each pose as it was published.

    Without a `world_frame_id`, the frame is the lab's if any pose is in that, and else the one with the most poses.
    Latency is wall time, and leaves out reading the image.
    """
    stamps_ns, posed, reasons, latencies_s, frame_ids = [], [], [], [], []
    # A small array kept from each frame would pin the freed memory around it: 35 kB a frame.
    matrices, covariances, last_id, lens = array("d"), array("d"), "", None
    for frame in frames:
        start_s = time.perf_counter()
        estimate = localizer.localize(frame)
        latencies_s.append(time.perf_counter() - start_s)
        stamps_ns.append(frame.stamp_ns)
        reasons.append(estimate.reason.value)
        posed.append(estimate.fix is not None)
        last_id = estimate.world_frame_id
        if estimate.fix is not None:
            frame_ids.append(last_id)
            lens = estimate.fix.corrected_lens
            matrices.frombytes(estimate.fix.world_T_camera.matrix.tobytes())
            covariances.frombytes(estimate.fix.covariance.astype(float).tobytes())
    all_ns, has_pose, counts = np.array(stamps_ns, np.int64), np.array(posed, bool), Counter(frame_ids)
    world_frame_id = world_frame_id or max(
        counts, key=lambda name: (not is_untied(name), counts[name]), default=last_id
    )
    poses, ids = Trajectory.from_matrices(all_ns[has_pose], np.array(matrices)), np.array(frame_ids, object)
    prediction = Prediction(
        all_ns,
        has_pose,
        np.array(reasons, object),
        poses,
        np.array(latencies_s),
        np.array(covariances).reshape(-1, 6, 6),
        localizer.tolerances,
        world_frame_id,
        {name: poses.select(ids == name) for name in counts if name != world_frame_id},
        lens,
    )
    return prediction.without(ids != world_frame_id, ELSEWHERE)


def frames_at(recording: Recording, indices: Collection[int]) -> Iterator[tuple[int, Frame]]:
    """In order. Only a run can skip the frames between them."""
    if isinstance(recording, Run):
        return ((index, recording.frame(index)) for index in sorted(indices))
    streamed = enumerate(islice(recording.frames(), max(indices, default=-1) + 1))
    return ((index, frame) for index, frame in streamed if index in indices)


def match_to_frames(poses: Trajectory, stamps_ns: np.ndarray) -> Prediction:
    """Gives each frame the nearest pose that is within half a frame period of it and nearer to no other frame.

    The pose keeps its own stamp, so it is scored against the truth at that time.
    """
    posed, rows = np.zeros(len(stamps_ns), bool), np.zeros(len(stamps_ns), int)
    if len(poses) and len(stamps_ns):
        reach_ns = np.median(np.diff(stamps_ns)) / 2 if len(stamps_ns) > 1 else np.inf
        rows = _nearest(poses.stamps_ns, stamps_ns)
        mutual = _nearest(stamps_ns, poses.stamps_ns[rows]) == np.arange(len(stamps_ns))
        posed = mutual & (np.abs(poses.stamps_ns[rows] - stamps_ns) <= reach_ns)
    reasons = np.where(posed, IN_THE_FILE, "not in the file").astype(object)
    return Prediction(stamps_ns, posed, reasons, poses.select(rows[posed]))


def _nearest(sorted_ns: np.ndarray, stamps_ns: np.ndarray) -> np.ndarray:
    return np.searchsorted(sorted_ns[:-1] + np.diff(sorted_ns) // 2, stamps_ns)

"""`frames.csv`: a row for each frame. A value that does not exist is left empty."""

import csv
import io
import re

import numpy as np

from capsule_pose_ros.core.estimate import error_bounds
from capsule_pose_ros.evaluation.run_wall import RunWall
from capsule_pose_ros.evaluation.score import Score
from capsule_pose_ros.formats.tum import format_stamp

TO_MM_AND_DEG = (1e3, 180 / np.pi)


def format_frames(score: Score, wall: RunWall | None, is_metric: bool) -> str:
    """Where lengths are not metres, the names of their columns end in `_units` and `_milliunits`."""
    prediction, poses = score.prediction, score.prediction.poses
    bounds = np.nan if prediction.covariances is None else error_bounds(prediction.covariances) * TO_MM_AND_DEG
    everywhere = slice(None)
    groups: dict[str, tuple[np.ndarray | slice, np.ndarray | float]] = {
        "x_m y_m z_m qx qy qz qw": (prediction.posed, np.hstack([poses.positions_m, poses.quats_xyzw])),
        "position_error_mm rotation_error_deg": (score.scored, score.errors * TO_MM_AND_DEG),
        "position_bound_mm rotation_bound_deg": (prediction.posed, bounds),
        "clearance_mm": (everywhere, 1e3 * wall.clearances_m[:, None] if wall else np.nan),
        "share_seen": (everywhere, wall.shares_seen[:, None] if wall else np.nan),
        "latency_ms": (everywhere, np.nan if prediction.latencies_s is None else 1e3 * prediction.latencies_s[:, None]),
    }
    blocks = []
    for names, (rows, values) in groups.items():
        blocks.append(np.full((len(prediction.posed), len(names.split())), np.nan))
        blocks[-1][rows] = values
    header = " ".join(groups)
    if not is_metric:
        header = re.sub(r"_mm\b", "_milliunits", re.sub(r"_m\b", "_units", header))
    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    writer.writerow(["frame", "stamp_s", "outcome", *header.split()])
    for frame, (stamp_ns, reason, row) in enumerate(
        zip(prediction.stamps_ns, prediction.reasons, np.hstack(blocks).tolist(), strict=True)
    ):
        cells = (f"{value:.7g}" if abs(value) < np.inf else "" for value in row)
        writer.writerow([frame, format_stamp(stamp_ns), reason, *cells])
    return text.getvalue()

"""TUM trajectories: `seconds tx ty tz qx qy qz qw` on each line."""

from decimal import Decimal
from pathlib import Path

import numpy as np

from capsule_pose_ros.core.trajectory import Trajectory


def format_stamp(stamp_ns: int) -> str:
    return f"{Decimal(int(stamp_ns)).scaleb(-9):.9f}"


def format_tum(trajectory: Trajectory) -> str:
    rows = np.hstack([trajectory.positions_m, trajectory.quats_xyzw])
    return "".join(
        " ".join([format_stamp(stamp_ns), *(f"{value:.9f}" for value in row)]) + "\n"
        for stamp_ns, row in zip(trajectory.stamps_ns, rows, strict=True)
    )


def read_tum(path: Path) -> Trajectory:
    rows = [line.split() for line in path.read_text().splitlines() if line.strip() and line[0] != "#"]
    values = np.array([row[1:] for row in rows], float).reshape(-1, 7)
    return Trajectory(np.array([int(Decimal(row[0]).scaleb(9)) for row in rows]), values[:, :3], values[:, 3:])

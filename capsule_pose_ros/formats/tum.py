"""TUM trajectories: `seconds tx ty tz qx qy qz qw` on each line."""

import math
import re
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path

from capsule_pose_ros.core.errors import InputError
from capsule_pose_ros.core.trajectory import Trajectory
from capsule_pose_ros.formats.pose_rows import is_pose, trajectory_from_rows
from capsule_pose_ros.formats.table import Table

COLUMNS = ("tx", "ty", "tz", "qx", "qy", "qz", "qw")
LAYOUT = f"`seconds {' '.join(COLUMNS)}`"


def format_stamp(stamp_ns: int) -> str:
    return f"{Decimal(int(stamp_ns)).scaleb(-9):.9f}"


def tum_lines(trajectory: Trajectory) -> Iterator[str]:
    line = "{}" + " {:.9f}" * len(COLUMNS) + "\n"
    rows = zip(trajectory.stamps_ns, trajectory.positions_m, trajectory.quats_xyzw, strict=True)
    for stamp_ns, position_m, quat_xyzw in rows:
        yield line.format(format_stamp(stamp_ns), *position_m.tolist(), *quat_xyzw.tolist())


def format_tum(trajectory: Trajectory) -> str:
    return "".join(tum_lines(trajectory))


def read_tum(path: Path) -> Trajectory:
    """Rows of NaN or with a zero quaternion mark lost tracking, and are left out. An empty file has no poses."""
    table = Table(path, columns=8)
    order, width = _find_columns(table)
    poses: dict[int, list[float]] = {}
    for line, cells in table.rows():
        if not max(order) < len(cells) <= width:
            raise table.error(line, f"{len(cells)} values instead of {width}. Use {LAYOUT}")
        stamp_ns, row = table.stamp_ns(line, cells[order[0]]), table.numbers(line, [cells[i] for i in order[1:]])
        if is_pose(row):
            if poses.setdefault(stamp_ns, row) != row:
                raise table.error(line, f"a second, different pose for the time {cells[order[0]]}. {table.REPEATED}")
        elif math.isfinite(sum(row)) and any(row[3:]):
            raise table.error(line, f"the quaternion's length is {math.hypot(*row[3:]):.3g}, not 1. Use {LAYOUT}")
    if not poses and table.has_prose:
        raise InputError(f"{path} holds no lines of {LAYOUT}. Check that it is the right file.")
    return trajectory_from_rows(list(poses), list(poses.values()))


def _find_columns(table: Table) -> tuple[list[int], int]:
    """The index of the time and of each of `COLUMNS`, and the number of columns. A header may reorder and add some."""
    for cells in table.heading():
        names = [re.sub(r"^[tp]?([xyz])$", r"t\1", re.sub(r"[\s_.]", "", cell.lower())) for cell in cells]
        others = [index for index, name in enumerate(names) if name not in COLUMNS]
        times = (
            others if len(others) == 1 else [index for index in others if re.match("time|stamp|sec|t$", names[index])]
        )
        if set(COLUMNS) <= set(names) and len(times) == 1 and len(names) == len(next(table.rows(), (0, names))[1]):
            return times + [names.index(name) for name in COLUMNS], len(names)
    return list(range(8)), 8

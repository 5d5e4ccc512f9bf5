"""TUM trajectories, with `seconds tx ty tz qx qy qz qw` on each line, and tables whose header says otherwise."""

import math
from array import array
from collections import Counter
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path

import numpy as np

from capsule_pose_ros.core.errors import InputError
from capsule_pose_ros.core.trajectory import Trajectory
from capsule_pose_ros.formats.pose_header import LAYOUT, METRES_PER_UNIT, REMEDY, Columns, find_columns
from capsule_pose_ros.formats.pose_rows import is_pose, recorded_trajectory
from capsule_pose_ros.formats.table import MAX_STAMP_NS, Table

# If more stamps than one and this share are out of range, they are not slips: the column has another unit.
MAX_WILD_SHARE = 0.01


def format_stamp(stamp_ns: int) -> str:
    return f"{Decimal(int(stamp_ns)).scaleb(-9):.9f}"


def tum_lines(trajectory: Trajectory) -> Iterator[str]:
    line = "{}" + " {:.9f}" * 7 + "\n"
    rows = zip(trajectory.stamps_ns, trajectory.positions_m, trajectory.quats_xyzw, strict=True)
    for stamp_ns, position_m, quat_xyzw in rows:
        yield line.format(format_stamp(stamp_ns), *position_m.tolist(), *quat_xyzw.tolist())


def format_tum(trajectory: Trajectory) -> str:
    return "".join(tum_lines(trajectory))


def read_tum(path: Path, body: str | None = None, units: str | None = None, drop_held: bool = False) -> Trajectory:
    """Rows of NaN, with empty cells or with a zero quaternion mark lost tracking, and are left out.

    An empty file has no poses. `drop_held` is for a tracker's own file; an estimate or a run's truth may repeat poses.
    """
    table = Table(path, columns=7, named=True)
    return _read(table, find_columns(table, body, units), units, drop_held, body)


def read_priors(path: Path) -> tuple[Trajectory, int]:
    """Full poses, positions with an optical axis, or positions alone, and how many of a pose's axes that is: 6, 5 or 3.

    What the file does not say of a rotation is arbitrary.
    """
    table = Table(path, columns=8, named=True)
    if len(next(table.rows(), (0, [""] * 8))[1]) < 8:
        table = Table(path, columns=4)
    columns = find_columns(table, partial=True)
    return _read(table, columns, None, False), {7: 6, 6: 5, 3: 3}[len(columns.pose)]


def _completed(row: list[float]) -> list[float]:
    """With a quaternion. That for an axis is as long as the axis, so that a lost or wrong one shows in the same way."""
    if len(row) != 6:
        return row if len(row) == 7 else [*row, 0.0, 0.0, 0.0, 1.0]
    x, y, z = row[3:]
    length, tilt, heading = math.hypot(x, y, z), math.atan2(math.hypot(x, y), z), math.atan2(y, x)
    across = length * math.sin(tilt / 2)
    return [*row[:3], -across * math.sin(heading), across * math.cos(heading), 0.0, length * math.cos(tilt / 2)]


def _read(table: Table, columns: Columns, units: str | None, drop_held: bool, body: str | None = None) -> Trajectory:
    path, turn = table.path, "quaternion" if len(columns.pose) == 7 else "optical axis"
    first_pose, last_time = min(columns.pose), max(dict(columns.times))
    last = max(last_time, *columns.pose)
    stamps_ns, rows, wild_lines = array("q"), array("d"), []
    for line, cells in _tracked_rows(table, columns, body):
        # The empty cells at the end of a row are not among its cells.
        is_empty = last_time < len(cells) <= first_pose and table.separator != " "
        if not (last < len(cells) <= columns.width or is_empty):
            raise table.error(line, f"{len(cells)} values instead of {columns.width}. Use {LAYOUT}")
        stamp_ns = 0
        for column, unit_ns in columns.times:
            stamp_ns += table.clipped_stamp_ns(line, cells[column], unit_ns)
        if is_empty:
            continue
        row = _completed(table.numbers(line, [cells[column].strip() or "nan" for column in columns.pose]))
        if is_pose(row):
            stamps_ns.append(min(stamp_ns, MAX_STAMP_NS))
            rows.extend(row)
            if stamp_ns >= MAX_STAMP_NS:
                wild_lines.append(line)
        elif math.isfinite(sum(row)) and any(row[3:]):
            raise table.error(line, f"the {turn}'s length is {math.hypot(*row[3:]):.3g}, not 1. Use {LAYOUT}")
    if not rows and table.has_prose:
        raise InputError(f"{path} holds no lines of {LAYOUT}. Check that it is the right file.")
    if wild_lines and (len(stamps_ns) < 3 or len(wild_lines) > 1 + MAX_WILD_SHARE * len(stamps_ns)):
        raise table.error(
            wild_lines[0], f"the time is missing, or too large for seconds or its declared unit. {REMEDY}"
        )
    values = np.reshape(rows, (-1, 7))
    values[:, :3] *= columns.metres or METRES_PER_UNIT[units or "m"]
    return recorded_trajectory(path, stamps_ns, values, drop_held=drop_held)


def _tracked_rows(table: Table, columns: Columns, body: str | None) -> Iterator[tuple[int, list[str]]]:
    """The rows of one body, less those that are marked as not tracked."""

    def cell(cells: list[str], column: int | None) -> str:
        return cells[column].strip() if column is not None and column < len(cells) else ""

    bodies = Counter(cell(cells, columns.body) for _, cells in table.rows()) if columns.body is not None else Counter()
    del bodies[""]
    # Names that never come again are those of the rows, such as their images'.
    has_several = len(bodies) > 1 and (body in bodies or max(bodies.values()) > 1)
    if has_several and body not in bodies:
        cause = f"has no body {body}" if body else f"holds {len(bodies)} bodies"
        raise InputError(f"{table.path} {cause}. Choose one with --body: {', '.join(sorted(bodies)[:12])}.")
    # Files that were joined repeat their header.
    heading = table.heading()
    for line, cells in table.rows():
        if heading and not cells[0][:1].isdecimal() and [each.strip() for each in cells] in heading:
            continue
        if has_several and cell(cells, columns.body) != body:
            continue
        if columns.seen is None or cell(cells, columns.seen).lower() not in ("0", "0.0", "false", "no"):
            yield line, cells

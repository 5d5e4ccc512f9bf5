"""CSV exports of OptiTrack's Motive, format versions 1.21 to 1.25."""

import re
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from capsule_pose_ros.core.errors import InputError
from capsule_pose_ros.core.pose import z_up_T_world
from capsule_pose_ros.core.trajectory import Trajectory
from capsule_pose_ros.formats.pose_rows import is_pose, trajectory_from_rows
from capsule_pose_ros.formats.table import Table

METRES_PER_UNIT = {"m": 1.0, "cm": 0.01, "mm": 0.001}
_UNIT_NAMES = {"meters": "m", "centimeters": "cm", "millimeters": "mm"}
_EULER_ORDERS = ("XYZ", "XZY", "YXZ", "YZX", "ZXY", "ZYX")
REMEDY = "Export the take from Motive again, with its header and rigid bodies."


@dataclass(frozen=True)
class _Layout:
    """`bodies` gives the columns of each body by label: `position x`, `rotation w` and so on."""

    settings: dict[str, str]
    time_column: int
    bodies: dict[str, dict[str, int]]


@dataclass(frozen=True)
class Take:
    """A CSV that was recorded beside a video, and how to read it."""

    path: Path
    body: str | None = None
    phantom_body: str | None = None
    up_axis: str = "y"
    units: str | None = None

    def bodies(self) -> tuple[Trajectory, Trajectory | None]:
        """The capsule's markers and, if it has a body, the phantom, in the Z-up world."""

        def read(name: str | None) -> Trajectory:
            return read_motive(self.path, name, self.units).transformed(z_up_T_world(self.up_axis))

        return read(self.body), read(self.phantom_body) if self.phantom_body else None


def is_motive(path: Path) -> bool:
    with path.open("rb") as file:
        return bool(re.search(rb"(?im)format version|^\W*frame\W+time", file.read(1 << 20)))


def read_motive(path: Path, body: str | None = None, units: str | None = None) -> Trajectory:
    """A rigid body's poses in metres, in the file's own axes and times. Rows where it was occluded are left out.

    `units`, a key of `METRES_PER_UNIT`, is needed where the file declares none.
    """
    table = Table(path, columns=2)
    table.drop_cut_row()
    layout = _read_layout(table)
    name = _pick_body(path, list(layout.bodies), body)
    labels = layout.bodies[name]
    wanted = [f"position {axis}" for axis in "xyz"] + [f"rotation {axis}" for axis in "xyz"]
    if missing := [label for label in wanted if label not in labels]:
        raise InputError(f"{path} has no {missing[0]} column for {name}. {REMEDY}")
    quaternion = "rotation w" in labels
    columns = [labels[label] for label in wanted + ["rotation w"] * quaternion]
    scale = _metres_per_unit(path, layout.settings.get("length units"), units)

    poses: dict[int, list[float]] = {}
    for line, cells in table.rows():
        values = [cells[column].strip() for column in columns if column < len(cells)]
        if len(values) == len(columns) and all(values):
            time, row = cells[layout.time_column], table.numbers(line, values)
            if np.isfinite(sum(row)) and poses.setdefault(table.stamp_ns(line, time), row) != row:
                raise table.error(line, f"a second, different pose for the time {time}. {table.REPEATED}")
            if quaternion and np.isfinite(sum(row)) and any(row[3:]) and not is_pose(row):
                raise table.error(line, f"the rotation of {name} is not a unit quaternion. {REMEDY[:-1]}")
    poses = {stamp_ns: row for stamp_ns, row in poses.items() if not quaternion or is_pose(row)}
    if not poses:
        raise InputError(f"{path} has no row in which {name} was tracked. Check the take in Motive.")
    rows = np.array(list(poses.values()))
    quats = rows[:, 3:] if quaternion else _quats_from_euler(path, rows[:, 3:], layout.settings.get("rotation type"))
    return trajectory_from_rows(list(poses), np.hstack([rows[:, :3] * scale, quats]))


def _read_layout(table: Table) -> _Layout:
    """Rows are found by their content, because their number and labels differ between versions."""
    if not any(table.rows()):
        raise InputError(f"{table.path} has no rows that begin with a frame's number. {REMEDY}")
    heading = table.heading()
    lowered = [[cell.lower() for cell in row] for row in heading]

    def find(*words: str) -> int | None:
        return next((index for index, row in enumerate(lowered) if set(words) & set(row)), None)

    settings_row, axes_row = find("format version"), find("time", "time (seconds)")
    type_row, quantity_row = find("rigid body"), find("rotation", "position")
    if axes_row is None:
        raise InputError(f"{table.path} has no `Frame,Time` row. {REMEDY}")
    if type_row is None or quantity_row is None:
        raise InputError(f"{table.path} holds no rigid bodies. {REMEDY}")
    name_row = next(index for index in range(type_row + 1, len(heading) + 1) if index == len(heading) or heading[index])
    bodies: dict[str, dict[str, int]] = {}
    header = zip(
        lowered[type_row], *heading[name_row : name_row + 1], lowered[quantity_row], lowered[axes_row], strict=False
    )
    for column, (kind, *name, quantity, axis) in enumerate(header):
        labels = bodies.setdefault("".join(name), {}) if kind == "rigid body" else {}
        if labels.setdefault(f"{quantity} {axis}", column) != column:
            raise InputError(f"{table.path} has two rigid bodies named {''.join(name)}. Rename one in Motive.")
    if not bodies:
        raise InputError(f"{table.path} has a header whose rows do not line up. {REMEDY}")
    pairs = [] if settings_row is None else lowered[settings_row]
    settings = dict(pairwise(pairs))
    time_column = next(column for column, cell in enumerate(lowered[axes_row]) if cell in ("time", "time (seconds)"))
    return _Layout(settings, time_column, bodies)


def _pick_body(path: Path, names: list[str], body: str | None) -> str:
    matches = [name for name in names if name == body] or [n for n in names if not body or n.lower() == body.lower()]
    if len(matches) != 1:
        cause = f"has no rigid body named {body}" if body else f"holds {len(names)} rigid bodies"
        raise InputError(f"{path} {cause}. Choose one with --body: {', '.join(names)}.")
    return matches[0]


def _metres_per_unit(path: Path, declared: str | None, given: str | None) -> float:
    unit = _UNIT_NAMES.get(declared or "", given)
    if unit is None:
        raise InputError(f"{path} does not declare its length units. Give them with --units m, cm or mm.")
    if given and given != unit:
        raise InputError(f"{path} declares {declared}, not {given}. Leave --units out.")
    return METRES_PER_UNIT[unit]


def _quats_from_euler(path: Path, angles_xyz_deg: np.ndarray, declared: str | None) -> np.ndarray:
    """The order XYZ, Motive's default, means R = Rx Ry Rz."""
    order = (declared or "XYZ").upper()
    if order not in _EULER_ORDERS:
        raise InputError(f"{path} has three rotation columns, but the rotation type `{declared}`. {REMEDY}")
    return Rotation.from_euler(order, angles_xyz_deg[:, ["XYZ".index(axis) for axis in order]], degrees=True).as_quat()

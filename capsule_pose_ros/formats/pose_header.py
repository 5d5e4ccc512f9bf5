"""What the header of a table of poses says about its columns. A header is obeyed or refused, never ignored."""

import re
from collections import defaultdict
from dataclasses import dataclass, replace
from itertools import zip_longest

from capsule_pose_ros.core.errors import InputError
from capsule_pose_ros.formats.table import Table

LAYOUT = "`seconds tx ty tz qx qy qz qw`"
REMEDY = "Name the columns as in `time_s x_mm y_mm z_mm qw qx qy qz`, in the order and units that they have"


def _spellings(values: dict[str, float]) -> dict[str, float]:
    return {name: value for names, value in values.items() for name in names.split()}


_PREFIXES = {"": 1.0, "deci": 0.1, "centi": 0.01, "kilo": 1e3, "milli": 1e-3, "micro": 1e-6}
METRES_PER_UNIT = _spellings(
    {
        "m": 1.0,
        "km": 1e3,
        "dm": 0.1,
        "cm": 0.01,
        "mm": 1e-3,
        "um micron microns": 1e-6,
        "inch inches": 0.0254,
        "ft feet": 0.3048,
    }
    | {f"{each}meter {each}meters {each}metre {each}metres": scale for each, scale in _PREFIXES.items()}
)
_NS_PER_UNIT = _spellings(
    {"s sec secs second seconds": 10**9, "min minutes": 60 * 10**9}
    | {
        f"{letter}s {letter}sec {letter}secs {word}s {word}sec {word}secs {word}second {word}seconds": scale
        for letter, word, scale in (("m", "milli", 10**6), ("u", "micro", 10**3), ("n", "nano", 1))
    }
)
# These end a name as a unit does, and must not pass for seconds.
_NO_TIME_UNITS = {"h", "hours", "days", "ticks", "frames", "samples"}
_TIME = {"t", "ts", "time", "times", "stamp", "timestamp", "timestamps"}
_POSITION = {"t", "p", "pos", "position", "trans", "translation", "loc", "location"}
_ROTATION = {"q", "quat", "quot", "quaternion", "r", "rot", "rotation", "o", "ori", "orient", "orientation"}
# Whole names of a column that says whose pose a row holds, and of one that says whether the body was seen.
_BODY = re.compile(r"(rigid )?(body|tool|object|subject|sensor|tracker)( name| id)?|name|.*child frame id")
_SEEN = re.compile(r"(is |tracking |pose )?(valid|tracked|visible)")
# Of a column that says something about a pose, and is not the pose.
_DERIVED = re.compile(r"\b(vel\w*|acc\w*|twist|linear|angular|std\w*|sigma|var\w*|cov\w*|err\w*|delta|rate)\b")
_BRACKETS = r"[(\[{][^)\]}]*[)\]}]"
_OTHER_UNIT = re.compile(r"(?i)(?:units?\W+|\bin |[(\[])(mm|cm|(?:milli|centi)met\w+|inch\w*)\b")
_SCALAR_FIRST = re.compile(r"(?i)wxyz|\bw\W+x\W+y\W+z\b|q_?w\W+q_?x|(scalar|real|\bq?w)\W*first")


@dataclass(frozen=True)
class Columns:
    """`times` has the columns that add up to the stamp, each with its nanoseconds per unit if that is declared.

    `pose` has the columns of `x y z`, then of `qx qy qz qw`, of `ax ay az` or of nothing, and
    `metres` the declared unit of the first three. `body` is the column that names each row's body, and `seen` the one
    that says whether it was tracked.
    """

    times: tuple[tuple[int, int | None], ...] = ((0, None),)
    pose: tuple[int, ...] = (1, 2, 3, 4, 5, 6, 7)
    metres: float | None = None
    width: int = 8
    body: int | None = None
    seen: int | None = None


@dataclass(frozen=True)
class _Name:
    """`pose.position.x [mm]` has the words `pose` and `position`, the axis `x` and the unit `mm`."""

    column: int
    text: str
    words: tuple[str, ...]
    axis: str
    unit: str


def find_columns(table: Table, body: str | None = None, units: str | None = None, partial: bool = False) -> Columns:
    """Without a header, those of TUM. `body` chooses among several poses in a row, and `units` is the user's word.

    With `partial`, the quaternion may be missing, or an optical axis may stand in its place.
    """
    line, row = next(table.rows(), (0, []))
    heading = [_column_names(cells, table.separator) for cells in table.heading()]
    columns, failure = None, None
    for number, cells in reversed(list(enumerate(heading, 1))):
        below = heading[number] if number < len(heading) else []
        units_below = [cell.strip("[]()- ").lower() for cell in below]
        if sum(unit in METRES_PER_UNIT for unit in units_below) >= 3:
            cells = [f"{cell} [{unit}]" for cell, unit in zip_longest(cells, units_below, fillvalue="")]
        names = [_parse(*each) for each in enumerate(cells)]
        if row and not columns and _is_header(names, len(row), table.separator):
            try:
                columns = _obey(names, len(row), table.separator, body, partial)
            except ValueError as error:
                failure = failure or table.error(number, f"the header {error}. {REMEDY}")
    if failure and not columns:
        raise failure
    prose = "\n".join([*map(" ".join, heading), *(f"({cell.strip()})" for cell in row)])
    if not columns and (claim := _SCALAR_FIRST.search(prose)):
        raise InputError(f"{table.path} says `{claim[0]}`, but does not name its columns. {REMEDY}.")
    if not columns and len(row) > Columns.width:
        raise table.error(line, f"{len(row)} values instead of the 8 of {LAYOUT}, and no header. {REMEDY}")
    columns = columns or (Columns(pose=(1, 2, 3), width=4) if partial and len(row) == 4 else Columns())
    if not (columns.metres or units) and (claim := _OTHER_UNIT.search(prose)):
        raise InputError(f"{table.path} mentions {claim[1]}, but not in the names of its positions. {REMEDY}.")
    if units and columns.metres not in (None, METRES_PER_UNIT[units]):
        raise InputError(f"{table.path} declares another unit than {units}. Leave --units out.")
    _check_later_headers(table, columns, len(row), body, units, partial)
    return columns


def _check_later_headers(
    table: Table, columns: Columns, width: int, body: str | None, units: str | None, partial: bool
) -> None:
    """Files that were joined keep their headers, and each must mean what the first one does."""

    def meaning(each: Columns) -> Columns:
        times = tuple((column, unit_ns or 10**9) for column, unit_ns in each.times)
        return replace(each, times=times, metres=each.metres or METRES_PER_UNIT[units or "m"])

    accepted = {" ".join(cells) for cells in table.heading()}
    for line, cells in table.later_comments():
        # Some loggers number every row in a comment.
        if (words := re.sub(r"\b\d+\b", "0", " ".join(cells))) in accepted:
            continue
        names, text = [_parse(*each) for each in enumerate(_column_names(cells, table.separator))], " ".join(cells)
        if _is_header(names, width, table.separator):
            try:
                differs = meaning(_obey(names, width, table.separator, body, partial)) != meaning(columns)
            except ValueError:
                differs = True
        else:
            differs = bool(_SCALAR_FIRST.search(text)) and columns.pose[-1] == max(columns.pose)
            differs |= bool(_OTHER_UNIT.search(text)) and meaning(columns).metres == 1
        if differs:
            raise table.error(line, "a second header gives other columns or units. Split the file there, or remove it")
        accepted.add(words)


def _column_names(cells: list[str], separator: str) -> list[str]:
    """Less a prefix such as `format:`. Between blanks, a unit in brackets stays with its name."""
    if separator == " ":
        prefix = r"(?i)^(?:\w+ )*(?:format|columns?|fields?|header|order|layout) ?[:=]"
        return re.findall(rf"(?:{_BRACKETS}|[^\s,])+(?: {_BRACKETS})?", re.sub(prefix, "", " ".join(cells)))
    return [re.sub(r"^[\w ]+: ", "", cell) for cell in cells[:1]] + cells[1:]


def _parse(column: int, text: str) -> _Name:
    plain = re.sub(r"([a-z])([A-Z])", r"\1 \2", re.sub("[\u00b5\u03bc]", "u", text)).lower()
    plain = re.sub(r"(?<![a-z])in\W*$", "inch", plain)
    plain = re.sub(r"^\s*q_?([ijkrs])\s*$", lambda part: "q" + "xyzww"["ijkrs".index(part[1])], plain)
    stems = "|".join(_POSITION | _ROTATION)
    plain = re.sub(rf"(?<![a-z(\[])({stems}|)([xyzw])(q|mm|cm|m|)(?![a-z])", r" \1 \2 \3 ", plain)
    bracketed = re.findall(r"[(\[{]\s*([^)\]}]*?)\s*[)\]}]", plain)
    words = re.findall(r"[^\W\d_]+|\d+", plain)
    unit = next((word for word in reversed(words) if word in METRES_PER_UNIT), "")
    unit = unit or next(
        (word for word in reversed(words) if word in _NS_PER_UNIT and (word != "s" or words[-1] == "s")), ""
    )
    unit = unit or next((word for word in words[-1:] if word in _NO_TIME_UNITS), "")
    axes = [word for word in words if word in ("x", "y", "z", "w")] or [word for word in words if word.isdecimal()]
    axis = next((word for word in reversed(axes) if word != "w"), axes[-1] if axes else "")
    # Brackets hold a unit, known or not, unless they hold the axis.
    unit = next((each for each in bracketed if each not in (axis, "") and not each.endswith(f" {unit}")), unit)
    left_out = {unit, *re.findall(r"\w+", " ".join(bracketed))}
    if axis:
        del words[len(words) - 1 - words[::-1].index(axis)]
    return _Name(column, text, tuple(word for word in words if word not in left_out), axis, unit)


def _is_header(names: list[_Name], width: int, separator: str) -> bool:
    """Whether the line speaks of columns. A title does not, and a note that confirms TUM's order needs no heed."""
    axes = "".join(name.axis for name in names if name.axis.isalpha())
    if len(names) != width:
        return len(axes) > 3 and ("w" in axes or len(axes) > 5) and axes != "xyzw"
    if separator != " ":
        return sum(bool(name.words or name.axis.isalpha()) for name in names) > width // 2
    return len(axes) > 2 or sum(bool(name.axis and name.words) for name in names) > 3 or names[0].text.lower() in _TIME


def _obey(names: list[_Name], width: int, separator: str, body: str | None, partial: bool) -> Columns:
    """Raises ValueError with what is wrong with the header."""
    groups: dict[tuple[str, ...], list[_Name]] = defaultdict(list)
    for name in names:
        if name.axis and not _DERIVED.search(" ".join(name.words)):
            groups[name.words].append(name)
    quaternions, axis = _quaternions(groups), _optical_axis(names)
    # Other columns may hold a rotation in a form that is not read, which must not be dropped in silence.
    is_partial = partial and not quaternions and (axis or width <= 5)
    quaternion = axis if is_partial else _choose("quaternion", quaternions, body)
    vectors = {
        words: vector
        for words, group in groups.items()
        if (vector := _in_order([name for name in group if name not in quaternion], "xyz"))
    }
    named = [vector for words, vector in vectors.items() if not words or _POSITION & set(words)]
    unnamed = [vector for words, vector in vectors.items() if not (_ROTATION | {"v", "a"}) & set(words)]
    position = _choose("position", named or unnamed, body)
    units = {name.unit for name in position} - {""}
    if len(units) > 1 or not units <= METRES_PER_UNIT.keys():
        raise ValueError(f"gives the position in {' and '.join(sorted(units))}, which is not one known unit of length")
    times = _times([name for name in names if name not in position + quaternion])
    used = [name.column for name in times + position + quaternion]
    # Words may stand before and after the names, as in a comment.
    shift = min(used) if len(names) > width == max(used) - min(used) + 1 else 0
    if len(names) < width or (separator == " " and len(names) != width != max(used) - min(used) + 1):
        raise ValueError(f"names {len(names)} columns, but the first row has {width}")
    others = {name.column: " ".join(name.words) for name in names if name.column not in used and not shift}
    return Columns(
        tuple((name.column - shift, int(_NS_PER_UNIT[name.unit]) if name.unit else None) for name in times),
        tuple(name.column - shift for name in position + quaternion),
        METRES_PER_UNIT[units.pop()] if units else None,
        width if separator == " " else len(names),
        *(next((column for column, text in others.items() if kind.fullmatch(text)), None) for kind in (_BODY, _SEEN)),
    )


def _in_order(group: list[_Name], axes: str) -> list[_Name]:
    """Empty unless the group has just those axes."""
    fits = sorted(name.axis for name in group) == sorted(axes)
    return sorted(group, key=lambda name: axes.index(name.axis)) if fits else []


def _optical_axis(names: list[_Name]) -> list[_Name]:
    spelled = (re.fullmatch(r"(?i)\W*(?:a|axis)[_. ]?([xyz])\W*", name.text) for name in names)
    found = [replace(name, axis=match[1].lower()) for name, match in zip(names, spelled, strict=True) if match]
    return [names[name.column] for name in _in_order(found, "xyz")]


def _quaternions(groups: dict[tuple[str, ...], list[_Name]]) -> list[list[_Name]]:
    """`q0` is the scalar wherever it is written. `q1` to `q4` are in use for both orders, so they say nothing."""
    found = []
    for words, group in groups.items():
        if _ROTATION & set(words):
            bare_w = [name for name in groups.get((), []) if name.axis == "w" and len(group) == 3]
            found += [_in_order(group + bare_w, axes) for axes in ("xyzw", "xyz0", "1230", "123w")]
    return [each for each in found if each] or [each for group in groups.values() if (each := _in_order(group, "xyzw"))]


def _choose(what: str, candidates: list[list[_Name]], body: str | None) -> list[_Name]:
    wanted = [each for each in candidates if body and body.lower() in each[0].text.lower()] or candidates
    if not wanted:
        parts = "x, y and z" if what == "position" else "x, y, z and w (or q0 to q3); angles and matrices are not read"
        raise ValueError(f"names no {what} with {parts}")
    if len(wanted) > 1:
        listed = ", ".join(f"`{each[0].text}`" for each in wanted)
        raise ValueError(f"names more than one {what} ({listed}); choose one with --body, or remove the others")
    return wanted[0]


def _times(names: list[_Name]) -> list[_Name]:
    """One column, or the seconds and nanoseconds of a ROS stamp. A message's own stamp is preferred to its arrival."""
    timed = [name for name in names if _TIME & set(name.words) or (name.unit in _NS_PER_UNIT and not name.words)]
    timed = [name for name in timed if not name.axis.isalpha()]
    stamped = [name for name in timed if "header" in name.words]
    times = stamped or [name for name in timed if set(name.words) <= _TIME] or timed
    if not times and len(names) == 1 and not re.search(r"(?i)^$|frame|index|idx|\bid|seq|num|^[in]$", names[0].text):
        times = names
    scales = [_NS_PER_UNIT.get(name.unit) for name in times]
    if len(times) != 1 and not (scales == [10**9, 1] and times[0].words == times[1].words and "sec" in times[1].unit):
        listed = ", ".join(f"`{name.text}`" for name in times)
        raise ValueError(f"names more than one time ({listed})" if times else "names no time")
    if times[0].unit and not scales[0]:
        raise ValueError(f"gives the time in `{times[0].unit}`, which is not s, ms, us or ns")
    return times

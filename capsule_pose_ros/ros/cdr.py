"""The messages that go out with every frame, as the bytes that DDS carries: little-endian CDR.

rclpy publishes such bytes as they are, which spares building a tree of Python objects and converting it.
"""

import struct
from collections.abc import Iterator, Sequence

import numpy as np

from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.core.trajectory import Trajectory

LITTLE_ENDIAN = b"\0\1\0\0"
# A message that has a header begins with those four bytes, then the stamp. Alignment counts from the stamp.
STAMP = struct.Struct("<4xiI")
_ROW = struct.Struct("<7d")

# A pose as `x y z qx qy qz qw`.
Row = Sequence[float]


def row_of(pose: Pose) -> Row:
    return [*pose.position_m.tolist(), *pose.quat_xyzw.tolist()]


def stamped_rows(track: Trajectory) -> Iterator[tuple[int, Row]]:
    return zip(track.stamps_ns.tolist(), np.hstack([track.positions_m, track.quats_xyzw]).tolist(), strict=True)


def stamp_ns(cdr: bytes) -> int:
    seconds, nanoseconds = STAMP.unpack_from(cdr)
    return seconds * 10**9 + nanoseconds


def restamped(cdr: bytes, stamp: int) -> bytes:
    return LITTLE_ENDIAN + _time(stamp) + cdr[STAMP.size :]


def read_pose_stamped(cdr: bytes) -> tuple[int, str, Row]:
    """The stamp, the frame and the pose."""
    end = STAMP.size + 4 + struct.unpack_from("<I", cdr, STAMP.size)[0]
    frame_id = cdr[STAMP.size + 4 : end - 1].decode(errors="replace")
    return stamp_ns(cdr), frame_id, _ROW.unpack_from(cdr, end + (4 - end) % 8)


def float64(value: float) -> bytes:
    return LITTLE_ENDIAN + struct.pack("<d", value)


def pose_stamped(stamp: int, frame_id: str, row: Row) -> bytes:
    return LITTLE_ENDIAN + _aligned(_time(stamp) + _text(frame_id), 8) + _ROW.pack(*row)


def odometry(
    stamp: int, frame_ids: tuple[str, str], row: Row, covariance: np.ndarray, twist: tuple[np.ndarray, np.ndarray]
) -> bytes:
    """`frame_ids` are the parent's and the child's. `twist` holds the six velocities and their covariance."""
    head = _aligned(_time(stamp) + _text(frame_ids[0]) + _text(frame_ids[1]), 8)
    arrays = (np.asarray(values, "<f8").tobytes() for values in (covariance, *twist))
    return b"".join([LITTLE_ENDIAN, head, _ROW.pack(*row), *arrays])


def transforms(stamp: int, *links: tuple[str, str, Row]) -> bytes:
    """A TFMessage. Each link has a parent frame, a child frame and the child's pose."""
    body = struct.pack("<I", len(links))
    for parent, child, row in links:
        body = _aligned(body + _time(stamp) + _text(parent) + _text(child), 8) + _ROW.pack(*row)
    return LITTLE_ENDIAN + body


def path(frame_id: str, poses: Sequence[tuple[int, Row]]) -> bytes:
    """From stamps and poses. It bears the last one's stamp."""
    frame = _text(frame_id)
    body = bytearray(_time(poses[-1][0]) + frame + struct.pack("<I", len(poses)))
    for stamp, row in poses:
        body += _time(stamp) + frame
        body += bytes(-len(body) % 8) + _ROW.pack(*row)
    return LITTLE_ENDIAN + body


def image(stamp: int, frame_id: str, image_bgr: np.ndarray) -> bytes:
    height, width, _ = image_bgr.shape
    # `is_bigendian` follows the encoding's five bytes.
    layout = struct.pack("<3I5s?2x2I", height, width, 5, b"bgr8", False, 3 * width, image_bgr.size)
    return b"".join([LITTLE_ENDIAN, _time(stamp), _text(frame_id), layout, np.ascontiguousarray(image_bgr).data])


def _time(stamp: int) -> bytes:
    return struct.pack("<iI", *divmod(stamp, 10**9))


def _text(text: str) -> bytes:
    encoded = text.encode() + b"\0"
    return _aligned(struct.pack("<I", len(encoded)) + encoded, 4)


def _aligned(data: bytes, size: int) -> bytes:
    return data + bytes(-len(data) % size)

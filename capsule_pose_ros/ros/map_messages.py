"""The map as a serialized PointCloud2, and the wall as a serialized Marker."""

from __future__ import annotations

import struct
from typing import TYPE_CHECKING

import numpy as np
from geometry_msgs.msg import Point, Vector3
from rclpy.serialization import serialize_message
from sensor_msgs.msg import PointCloud2, PointField
from std_msgs.msg import ColorRGBA
from visualization_msgs.msg import Marker

from capsule_pose_ros.ros.messages import byte_array, header

if TYPE_CHECKING:
    from capsule_pose_ros.wall.surface import Surface

MAX_CLOUD_POINTS = 30_000
# Half of a node's shared memory in config/fastdds.xml. A message that fills it pushes the poses out.
MAX_MESSAGE_BYTES = 4_000_000
# Each of a triangle's corners has three float64 and four float32.
MAX_TRIANGLES = MAX_MESSAGE_BYTES // 120
# The camera is inside the wall, so the wall must let one see through it.
WALL_OPACITY = 0.45
_PLACEHOLDER_M = 123456789.125


def cloud_message(frame_id: str, points_m: np.ndarray) -> bytes:
    rows = points_m[:: len(points_m) // MAX_CLOUD_POINTS + 1].astype("<f4")
    axes = [PointField(name=name, offset=4 * i, datatype=PointField.FLOAT32, count=1) for i, name in enumerate("xyz")]
    layout = {"height": 1, "width": len(rows), "point_step": 12, "row_step": rows.nbytes, "is_dense": True}
    cloud = PointCloud2(header=header(0, frame_id), fields=axes, data=byte_array(rows.tobytes()), **layout)
    return serialize_message(cloud)


def wall_message(frame_id: str, surface: Surface) -> bytes:
    """rclpy would hold Python's lock for many frames over the corners, so they replace a placeholder in its bytes."""
    marker = Marker(header=header(0, frame_id), ns="wall", type=Marker.TRIANGLE_LIST)
    marker.scale, marker.color = Vector3(x=1.0, y=1.0, z=1.0), ColorRGBA(r=1.0, g=1.0, b=1.0, a=1.0)
    marker.points, marker.colors = [Point(x=_PLACEHOLDER_M)], [ColorRGBA()]
    sample = serialize_message(marker)
    corners = surface.faces.ravel()
    # RViz blends by the colours of the corners, and ignores the marker's own opacity if theirs is 1.
    colours = np.insert(surface.colours_rgb.astype("<f4") / 255, 3, WALL_OPACITY, axis=1)
    count, start = struct.pack("<I", len(corners)), sample.index(struct.pack("<d", _PLACEHOLDER_M)) - 4
    lists = count, surface.vertices_m.astype("<f8")[corners].data, count, colours[corners].data
    return b"".join([sample[:start], *lists, sample[start + struct.calcsize("<I3dI4f") :]])

"""A map's landmarks as a PointCloud2 that holds all that another process needs to mesh the wall."""

import numpy as np
from sensor_msgs.msg import PointCloud2, PointField
from std_msgs.msg import Header

from capsule_pose_ros.ros.map_messages import MAX_MESSAGE_BYTES
from capsule_pose_ros.ros.messages import byte_array
from capsule_pose_ros.wall.surfels import Surfels

# All float32. By PCL's convention, the bytes of `rgb` are blue, green, red and one unused.
FIELDS = ("x", "y", "z", "normal_x", "normal_y", "normal_z", "texel", "quality", "depth", "rgb")
ROW = np.dtype([("floats", "<f4", len(FIELDS) - 1), ("bgr", "u1", 4)])
MAX_SURFELS = MAX_MESSAGE_BYTES // ROW.itemsize


def surfel_cloud(head: Header, surfels: Surfels, depth_m: float) -> PointCloud2:
    """`depth_m` is the camera's usual distance to the wall. A very large map is thinned evenly."""
    if len(surfels.points_m) > MAX_SURFELS:
        surfels = surfels.select(np.linspace(0, len(surfels.points_m) - 1, MAX_SURFELS).astype(int))
    rows = np.zeros(len(surfels.points_m), ROW)
    rows["floats"] = np.column_stack([*surfels[:4], np.full(len(rows), depth_m)])
    rows["bgr"][:, :3] = surfels.colours_rgb[:, ::-1]
    fields = [
        PointField(name=name, offset=4 * i, datatype=PointField.FLOAT32, count=1) for i, name in enumerate(FIELDS)
    ]
    layout = {"height": 1, "width": len(rows), "point_step": ROW.itemsize, "row_step": rows.nbytes, "is_dense": True}
    return PointCloud2(header=head, fields=fields, data=byte_array(rows.tobytes()), **layout)


def read_surfel_cloud(cloud: PointCloud2) -> tuple[Surfels, float]:
    """The depth of an empty cloud is 0."""
    rows = np.frombuffer(cloud.data, ROW)
    points_m, normals, (texels_m, qualities, depths_m) = (
        rows["floats"][:, :3].copy(),
        rows["floats"][:, 3:6].copy(),
        rows["floats"][:, 6:].T.copy(),
    )
    return Surfels(points_m, normals, texels_m, qualities, rows["bgr"][:, 2::-1]), float(depths_m.max(initial=0.0))

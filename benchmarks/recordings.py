"""The files that a lab would have of a run: a bag, a video and a Motive CSV."""

from collections.abc import Iterable
from pathlib import Path

import cv2
import numpy as np
from rosbags.typesys import Stores, get_typestore

from capsule_pose_ros.core.frame import Frame
from capsule_pose_ros.core.pose import Z_UP_T_Y_UP
from capsule_pose_ros.core.trajectory import Trajectory
from capsule_pose_ros.formats import topics
from capsule_pose_ros.formats.bag_writer import BagWriter

# A stamp of zero would read as none.
START_NS = 10**9
# Motive exports each marker beside its body.
MARKERS = 8


def write_bag(folder: Path, frames: Iterable[Frame], poses: Trajectory, compressed: bool = False) -> None:
    store = get_typestore(Stores.ROS2_JAZZY)

    def make(kind: str, *fields: object) -> object:
        return store.types[kind.replace("/", "/msg/")](*fields)

    def write(topic: str, kind: str, stamp_ns: int, *fields: object) -> None:
        stamp_ns, name = START_NS + stamp_ns, kind.replace("/", "/msg/")
        header = make("std_msgs/Header", make("builtin_interfaces/Time", *divmod(stamp_ns, 10**9)), "phantom")
        bag.write(topic, name, stamp_ns, bytes(store.serialize_cdr(make(kind, header, *fields), name)))

    with BagWriter(folder) as bag:
        for stamp_ns, position_m, quat in zip(
            poses.stamps_ns.tolist(), poses.positions_m, poses.quats_xyzw, strict=True
        ):
            parts = make("geometry_msgs/Point", *position_m), make("geometry_msgs/Quaternion", *quat)
            write(topics.RAW_CAPSULE, "geometry_msgs/PoseStamped", stamp_ns, make("geometry_msgs/Pose", *parts))
        for frame in frames:
            image, (height, width, _) = frame.image_bgr, frame.image_bgr.shape
            if compressed:
                jpeg = cv2.imencode(".jpg", image)[1].ravel()
                write(topics.COMPRESSED_IMAGE, "sensor_msgs/CompressedImage", frame.stamp_ns, "jpeg", jpeg)
            else:
                write(
                    topics.IMAGE,
                    "sensor_msgs/Image",
                    frame.stamp_ns,
                    height,
                    width,
                    "bgr8",
                    0,
                    3 * width,
                    image.ravel(),
                )


def write_video(path: Path, frames: Iterable[Frame], rate_hz: float, size: tuple[int, int]) -> None:
    video = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"MJPG"), rate_hz, size)
    for frame in frames:
        video.write(frame.image_bgr)
    video.release()


def write_motive(path: Path, poses: Trajectory) -> None:
    poses, cells = poses.transformed(Z_UP_T_Y_UP.inverse()), 3 * MARKERS
    heading = [
        "Format Version,1.23,Rotation Type,Quaternion,Length Units,Meters",
        "",
        ",Type" + 7 * ",Rigid Body" + cells * ",Marker",
        ",Name" + 7 * ",capsule" + cells * ",capsule:Marker",
        "," + 4 * ",Rotation" + (3 + cells) * ",Position",
        "Frame,Time (Seconds),X,Y,Z,W" + (1 + MARKERS) * ",X,Y,Z",
    ]
    columns = [np.arange(len(poses)), poses.stamps_ns * 1e-9, poses.quats_xyzw, *[poses.positions_m] * (1 + MARKERS)]
    np.savetxt(
        path, np.column_stack(columns), ["%d", *["%.6f"] * (8 + cells)], ",", header="\n".join(heading), comments=""
    )

"""The files that a lab would have of a run: a bag, a video and a Motive CSV."""

from collections.abc import Iterable
from pathlib import Path

import cv2
import numpy as np
from rosbags.typesys import Stores, get_typestore

from capsule_pose_ros.core.camera import CameraModel, RightCamera
from capsule_pose_ros.core.frame import Frame
from capsule_pose_ros.core.pose import Z_UP_T_Y_UP
from capsule_pose_ros.core.trajectory import Trajectory
from capsule_pose_ros.formats import topics
from capsule_pose_ros.formats.bag_writer import BagWriter
from capsule_pose_ros.formats.stereo import stereo_matrices

# A stamp of zero would read as none.
START_NS = 10**9
# Motive exports each marker beside its body.
MARKERS = 8


def write_bag(
    folder: Path,
    frames: Iterable[Frame],
    poses: Trajectory,
    compressed: bool = False,
    cameras: tuple[CameraModel, RightCamera] | None = None,
) -> None:
    """With `cameras`, it holds the images and the calibrations of both."""
    store = get_typestore(Stores.ROS2_JAZZY)

    def make(kind: str, *fields: object) -> object:
        return store.types[kind.replace("/", "/msg/")](*fields)

    def write(topic: str, kind: str, stamp_ns: int, *fields: object) -> None:
        stamp_ns, name = START_NS + stamp_ns, kind.replace("/", "/msg/")
        header = make("std_msgs/Header", make("builtin_interfaces/Time", *divmod(stamp_ns, 10**9)), "phantom")
        bag.write(topic, name, stamp_ns, bytes(store.serialize_cdr(make(kind, header, *fields), name)))

    def write_image(topic: str, stamp_ns: int, image_bgr: np.ndarray) -> None:
        height, width, _ = image_bgr.shape
        if compressed:
            jpeg = cv2.imencode(".jpg", image_bgr)[1].ravel()
            write(f"{topic}/compressed", "sensor_msgs/CompressedImage", stamp_ns, "jpeg", jpeg)
        else:
            write(topic, "sensor_msgs/Image", stamp_ns, height, width, "bgr8", 0, 3 * width, image_bgr.ravel())

    with BagWriter(folder) as bag:
        for stamp_ns, position_m, quat in zip(
            poses.stamps_ns.tolist(), poses.positions_m, poses.quats_xyzw, strict=True
        ):
            parts = make("geometry_msgs/Point", *position_m), make("geometry_msgs/Quaternion", *quat)
            write(topics.RAW_CAPSULE, "geometry_msgs/PoseStamped", stamp_ns, make("geometry_msgs/Pose", *parts))
        if cameras:
            lenses, roi = (cameras[0], cameras[1].camera), make("sensor_msgs/RegionOfInterest", 0, 0, 0, 0, False)
            for topic, lens, (r, p) in zip(topics.CAMERA_INFOS, lenses, stereo_matrices(*cameras), strict=True):
                matrices = (np.ravel(each).astype(float) for each in (lens.distortion, lens.matrix, r, p))
                size = lens.height, lens.width
                write(topic, "sensor_msgs/CameraInfo", 0, *size, lens.distortion_model, *matrices, 0, 0, roi)
        for frame in frames:
            write_image(topics.IMAGE, frame.stamp_ns, frame.image_bgr)
            if cameras:
                write_image(topics.RIGHT_IMAGE, frame.stamp_ns, frame.right_bgr)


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

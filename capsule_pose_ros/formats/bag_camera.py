"""Which topics of a bag belong to one camera: its images, calibration, latency and mounting."""

import re
from dataclasses import replace
from typing import Any

from capsule_pose_ros.core.camera import CameraModel, RightCamera
from capsule_pose_ros.core.errors import InputError
from capsule_pose_ros.core.pose import LINK_T_OPTICAL, Pose
from capsule_pose_ros.formats import topics
from capsule_pose_ros.formats.bag import IMAGE_TYPES, TF_TYPE, Bag
from capsule_pose_ros.formats.messages import camera_from_info, is_rectified, pose_from_message, right_camera_from_infos


def pick_images(bag: Bag, wanted: str | None) -> str:
    """Without `wanted`: our own image topic or else the only one, and raw images before their compressed copies.

    Of a stereo pair, the left one.
    """
    names = bag.topics(IMAGE_TYPES)
    if not wanted:
        ours = bag.topics(IMAGE_TYPES, topics.IMAGE) + bag.topics(IMAGE_TYPES, topics.COMPRESSED_IMAGE) or names
        names = [name for name in ours if _base(name) == name or _base(name) not in ours]
        rights = {_base(right) for name in names if (right := right_images(bag, name))}
        names = [name for name in names if _base(name) not in rights]
    return bag.pick("image", "--image-topic", names, wanted)


def right_images(bag: Bag, left_topic: str) -> str | None:
    """`right/image_raw` for `left/image_raw`, or `camera/right/image_raw` for `camera/image_raw`."""
    base = _base(left_topic)
    twin, count = re.subn(r"(?<![a-z])left(?![a-z])", "right", base)
    twin = twin if count else "{}{}right/{}".format(*base.rpartition("/"))
    return next((name for name in bag.topics(IMAGE_TYPES) if _base(name) == twin), None)


def read_camera_info(bag: Bag, image_topic: str) -> CameraModel | None:
    """With the shutter's readout time, if `camera_node` knew it."""
    camera = (info := _find_info(bag, image_topic)) and camera_from_info(info, is_rectified(image_topic))
    readouts_s = _camera_values(bag, image_topic, topics.READOUT)
    return camera and replace(camera, readout_s=readouts_s[-1] if readouts_s else 0.0)


def read_right_info(bag: Bag, left_topic: str, right_topic: str) -> RightCamera:
    left, right = _find_info(bag, left_topic), _find_info(bag, right_topic)
    if not (left and right and (found := right_camera_from_infos(left, right, is_rectified(right_topic)))):
        raise InputError(f"{bag.path} holds no stereo calibration. Give one with --calibration.")
    return found


def _find_info(bag: Bag, image_topic: str) -> Any:
    """The first calibration on the camera's own topic. Where cameras share that topic, frame ids tell them apart."""
    info_topic = _info_topic(bag, image_topic)
    if not info_topic:
        return None
    frame_id = bag.frame_id(image_topic)
    others = {bag.frame_id(name) for name in bag.topics(IMAGE_TYPES) if name != image_topic} - {frame_id, ""}
    # Some drivers give their images and their camera_info different frame ids.
    for own_only in True, False:
        for info in bag.messages(info_topic):
            found_id = info.header.frame_id.lstrip("/")
            if found_id in (frame_id, "") or not (own_only or found_id in others):
                try:
                    camera = camera_from_info(info, is_rectified(image_topic))
                except InputError as error:
                    raise InputError(f"{info_topic} in {bag.path}: {error}") from None
                if camera:
                    return info
    return None


def read_latency_ns(bag: Bag, image_topic: str) -> int:
    """What `camera_node` had subtracted from these images' stamps."""
    values_ns = {round(each * 1e9) for each in _camera_values(bag, image_topic, topics.LATENCY)}
    if len(values_ns) > 1:
        raise InputError(f"{bag.path} was recorded with several camera latencies. Record it again with one.")
    return values_ns.pop() if values_ns else 0


def read_mounting(bag: Bag, image_topic: str) -> Pose:
    """`link_T_camera`, as the graph had published it."""
    mountings = {
        each.child_frame_id.lstrip("/"): pose_from_message(each.transform)
        for topic in bag.topics([TF_TYPE], "tf_static")
        for message in bag.messages(topic)
        for each in message.transforms
        if each.header.frame_id.endswith("capsule_link") and each.child_frame_id.endswith("optical_frame")
    }
    if len(mountings) > 1:
        return mountings.get(bag.frame_id(image_topic)) or LINK_T_OPTICAL
    return next(iter(mountings.values()), None) or LINK_T_OPTICAL


def _camera_values(bag: Bag, image_topic: str, ending: str) -> list[float]:
    """The numbers on such a topic, unless it lies beside another camera's images."""
    others = {_namespace(_base(name)) for name in bag.topics(IMAGE_TYPES)} - {_namespace(_base(image_topic))}
    names = [name for name in bag.topics(["std_msgs/msg/Float64"], ending) if _namespace(name) not in others]
    return [message.data for name in names for message in bag.messages(name)]


def _info_topic(bag: Bag, image_topic: str) -> str | None:
    """The one beside the images: `left/camera_info` for `left/image_raw`, `left_camera_info` for `left_image`."""
    found = {}
    for name in bag.topics(["sensor_msgs/msg/CameraInfo"]):
        stem = re.sub(r"(cam(era)?_?)?info$", "", name, flags=re.IGNORECASE)
        if f"{image_topic}/".startswith(stem) and "/" not in _base(image_topic)[len(stem) :]:
            found[stem] = name
    return found[max(found, key=len)] if found else None


def _base(image_topic: str) -> str:
    return image_topic.removesuffix("/compressed")


def _namespace(topic: str) -> str:
    return topic.rpartition("/")[0]

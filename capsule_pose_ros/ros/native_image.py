"""Images that go to and from ROS's C library directly.

rclpy copies the pixels three times on either way, typed or serialized, where the C library copies them once. That needs
the C layout of an Image. It is checked when first used, and where it differs, rclpy does the work.
"""

import ctypes
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from ctypes import Structure, c_bool, c_char_p, c_int32, c_int64, c_size_t, c_uint8, c_uint32, c_void_p, py_object
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from rclpy.publisher import Publisher
from rclpy.subscription import Subscription
from rclpy.type_support import check_for_type_support
from sensor_msgs.msg import Image

from capsule_pose_ros.ros import cdr
from capsule_pose_ros.ros.messages import header, image_message
from capsule_pose_ros.ros.node import take

# From rcl/types.h.
RCL_RET_OK, RCL_RET_SUBSCRIPTION_TAKE_FAILED = 0, 401
# An rmw_message_info_t begins with these 64-bit numbers, and is far shorter than this many. A number may be absent.
INFO_NAMES = "source_timestamp", "received_timestamp", "publication_sequence_number"
_Info, ABSENT = c_int64 * 32, -1


class _Text(Structure):
    _fields_ = (("data", c_char_p), ("size", c_size_t), ("capacity", c_size_t))


class _Octets(Structure):
    _fields_ = (("data", c_void_p), ("size", c_size_t), ("capacity", c_size_t))


class _Time(Structure):
    _fields_ = (("sec", c_int32), ("nanosec", c_uint32))


class _Header(Structure):
    _fields_ = (("stamp", _Time), ("frame_id", _Text))


class _Image(Structure):
    _fields_ = (
        ("header", _Header),
        ("height", c_uint32),
        ("width", c_uint32),
        ("encoding", _Text),
        ("is_bigendian", c_uint8),
        ("step", c_uint32),
        ("data", _Octets),
    )


class _PaddedImage(Structure):
    """Fields that a later ROS may add to the end of a sequence read as zero."""

    _fields_ = (("image", _Image), ("spare", c_int64 * 8))


class _Library(NamedTuple):
    create: Callable[[], int]
    destroy: Callable[[int], None]
    take: Callable[..., int]
    publish: Callable[..., int]


class _Owner:
    """Frees a C message once nothing refers to it."""

    def __init__(self, library: _Library) -> None:
        self.address, self._destroy = library.create(), library.destroy

    def __del__(self) -> None:
        self._destroy(self.address)


class TakenImage:
    """Has an Image's fields. `data` is the C message's own memory, which lasts as long as any view of it."""

    def __init__(self, owner: _Owner) -> None:
        fields, self._owner = _Image.from_address(owner.address), owner
        self.header, self.encoding = fields.header, fields.encoding.data.decode(errors="replace")
        self.height, self.width, self.step = fields.height, fields.width, fields.step
        self.is_bigendian = fields.is_bigendian
        pixels: Any = (c_uint8 * fields.data.size).from_address(fields.data.data or owner.address)
        pixels.owner = owner
        self.data = memoryview(pixels)

    def read_again(self) -> "TakenImage":
        return TakenImage(self._owner)


def take_image(subscription: Subscription) -> tuple[TakenImage | Image, Mapping[str, Any]] | None:
    """As `take`, for a subscription to Images."""
    if not (library := _library()):
        return take(subscription)
    owner, info = _Owner(library), _Info()
    with subscription.handle:
        result = library.take(subscription.handle.pointer, owner.address, info, None)
    if result == RCL_RET_SUBSCRIPTION_TAKE_FAILED:
        return None
    if result != RCL_RET_OK:
        raise RuntimeError(f"rcl_take has failed with the code {result}")
    return TakenImage(owner), {name: None if info[i] == ABSENT else info[i] for i, name in enumerate(INFO_NAMES)}


def publish_image(publisher: Publisher, stamp_ns: int, frame_id: str, image_bgr: np.ndarray) -> None:
    if not (library := _library()):
        publisher.publish(cdr.image(stamp_ns, frame_id, image_bgr))
        return
    pixels, (height, width, _) = np.ascontiguousarray(image_bgr), image_bgr.shape
    head, data = _Header(divmod(stamp_ns, 10**9), _text(frame_id)), (pixels.ctypes.data, pixels.nbytes, pixels.nbytes)
    message = _PaddedImage(_Image(head, height, width, _text("bgr8"), 0, 3 * width, data))
    with publisher.handle:
        result = library.publish(publisher.handle.pointer, ctypes.byref(message), None)
    if result != RCL_RET_OK:
        raise RuntimeError(f"rcl_publish has failed with the code {result}")


def _text(text: str) -> _Text:
    encoded = text.encode()
    return _Text(encoded, len(encoded), len(encoded) + 1)


@cache
def _library() -> _Library | None:
    """None unless rclpy's own copy of the library is found, and writes a sample where `_Image` expects it."""
    with suppress(OSError, AttributeError, ValueError):
        check_for_type_support(Image)
        rcl = ctypes.PyDLL("librcl.so", os.RTLD_NOLOAD)
        rcl.rcl_take.argtypes, rcl.rcl_publish.argtypes = [c_void_p] * 4, [c_void_p] * 3
        create, destroy = _function("_CREATE_ROS_MESSAGE", c_void_p), _function("_DESTROY_ROS_MESSAGE", None, c_void_p)
        owner = _Owner(library := _Library(create, destroy, rcl.rcl_take, rcl.rcl_publish))
        sample = image_message(header(1_000_000_002, "abc"), np.zeros((5, 6, 3), np.uint8))
        _function("_CONVERT_FROM_PY", c_bool, py_object, c_void_p)(sample, owner.address)
        fields = _Image.from_address(owner.address)
        head, sizes = fields.header, (fields.encoding.size, fields.height, fields.width, fields.step, fields.data.size)
        if (head.stamp.sec, head.stamp.nanosec, head.frame_id.size, *sizes) == (1, 2, 3, 4, 5, 6, 18, 90):
            return library
    return None


def _function(name: str, result: Any, *arguments: Any) -> Any:
    """One of the C functions by which rclpy itself handles an Image."""
    pointer_of = ctypes.PYFUNCTYPE(c_void_p, py_object, c_char_p)(("PyCapsule_GetPointer", ctypes.pythonapi))
    return ctypes.PYFUNCTYPE(result, *arguments)(pointer_of(getattr(type(Image), name), None))

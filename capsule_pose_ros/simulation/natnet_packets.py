"""The packets that Motive sends, for NatNet 2.5 to 4.2."""

import struct
from collections.abc import Sequence

from capsule_pose_ros.formats.natnet import Body, Message, MocapFrame, ServerInfo, Version, pack

_RIGID_BODY = 1
_MARKERS_M = (0.02, 0.0, 0.0, -0.01, 0.025, 0.0, -0.01, -0.025, 0.0)
_MARKER_ERROR_M = 0.0002


def server_info_packet(server: ServerInfo) -> bytes:
    payload = struct.pack("<256s4B2B2x", server.name.encode(), *server.app_version, *server.version)
    if server.version >= (3, 0):
        group = map(int, server.group.split("."))
        payload += struct.pack("<QH?4B", server.clock_hz, server.data_port, server.multicast, *group)
    return pack(Message.SERVER_INFO, payload)


def models_packet(names: dict[int, str], version: Version) -> bytes:
    payload = struct.pack("<i", len(names))
    for body_id, name in names.items():
        description = name.encode() + struct.pack("<xii12x", body_id, -1)
        if version >= (4, 2):
            description += struct.pack("<4f", 0, 0, 0, 1)
        if version >= (3, 0):
            description += struct.pack("<i9f12x", 3, *_MARKERS_M)
        if version >= (4, 0):
            description += b"Marker1\0Marker2\0Marker3\0"
        payload += struct.pack("<i", _RIGID_BODY) + _size(description, version) + description
    return pack(Message.MODELS, payload)


def frame_packet(frame: MocapFrame, version: Version) -> bytes:
    empty = _section([], version)
    bodies = _section([_body(body_id, body, version) for body_id, body in frame.bodies.items()], version)
    # Skeletons and labelled markers, then force plates, devices and assets from the versions that have them.
    later_sections = 2 + sum(version >= since for since in ((2, 9), (2, 11), (4, 1)))
    sections = 2 * empty + bodies + later_sections * empty
    return pack(Message.FRAME, struct.pack("<i", frame.number) + sections + _suffix(frame, version))


def _size(content: bytes, version: Version) -> bytes:
    return struct.pack("<i", len(content)) if version >= (4, 1) else b""


def _section(items: Sequence[bytes], version: Version) -> bytes:
    content = b"".join(items)
    return struct.pack("<i", len(items)) + _size(content, version) + content


def _body(body_id: int, body: Body, version: Version) -> bytes:
    data = struct.pack("<i7f", body_id, *body.row)
    if version < (3, 0):
        data += struct.pack("<i9f3i3f", 3, *_MARKERS_M, 1, 2, 3, *[0.006] * 3)
    data += struct.pack("<f", _MARKER_ERROR_M * body.tracked)
    return data + struct.pack("<H", body.tracked) if version >= (2, 6) else data


def _suffix(frame: MocapFrame, version: Version) -> bytes:
    flags = frame.models_changed << 1 | frame.edit_mode << 2
    if version < (2, 6):
        return struct.pack("<f8x4x", frame.seconds)
    if version < (3, 0):
        return struct.pack("<f8xfH4x" if version < (2, 7) else "<f8xdH4x", 0.0, frame.seconds, flags)
    ticks = frame.exposure_ticks, (frame.exposure_ticks + frame.transmit_ticks) // 2, frame.transmit_ticks
    return struct.pack("<8xd3QH4x" if version < (4, 1) else "<8xd3Q8xH4x", frame.seconds, *ticks, flags)

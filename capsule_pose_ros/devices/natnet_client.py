"""Receives rigid bodies from Motive. It only listens and asks; it never sends a command, as Motive is shared."""

import select
import socket
import struct
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from urllib.parse import urlsplit

import numpy as np

from capsule_pose_ros.core.errors import InputError
from capsule_pose_ros.core.pose import Pose, z_up_T_world
from capsule_pose_ros.devices.clock import ClockMap
from capsule_pose_ros.formats import natnet
from capsule_pose_ros.formats.natnet import Message, MocapFrame, PacketError, ServerInfo
from capsule_pose_ros.formats.pose_rows import is_pose, pose_from_row

UPKEEP_PERIOD_S = 0.25
SILENCE_S = 1.0
# One poll returns after this many packets, even if more are waiting.
MAX_PACKETS_PER_POLL = 256
_MAX_PACKET_BYTES = 65_535
# Packets wait in the socket between two polls. Linux caps this at net.core.rmem_max.
_BUFFER_BYTES = 4 * 2**20
# Linux's SO_TIMESTAMPNS, which Python does not name: the kernel stamps each packet, however late we read it.
_SO_TIMESTAMPNS = 35
_TIMESPEC = struct.Struct("@ll")


@dataclass(frozen=True, eq=False)
class MocapSample:
    """`rows` has one entry for each body asked for: `x y z qx qy qz qw` in the Z-up world, or None while untracked."""

    stamp_ns: int
    rows: tuple[Sequence[float] | None, ...]

    @property
    def poses(self) -> tuple[Pose | None, ...]:
        return tuple(pose_from_row(row) if row else None for row in self.rows)


class NatNetClient:
    """`address` is `natnet://HOST[:PORT]`. A body is a name, an id, or "" for the only one.

    `interface` is our IP address on Motive's network; by default the one that the route to Motive uses.
    """

    def __init__(self, address: str, bodies: Sequence[str], up_axis: str = "y", interface: str = "") -> None:
        self._to_z_up = _turning_rows(z_up_T_world(up_axis))
        self._bodies = [str(body) for body in bodies]
        try:
            url = urlsplit(address if "://" in address else f"natnet://{address}")
            if url.scheme != "natnet" or not url.hostname:
                raise ValueError("not of the form natnet://HOST")
            self._address = socket.gethostbyname(url.hostname), url.port or natnet.COMMAND_PORT
            self.interface = interface or _interface_towards(self._address)
            self._command = _listen((self.interface, 0))
        except (OSError, ValueError) as error:
            raise InputError(f"Motive cannot be reached at {address}: {error}. Check address and interface.") from None
        self._data: socket.socket | None = None
        self._upkeep_s = self._frame_s = self._answer_s = -SILENCE_S
        self._last_stamp_ns = 0
        self._fault = ""
        self._models_stale, self._models_changed = True, False
        self.server: ServerInfo | None = None
        self.body_names: dict[int, str] = {}
        self.clock = ClockMap()
        self.damaged = 0
        self._ids = [self._find(body) for body in self._bodies]
        self._by_name = None in self._ids
        self._upkeep()

    @property
    def problem(self) -> str:
        """Why no samples come, with the remedy. Empty while all is well."""
        now_s, (host, port) = time.monotonic(), self._address
        if self.server is None or now_s - max(self._answer_s, self._frame_s) > SILENCE_S:
            return f"Motive does not answer at {host}:{port}. Check the address, the firewall and that streaming is on."
        if self._fault or now_s - self._frame_s < SILENCE_S:
            return self._fault
        group = f"multicast {self.server.group}:{self.server.data_port}"
        mode = {True: group, False: "unicast", None: f"unicast or {group}"}[self.server.multicast]
        return (
            f"Motive answers at {host}, but no frames arrive by {mode} on the interface {self.interface}. "
            "Check Motive's local interface and the firewall, or stream by unicast."
        )

    def poll(self, timeout_s: float) -> list[MocapSample]:
        """Waits for packets, at most `timeout_s`. It also connects and reconnects, so call it steadily."""
        samples = []
        wait_s = min(timeout_s, UPKEEP_PERIOD_S)
        for _ in range(MAX_PACKETS_PER_POLL):
            ready = select.select([each for each in (self._command, self._data) if each], [], [], wait_s)[0]
            if not ready:
                break
            wait_s = 0
            packet, ancillary, _, sender = ready[0].recvmsg(_MAX_PACKET_BYTES, socket.CMSG_SPACE(_TIMESPEC.size))
            seconds, nanoseconds = _TIMESPEC.unpack(ancillary[0][2])
            try:
                # Every Motive on a network streams to the same group by default.
                if sender[0] == self._address[0] and (sample := self._handle(packet, seconds * 10**9 + nanoseconds)):
                    samples.append(sample)
            except PacketError as error:
                self.damaged += 1
                self._fault = str(error)
        if time.monotonic() >= self._upkeep_s:
            self._upkeep()
        return samples

    def close(self) -> None:
        if self.server:
            self._send(natnet.pack(Message.DISCONNECT))
        self._command.close()
        if self._data:
            self._data.close()

    def _send(self, packet: bytes) -> None:
        # An unplugged cable shows in `problem`.
        with suppress(OSError):
            self._command.sendto(packet, self._address)

    def _upkeep(self) -> None:
        now_s = time.monotonic()
        self._upkeep_s = now_s + UPKEEP_PERIOD_S
        if self.server is None or now_s - self._frame_s > UPKEEP_PERIOD_S:
            self._send(natnet.connect_packet())
        if self.server and not self.server.multicast:
            self._send(natnet.pack(Message.KEEP_ALIVE))
        if self.server and (self._models_stale or None in self._ids):
            self._request_models()

    def _request_models(self) -> None:
        for packet in natnet.model_requests():
            self._send(packet)

    def _handle(self, packet: bytes, arrival_ns: int) -> MocapSample | None:
        message, payload = natnet.unpack(packet)
        if message == Message.SERVER_INFO:
            self._on_server(natnet.decode_server_info(payload))
        elif self.server is None or self.server.version < natnet.OLDEST_VERSION:
            pass
        elif message == Message.MODELS:
            self.body_names, self._models_stale = natnet.decode_body_names(payload, self.server.version), False
            self._ids = [self._find(body) for body in self._bodies]
        elif message == Message.FRAME:
            return self._on_frame(natnet.decode_frame(payload, self.server.version), self.server.clock_hz, arrival_ns)
        return None

    def _on_server(self, server: ServerInfo) -> None:
        """Motive may have restarted with other bodies, so their ids are looked up again."""
        self._answer_s, self._fault = time.monotonic(), ""
        self._ask_for_models()
        if server.version < natnet.OLDEST_VERSION:
            self._fault = f"Motive streams NatNet {server.version[0]}.{server.version[1]}. Update it to 2.5 or later."
        if server.multicast is None:
            # Before 3.0 it names no data port. By default that follows the command port.
            server = replace(server, data_port=self._address[1] + 1)
        if server == self.server:
            return
        if self._data:
            self._data.close()
        self._data, self.server, self.clock = None, server, ClockMap()
        try:
            # Servers before 3.0 do not say how they stream, and may send unicast to the data port too.
            if server.multicast is not False:
                self._data = _listen((server.group if server.multicast else "", server.data_port), shared=True)
                membership = socket.inet_aton(server.group) + socket.inet_aton(self.interface)
                self._data.setsockopt(socket.IPPROTO_IP, socket.IP_ADD_MEMBERSHIP, membership)
        except OSError as error:
            self._fault = f"Multicast cannot be joined on {self.interface}: {error}. Stream by unicast."

    def _on_frame(self, frame: MocapFrame, clock_hz: int | None, arrival_ns: int) -> MocapSample | None:
        self._frame_s = time.monotonic()
        if frame.models_changed and not self._models_changed:
            self._ask_for_models()
        self._models_changed, self._fault = frame.models_changed, self._find_fault(frame)
        if frame.edit_mode:
            return None
        stamp_ns = self._stamp_ns(frame, clock_hz, arrival_ns)
        if (self._models_stale and self._by_name) or 0 <= self._last_stamp_ns - stamp_ns < SILENCE_S * 1e9:
            return None
        self._last_stamp_ns = stamp_ns
        return MocapSample(stamp_ns, tuple(self._row(frame, body_id) for body_id in self._ids))

    def _ask_for_models(self) -> None:
        self._models_stale = True
        self._request_models()

    def _stamp_ns(self, frame: MocapFrame, clock_hz: int | None, arrival_ns: int) -> int:
        """Zero means that the server gives no such time."""
        ticks = [each for each in (frame.exposure_ticks, frame.transmit_ticks) if each]
        if clock_hz and ticks:
            exposure_ns, sent_ns = ticks[0] * 10**9 // clock_hz, ticks[-1] * 10**9 // clock_hz
        elif frame.seconds > 0:
            exposure_ns = sent_ns = round(frame.seconds * 1e9)
        else:
            return arrival_ns
        self.clock.observe(sent_ns, arrival_ns)
        return self.clock.to_local(exposure_ns)

    def _row(self, frame: MocapFrame, body_id: int | None) -> Sequence[float] | None:
        body = None if body_id is None else frame.bodies.get(body_id)
        return self._to_z_up.dot(body.row).tolist() if body and body.tracked and is_pose(body.row) else None

    def _find(self, body: str) -> int | None:
        ids = [body_id for body_id, name in self.body_names.items() if body in (name, "")]
        return ids[0] if len(ids) == 1 else int(body) if not ids and body.isdecimal() else None

    def _find_fault(self, frame: MocapFrame) -> str:
        if frame.edit_mode:
            return "Motive is in edit mode, so its stream may be a replayed take. Switch it to live mode."
        if self._models_stale and self._by_name and not self.body_names:
            return "Motive has not sent its list of rigid bodies."
        for body, body_id in zip(self._bodies, self._ids, strict=True):
            if body_id not in frame.bodies and body_id not in self.body_names:
                listed = ", ".join(f"{name} (id {number})" for number, name in self.body_names.items()) or "none"
                cause = f"has no single rigid body `{body}`" if body else "does not have exactly one rigid body"
                return f"Motive {cause}. Name one of those that it streams, by `body` or `phantom_body`: {listed}."
        return ""


def _turning_rows(new_T_world: Pose) -> np.ndarray:
    """The 7x7 matrix that takes a pose's row to a turned world. A product of quaternions is linear in each."""
    x, y, z, w = new_T_world.quat_xyzw
    matrix = np.zeros((7, 7))
    matrix[:3, :3] = new_T_world.rotation
    matrix[3:, 3:] = [[w, -z, y, x], [z, w, -x, y], [-y, x, w, z], [-x, -y, -z, w]]
    return matrix


def _interface_towards(address: tuple[str, int]) -> str:
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        probe.connect(address)
        return probe.getsockname()[0]


def _listen(address: tuple[str, int], shared: bool = False) -> socket.socket:
    listener = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
    try:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, shared)
        listener.setsockopt(socket.SOL_SOCKET, _SO_TIMESTAMPNS, 1)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _BUFFER_BYTES)
        listener.bind(address)
    except OSError:
        listener.close()
        raise
    return listener

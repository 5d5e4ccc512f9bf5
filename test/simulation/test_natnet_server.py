"""The server's packets, read by PyPI's `natnet`, which shares no code with ours."""

import socket
import time

import numpy as np
import pytest

from capsule_pose_ros.core.errors import InputError
from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.formats.natnet import Message, connect_packet, decode_frame, pack, unpack
from capsule_pose_ros.simulation.natnet_server import CLOCK_HZ, MocapSettings, NatNetServer, TrackedBody

CAPSULE = Pose.from_rotvec([0.1, 0.2, 0.3], [0, 0, 0])
BODIES = {"capsule": lambda _: CAPSULE, "phantom": lambda _: Pose.identity()}
VERSIONS = [(2, 5), (2, 6), (2, 7), (2, 9), (2, 11), (3, 0), (3, 1), (4, 0), (4, 1), (4, 2)]


@pytest.fixture
def client():
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as udp:
        udp.bind(("127.0.0.1", 0))
        udp.settimeout(20)
        yield udp


def receive(client, wanted):
    while True:
        message, payload = unpack(client.recv(65535))
        if message == wanted:
            return payload


@pytest.mark.parametrize("version", VERSIONS)
def test_an_independent_parser_reads_each_version(client, version):
    natnet = pytest.importorskip("natnet")
    from natnet.packet_buffer import PacketBuffer
    from natnet.server_info import ServerInfo

    def parse(kind, message):
        buffer = PacketBuffer(receive(client, message))
        return kind.read_from_buffer(buffer, natnet.Version(*version)), len(buffer.data) - buffer.pointer

    with NatNetServer(BODIES, MocapSettings(version=version, noise_m=0, noise_rad=0, occluded_share=0)) as server:
        client.sendto(connect_packet(), ("127.0.0.1", server.port))
        info, _ = parse(ServerInfo, Message.SERVER_INFO)
        client.sendto(pack(Message.REQUEST_MODELS), ("127.0.0.1", server.port))
        models, unread_models = parse(natnet.DataDescriptions, Message.MODELS)
        frame, unread_frame = parse(natnet.DataFrame, Message.FRAME)

    assert info.nat_net_protocol_version.components == (*version, 0, 0)
    assert [(body.id_num, body.name) for body in models.rigid_bodies] == [(1, "capsule"), (2, "phantom")]
    assert unread_models == 0
    capsule = frame.rigid_bodies[0]
    assert capsule.pos == pytest.approx([0.1, 0.3, -0.2])
    assert np.abs(np.dot(capsule.rot, [-(0.5**0.5), 0, 0, 0.5**0.5])) == pytest.approx(1)
    assert capsule.tracking_valid is (True if version >= (2, 6) else None)
    # That parser misreads the suffix before 3.0, and knows neither the end tag nor 4.1's precision stamps.
    if version >= (3, 0):
        assert unread_frame == (12 if version >= (4, 1) else 4)
        assert frame.suffix.timestamp == pytest.approx(frame.prefix.frame_number / 120, abs=1e-3)
        assert frame.suffix.stamp_transmit - frame.suffix.stamp_camera_mid_exposure >= 0.0039 * CLOCK_HZ


@pytest.mark.parametrize("multicast", [False, True])
def test_an_independent_client_connects_and_sees_occlusions(multicast):
    natnet = pytest.importorskip("natnet")
    frames = []
    with NatNetServer(BODIES, MocapSettings(rate_hz=240, occluded_share=0.5, multicast=multicast)) as server:
        ports = {"command_port": server.port, "data_port": server.info.data_port}
        with natnet.NatNetClient("127.0.0.1", "127.0.0.1", use_multicast=multicast, **ports) as peer:
            peer.on_data_frame_received_event.handlers.append(frames.append)
            deadline = time.monotonic() + 30
            while len({frame.rigid_bodies[0].tracking_valid for frame in frames}) < 2:
                assert time.monotonic() < deadline
                peer.update_sync()
                time.sleep(0.01)
    hidden = next(frame.rigid_bodies[0] for frame in frames if not frame.rigid_bodies[0].tracking_valid)
    assert hidden.marker_error == 0 and hidden.pos == pytest.approx([0.1, 0.3, -0.2], abs=0.001)


def test_noise_and_occlusions_have_the_stated_size():
    body = TrackedBody(BODIES["capsule"], MocapSettings(occluded_share=0.2, up_axis="z"), np.random.default_rng(0))
    seen = [body.observe(0) for _ in range(6000)]
    rows = np.array([each.row for each in seen if each.tracked])
    assert len(rows) / len(seen) == pytest.approx(0.8, abs=0.07)
    assert rows[:, :3].mean(axis=0) == pytest.approx(CAPSULE.position_m, abs=1e-5)
    assert rows[:, :3].std(axis=0) == pytest.approx(0.0001, rel=0.05)


def test_it_survives_junk_and_keeps_frames_in_order_under_jitter(client):
    with NatNetServer(BODIES, MocapSettings(jitter_s=0.03)) as server:
        for packet in (b"", b"\x00\x00\xff\xff", pack(Message.FRAME, b"junk"), connect_packet()):
            client.sendto(packet, ("127.0.0.1", server.port))
        numbers = [decode_frame(receive(client, Message.FRAME), (4, 1)).number for _ in range(30)]
    assert (np.diff(numbers) > 0).all()


def test_a_taken_port_is_named(client):
    with pytest.raises(InputError, match="cannot use port"):
        NatNetServer(BODIES, MocapSettings(port=client.getsockname()[1]))

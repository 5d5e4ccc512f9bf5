import shutil
import sqlite3
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from mcap.writer import CompressionType, Writer
from rosbags.highlevel import AnyReader

from capsule_pose_ros.core.errors import InputError
from capsule_pose_ros.core.pose import LINK_T_OPTICAL
from capsule_pose_ros.formats.bag import Bag
from capsule_pose_ros.formats.bag_writer import BagWriter
from capsule_pose_ros.formats.poses import read_poses

RECORDER = """
import struct, sys, time
from pathlib import Path
from capsule_pose_ros.formats.bag_writer import BagWriter
bag = BagWriter(Path(sys.argv[1]))
for count in range(10**6):
    bag.write("n", "std_msgs/msg/Float64", time.time_ns(), b"\\0\\1\\0\\0" + struct.pack("<d", count))
    print(time.time(), flush=True)
    time.sleep(0.002)
"""


@pytest.mark.parametrize(
    ("storage", "compression"),
    [
        ("sqlite3", None),
        ("sqlite3", "FILE"),
        ("sqlite3", "MESSAGE"),
        ("mcap", None),
        ("mcap", "STORAGE"),
        ("ros1", None),
    ],
)
def test_every_storage_gives_the_poses_by_their_own_stamps(
    write_bag, messages, truth, assert_same, storage, compression
):
    assert_same(read_poses(write_bag(messages.poses(truth, "/rod/pose"), storage, compression=compression)), truth)


@pytest.mark.parametrize(("storage", "suffix"), [("sqlite3", "db3"), ("mcap", "mcap")])
def test_a_split_bag_without_metadata_reads_in_order(tmp_path, write_bag, messages, truth, storage, suffix):
    records, folder = messages.poses(truth, "/pose"), tmp_path / "prise #1 à 50%"
    folder.mkdir()
    for part in range(15):
        bag = write_bag(records[10 * part : 10 * part + 10], storage, f"part{part}")
        shutil.move(bag / f"part{part}.{suffix}", folder / f"bag_{part}.{suffix}")
    assert [each.pose.position.x for each in Bag(folder).messages("/pose")] == list(truth.positions_m[:, 0])


@pytest.mark.parametrize("compression", [CompressionType.NONE, CompressionType.ZSTD])
def test_an_mcap_file_cut_anywhere_gives_its_beginning(tmp_path, messages, truth, assert_same, compression):
    with (tmp_path / "whole.mcap").open("wb") as file:
        writer = Writer(file, chunk_size=1000, compression=compression)
        writer.start("ros2")
        channel = writer.register_channel(
            "/p", "cdr", writer.register_schema("geometry_msgs/msg/PoseStamped", "ros2msg", b"")
        )
        for _, _, at_ns, data in messages.serialized(messages.poses(truth, "/p")):
            writer.add_message(channel, at_ns, data, at_ns)
        writer.finish()
    data, lengths = (tmp_path / "whole.mcap").read_bytes(), []
    for size in range(2000, len(data), 499):
        (tmp_path / "cut.mcap").write_bytes(data[:size])
        lengths.append(len(found := read_poses(tmp_path / "cut.mcap")))
        assert_same(found, truth.select(slice(len(found))))
    assert lengths == sorted(lengths) and lengths[-1] == len(truth)


def test_messages_that_are_still_in_the_write_ahead_log_are_read(tmp_path, write_bag, messages, truth):
    bag = write_bag(messages.poses(truth, "/pose"))
    database = sqlite3.connect(bag / "bag.db3")
    database.executescript(
        "PRAGMA journal_mode=WAL; INSERT INTO messages SELECT NULL, topic_id, timestamp, data FROM messages"
    )
    shutil.copytree(bag, tmp_path / "killed")
    database.close()
    assert Bag(tmp_path / "killed").counts["/pose"] == 2 * len(truth)


@pytest.mark.parametrize("storage", ["sqlite3", "mcap", "ros1"])
def test_a_damaged_or_missing_file_is_named(write_bag, messages, truth, storage):
    bag = write_bag(messages.poses(truth, "/pose"), storage)
    file = bag if bag.is_file() else next(bag.glob("bag.*"))
    file.write_bytes(b"x" * 100 + file.read_bytes()[100:])
    with pytest.raises(InputError, match=f"{file.name} cannot be read"):
        read_poses(bag)
    file.unlink()
    with pytest.raises(InputError, match=r"lacks bag\.|does not exist"):
        read_poses(bag)


def test_topics_and_tf_frames_are_chosen_and_never_guessed(write_bag, messages, truth, assert_same):
    other = truth.transformed(LINK_T_OPTICAL)
    lost = replace(truth, stamps_ns=truth.stamps_ns + 1, quats_xyzw=np.zeros((len(truth), 4)))
    topics = (
        messages.poses(truth, "/vrpn/rod/pose") + messages.poses(lost, "/vrpn/rod/pose") + messages.poses(other, "/b")
    )
    bag = write_bag(topics + messages.transforms(truth, "world", "one") + messages.transforms(other, "world", "two"))
    assert_same(read_poses(bag, topic="b"), other)
    assert_same(read_poses(bag, body="rod"), truth)
    assert_same(read_poses(bag, body="two"), other)
    for choice, cause in (
        ({}, "--topic: /b, /vrpn/rod/pose"),
        ({"topic": "/tf"}, "--body: one, two"),
        ({"body": "x"}, "no frame x"),
    ):
        with pytest.raises(InputError, match=cause):
            read_poses(bag, **choice)


def test_tf_in_a_ros1_bag(write_bag, messages, truth, assert_same):
    assert_same(read_poses(write_bag(messages.transforms(truth, "/world", "/rod"), "ros1"), body="rod"), truth)


def test_another_reader_takes_our_bag_as_standard(tmp_path, messages, truth, frames):
    records = messages.serialized(messages.poses(truth, "/pose") + messages.images(frames))
    with BagWriter(tmp_path / "bag") as bag:
        for record in records:
            bag.write(*record, latched=record[0] == "/pose")
    assert sorted(path.name for path in (tmp_path / "bag").iterdir()) == ["bag_0.db3", "metadata.yaml"]
    with AnyReader([tmp_path / "bag"]) as reader:
        assert [(c.topic, c.msgtype, at_ns, data) for c, at_ns, data in reader.messages()] == records
        assert (reader.message_count, reader.start_time) == (len(records), records[0][2])
        assert reader.connections[0].ext.offered_qos_profiles[0].durability.name == "TRANSIENT_LOCAL"
    with pytest.raises(InputError, match="already exists"):
        BagWriter(tmp_path / "bag")


def test_a_kill_loses_less_than_a_second(tmp_path):
    with subprocess.Popen([sys.executable, "-c", RECORDER, tmp_path / "bag"], stdout=subprocess.PIPE) as recorder:
        written_s = [float(recorder.stdout.readline()) for _ in range(600)]
        recorder.kill()
    values = [message.data for message in Bag(tmp_path / "bag").messages("/n")]
    assert values == list(range(len(values)))
    assert len(values) >= np.searchsorted(written_s, written_s[-1] - 1) > 0
    assert "name: /n" in (tmp_path / "bag/metadata.yaml").read_text()

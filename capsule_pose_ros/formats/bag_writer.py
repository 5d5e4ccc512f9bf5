"""Writes a ROS 2 bag that stays valid while it grows, so that a kill loses only what came since the last flush."""

import sqlite3
import textwrap
import time
from copy import deepcopy
from pathlib import Path
from typing import Any

import yaml
from rosbags.typesys import Stores, get_typestore

from capsule_pose_ros.core.errors import InputError
from capsule_pose_ros.formats.atomic import check_output

FLUSH_PERIOD_S = 0.25
# The last version of metadata.yaml whose QoS profiles Humble can read.
METADATA_VERSION = 8
_TABLES = """
PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA wal_autocheckpoint = 1;
CREATE TABLE schema(schema_version INTEGER PRIMARY KEY, ros_distro TEXT NOT NULL);
CREATE TABLE metadata(id INTEGER PRIMARY KEY, metadata_version INTEGER NOT NULL, metadata TEXT NOT NULL);
CREATE TABLE topics(id INTEGER PRIMARY KEY, name TEXT NOT NULL, type TEXT NOT NULL,
    serialization_format TEXT NOT NULL, offered_qos_profiles TEXT NOT NULL, type_description_hash TEXT NOT NULL);
CREATE TABLE message_definitions(id INTEGER PRIMARY KEY, topic_type TEXT NOT NULL, encoding TEXT NOT NULL,
    encoded_message_definition TEXT NOT NULL, type_description_hash TEXT NOT NULL);
CREATE TABLE messages(id INTEGER PRIMARY KEY, topic_id INTEGER NOT NULL, timestamp INTEGER NOT NULL,
    data BLOB NOT NULL);
CREATE INDEX timestamp_idx ON messages (timestamp ASC);
INSERT INTO schema VALUES (4, 'jazzy');
"""
_FOREVER = {"sec": 9223372036, "nsec": 854775807}
# Keep last 1, reliable, transient local, automatic liveliness.
_LATCHED = {"history": 1, "depth": 1, "reliability": 1, "durability": 1, "liveliness": 1}
_LATCHED_QOS = yaml.safe_dump(
    [
        _LATCHED
        | {name: dict(_FOREVER) for name in ("deadline", "lifespan", "liveliness_lease_duration")}
        | {"avoid_ros_namespace_conventions": False}
    ]
)


class BagWriter:
    """An sqlite3 bag. Use it from one thread at a time, and call `flush` on a timer in case the messages stop."""

    def __init__(self, folder: Path) -> None:
        check_output(folder)
        folder.mkdir(parents=True, exist_ok=True)
        self._path = folder / f"{folder.resolve().name}_0.db3"
        self._database = sqlite3.connect(self._path, check_same_thread=False)
        self._database.executescript(_TABLES)
        self._types = get_typestore(Stores.ROS2_JAZZY)
        self._topics: dict[str, dict[str, Any]] = {}
        self._span_ns: tuple[int, int] | None = None
        self._commit()

    def __enter__(self) -> "BagWriter":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def write(self, topic: str, message_type: str, receive_ns: int, cdr: bytes, latched: bool = False) -> None:
        """`message_type` is like `sensor_msgs/msg/Image`. `latched` makes a player offer the topic transient local."""
        if topic not in self._topics:
            self._add_topic(topic, message_type, _LATCHED_QOS if latched else "")
        self._execute(
            "INSERT INTO messages VALUES (NULL, ?, ?, ?)", list(self._topics).index(topic) + 1, receive_ns, cdr
        )
        self._topics[topic]["message_count"] += 1
        first_ns, last_ns = self._span_ns or (receive_ns, receive_ns)
        self._span_ns = min(first_ns, receive_ns), max(last_ns, receive_ns)
        if time.monotonic() - self._committed_s > FLUSH_PERIOD_S:
            self._commit()

    def flush(self) -> None:
        if self._database.in_transaction:
            self._commit()

    def close(self) -> None:
        """Leaves one plain file, which opens on a read-only disk too."""
        try:
            self.flush()
            self._execute("PRAGMA journal_mode = DELETE")
        finally:
            self._database.close()

    def _add_topic(self, topic: str, message_type: str, qos: str) -> None:
        digest = self._types.hash_rihs01(message_type)
        definition = self._types.generate_msgdef(message_type, ros_version=2)[0]
        self._execute(
            "INSERT INTO message_definitions VALUES (NULL, ?, 'ros2msg', ?, ?)", message_type, definition, digest
        )
        row = {
            "name": "/" + topic.lstrip("/"),
            "type": message_type,
            "serialization_format": "cdr",
            "offered_qos_profiles": qos,
            "type_description_hash": digest,
        }
        self._execute("INSERT INTO topics VALUES (NULL, ?, ?, ?, ?, ?)", *row.values())
        self._topics[topic] = {"topic_metadata": row, "message_count": 0}

    def _commit(self) -> None:
        first_ns, last_ns = self._span_ns or (0, 0)
        extent = {
            "starting_time": {"nanoseconds_since_epoch": first_ns},
            "duration": {"nanoseconds": last_ns - first_ns},
            "message_count": sum(topic["message_count"] for topic in self._topics.values()),
        }
        metadata = {
            "version": METADATA_VERSION,
            "storage_identifier": "sqlite3",
            **extent,
            "topics_with_message_count": list(self._topics.values()),
            "compression_format": "",
            "compression_mode": "",
            "relative_file_paths": [self._path.name],
            "files": [{"path": self._path.name, **deepcopy(extent)}],
            "custom_data": None,
            "ros_distro": "jazzy",
        }
        text = yaml.safe_dump(metadata, sort_keys=False, allow_unicode=True)
        self._execute("INSERT OR REPLACE INTO metadata VALUES (1, ?, ?)", METADATA_VERSION, text)
        self._execute("COMMIT")
        draft = self._path.with_name(".metadata.yaml")
        draft.write_text("rosbag2_bagfile_information:\n" + textwrap.indent(text, "  "), encoding="utf-8")
        draft.replace(self._path.with_name("metadata.yaml"))
        self._committed_s = time.monotonic()

    def _execute(self, statement: str, *values: object) -> None:
        try:
            self._database.execute(statement, values)
        except sqlite3.OperationalError as error:
            raise InputError(f"{self._path} cannot be written ({error}). What came before is kept.") from None

"""The files that hold a bag's serialized messages: sqlite3, MCAP and ROS 1, also as a killed recorder leaves them."""

import io
import re
import sqlite3
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Protocol

from rosbags import rosbag1, rosbag2

from capsule_pose_ros.core.errors import InputError
from capsule_pose_ros.formats.text import read_yaml

SUFFIXES = (".db3", ".mcap", ".bag")
_MCAP_MAGIC = b"\x89MCAP0\r\n"

Topic = tuple[str, str]
"""A topic's name and its message type."""
Record = tuple[Topic, int, bytes]
"""A topic, the time at which the message was recorded, and the serialized message."""


class Storage(Protocol):
    path: Path

    def counts(self) -> Counter[Topic]: ...

    def records(self, names: Collection[str]) -> Iterator[Record]: ...


def is_bag(path: Path) -> bool:
    if path.is_dir():
        return (path / "metadata.yaml").exists() or any(file.suffix in SUFFIXES for file in path.iterdir())
    return path.suffix in (*SUFFIXES, ".active") or path.name == "metadata.yaml"


def find_storage(path: Path) -> list[Storage]:
    """A bag's files in the order in which they were recorded."""
    if not path.exists():
        raise InputError(f"{path} does not exist. Check the path.")
    if not is_bag(path):
        raise InputError(f"{path} is not a bag. Give a bag's folder, or a .db3, .mcap or .bag file.")
    if path.name == "metadata.yaml":
        path = path.parent
    if path.is_file():
        return [_storage(path)]
    # A killed recorder leaves metadata.yaml out or stale, so the folder's content decides which files belong.
    metadata: dict = {}
    with suppress(InputError):
        metadata = read_yaml(path / "metadata.yaml").get("rosbag2_bagfile_information") or {}
    if str(metadata.get("compression_mode")).lower() in ("file", "message"):
        return [_Indexed(path)]
    for name in metadata.get("relative_file_paths") or []:
        if not (path / Path(name).name).exists():
            raise InputError(f"{path} lacks {name}, which its metadata.yaml lists. Copy the whole bag.")
    files = [file for file in path.iterdir() if file.suffix in SUFFIXES and not file.name.startswith(".")]
    return [_storage(file) for file in sorted(files, key=_natural_order)]


def _natural_order(path: Path) -> list[str]:
    """A sort key that puts `9` before `10`."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", path.name)]


def _storage(path: Path) -> Storage:
    if path.suffix == ".db3":
        return _Sqlite(path)
    if path.suffix == ".mcap":
        with path.open("rb") as file:
            file.seek(max(path.stat().st_size - len(_MCAP_MAGIC), len(_MCAP_MAGIC)))
            if file.read() != _MCAP_MAGIC:
                return _CutMcap(path)
    return _Indexed(path)


class _Indexed:
    """Whatever rosbags reads: whole MCAP files, ROS 1 bags, and compressed ROS 2 bags."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._reader = rosbag1.Reader if is_ros1(path) else rosbag2.Reader

    def counts(self) -> Counter[Topic]:
        with self._reader(self.path) as reader:
            return sum((Counter({(each.topic, each.msgtype): each.msgcount}) for each in reader.connections), Counter())

    def records(self, names: Collection[str]) -> Iterator[Record]:
        with self._reader(self.path) as reader:
            connections = [each for each in reader.connections if each.topic in names]
            for connection, recorded_ns, data in reader.messages(connections) if connections else ():
                yield (connection.topic, connection.msgtype), recorded_ns, data


def is_ros1(path: Path) -> bool:
    return path.is_file() and path.suffix in (".bag", ".active")


class _Sqlite:
    """Read here because rosbags ignores the write-ahead log, which holds the end of a killed recording."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def counts(self) -> Counter[Topic]:
        rows = self._query(
            "SELECT name, type, count(*) FROM messages JOIN topics ON topics.id = topic_id GROUP BY 1, 2"
        )
        return Counter({(name, kind): count for name, kind, count in rows})

    def records(self, names: Collection[str]) -> Iterator[Record]:
        # Rows lie in the order of recording. Sorting them by time could take a copy of every image.
        rows = self._query(
            "SELECT name, type, timestamp, data FROM messages CROSS JOIN topics ON topics.id = topic_id "
            f"WHERE name IN ({','.join('?' * len(names))}) ORDER BY messages.id",
            *names,
        )
        return (((name, kind), recorded_ns, data) for name, kind, recorded_ns, data in rows)

    def _query(self, statement: str, *values: str) -> Iterator[tuple]:
        if self.path.stat().st_size:
            # Where there is no log, `immutable` keeps SQLite from making one, which a read-only disk would refuse.
            logged = any(Path(f"{self.path}-{log}").exists() for log in ("wal", "journal"))
            uri = f"{self.path.resolve().as_uri()}?{'mode=ro' if logged else 'immutable=1'}"
            with closing(sqlite3.connect(uri, uri=True, check_same_thread=False)) as database:
                yield from database.execute(statement, values)


class _CutMcap:
    """An MCAP file without its index and end, read from the front up to its last whole record."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def counts(self) -> Counter[Topic]:
        return Counter(topic for topic, _, _ in self._scan())

    def records(self, names: Collection[str]) -> Iterator[Record]:
        return (record for record in self._scan() if record[0][0] in names)

    def _scan(self) -> Iterator[Record]:
        from mcap.records import Channel, Message, Schema
        from mcap.stream_reader import StreamReader

        types: dict[int, str] = {}
        topics: dict[int, Topic] = {}
        with _WholeReads(self.path.open("rb", buffering=0)) as file, suppress(EOFError):
            for record in StreamReader(file).records:
                if isinstance(record, Schema):
                    types[record.id] = record.name
                elif isinstance(record, Channel):
                    topics[record.id] = record.topic, types.get(record.schema_id, "")
                elif isinstance(record, Message):
                    yield topics[record.channel_id], record.log_time, record.data


class _WholeReads(io.BufferedReader):
    """mcap takes a short read for a whole record."""

    def read(self, size: int | None = -1) -> bytes:
        data = super().read(size)
        if len(data) < (size or 0):
            raise EOFError
        return data

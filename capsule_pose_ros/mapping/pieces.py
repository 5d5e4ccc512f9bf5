"""Structure from motion: turns video into pieces of map.

A piece starts from two views and spreads forwards and backwards in time. Wherever it then recognizes a frame that has
no pose, in any run, it spreads from there. So runs are joined only where their images show the same wall.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from capsule_pose_ros.core.camera import CameraModel
from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.map.poses import Poses
from capsule_pose_ros.mapping.growing_map import GrowingMap, Shot
from capsule_pose_ros.mapping.growth_settings import SPREADING
from capsule_pose_ros.mapping.incremental import IncrementalMapper
from capsule_pose_ros.mapping.rigid_alignment import Located
from capsule_pose_ros.mapping.two_view import TwoViewStart
from capsule_pose_ros.runtime.progress import parallel_map, progress


@dataclass(frozen=True, eq=False)
class Video:
    """The frames of all runs, row by row. They follow each other closely within one of `stretches`."""

    view: CameraModel
    stamps_ns: np.ndarray
    stretches: np.ndarray
    pyramid: Callable[[int], np.ndarray]

    def __len__(self) -> int:
        return len(self.stamps_ns)


class Piece:
    """A map, and the frames that were tracked in it. `keyframe_rows` are the video's rows of its keyframes."""

    def __init__(self, video: Video, row: int, wall_m: np.ndarray) -> None:
        self._video, self._free = video, np.ones(len(video), bool)
        self.mapper = IncrementalMapper(GrowingMap(video.view))
        self.mapper.start(Shot(int(video.stamps_ns[row]), video.pyramid(row)), wall_m)
        self.keyframe_rows, self._free[row] = [row], False
        self._links = {row: (0, Pose.identity())}

    def __len__(self) -> int:
        return len(self._links)

    @property
    def rows(self) -> np.ndarray:
        return np.array(sorted(self._links))

    def poses(self) -> Poses:
        """Of `rows`, roughly: each frame as it lay beside a keyframe when it was tracked."""
        keyframes, steps = zip(*(self._links[row] for row in self.rows), strict=True)
        return self.mapper.map.poses.select(np.array(keyframes)) @ Poses.of(steps)

    def spread(self, min_frames: float) -> Iterator[int]:
        """Yields each row as it gets its pose. It looks for other frames only once it has `min_frames`."""
        yield from self._track(self.keyframe_rows[0], Pose.identity(), 1)
        for attempt in range(SPREADING.sweeps):
            before = len(self)
            for row in self._frontier():
                yield from self._resume(row)
            for row in range(
                attempt % SPREADING.stride, len(self._video) * (len(self) >= min_frames), SPREADING.stride
            ):
                yield from self._resume(row)
            if len(self) == before:
                break
        self.mapper.adjust_all()

    @property
    def _is_full(self) -> bool:
        return len(self.keyframe_rows) >= SPREADING.max_keyframes

    def _frontier(self) -> list[int]:
        return [row for row in np.flatnonzero(self._free).tolist() if self._neighbours(row)]

    def _neighbours(self, row: int) -> list[Pose]:
        """The camera_T_world of the posed frames beside it."""
        links = (self._links[near] for near in (row - 1, row + 1) if near in self._links)
        return [(self.mapper.map.poses.pose(keyframe) @ step).inverse() for keyframe, step in links]

    def _resume(self, row: int) -> Iterator[int]:
        mapper, stamp_ns = self.mapper, int(self._video.stamps_ns[row])
        if not self._free[row]:
            return
        pyramid = self._video.pyramid(row)
        for direction in (1, -1):
            if direction == -1 and not self._onwards(row, direction):
                return
            if not (found := mapper.relocalize(pyramid, self._neighbours(row - (direction < 0)))):
                return
            if self._is_full:
                self._link(row, found.camera_T_world)
                return
            mapper.resume(found.rows)
            if not mapper.add_keyframe(Shot(stamp_ns, pyramid), found.camera_T_world):
                return
            self.keyframe_rows.append(row)
            self._link(row, pose := mapper.map.poses.pose(-1).inverse())
            yield from self._track(row, pose, direction)

    def _onwards(self, row: int, direction: int) -> range:
        """The free frames that follow in that direction, within the stretch."""
        stretches, end = self._video.stretches, row + direction
        while 0 <= end < len(stretches) and self._free[end] and stretches[end] == stretches[row]:
            end += direction
        return range(row + direction, end, direction)

    def _track(self, start: int, pose: Pose, direction: int) -> Iterator[int]:
        """From the camera_T_world of the frame `start`, until it is lost."""
        mapper, video, step, missed = self.mapper, self._video, Pose.identity(), 0
        rows, guess = self._onwards(start, direction), pose
        for row, pyramid in zip(rows, parallel_map(video.pyramid, rows), strict=True):
            guess = step @ guess
            if not (found := mapper.track(pyramid, [guess, pose])):
                if (missed := missed + 1) > SPREADING.max_missed:
                    return
                continue
            step = step if missed else found.camera_T_world @ pose.inverse()
            pose = found.camera_T_world
            is_due = (missed or (mapper.wants_keyframe(found) and not self._is_known(found))) and not self._is_full
            if is_due and mapper.add_keyframe(Shot(int(video.stamps_ns[row]), pyramid), pose):
                self.keyframe_rows.append(row)
                pose = mapper.map.poses.pose(-1).inverse()
            self._link(row, pose)
            guess, missed = pose, 0
            yield row

    def _is_known(self, found: Located) -> bool:
        """Whether the frame shows wall that an earlier visit has mapped well, and the last keyframe is still near."""
        grown = self.mapper.map
        records, step = grown.records[found.rows], found.camera_T_world @ grown.poses.pose(-1)
        is_old = (records["host"] < len(grown) - SPREADING.known_age) & (records["hits"] >= SPREADING.known_hits)
        shift, turn_rad = np.linalg.norm([step.position_m / found.depth_m, step.rotvec_rad], axis=1)
        is_near = shift < SPREADING.known_step_share and turn_rad < SPREADING.known_step_rad
        return bool(is_near and found.is_sure and is_old.mean() >= SPREADING.known_share)

    def _link(self, row: int, camera_T_world: Pose) -> None:
        self._free[row] = False
        self._links[row] = len(self.mapper.map) - 1, (camera_T_world @ self.mapper.map.poses.pose(-1)).inverse()


def find_pieces(video: Video) -> list[Piece]:
    """Largest first. Pieces may share frames: each takes whatever it can reach."""
    pieces: list[Piece] = []
    unposed, row = np.ones(len(video), bool), 0
    while row < len(video) and max(map(len, pieces), default=0) < np.count_nonzero(unposed) * SPREADING.final_lead:
        wall_m, end = _start(video, row) if unposed[row] else (None, row)
        if wall_m is not None:
            piece = Piece(video, row, wall_m)
            min_frames = max(SPREADING.min_frames, SPREADING.rival_share * max(map(len, pieces), default=0))
            for _ in progress(piece.spread(min_frames), f"Tracking piece {len(pieces) + 1}", len(video)):
                pass
            unposed[piece.rows] = False
            pieces.append(piece)
        row = max(row + 1, (row + end) // 2)
    return sorted(pieces, key=len, reverse=True)


def _start(video: Video, first: int) -> tuple[np.ndarray | None, int]:
    """The wall in that frame's camera if the next frames show it, and the last frame that was looked at."""
    start, row = TwoViewStart(video.view, video.pyramid(first)), first
    while start.is_alive and row + 1 < len(video) and video.stretches[row + 1] == video.stretches[first]:
        row += 1
        if (wall_m := start.extend(video.pyramid(row))) is not None:
            return wall_m, row
    return None, row

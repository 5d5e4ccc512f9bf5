"""Finds a frame's place in the map: from the guess if there is one, and by recognition if that fails or is in doubt."""

import math
from dataclasses import dataclass

from capsule_pose_ros.core.estimate import Reason
from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.localization.history import History
from capsule_pose_ros.tracking.alignment import ALIGNMENT, FROM_APPROACH, FROM_CLOSE, FROM_NEARBY, Alignment
from capsule_pose_ros.tracking.recognition import ATTEMPTS, Recognizer, Start
from capsule_pose_ros.tracking.search import Search
from capsule_pose_ros.vision.resection import gap


@dataclass(frozen=True)
class FinderSettings:
    # A cross-check costs as much as a frame, so only one frame in so many has one.
    cross_check_frames: int = 20
    # After so many passes of alignment, recognition gets no further attempt.
    turning_passes: float = 1.5
    # Poses closer than this, in radians and shares of the depth, lead the alignment to the same place.
    same_place: float = 0.2
    # A faint view can slide that far along a fold. So the track vouches for it only within about the usual tolerances.
    faint_same_track: float = 0.09
    # A guess that misses by the first is off by about a pixel, and by the second, within the middle grid's reach.
    close_miss: float = 0.008
    near_miss: float = 0.04
    # The grid of a faint view looks twice as far as the fine one.
    faint_close_miss: float = 0.015
    # Of two places that both match, one wins only with this many times the support.
    clear_lead: float = 1.4
    # No alignment has more, so a track that no rival could beat needs no cross-check.
    best_support: float = 0.9
    # Between frames this far apart, the guess is worth less than recognition, and there is time for every attempt.
    slow_period_s: float = 0.25


FINDER = FinderSettings()


def continues_track(miss: float, support: float) -> bool:
    """Whether a frame with that support, and that far from its guess, carries on the track that gave the guess."""
    return miss < (FINDER.same_place if support >= ALIGNMENT.sure_support else FINDER.faint_same_track)


class Finder:
    """Is shown the frames of one camera, in order. All its poses are camera_T_map."""

    def __init__(self, recognizer: Recognizer, history: History, depth_m: float) -> None:
        self._recognizer, self._history, self._depth_m = recognizer, history, depth_m
        self.reset()

    def reset(self) -> None:
        self._lost_frames = self._turn = 0
        self._last_T_map: Pose | None = None
        self.forget_track()

    def forget_track(self) -> None:
        self._unchecked_frames, self._last_miss = 0, math.inf

    def move(self, new_T_old: Pose) -> None:
        """The map has moved around the camera."""
        self._last_T_map = self._last_T_map and self._last_T_map @ new_T_old.inverse()

    def locate(self, search: Search, guess: Pose | None, period_s: float) -> Alignment | Reason:
        is_slow = period_s > FINDER.slow_period_s
        found = self._recognize_first(search, guess) if is_slow else self._track_first(search, guess)
        if isinstance(found, Reason):
            self._lost_frames += 1
        else:
            self._lost_frames, self._last_T_map = 0, found.camera_T_world
        return found

    def same_place(self, a_T_world: Pose, b_T_world: Pose) -> bool:
        return gap(a_T_world, b_T_world, self._depth_m) < FINDER.same_place

    def miss(self, guess: Pose | None, found: Alignment | None) -> float:
        """In radians and shares of the depth."""
        return gap(guess, found.camera_T_world, self._depth_m) if guess and found else math.inf

    def _recognize_first(self, search: Search, guess: Pose | None) -> Alignment | Reason:
        found = self._relocalize(search, ATTEMPTS, math.inf)
        return (found is Reason.UNFAMILIAR and guess and self._track(search, guess)) or found

    def _track_first(self, search: Search, guess: Pose | None) -> Alignment | Reason:
        tracked = guess and self._track(search, guess)
        if tracked and not self._history.is_doubtful(tracked):
            return self._cross_check(search, tracked)
        if not (tracked and search.forecast.is_faint):
            return self._relocalize(search, self._next_attempt() if self._lost_frames > 1 else ATTEMPTS)
        # Where the last view was faint too, a poor alignment may be the best that there is.
        found = self._relocalize(search, self._next_attempt())
        is_better = found.support > tracked.support if isinstance(found, Alignment) else found is Reason.AMBIGUOUS
        return found if is_better else tracked

    def _next_attempt(self) -> range:
        """While frame after frame is lost or in doubt, each gets one thorough attempt, and the next one another."""
        self._turn = self._turn % (len(ATTEMPTS) - 1) + 1
        return ATTEMPTS[self._turn : self._turn + 1]

    def _track(self, search: Search, guess: Pose) -> Alignment | None:
        """While the guesses are good, as they are at a high frame rate, the coarse stages are skipped.

        A capsule that has stopped or turned back is nearer to its last pose than to the guess.
        """
        tracked = None
        if self._last_miss < (FINDER.faint_close_miss if search.forecast.is_faint else FINDER.close_miss):
            tracked = search.align(guess, FROM_CLOSE, 1)
        elif self._last_miss < FINDER.near_miss and search.is_plain:
            tracked = search.align(guess, FROM_APPROACH, 1)
        if not (tracked and tracked.settled):
            tracked = (tracked and search.settle(tracked)) or search.align(guess, FROM_NEARBY)
        if not tracked and self._last_T_map:
            tracked = search.align_from_afar(self._last_T_map)
        self._last_miss = self.miss(guess, tracked)
        return tracked

    def _cross_check(self, search: Search, tracked: Alignment) -> Alignment:
        """Now and then, lets recognition propose another place, in case the track has locked on to a look-alike."""
        self._unchecked_frames = (self._unchecked_frames + 1) % FINDER.cross_check_frames
        if self._unchecked_frames or FINDER.clear_lead * tracked.support > FINDER.best_support:
            return tracked
        for start in self._recognizer.recognize(search.pyramid)[:1]:
            rival = self._align_elsewhere(search, start, tracked)
            if rival and rival.support > FINDER.clear_lead * tracked.support:
                return rival
        return tracked

    def _relocalize(self, search: Search, attempts: range, passes: float = FINDER.turning_passes) -> Alignment | Reason:
        last_pass = search.passes_run + passes
        for attempt in attempts:
            found: Alignment | None = None
            starts = self._recognizer.recognize(search.pyramid, attempt)
            poses = [start.camera_T_world for start in starts]
            if starts and starts[0].is_close and all(self.same_place(poses[0], pose) for pose in poses[1:]):
                close = search.align(poses[0], FROM_CLOSE, 1)
                if close and close.settled:
                    return close
            for start in starts:
                other = self._align_elsewhere(search, start, found)
                if found and other:
                    return self._better_place(found, other)
                found = found or other
            if found or search.passes_run >= last_pass:
                break
        return found or Reason.UNFAMILIAR

    def _align_elsewhere(self, search: Search, start: Start, known: Alignment | None) -> Alignment | None:
        def is_new(pose: Pose) -> bool:
            return not (known and self.same_place(pose, known.camera_T_world))

        return search.align_from_afar(start.camera_T_world, is_new, may_be_far=start.may_be_far)

    def _better_place(self, *places: Alignment) -> Alignment | Reason:
        other, best = sorted(places, key=lambda place: place.support)
        is_clear = best.support >= FINDER.clear_lead * other.support
        return best if is_clear or self.same_place(best.camera_T_world, other.camera_T_world) else Reason.AMBIGUOUS

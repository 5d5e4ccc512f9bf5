"""Tells a capsule at rest from a picture that has stopped.

A live camera renews its sensor noise in every frame, whether it moves or not. A frozen picture keeps the noise that it
had, whatever a grabber or an overlay adds to it afterwards. So where a frame stands still against one of the last few,
it must have shed as much of that frame's noise as live frames do.

A video codec drops most of the noise, and holds much of a resting picture unchanged. That passes for rest only if the
capsule slowed down first, changes keep coming all over the picture, and no frozen noise builds up in it.
"""

from collections import deque
from dataclasses import replace

import cv2
import numpy as np

from capsule_pose_ros.localization.rest import CodecRest, NoiseRenewal
from capsule_pose_ros.localization.stillness import LIVENESS, covers, median, stillness
from capsule_pose_ros.vision.picture import BLOCKS, Change, Picture


class Liveness:
    """Is shown the frames of one camera, in order. The first one is taken to be live."""

    def __init__(self) -> None:
        self._live: deque[Picture] = deque(maxlen=LIVENESS.buffers)  # newest first
        self._stale: Picture | None = None  # the last frame, if it was stale
        self._noise, self._codec = NoiseRenewal(), CodecRest()
        self._doubt, self._period_s = 0, 0.0
        # Buffers that were found to go round stay stale until a new view comes. A codec's keyframe can make each of
        # them look new once, so the frames are then on probation until all could have come again.
        self._since_revisit, self._goes_round, self._probation = LIVENESS.buffers, False, 0
        self._missed_px = np.zeros(BLOCKS**2)
        self._unlearned: Change | None = None

    @property
    def was_stale(self) -> bool:
        return self._stale is not None or self._probation > 0

    def is_stale(self, picture: Picture, period_s: float) -> bool:
        """`period_s` is the time since the last frame."""
        self.learn()
        self._since_revisit, self._probation = self._since_revisit + 1, max(self._probation - 1, 0)
        if self._live:
            age = self._likest(picture)
            change = self._live[age].change_to(picture)
            if self._moves_on(change, age):
                self._probation = LIVENESS.buffers if self._goes_round else self._probation
                self._doubt, self._goes_round = 0, False
            elif not self._is_at_rest(picture, change, age, period_s):
                self._stale = picture
                return True
            self._follow_parts(change)
            # Across a gap, the change says nothing of the noise or the speed.
            if not 0 < LIVENESS.gap_periods * self._period_s < period_s:
                self._unlearned = change
        self._live.appendleft(picture)
        self._period_s = period_s
        self._stale = None
        return self.was_stale

    def learn(self) -> None:
        """Takes in what only later frames need of the last one. The next frame does that, if nobody else has."""
        if change := self._unlearned:
            self._unlearned = None
            self._noise.follow(change)
            self._codec.follow(change)

    def rehearse(self, picture: Picture) -> None:
        """The usual steps of `is_stale`, which change nothing."""
        if self._live:
            self._moves_on(self._live[-1].change_to(picture), self._likest(picture))

    def live_part(self, image_bgr: np.ndarray) -> np.ndarray:
        """The last frame, black where a part of it has stuck. Otherwise that part could outvote the rest."""
        stuck = self._missed_px > LIVENESS.stuck_px
        if np.count_nonzero(stuck) < LIVENESS.stuck_share * len(stuck):
            return image_bgr
        live = np.uint8(~stuck).reshape(BLOCKS, BLOCKS)
        return cv2.copyTo(image_bgr, cv2.resize(live, image_bgr.shape[1::-1], interpolation=cv2.INTER_NEAREST))

    def _likest(self, picture: Picture) -> int:
        """How many frames before the last live one came the one that is most like this."""
        distances = [picture.distance(live) for live in self._live]
        return distances.index(min(distances))

    def _moves_on(self, change: Change, age: int) -> bool:
        """A codec's errors alone can look like a small move, so doubt, or a return to an older view, takes more."""
        if np.count_nonzero(change.lit) < LIVENESS.lit_share * BLOCKS**2 and stillness(change).is_touched:
            return True
        least_px = LIVENESS.halt_px if self._doubt > 1 else LIVENESS.still_px if age and self._codec.is_at_work else 0.0
        if stillness(change).stands_still or stillness(change).median_shift_px < least_px:
            return False
        return self._codec.is_at_work or not self._noise.has_collapsed(change)

    def _follow_parts(self, change: Change) -> None:
        fixed = change.lit & (change.shift_px < LIVENESS.jitter_px)
        self._missed_px *= fixed
        if np.count_nonzero(fixed) >= LIVENESS.stuck_share * len(fixed):
            moving = change.lit & ~stillness(change).blocks
            if covers(change, moving, LIVENESS.moving_share):
                dead = fixed & (change.noise < LIVENESS.dead_share * median(change.noise[moving]))
                self._missed_px += dead * min(median(change.shift_px[moving]), LIVENESS.stuck_px)

    def _is_at_rest(self, picture: Picture, change: Change, age: int, period_s: float) -> bool:
        """`change` is from the live picture that is most like this one, which came `age` before the last."""
        latest = self._stale.change_to(picture) if self._stale else self._live[0].change_to(picture) if age else change
        least_px = LIVENESS.still_px if self._codec.is_at_work else LIVENESS.revisit_px
        is_revisit = latest is not change and stillness(latest).median_shift_px > least_px
        if self._stale and latest.noise.sum() < change.noise.sum():
            change = replace(change, noise=latest.noise, shed=latest.shed)
        had_halted = self._codec.has_halted
        by_codec = not is_revisit and self._codec.explains(change, latest, period_s)
        self._goes_round |= is_revisit and (self._doubt > LIVENESS.revisit_doubt or self._probation > 0)
        self._codec.look_at(latest)
        is_recoded = is_revisit and self._codec.shows_in(change)
        if by_codec:
            is_live = self._codec.shows_life(picture, latest)
        elif (is_recoded and self._doubt) or (
            self._codec.holds_much and (is_revisit or (self._doubt > 1 and self._codec.has_halted))
        ):
            # The codec's own errors could pass for the sensor's noise.
            is_live = False
        else:
            is_live = (
                stillness(latest).is_touched
                and stillness(change).is_touched
                and self._noise.is_renewed(change, self._live, is_revisit, is_recoded)
            )
        # A capsule that turns back meets its last view but one first. Buffers that go round start with a leap.
        leaps = is_revisit and age > 1 and self._since_revisit > LIVENESS.buffers
        if is_revisit:
            self._since_revisit = 0
        # The first frame of a halt is not trusted: a codec that has yet to show itself recodes a frozen one.
        halts = self._codec.has_halted and not (had_halted or self._doubt)
        if leaps or halts or self._goes_round or not is_live:
            self._doubt = min(self._doubt + (LIVENESS.revisit_doubt if is_revisit else 1), LIVENESS.most_doubt)
        else:
            self._doubt = max(self._doubt - 1, 0)
        return self._doubt == 0 or (by_codec and 0 < self._doubt * period_s <= self._codec.pause_s)

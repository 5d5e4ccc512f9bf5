"""The two kinds of evidence that a picture which stands still is that of a capsule at rest."""

from collections import deque
from itertools import islice, pairwise

import numpy as np

from capsule_pose_ros.localization.stillness import LIVENESS, covers, median, stillness
from capsule_pose_ros.runtime.kernel import kernel
from capsule_pose_ros.vision.picture import BLOCKS, Change, Picture, blocks_with


class NoiseRenewal:
    """Whether the blocks that stand still differ by as much noise as they did in live frames."""

    def __init__(self) -> None:
        # For each block at rest, its noise and the power that it keeps. NaN for one that moved in the last frame.
        self._expected, self._kept = np.full((2, BLOCKS**2), np.nan)
        # The last frame's change bounds the noise from above. A block's last slow frame comes closer.
        self._bound: np.ndarray | None = None
        self._last_known = np.full(BLOCKS**2, np.inf)

    def follow(self, change: Change) -> None:
        still, noise = stillness(change).blocks, change.noise
        _follow_noise(still, change.shift_px, noise, change.kept, self._expected, self._kept, self._last_known)
        # A picture that follows static, which had all the power of the two, starts afresh.
        self._bound = None if change.shed.sum() > LIVENESS.static_ratio * noise.sum() else noise

    def has_collapsed(self, change: Change) -> bool:
        """Whether a picture that seems to move has lost much of its noise, as a frozen one that jitters has."""
        if self._bound is None:
            return False
        quiet = (change.shift_px < LIVENESS.revisit_px) & (change.noise < LIVENESS.collapsed_share * self._bound)
        return covers(change, quiet, 0.5)

    def is_renewed(self, change: Change, live: deque[Picture], is_revisit: bool, is_recoded: bool) -> bool:
        """A frame that may be an old one, coded anew, must have just the usual noise: a codec's varies more."""
        still = (
            stillness(change).blocks
            if stillness(change).stands_still
            else change.lit & (change.shift_px < LIVENESS.revisit_px)
        )
        moved, share = np.isnan(self._expected), LIVENESS.recoded_share if is_recoded else LIVENESS.renewed_share

        def is_usual(passed: np.ndarray) -> bool:
            return bool(2 * np.count_nonzero(still & passed) > np.count_nonzero(still))

        def meets(expected: np.ndarray) -> bool:
            if is_revisit and is_usual((expected > 0) & (share**2 * change.noise > expected)):
                return False
            return is_usual(change.noise >= share * expected) and is_usual(
                change.shed >= LIVENESS.shed_share * expected
            )

        if self._bound is None:
            return meets(change.noise)
        # In real video the noise falls with the speed, faster than its running mean does.
        if meets(np.fmax(np.fmin(self._bound, self._expected), share * self._expected)):
            return True
        # Less gain or light takes the noise out of the picture. A freeze leaves it in, to be kept from frame to frame.
        if not is_recoded and is_usual(change.kept < self._kept + (1 - share) * self._expected):
            return meets(np.maximum(change.noise, LIVENESS.quietest_share * self._expected))
        if (moved & still).any():
            measured = _noise_in_motion(live)
            most = self._bound if measured is None else np.minimum(measured, self._bound)
            self._expected = np.where(moved, np.minimum(self._last_known, most), self._expected)
        return meets(self._expected)


class CodecRest:
    """Whether a picture that a video codec holds is that of a capsule at rest."""

    def __init__(self) -> None:
        self._held: np.ndarray | None = None
        # For the last live frames, the share of the cells that started to repeat, and the median shift.
        self._skips: deque[float] = deque(maxlen=LIVENESS.buffers)
        self._shifts_px: deque[float] = deque(maxlen=LIVENESS.most_doubt)
        # The grain and the noise of the live frames since the picture stood still.
        self._rest: deque[tuple[float, float]] = deque(maxlen=3 * LIVENESS.buffers)
        self.has_halted = False
        # Shares of the cells that have repeated. The least is a border's, or an overlay's.
        self._least_held, self._most_held = 1.0, 0.0

    @property
    def pause_s(self) -> float:
        return LIVENESS.pause_s if self._rest else 0.0

    @property
    def is_at_work(self) -> bool:
        return median(self._skips) > LIVENESS.codec_share

    @property
    def holds_much(self) -> bool:
        """Unlike JPEG, which codes each frame alone, H.264 holds much of a picture that moves slowly."""
        return self.is_at_work and self._most_held - self._least_held > LIVENESS.held_share

    def look_at(self, change: Change) -> None:
        """Stale frames show the kind of codec too, unless they repeat whole."""
        if stillness(change).is_touched:
            share = np.count_nonzero(change.held) / change.held.size
            self._least_held, self._most_held = min(self._least_held, share), max(self._most_held, share)

    def shows_in(self, change: Change) -> bool:
        return self.is_at_work or self._skip_share(change) > LIVENESS.trace_share

    def follow(self, change: Change) -> None:
        self._skips.append(self._skip_share(change))
        self._shifts_px.append(stillness(change).median_shift_px)
        self._held = change.held
        self.look_at(change)
        if not stillness(change).stands_still:
            self._rest.clear()
            self.has_halted = False

    def explains(self, change: Change, latest: Change, period_s: float) -> bool:
        """False without a codec, and after a halt: a picture that stops within a frame may just as well have frozen."""
        shifts_px = [*self._shifts_px, stillness(change).median_shift_px]
        lag = max(round(LIVENESS.lag_s / max(period_s, LIVENESS.lag_s / LIVENESS.buffers)), 1)
        if shifts_px[-1] >= LIVENESS.still_px:
            self.has_halted = False
        elif before := shifts_px[-2 * lag : -lag]:
            slowed_px = sum(before) / len(before) - max(shifts_px[-lag:])
            if slowed_px > LIVENESS.halt_px_s * period_s or shifts_px[-2] - shifts_px[-1] > LIVENESS.halt_px:
                self.has_halted = True
        # A codec that holds nothing of a moving picture shows itself only as that comes to rest.
        has_rested = (
            len(self._shifts_px) >= LIVENESS.buffers and max(shifts_px[-LIVENESS.buffers :]) < LIVENESS.still_px
        )
        is_held = self.is_at_work or (
            not has_rested
            and stillness(change).stands_still
            and stillness(latest).is_touched
            and self._skip_share(latest) > LIVENESS.codec_share
        )
        return is_held and not self.has_halted

    def shows_life(self, picture: Picture, latest: Change) -> bool:
        grain, noise = picture.grain(), median(latest.noise[latest.lit])
        is_live = stillness(latest).is_touched
        if self._rest:
            grains, noises = np.transpose(self._rest)
            low, middle, high = np.percentile(noises, (25, 50, 75))
            # Tukey's far fence. It is below zero where the codec's noise comes in fits.
            fence = min(low - 3 * (high - low), middle / 2) if len(noises) >= LIVENESS.buffers else 0.0
            is_live = is_live and noise >= fence and grain < LIVENESS.grain_growth * median(grains)
        if is_live:
            self._rest.append((grain, noise))
        return is_live

    def _skip_share(self, change: Change) -> float:
        skipped = change.held if self._held is None else change.held > self._held
        return np.count_nonzero(blocks_with(skipped) & change.touched) / BLOCKS**2


def _noise_in_motion(live: deque[Picture]) -> np.ndarray | None:
    """The least among the last three pairs of live frames. None if the flow followed none of the three."""
    changes = (earlier.warped_onto(later).change_to(later) for later, earlier in islice(pairwise(live), 3))
    noises = [each.noise for each in changes if covers(each, each.shift_px < LIVENESS.still_px, LIVENESS.part_share)]
    return min(noises, key=median, default=None if len(live) > 3 else np.zeros(BLOCKS**2))


@kernel
def _follow_noise(
    still: np.ndarray,
    shifts_px: np.ndarray,
    noise: np.ndarray,
    kept: np.ndarray,
    mean_noise: np.ndarray,
    mean_kept: np.ndarray,
    last_known: np.ndarray,
) -> None:
    """Updates the last three in place."""
    for k in range(len(still)):
        if shifts_px[k] < LIVENESS.still_px:
            last_known[k] = noise[k]
        capped = np.fmin(noise[k], LIVENESS.noise_growth * mean_noise[k] + 1e-3)
        for means, new in ((mean_noise, capped), (mean_kept, kept[k])):
            mean = new if np.isnan(means[k]) else means[k] + LIVENESS.noise_rate * (new - means[k])
            means[k] = mean if still[k] else np.nan

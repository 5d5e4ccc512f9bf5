"""Where a picture stands still against an earlier one, and the settings of all that is concluded from that."""

from collections import deque
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from capsule_pose_ros.runtime.kernel import kernel
from capsule_pose_ros.vision.picture import Change


class LivenessSettings(NamedTuple):
    """Pixels are those of a `Picture`, of which one is about 0.4 degrees."""

    # A stalled driver goes round its buffers, of which it has up to this many.
    buffers: int = 8
    # A block that shifts by less than a grabber's jitter stands still. So does one that seems to shift by up to
    # `still_px`, if that explains less of its change than this share of the noise.
    jitter_px: float = 0.25
    still_px: float = 0.7
    chance_share: float = 0.25
    # A frame that stands still against an older one, and this far from the last, goes back to that older view.
    revisit_px: float = 1.5
    # One such frame in doubt counts as this many, and two of them show that buffers go round.
    revisit_doubt: int = 4
    # Of a picture with fewer blocks that show anything, only an exact repeat can be told.
    lit_share: float = 0.2
    # A smaller part of the picture that stands still cannot outvote the rest.
    part_share: float = 0.3
    # At rest, frames differ by 0.9 or more of the noise that they had in motion. Frozen, under grabber noise of 1.5
    # times the sensor's, they differ by 0.65.
    renewed_share: float = 0.75
    # A codec gives each showing of one buffer errors of its own.
    recoded_share: float = 0.85
    # Noise that sets in with the freeze may be of any size, but sheds nothing. That measure is the rougher one.
    shed_share: float = 0.35
    # The noise that is expected follows each live frame at this rate.
    noise_rate: float = 0.15
    # A picture that sheds this many times the noise had twenty times the power of the next one.
    static_ratio: float = 1.9
    # A frame that comes after this many times the last period follows a gap.
    gap_periods: float = 4.0
    # One noisy frame raises it as if it had no more than this many times as much.
    noise_growth: float = 1.5
    # A frame that seems to move is judged by its noise too if it has under this share of the last one's.
    collapsed_share: float = 0.5
    # A camera at rest may turn its gain down until this share of the noise is left.
    quietest_share: float = 0.15
    # A codec is at work when cells start to repeat exactly in this share of the blocks that change. A fixed overlay's
    # cells never start to, and the edge of a stuck part crosses fewer blocks.
    codec_share: float = 0.14
    # JPEG of a quality of 60 or more leaves fewer of the cells of a resting picture exactly as they were.
    held_share: float = 0.35
    # Between two showings of one buffer, it leaves only a trace of that.
    trace_share: float = 0.02
    # A codec may hold the picture back for this long, and then catch up.
    lag_s: float = 0.07
    # A picture that slows by more than this within that time, or by so much in one frame, has halted.
    halt_px_s: float = 12.0
    halt_px: float = 2.0
    # A resting picture changes in this share of the blocks, which is more than a ticking overlay covers.
    touched_share: float = 0.3
    # A codec that is fed one picture again and again goes on to resolve its noise, which doubles the finest grain.
    grain_growth: float = 1.5
    # A codec may send nothing new for this long. A capsule that sets off meanwhile does not get far.
    pause_s: float = 0.15
    # Each stale frame takes a live one to make up for, up to this many. A keyframe stirs a frozen picture for fewer.
    most_doubt: int = 16
    # A block is dead while it has under this share of the noise of those that move. It is stuck once `moving_share`
    # of all have moved this far without it. Stuck blocks are blacked out from `stuck_share` of all.
    dead_share: float = 0.25
    moving_share: float = 0.15
    stuck_px: float = 5.0
    stuck_share: float = 0.2


LIVENESS = LivenessSettings()


class Stillness(NamedTuple):
    """Which `blocks` stand still, and whether enough do. A shift too large to measure counts as twice a halt."""

    blocks: np.ndarray
    stands_still: bool
    is_touched: bool
    median_shift_px: float


# One frame asks about a change several times.
@lru_cache(2)
def stillness(change: Change) -> Stillness:
    return Stillness(*_stillness(change.shift_px, change.noise, change.motion, change.lit, change.touched))


@kernel
def _stillness(
    shifts_px: np.ndarray, noise: np.ndarray, motion: np.ndarray, lit: np.ndarray, touched: np.ndarray
) -> tuple[np.ndarray, bool, bool, float]:
    still, count, stills, touches, median_px = lit.copy(), lit.sum(), 0, 0, 0.0
    for k, shift_px in enumerate(shifts_px):
        by_chance = motion[k] < LIVENESS.chance_share * noise[k]
        still[k] &= shift_px < (LIVENESS.still_px if by_chance else LIVENESS.jitter_px)
        stills, touches, smaller = stills + still[k], touches + (touched[k] & lit[k]), 0
        for other in range(len(lit)):
            smaller += lit[other] & (shifts_px[other] < shift_px)
        if lit[k] and smaller <= count // 2:
            median_px = max(median_px, min(shift_px, 2 * LIVENESS.halt_px))
    return still, stills > LIVENESS.part_share * count, touches > LIVENESS.touched_share * count, median_px


def covers(change: Change, blocks: np.ndarray, share: float) -> bool:
    return bool(np.count_nonzero(blocks & change.lit) > share * np.count_nonzero(change.lit))


def median(values: np.ndarray | deque[float]) -> float:
    """A median, or 0 of nothing. NumPy's takes ten times as long on so few values."""
    return float(sorted(values)[len(values) // 2]) if len(values) else 0.0

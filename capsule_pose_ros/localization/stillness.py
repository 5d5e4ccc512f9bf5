"""Where a picture stands still against an earlier one, and the settings of all that is concluded from that."""

from collections import deque
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from capsule_pose_ros.vision.picture import Change


@dataclass(frozen=True)
class LivenessSettings:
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


# One frame asks the same of a change several times.
@lru_cache(2)
def stands_still(change: Change) -> bool:
    return covers(change, still_blocks(change), LIVENESS.part_share)


@lru_cache(2)
def still_blocks(change: Change) -> np.ndarray:
    by_chance = change.motion < LIVENESS.chance_share * change.noise
    return change.lit & (change.shift_px < np.where(by_chance, LIVENESS.still_px, LIVENESS.jitter_px))


def covers(change: Change, blocks: np.ndarray, share: float) -> bool:
    return bool(np.count_nonzero(blocks & change.lit) > share * np.count_nonzero(change.lit))


def is_touched(change: Change) -> bool:
    return covers(change, change.touched, LIVENESS.touched_share)


@lru_cache(2)
def median_shift_px(change: Change) -> float:
    """A shift that is too large to measure counts as twice a halt."""
    return min(median(change.shift_px[change.lit]), 2 * LIVENESS.halt_px)


def median(values: np.ndarray | deque[float]) -> float:
    """A median, or 0 of nothing. NumPy's takes ten times as long on so few values."""
    return float(np.sort(values)[len(values) // 2]) if len(values) else 0.0

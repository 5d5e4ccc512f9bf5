"""The name of the world frame, which tells a controller what a pose is."""

import re

DEFAULT_WORLD_FRAME_ID = "phantom"
SIMULATED_WORLD_FRAME_ID = "sim_phantom"
# The frame of a map from one camera and no priors. Its lengths are not metres.
UNSCALED_WORLD_FRAME_ID = "unscaled_map"
# The frame of a map from two cameras and no priors. It is in metres, but not tied to the lab.
METRIC_WORLD_FRAME_ID = "capsule_map"
NOT_METRES = "The scale is unknown, so lengths are not metres"
REPLAY_PREFIX = "replay_"
UNTIED = re.compile(rf"(?:{REPLAY_PREFIX})?({UNSCALED_WORLD_FRAME_ID}|{METRIC_WORLD_FRAME_ID})(?:_([0-9]+))?")


def choose_world_frame(*frame_ids: str | None) -> str:
    """The first that is given. No setting lets a replay, a simulation or an untied map pass for the rig."""
    given = [frame_id for frame_id in frame_ids if frame_id]
    replays = [frame_id for frame_id in given if frame_id.startswith(REPLAY_PREFIX)]
    if untied := list(filter(is_untied, given)):
        chosen = max(untied, key=lambda frame_id: (piece_number(frame_id), is_unscaled(frame_id)))
        return replay_frame(chosen) if replays else chosen
    if not replays and SIMULATED_WORLD_FRAME_ID in given:
        return SIMULATED_WORLD_FRAME_ID
    return next(iter(replays + given), DEFAULT_WORLD_FRAME_ID)


def is_untied(frame_id: str) -> bool:
    """Whether it is a map's own frame, which nothing ties to the lab."""
    return bool(UNTIED.fullmatch(frame_id))


def is_unscaled(frame_id: str) -> bool:
    return bool((parts := UNTIED.fullmatch(frame_id)) and parts[1] == UNSCALED_WORLD_FRAME_ID)


def piece_frame(is_metric: bool, number: int) -> str:
    """The frame of a piece of map that is tied to nothing. The first has no suffix."""
    return (METRIC_WORLD_FRAME_ID if is_metric else UNSCALED_WORLD_FRAME_ID) + (f"_{number}" if number else "")


def piece_number(frame_id: str) -> int:
    return int(((parts := UNTIED.fullmatch(frame_id)) and parts[2]) or 0)


def replay_frame(frame_id: str) -> str:
    """The frame in which a recording of the scene `frame_id` is published."""
    return REPLAY_PREFIX + frame_id.removeprefix(REPLAY_PREFIX)

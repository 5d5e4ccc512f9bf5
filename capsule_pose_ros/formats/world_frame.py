"""The name of the world frame."""

DEFAULT_WORLD_FRAME_ID = "phantom"
SIMULATED_WORLD_FRAME_ID = "sim_phantom"


def choose_world_frame(*frame_ids: str | None) -> str:
    """The first that is given. No setting renames a simulation, so a controller cannot take it for the rig."""
    if SIMULATED_WORLD_FRAME_ID in frame_ids:
        return SIMULATED_WORLD_FRAME_ID
    return next(filter(None, frame_ids), DEFAULT_WORLD_FRAME_ID)

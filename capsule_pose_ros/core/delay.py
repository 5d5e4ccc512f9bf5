"""Tells a wrong clock from other errors of a pose."""

import numpy as np


def fit_delay(velocities: np.ndarray, misses: np.ndarray) -> tuple[float, float]:
    """How late the stamps are in seconds, and the share of the misses' variance that this explains.

    Rows (n, d) hold the truth's velocity, and the estimate less the truth. An image stamped late shows where the
    capsule was earlier, so the miss is the velocity times minus the delay.
    """
    # A constant miss is the rig's or the map's, not the clock's.
    velocities, misses = velocities - velocities.mean(axis=0), misses - misses.mean(axis=0)
    product, speeds, spread = np.sum(velocities * misses), np.sum(velocities**2), np.sum(misses**2)
    return (float(-product / speeds), float(product**2 / (speeds * spread))) if product else (0.0, 0.0)

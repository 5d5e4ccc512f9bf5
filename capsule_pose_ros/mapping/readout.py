"""How a rolling shutter displaces what the keyframes observe. See `vision.shutter`."""

import numpy as np

from capsule_pose_ros.map.reconstruction import Keyframes, Reconstruction
from capsule_pose_ros.vision.matching import pixels_of
from capsule_pose_ros.vision.shutter import RowTimes, flows_px


def step_rates(keyframes: Keyframes) -> np.ndarray:
    """(n, 6): each keyframe's pose step in a second, from its neighbours in its stretch."""
    poses, rows = keyframes.poses, np.arange(len(keyframes))
    rates, weights = np.zeros((len(rows), 6)), np.full((len(rows), 1), 1e-9)
    for others in (np.maximum(rows - 1, 0), np.minimum(rows + 1, len(rows) - 1)):
        spans_s = 1e-9 * (keyframes.stamps_ns[others] - keyframes.stamps_ns)[:, None]
        is_linked = (keyframes.stretches[others] == keyframes.stretches)[:, None] & (spans_s != 0)
        per_s = is_linked / np.where(is_linked, spans_s, 1.0)
        # With these weights, the mean is the slope of the parabola through all three.
        rates += np.abs(per_s) * per_s * (poses.select(others).inverse() @ poses).steps
        weights += np.abs(per_s)
    return rates / weights


def readout_flows_px(reconstruction: Reconstruction) -> np.ndarray:
    """(observations, 2): how far each second of readout time displaces them. All cameras are read like the first."""
    seen, keyframes, view = reconstruction.observations, reconstruction.keyframes, reconstruction.view
    shares, runs = np.zeros(len(seen.keyframes)), keyframes.run_numbers[seen.keyframes]
    for lens in set(reconstruction.lenses):
        own = np.array([each == lens for each in reconstruction.lenses])[runs]
        shares[own] = RowTimes(lens, view).at(pixels_of(seen.matches)[own])
    return shares[:, None] * flows_px(view, reconstruction.observed_m(), step_rates(keyframes)[seen.keyframes])


def readout_shifts_px(reconstruction: Reconstruction) -> np.ndarray:
    """(observations, 2): how far the readout times of its lenses displace them."""
    readouts_s, seen = np.array([lens.readout_s for lens in reconstruction.lenses]), reconstruction.observations
    if not readouts_s.any():
        return np.zeros((len(seen.keyframes), 2))
    return readouts_s[reconstruction.keyframes.run_numbers[seen.keyframes], None] * readout_flows_px(reconstruction)

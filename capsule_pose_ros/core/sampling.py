"""Picks a few rows that stand for many."""

import numpy as np


def farthest_rows(points: np.ndarray, count: int) -> np.ndarray:
    """The sorted rows of up to `count` points (n, d), each as far from those picked before it as can be."""
    distances, picked = np.full(len(points), np.inf), []
    for _ in range(min(count, len(points))):
        picked.append(distances.argmax())
        distances = np.minimum(distances, np.linalg.norm(points - points[picked[-1]], axis=1))
    return np.unique(picked)

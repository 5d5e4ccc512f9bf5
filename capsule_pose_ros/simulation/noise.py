"""Seeded smooth randomness, in space and in time."""

import numpy as np
from scipy import ndimage


class SolidNoise:
    """A smooth random field with unit variance. It fills space, so it has no seams or poles on a surface."""

    CELLS = 64
    CELLS_PER_BLOB = 4.0

    def __init__(self, rng: np.random.Generator) -> None:
        volume = ndimage.gaussian_filter(rng.standard_normal((self.CELLS,) * 3), 1.2, mode="wrap")
        self._volume = np.pad(volume / volume.std(), (0, 1), mode="wrap").astype(np.float32)
        self._rng = rng

    def draw(self, points_m: np.ndarray, blob_m: float) -> np.ndarray:
        """Values at points (..., 3), with blobs about `blob_m` wide. Each call reads the volume from a new angle."""
        axes, _ = np.linalg.qr(self._rng.standard_normal((3, 3)))
        cells = points_m.reshape(-1, 3) @ (axes * self.CELLS_PER_BLOB / blob_m) + self._rng.uniform(0, self.CELLS, 3)
        cells -= np.floor(cells / self.CELLS) * self.CELLS
        return ndimage.map_coordinates(self._volume, cells.T, order=1).reshape(points_m.shape[:-1])


class Wander:
    """A smooth random signal with unit variance, defined at every time: a sum of sines in a band of frequencies."""

    def __init__(self, rng: np.random.Generator, low_hz: float, high_hz: float, terms: int = 6) -> None:
        shares = (np.arange(terms) + rng.random(terms)) / terms
        self._rates = 2 * np.pi * low_hz * (high_hz / low_hz) ** shares
        self._phases = rng.uniform(0, 2 * np.pi, terms)
        self._amplitudes = self._rates**-0.5 * np.sqrt(2 / np.sum(1 / self._rates))

    def __call__(self, times_s: np.ndarray) -> np.ndarray:
        return np.sin(times_s[:, None] * self._rates + self._phases) @ self._amplitudes

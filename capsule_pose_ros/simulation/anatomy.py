"""What makes one simulated stomach differ from another, and how its wall moves."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Peristalsis:
    """Rings that travel towards the pylorus. `depth` is a share of the radius. Half of the wall rests between them."""

    depth: float = 0.2
    wavelength_m: float = 0.06
    speed_m_s: float = 0.003

    def contraction(self, along_m: np.ndarray, times_s: np.ndarray) -> np.ndarray:
        """The share of the radius that is lost, that far from the top of the stomach."""
        phase = 2 * np.pi * (along_m - self.speed_m_s * times_s) / self.wavelength_m
        return self.depth * np.maximum(np.cos(phase), 0) ** 2


@dataclass(frozen=True)
class Anatomy:
    """`variant` picks shape and texture; `size` and `contrast` scale them; the wall sways by up to `deformation_m`.

    A breath pushes the top of the stomach down by `breathing_m`, and the bottom not at all.
    """

    variant: int = 0
    size: float = 1.0
    contrast: float = 1.0
    deformation_m: float = 0.0
    peristalsis: Peristalsis | None = None
    breathing_m: float = 0.0
    # Factors on the centre line's x, y and z, and on the radius.
    proportions: tuple[float, ...] = (1.0, 1.0, 1.0, 1.0)
    # A cross-section's height over its width.
    roundness: float = 0.88
    folds: int = 17
    fold_height_m: float = 0.0024
    vessel_trees: int = 230
    # The wall's reflectance in linear light, and the strength of the wet film's glints.
    mucosa_bgr: tuple[float, ...] = (0.235, 0.265, 0.70)
    gloss: float = 1.25

    @staticmethod
    def varied(seed: int) -> "Anatomy":
        """A stomach that also differs in build, folds, vessels and colour. It is never that of the shipped models."""
        uniform = np.random.default_rng([seed, 4]).uniform
        green = uniform(0.17, 0.4)
        return Anatomy(
            variant=seed + 1,
            size=uniform(0.85, 1.25),
            contrast=uniform(0.7, 1.5),
            proportions=tuple(uniform([0.95, 0.85, -2.0, 0.78], [1.35, 1.15, 2.0, 1.05]).tolist()),
            roundness=uniform(0.7, 1.0),
            folds=int(uniform(9, 25)),
            fold_height_m=uniform(0.0012, 0.003),
            vessel_trees=int(uniform(120, 450)),
            mucosa_bgr=(green * uniform(0.65, 1.1), green, 0.7),
            gloss=uniform(0.7, 2.0),
        )

"""Which landmarks go when a map has too many: those that have the most and the best rivals."""

import numpy as np

from capsule_pose_ros.vision.patches import PATCH_TEXELS, Patches

# Rivals lie in a cube of so many patch widths, are of one octave of size, and are seen along the same axis.
CELL_PATCHES = 3


def thinned(patches: Patches, worths: np.ndarray, limit: int) -> np.ndarray:
    """The mask of the best `limit`. Every place keeps its best landmark before any keeps its second best."""
    kept = np.ones(len(worths), bool)
    if len(worths) <= limit:
        return kept
    octaves = np.round(np.log2(np.linalg.norm(patches.axes_m, axis=2).prod(axis=1)) / 2)
    cubes = np.floor(patches.points_m / (CELL_PATCHES * PATCH_TEXELS * 2 ** octaves[:, None]))
    sides = np.hstack([patches.sights, -patches.sights]).argmax(axis=1)
    order = np.lexsort((-worths, octaves, sides, *cubes.T))
    cells = np.column_stack([cubes, octaves, sides])[order]
    begins = np.append(True, np.diff(cells, axis=0).any(axis=1))
    ranks = np.arange(len(order)) - np.flatnonzero(begins)[np.cumsum(begins) - 1]
    kept[order[np.lexsort((-worths[order], ranks))[limit:]]] = False
    return kept

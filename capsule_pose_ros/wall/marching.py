"""Marching cubes, one slab of the grid at a time.

scikit-image holds Python's lock for a whole call. Over a stomach's whole grid, that would stop a live node for a frame.
"""

import numpy as np
from skimage.measure import marching_cubes

# A slab has about so many nodes, and takes under a millisecond.
SLAB_NODES = 60_000


def march(values: np.ndarray, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The vertices (n, 3), in steps of the grid, and the faces (m, 3) of the level 0.

    `cells` marks those to be meshed, each by its highest corner.
    """
    axis, last = int(np.argmax(values.shape)), max(values.shape) - 1
    thickness = max(SLAB_NODES * (last + 1) // values.size, 2)
    all_vertices, all_faces, count = [np.zeros((0, 3), np.float32)], [np.zeros((0, 3), np.int32)], 0
    seam: dict[bytes, int] = {}
    for start in range(0, last, thickness):
        slab = (slice(None),) * axis + (slice(start, start + thickness + 1),)
        vertices, faces = _march_whole(values[slab], cells[slab])
        first, final = (np.flatnonzero(vertices[:, axis] == plane) for plane in (0, thickness))
        vertices[:, axis] += start
        # The slab before has made the vertices in the plane that both share.
        rows = np.full(len(vertices), -1, np.int32)
        rows[first] = [seam.get(each.tobytes(), -1) for each in vertices[first]]
        new = np.flatnonzero(rows < 0)
        rows[new], count = np.arange(count, count + len(new)), count + len(new)
        seam = {vertices[row].tobytes(): rows[row] for row in final}
        all_vertices.append(vertices[new])
        all_faces.append(rows.take(faces))
    return np.concatenate(all_vertices), np.concatenate(all_faces)


def _march_whole(values: np.ndarray, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    try:
        return marching_cubes(values, 0.0, mask=np.ascontiguousarray(cells))[:2]
    # These are how it says that the level is nowhere.
    except (ValueError, RuntimeError):
        return np.zeros((0, 3), np.float32), np.zeros((0, 3), np.int32)

"""Which face of a mesh each pixel shows."""

import numpy as np

from capsule_pose_ros.runtime.kernel import kernel


@kernel
def rasterize(places: np.ndarray, faces: np.ndarray, ranges: np.ndarray, shown: np.ndarray) -> None:
    """`places` (n, 3) are each vertex's pixel x and y, with y down, and its range; NaN leaves its faces out.

    Fills `ranges` (h, w) with the nearest range, or infinity, and `shown` with that face, or -1. A face is drawn only
    from the lumen's side, and must be small, since its range is interpolated in the image.
    """
    height, width = ranges.shape
    ranges[:], shown[:] = np.inf, -1
    for face in range(len(faces)):
        a, b, c = faces[face, 0], faces[face, 1], faces[face, 2]
        if np.isnan(places[a, 2]):
            continue
        ax, ay, bx, by, cx, cy = places[a, 0], places[a, 1], places[b, 0], places[b, 1], places[c, 0], places[c, 1]
        area = (bx - ax) * (cy - ay) - (cx - ax) * (by - ay)
        if not area < 0:
            continue
        for y in range(max(int(np.ceil(min(ay, by, cy))), 0), min(int(np.floor(max(ay, by, cy))) + 1, height)):
            for x in range(max(int(np.ceil(min(ax, bx, cx))), 0), min(int(np.floor(max(ax, bx, cx))) + 1, width)):
                u = ((x - ax) * (cy - ay) - (cx - ax) * (y - ay)) / area
                v = ((bx - ax) * (y - ay) - (x - ax) * (by - ay)) / area
                here = places[a, 2] + u * (places[b, 2] - places[a, 2]) + v * (places[c, 2] - places[a, 2])
                if min(u, v, 1 - u - v) > -1e-4 and here < ranges[y, x]:
                    ranges[y, x], shown[y, x] = here, face

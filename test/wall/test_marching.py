import numpy as np
import pytest
from scipy.ndimage import gaussian_filter
from scipy.spatial import KDTree
from skimage.measure import marching_cubes

from capsule_pose_ros.wall import marching


@pytest.mark.parametrize("shape", [(31, 20, 22), (20, 30, 22), (20, 22, 29)])
def test_the_slabs_join_into_the_mesh_of_the_whole_grid(monkeypatch, shape):
    monkeypatch.setattr(marching, "SLAB_NODES", 1500)
    rng = np.random.default_rng(0)
    values, cells = gaussian_filter(rng.normal(size=shape), 1.5).astype(np.float32), rng.random(shape) < 0.9
    whole_vertices, whole_faces = marching_cubes(values, 0.0, mask=cells)[:2]
    vertices, faces = marching.march(values, cells)
    distances, rows = KDTree(whole_vertices).query(vertices)
    assert len(vertices) == len(whole_vertices) and distances.max() < 1e-4
    assert sorted(rows[faces].tolist()) == sorted(whole_faces.tolist())


def test_a_level_that_is_nowhere_has_no_mesh():
    vertices, faces = marching.march(np.ones((2, 2, 2)), np.ones((2, 2, 2), bool))
    assert vertices.shape == faces.shape == (0, 3)

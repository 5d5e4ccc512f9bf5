"""A coloured triangle mesh as a binary PLY file."""

import numpy as np

HEADER = """ply
format binary_little_endian 1.0
comment {comment}
element vertex {vertices}
property float x
property float y
property float z
property float nx
property float ny
property float nz
property uchar red
property uchar green
property uchar blue
element face {faces}
property list uchar int vertex_indices
end_header
"""


def format_ply(
    vertices: np.ndarray, normals: np.ndarray, colours_rgb: np.ndarray, faces: np.ndarray, comment: str
) -> bytes:
    """The header is lines of ASCII, so other characters of `comment` are escaped."""
    one_line = comment.encode("unicode_escape").decode()
    vertex_rows = np.rec.fromarrays([vertices, normals, colours_rgb], np.dtype("(3,)<f4, (3,)<f4, (3,)u1"))
    face_rows = np.rec.fromarrays([np.full(len(faces), 3), faces], np.dtype("u1, (3,)<i4"))
    header = HEADER.format(comment=one_line, vertices=len(vertices), faces=len(faces))
    return header.encode() + vertex_rows.tobytes() + face_rows.tobytes()

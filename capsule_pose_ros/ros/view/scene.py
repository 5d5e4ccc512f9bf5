"""The 3D half of the page: the wall, the capsule with its uncertainty, and the trails."""

import itertools
import time
from typing import Any

import numpy as np
import trimesh
import viser
from scipy.spatial.transform import Rotation

from capsule_pose_ros.core.estimate import SIGMAS_95_3DOF
from capsule_pose_ros.core.pose import Pose, unit
from capsule_pose_ros.ros.view import palette
from capsule_pose_ros.wall.surface import Surface

# At its true size, the region would be a pixel or two. That of a growing map is much larger.
MAGNIFICATION, GROWING_MAGNIFICATION = 20, 3
# The view of a growing map leaves it room.
GROWING_ROOM = 1.3
# Sizes are shares of the camera's usual distance to the wall, which suits a stomach, a room and an unscaled map.
USUAL_DEPTH_M = 0.03
CAPSULE_RADIUS, CAPSULE_LENGTH, FRUSTUM_LENGTH, TRUTH_DOT, LANDMARK_DOT = 0.1, 0.36, 0.25, 0.03, 0.011
# The veil floats this many steps of the mesh above unseen wall, and as far beneath seen wall, which hides it.
VEIL_STEPS = 0.2
VEIL_SMOOTHINGS = 2
FIELD_OF_VIEW_RAD, TILT_RAD = np.radians(30.0), np.radians(25.0)
# A page draws nothing of a mesh while it unpacks it, so the one before stays for this long.
WALL_OVERLAP_S = 0.7
# The server remembers every name that it has sent, so they are used in turn.
WALL_NAMES = 8
OPEN_FACING = 0.1
AMBIENT, SUN = 0.2, 0.55
UNLIT = "KHR_materials_unlit"
NO_POINTS = np.zeros((0, 3), np.float32)
NO_SHADOWS: dict[str, Any] = {"cast_shadow": False, "receive_shadow": False}


class Scene:
    """The wall faces the lumen and is drawn from that side only, so that one looks into the organ from anywhere."""

    def __init__(self, server: viser.ViserServer) -> None:
        self._server, scene = server, server.scene
        scene.set_background_image(np.full((2, 2, 3), palette.BACKGROUND, np.uint8), "png")
        scene.configure_environment_map(None)
        scene.configure_default_lights(False, cast_shadow=False)
        scene.add_light_ambient("/ambient", intensity=np.pi * AMBIENT)
        self._suns = [scene.add_light_directional(f"/sun_{side}", intensity=np.pi * SUN) for side in range(2)]
        self._depth_m, self._framed = USUAL_DEPTH_M, (np.zeros(3), 0.0)
        self._walls: list[tuple[float, viser.GlbHandle]] = []
        self._numbers = itertools.cycle(range(WALL_NAMES))
        self._surface: Surface | None = None
        dots: dict[str, Any] = {"point_shape": "circle", "precision": "float32", "point_shading": "flat"}
        self._landmarks = scene.add_point_cloud("/landmarks", NO_POINTS, palette.LANDMARK, **dots)
        self._truth = scene.add_point_cloud("/truth", NO_POINTS, palette.TRUTH, **dots)
        line: dict[str, Any] = {"thickness": 3.0, "thickness_units": "screen"}
        self._trail = scene.add_line_segments("/trail", NO_POINTS.reshape(0, 2, 3), palette.ESTIMATE, **line)
        self._camera = scene.add_frame("/camera", show_axes=False, visible=False)
        body = trimesh.creation.capsule(CAPSULE_LENGTH - 2 * CAPSULE_RADIUS, CAPSULE_RADIUS, [16, 16])
        self._body = scene.add_mesh_simple(
            "/camera/body", body.vertices - [0, 0, CAPSULE_LENGTH / 2], body.faces, **NO_SHADOWS
        )
        self._frustum = scene.add_camera_frustum("/camera/field", 1.0, 1.0, color=palette.TEXT, **line, **NO_SHADOWS)
        self._frustum.thickness = 1.2
        self._region = scene.add_icosphere(
            "/region", color=palette.BOUND, subdivisions=2, opacity=0.65, visible=False, **NO_SHADOWS
        )
        self.show_wall(None, NO_POINTS)

    def show_wall(self, surface: Surface | None, landmarks_m: np.ndarray) -> None:
        """`landmarks_m` are drawn as dots, for a map that is still growing. The wall starts without a veil."""
        self._surface, self._depth_m = surface, surface.depth_m if surface is not None else USUAL_DEPTH_M
        self._walls = [(min(until_s, time.monotonic() + WALL_OVERLAP_S), wall) for until_s, wall in self._walls]
        self._draw_veil(NO_POINTS, np.zeros(0, int))
        self._landmarks.points = landmarks_m
        self.magnification = GROWING_MAGNIFICATION if len(landmarks_m) else MAGNIFICATION
        self._landmarks.point_size, self._truth.point_size = LANDMARK_DOT * self._depth_m, TRUTH_DOT * self._depth_m
        self._body.scale, self._frustum.scale = self._depth_m, FRUSTUM_LENGTH * self._depth_m
        if surface is not None and len(surface):
            facing = surface.area_vectors_m2.sum(axis=0) / surface.areas_m2.sum()
            self._frame(surface.vertices_m, facing)
            name, data = f"/wall_{next(self._numbers)}", _lit_wall(surface, self._suns[0].position)
            self._walls.append((np.inf, self._server.scene.add_glb(name, data, **NO_SHADOWS)))
        elif len(landmarks_m):
            self._frame(landmarks_m)

    def show_coverage(self, seen: np.ndarray) -> None:
        """`seen` marks vertices of the wall that is shown."""
        if (surface := self._surface) is None:
            return
        # Smoothed heights let the veil cross the wall along a curve, not along the triangles' edges.
        corners, heights = surface.faces.ravel(), np.where(seen, -VEIL_STEPS, VEIL_STEPS) * surface.step_m
        for _ in range(VEIL_SMOOTHINGS):
            heights = np.bincount(corners, heights[surface.faces].mean(axis=1).repeat(3)) / np.bincount(corners)
        rows, faces = np.unique(surface.faces[(heights[surface.faces] > 0).any(axis=1)].ravel(), return_inverse=True)
        vertices_m = surface.vertices_m[rows] + heights[rows, None] * surface.normals[rows]
        self._draw_veil(vertices_m, faces)

    def _draw_veil(self, vertices_m: np.ndarray, faces: np.ndarray) -> None:
        self._server.scene.add_mesh_simple(
            "/unseen", vertices_m, faces.reshape(-1, 3), color=palette.UNSEEN, **NO_SHADOWS
        )

    def tidy(self) -> None:
        """Call it a few times a second."""
        while self._walls and self._walls[0][0] < time.monotonic():
            self._walls.pop(0)[1].remove()

    def show_field(self, vertical_rad: float, aspect: float) -> None:
        self._frustum.fov, self._frustum.aspect = vertical_rad, aspect

    def show_capsule(self, world_T_camera: Pose | None, covariance: np.ndarray | None) -> None:
        """`covariance` (3, 3) is the position's. Without one the pose is an old one, and the capsule turns red."""
        self._camera.visible = world_T_camera is not None
        self._region.visible = self._frustum.visible = world_T_camera is not None and covariance is not None
        self._body.color = palette.ERROR if covariance is None else palette.TEXT
        if world_T_camera is None:
            return
        self._camera.position, self._camera.wxyz = world_T_camera.position_m, np.roll(world_T_camera.quat_xyzw, 1)
        if covariance is not None:
            variances, axes = np.linalg.eigh(covariance)
            turn = Rotation.from_matrix(axes * np.linalg.det(axes))
            self._region.position, self._region.wxyz = world_T_camera.position_m, np.roll(turn.as_quat(), 1)
            self._region.scale = tuple(
                (self.magnification * SIGMAS_95_3DOF * np.sqrt(variances.clip(min=1e-18))).tolist()
            )

    def show_trails(self, segments_m: np.ndarray, truth_m: np.ndarray) -> None:
        """The estimate's steps (n, 2, 3), and true positions (m, 3)."""
        self._trail.points, self._truth.points = segments_m.astype(np.float32), truth_m.astype(np.float32)
        if self._surface is None and len(segments_m):
            self._frame(segments_m[:, 0])

    def _frame(self, points_m: np.ndarray, facing: np.ndarray | None = None) -> None:
        """Looks at the points' broad side, unless they still fit the view that was last set.

        `facing` is a wall's mean normal. An open wall is shown from the side that it faces.
        """
        axes = np.linalg.eigh(np.cov(points_m.T, bias=True))[1]
        centre_m = axes @ np.percentile(points_m @ axes, [0.5, 99.5], axis=0).mean(axis=0)
        radius_m = max(float(np.percentile(np.linalg.norm(points_m - centre_m, axis=1), 95)), 1.5 * self._depth_m)
        old_centre_m, old_radius_m = self._framed
        if 0.5 * old_radius_m < radius_m + np.linalg.norm(centre_m - old_centre_m) < 1.25 * old_radius_m:
            return
        self._framed = centre_m, radius_m
        thin, up = (axis * np.sign(axis[np.abs(axis).argmax()]) for axis in axes.T[:2])
        if facing is not None and facing @ thin < -OPEN_FACING:
            thin = -thin
        room = GROWING_ROOM if len(self._landmarks.points) else 1.08
        distance_m = room * radius_m / np.tan(FIELD_OF_VIEW_RAD / 2)
        eye_m = centre_m + distance_m * (np.cos(TILT_RAD) * thin - np.sin(TILT_RAD) * up)
        sun = thin + 0.6 * up + 0.5 * np.cross(thin, up)
        self._server.initial_camera.up, self._suns[0].position, self._suns[1].position = thin, sun, -sun
        clients = [client.camera for client in self._server.get_clients().values()]
        for camera in clients:
            camera.up_direction = thin
        cameras: list[Any] = [self._server.initial_camera, *clients]
        for each in cameras:
            each.fov, each.near, each.far = FIELD_OF_VIEW_RAD, radius_m / 30, 100 * radius_m
            each.position, each.look_at = eye_m, centre_m


def _lit_wall(surface: Surface, sun: np.ndarray) -> bytes:
    """glTF with the light painted on, from both sides. A browser without a GPU draws that twice as fast."""

    def unlit(tree: dict[str, Any]) -> None:
        tree["extensionsUsed"], tree["materials"] = [UNLIT], [{"extensions": {UNLIT: {}}}]
        tree["meshes"][0]["primitives"][0]["material"] = 0

    light = AMBIENT + SUN * np.abs(surface.normals @ unit(sun))
    # glTF's colours are linear.
    colours = np.rint(255 * (light[:, None] * (surface.colours_rgb / 255) ** 2.2).clip(max=1)).astype(np.uint8)
    mesh = trimesh.Trimesh(surface.vertices_m, surface.faces, vertex_colors=colours, process=False)
    return trimesh.exchange.gltf.export_glb(mesh.scene(), tree_postprocessor=unlit)

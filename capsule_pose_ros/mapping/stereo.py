"""The depth of a left frame's corners, from the right frame that was taken with it.

Coarse patches are swept along their epipolar lines. Those that are found give the wall's rough shape, on which all
patches are then cut with the right tilt, and matched.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from capsule_pose_ros.core.camera import CameraModel, RightCamera
from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.mapping.seeding import cut_patches
from capsule_pose_ros.vision.matching import MATCH, match_all, pixels_of
from capsule_pose_ros.vision.patches import Patches
from capsule_pose_ros.vision.pyramid import build_pyramid
from capsule_pose_ros.vision.view import Rectifier


@dataclass(frozen=True)
class StereoSettings:
    # The sweep's patches, by their spacing on each level. The finest level is left out: it has too many look-alikes.
    sweep_spacings_px: tuple[int, int, int] = (1000, 10, 6)
    # The sweep covers this share of the view's width, in steps that a search of one texel bridges.
    max_disparity_share: float = 0.35
    step_px: float = 5.0
    # Each pass searches this many texels around the wall that the one before has found.
    radii: tuple[int, ...] = (3, 2)
    min_correlation: float = 0.65
    # The calibration's error, which widens every match, and how far a match may then lie from its epipolar line.
    slack_px: float = 0.1
    max_chi2: float = 6.0
    # A template from one frame is as noisy as the frame that it is matched in, and its tilt is only interpolated.
    sigma_factor: float = 1.6
    # The largest deviation that is of use, as a share of the depth.
    max_depth_sigma: float = 0.12
    # A speck or a false match stands alone. So many of a point's nearest neighbours in the picture must lie within this
    # angle, at a depth that differs by no more than a step and a slant over that angle, both as shares of the depth.
    neighbours: int = 6
    min_agreeing: int = 3
    min_sweep_agreeing: int = 1
    max_apart: float = 0.35
    max_step: float = 0.04
    max_slant: float = 0.6
    # Frames of two different places give up to six.
    min_points: int = 8


STEREO = StereoSettings()


class StereoPoints(NamedTuple):
    """Row by row, in the left camera's frame."""

    patches: Patches  # cut from the left frame, at their measured depth; a quality is the squared correlation
    depth_sigmas: np.ndarray  # (n,) the deviation along the left camera's ray, as a share of the depth
    matches: np.ndarray  # (n,) the `MATCH` of each patch in the right view

    @property
    def points_m(self) -> np.ndarray:
        return self.patches.points_m.astype(float)

    def select(self, rows: np.ndarray) -> "StereoPoints":
        return StereoPoints(self.patches.select(rows), self.depth_sigmas[rows], self.matches[rows])


class StereoMatcher:
    """Both cameras' pyramids are in the pinhole `view`, each along its own axes. The pair need not be rectified."""

    def __init__(self, view: CameraModel, right: RightCamera) -> None:
        self.view, self.right_T_left = view, right.left_T_right.inverse()
        self._rectify = Rectifier(right.camera, view)

    def right_pyramid(self, right_bgr: np.ndarray) -> np.ndarray:
        return build_pyramid(right_bgr, self._rectify)

    def measure(self, left_pyramid: np.ndarray, right_pyramid: np.ndarray) -> StereoPoints:
        """The corners of the wall that both frames show. There are none if either shows too little."""
        found = self._sweep(left_pyramid, right_pyramid)
        for radius in STEREO.radii:
            if not len(found.matches):
                break
            patches = cut_patches(self.view, left_pyramid, Pose.identity(), np.zeros(0, MATCH), found.points_m)
            matches = self._match(right_pyramid, patches, self.right_T_left, radius)
            found = _on_one_wall(self.triangulate(patches, matches), STEREO.min_agreeing)
        return found

    def triangulate(self, patches: Patches, matches: np.ndarray) -> StereoPoints:
        """Moves patches (left frame) along their rays to where the right view's `matches` put them, or drops them."""
        patches, matches = patches.select(good := matches["correlation"] > STEREO.min_correlation), matches[good]
        rays = patches.points_m / patches.points_m[:, 2:]
        far, shift = (
            rays @ (self.view.matrix @ self.right_T_left.rotation).T,
            self.view.matrix @ self.right_T_left.position_m,
        )
        information = np.array([[matches["xx"], matches["xy"]], [matches["xy"], matches["yy"]]]).transpose(2, 0, 1)
        weights = np.linalg.inv(np.linalg.inv(information) + STEREO.slack_px**2 * np.eye(2))
        # The right pixel is (far + nearness * shift), over its third value. Multiplied out, that is linear in nearness.
        pixels = pixels_of(matches)
        slopes, misses = shift[:2] - pixels * shift[2], pixels * far[:, 2:] - far[:, :2]

        def weighed(a: np.ndarray, b: np.ndarray) -> np.ndarray:
            return np.einsum("ni,nij,nj->n", a, weights, b) / far[:, 2] ** 2

        strength = weighed(slopes, slopes)
        nearness = np.maximum(weighed(slopes, misses) / strength, 1e-6)
        misses -= nearness[:, None] * slopes
        sigmas = STEREO.sigma_factor * strength**-0.5 / nearness
        growth = (1 / nearness / patches.points_m[:, 2]).astype(np.float32)
        patches = patches._replace(
            points_m=patches.points_m * growth[:, None],
            axes_m=patches.axes_m * growth[:, None, None],
            qualities=np.square(matches["correlation"], dtype=np.float32),
        )
        kept = (weighed(misses, misses) < STEREO.max_chi2) & (sigmas < STEREO.max_depth_sigma)
        return StereoPoints(patches, sigmas, matches).select(kept)

    def _sweep(self, left_pyramid: np.ndarray, right_pyramid: np.ndarray) -> StereoPoints:
        """The patches stay 1 m away. A longer baseline moves them in the right view as a nearer wall would."""
        view, pose = self.view, self.right_T_left
        anchors_m = np.array([[-1.0, -1.0, 1.0], [1.0, -1.0, 1.0], [0.0, 1.0, 1.0]])
        patches = cut_patches(
            view, left_pyramid, Pose.identity(), np.zeros(0, MATCH), anchors_m, STEREO.sweep_spacings_px
        )
        best = np.zeros(len(patches.points_m), MATCH)
        for disparity_px in np.arange(STEREO.step_px / 2, STEREO.max_disparity_share * view.width, STEREO.step_px):
            shift_m = pose.position_m * disparity_px / (view.fx * np.linalg.norm(pose.position_m))
            tried = self._match(right_pyramid, patches, Pose(pose.rotation, shift_m), 1)
            best = np.where(tried["correlation"] > best["correlation"], tried, best)
        return _on_one_wall(self.triangulate(patches, best), STEREO.min_sweep_agreeing)

    def _match(self, pyramid: np.ndarray, patches: Patches, right_T_left: Pose, radius: int) -> np.ndarray:
        return match_all(pyramid, patches, np.arange(len(patches.points_m)), self.view.matrix, right_T_left, radius)


def _on_one_wall(found: StereoPoints, min_agreeing: int) -> StereoPoints:
    """Those points that their neighbours vouch for; none, if they are too few to be more than chance."""
    nearness = 1 / found.points_m[:, 2]
    slopes = found.points_m[:, :2] * nearness[:, None]
    apart = cdist(slopes, slopes)
    nearest = np.argsort(apart, axis=1)[:, 1 : STEREO.neighbours + 1]
    apart = np.take_along_axis(apart, nearest, axis=1)
    agree = np.abs(np.log(nearness[nearest] / nearness[:, None])) < STEREO.max_step + STEREO.max_slant * apart
    kept = (agree & (apart < STEREO.max_apart)).sum(axis=1) >= min_agreeing
    return found.select(kept & (kept.sum() >= STEREO.min_points))

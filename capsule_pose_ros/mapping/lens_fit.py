"""What the observations say of a camera's lens and readout time, with the poses and the points free to follow.

The lens error is that of `tracking.lens`. Priors on the poses have no say in it, since theirs may be the error.
"""

import itertools
from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial.transform import Rotation

from capsule_pose_ros.core.camera import CameraModel
from capsule_pose_ros.map.poses import Poses
from capsule_pose_ros.map.reconstruction import Reconstruction
from capsule_pose_ros.mapping.bundle import adjust
from capsule_pose_ros.mapping.readout import readout_flows_px
from capsule_pose_ros.mapping.response import respond
from capsule_pose_ros.mapping.settings import LENSES
from capsule_pose_ros.mapping.uncertainty import departure_variances
from capsule_pose_ros.tracking.lens import corrected_lens, lens_flows

# Those of the lens, with both radial coefficients. The readout time, in seconds, follows them.
TERMS = 6


@dataclass(frozen=True, eq=False)
class CameraFit:
    """The `error` that the images bear out, and its squared Mahalanobis distance from none.

    `covariance` is the doubt that remains, and `shares` (2,) what it does to the poses, in depths and radians.
    """

    lens: CameraModel
    error: np.ndarray
    chi2: float
    covariance: np.ndarray
    shares: np.ndarray

    @property
    def corrected(self) -> CameraModel:
        readout_s = self.lens.readout_s + float(self.error[-1])
        return replace(corrected_lens(self.lens, self.error[:-1]), readout_s=readout_s)


def fit_camera(
    reconstruction: Reconstruction, lens: CameraModel, lens_sigma: float, is_open: tuple[bool, bool] = (False, False)
) -> CameraFit:
    """For the runs that have that lens. `lens_sigma` is how far each of its terms was in doubt before.

    The lens and the readout are each left alone unless the evidence is clear, or `is_open` marks it as known to be off.
    """
    seen, draws = reconstruction.observations, np.random.default_rng(0).random(len(reconstruction.map))
    part = replace(reconstruction, observations=seen.select(seen.cameras == 0))
    part = part.with_landmarks(draws * len(seen.cameras) < LENSES.observations)
    kinds = zip((LENSES.error_sizes, LENSES.readout_sizes_s), is_open, strict=True)
    lens_sizes, readout_sizes = (sizes if is_known else (0.0, *sizes) for sizes, is_known in kinds)
    sigmas = [np.repeat(sizes, (TERMS, 1)) for sizes in itertools.product(lens_sizes, readout_sizes)]
    error, information, hint, pose_steps = _settled(replace(part, priors=()), lens, np.array(sigmas))
    covariance = np.linalg.inv(information + np.diag(np.repeat([lens_sigma, LENSES.readout_sigma_s], (TERMS, 1)) ** -2))
    chi2 = error @ information @ error
    if part.priors:
        # No usual error of given poses looks like a rolling shutter, and they show one far better than images alone.
        error[-1] = 0
        part = _shifted(part, np.tensordot(error, _flows_px(part, lens), 1)) if error.any() else part
        readout_s, weight, _, _ = _settled(part, lens, np.array(readout_sizes)[:, None])
        error, chi2 = np.append(error[:-1], readout_s), error @ information @ error + readout_s @ weight @ readout_s

    # What the images hint at, but was not corrected, is part of the doubt.
    doubts = np.tensordot(np.vstack([np.linalg.cholesky(covariance).T, covariance @ hint]), pose_steps, 1)
    poses, depth_m = part.keyframes.poses, part.depth_m
    moved = (poses @ Poses(Rotation.from_rotvec(steps[:, 3:]).as_matrix(), steps[:, :3]) for steps in doubts)
    variances = sum(departure_variances(each, poses, depth_m) for each in moved)
    return CameraFit(lens, error, float(chi2), covariance, np.sqrt(variances) / (depth_m, 1.0))


def with_fit(reconstruction: Reconstruction, fit: CameraFit) -> Reconstruction:
    """With the corrected lens, and adjusted to its observations as that lens would have made them."""
    shifted = _shifted(reconstruction, np.tensordot(fit.error, _flows_px(reconstruction, fit.lens), 1))
    return replace(shifted, lenses=tuple(fit.corrected if each == fit.lens else each for each in shifted.lenses))


def _flows_px(reconstruction: Reconstruction, lens: CameraModel) -> np.ndarray:
    """(terms, observations, 2): how each term displaces them."""
    seen, points_m = reconstruction.observations, reconstruction.observed_m()
    runs = reconstruction.keyframes.run_numbers[seen.keyframes]
    own = np.array([each == lens for each in reconstruction.lenses])[runs]
    # At the observed pixels, a longer focal length would shrink their noise too, and always seem to fit better.
    rays = (points_m / points_m[:, 2:]).clip(-LENSES.max_slope, LENSES.max_slope)
    by_lens = reconstruction.view.fx * lens_flows(lens, rays, TERMS).transpose(2, 0, 1) * (seen.cameras == 0)[:, None]
    return np.concatenate([by_lens, readout_flows_px(reconstruction)[None]]) * own[:, None]


def _settled(
    part: Reconstruction, lens: CameraModel, sigmas: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Gauss-Newton on the last terms, as many as `sigmas` has columns. Each of its rows is a prior on them.

    Gives their error, the information on them, the pull that is left, and how each moves the poses.
    """
    error = np.zeros(sigmas.shape[1])
    for _ in range(LENSES.steps):
        flows_px = _flows_px(part, lens)[-len(error) :]
        products, parts, pose_steps = respond(part, flows_px, LENSES.slack_px, LENSES.spans)
        normals = products[:-1] / _variance(parts)
        information, pull = normals[:, :-1], normals[:, -1]
        step = _likeliest(information, pull + information @ error, sigmas) - error
        error = error + step
        if step @ information @ step < LENSES.settled_chi2:
            break
        part = _shifted(part, np.tensordot(step, flows_px, 1))
    return error, information, pull - information @ step, pose_steps[:-1]


def _variance(parts: np.ndarray) -> float:
    """Of a residual, as if all were independent. A lens is the same in every span of time, and a moving wall is not."""
    total = parts.sum(axis=0)
    inverse = np.linalg.pinv(total[:-1, :-1], hermitian=True)
    pulls = parts[:, :-1] @ np.append(-inverse @ total[:-1, -1], 1.0)
    scatter = np.vdot(pulls @ inverse, pulls) / len(inverse)
    return float(max(total[-1, -1] / LENSES.independent_residuals, LENSES.scatter_factor * scatter))


def _likeliest(information: np.ndarray, pull: np.ndarray, sigmas: np.ndarray) -> np.ndarray:
    """The error under the prior with the most evidence. Each kind of error that a prior allows must earn its place."""
    scaled = np.eye(len(pull)) + information * sigmas[:, :, None] * sigmas[:, None]
    errors = sigmas * np.linalg.solve(scaled, (sigmas * pull)[:, :, None])[:, :, 0]
    kinds = np.count_nonzero(sigmas[:, -2:], axis=1)
    return errors[np.argmax(errors @ pull - np.linalg.slogdet(scaled)[1] - LENSES.clear_evidence * kinds)]


def _shifted(reconstruction: Reconstruction, shifts_px: np.ndarray) -> Reconstruction:
    """Adjusted, once those shifts are taken out of its observations."""
    largest_px = np.quantile(np.abs(shifts_px[:: len(shifts_px) // 10_000 + 1]), 0.95)
    slacks_px = (*(largest_px / 2.5 ** np.arange(np.log(2 * largest_px + 1))), LENSES.slack_px)
    moved = replace(reconstruction, observations=reconstruction.observations.shifted(-shifts_px))
    return adjust(moved, slacks_px).reconstruction

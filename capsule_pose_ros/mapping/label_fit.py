"""Learns the part of the given poses' departure from the map that repeats. See `localization.label_field`."""

import itertools

import numpy as np

from capsule_pose_ros.core.estimate import SIGMAS_95_3DOF
from capsule_pose_ros.core.metrics import lengths
from capsule_pose_ros.localization.label_field import LabelField, bump_heights, pose_features
from capsule_pose_ros.mapping.bundle import label_misses, robust_sigmas
from capsule_pose_ros.mapping.footage import Footage
from capsule_pose_ros.mapping.survey import Survey

MAX_BUMPS = 400
# Folds are long stretches, so that an error that merely drifts with time cannot pass as one that repeats.
FOLDS = 10
# Bump widths, in radians and in shares of the usual depth.
WIDTHS = (0.25, 0.5, 1.0, 2.0)
RIDGES = (0.003, 0.03, 0.3)
# The field must bring the miss on unseen stretches down to this share, or it is left out.
MAX_REMAINING_SHARE = 0.8


def fit_label_field(footage: Footage, survey: Survey) -> tuple[LabelField, np.ndarray]:
    """The field, and the labels' deviation (metres, radians) that remains on stretches that it was not fitted to."""
    misses, sigmas = label_misses(footage, survey.poses), survey.label_sigmas
    pinned = survey.sightings.pinned(len(footage))
    rows = np.flatnonzero(pinned & (np.abs(misses) < 6 * np.repeat(sigmas, 3)).all(axis=1))
    rows = rows[:: len(rows) // MAX_BUMPS + 1]
    features, misses = pose_features(survey.poses[rows]), misses[rows]
    best, best_share = (LabelField(np.ones(12), np.zeros((0, 12)), np.zeros((0, 6))), sigmas), MAX_REMAINING_SHARE
    for width, ridge in itertools.product(WIDTHS, RIDGES) if len(rows) >= 3 * FOLDS else ():
        scales = np.repeat([1 / survey.depth_m, 0.5**0.5], [3, 9]) / width
        inverse = np.linalg.inv(bump_heights(features * scales, features * scales) + ridge * np.eye(len(rows)))
        steps = inverse @ misses
        # Kernel ridge regression gives each fold's held-out miss in closed form.
        folds = np.array_split(np.arange(len(rows)), FOLDS)
        remaining = np.vstack([np.linalg.solve(inverse[np.ix_(f, f)], steps[f]) for f in folds])
        if (share := float(np.mean(robust_sigmas(remaining) / sigmas))) < best_share:
            # What remains lies mostly along one axis, and is far larger in some stretches than in others.
            worst = np.quantile(lengths(remaining), 0.95, axis=0) / SIGMAS_95_3DOF
            best, best_share = (LabelField(scales, features * scales, steps), worst), share
    return best

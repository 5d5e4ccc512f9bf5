"""The tuned numbers of mapping. Lengths are pixels, or shares of the distance to the wall."""

import math
from dataclasses import dataclass
from typing import NamedTuple


class PatchSettings(NamedTuple):
    """For cutting patches and averaging them. It is a tuple, so that a kernel can take it."""

    # The distance between patches on each level, in that level's pixels: at the finest, they just touch.
    spacings_px: tuple[int, int, int] = (12, 9, 7)
    # One patch is tried in each such cell on each level, far more than tracking can afford.
    cells_px: tuple[int, int, int] = (10, 14, 22)
    # A place where an old patch matches this well needs no new one.
    min_cover_correlation: float = 0.6
    # A steeper patch would be a sliver from most viewpoints.
    max_tilt_rad: float = math.radians(60.0)
    # A new patch is followed this many keyframes away, nearest first, so that each match narrows the next search.
    neighbours: tuple[int, ...] = (1, -1, 2, -2, 4, -4, 7, -7, 11, -11, 17, -17, 26, -26)
    # A glint or a speck can pass for wall in a few frames.
    min_confirmations: int = 4
    # As shares of the distance: the deviation of an interpolated depth, and the most that a landmark may keep.
    guessed_depth_sigma: float = 0.15
    max_depth_sigma: float = 0.04
    # Indexing the whole map is slow, so this many new patches wait in a small index of their own.
    merge_every: int = 2000
    # Templates are scaled to this deviation: fine enough to match, coarse enough to compress.
    template_contrast: float = 14.0
    # Holds the tilt of a patch whose observations all look from one side, in squared template units.
    tilt_damping: float = 3e4


@dataclass(frozen=True)
class BundleSettings:
    # Each step is linearized anew, so it need not be solved exactly.
    solver_iterations: int = 100
    # A prior counts half at this many deviations, so that a swapped marker does not bend the map.
    prior_outlier_sigmas: float = 4.0
    # Damps a point's step, as a share of its distance.
    max_point_step: float = 0.2
    # One step multiplies a point's inverse distance by no less and no more than this.
    nearness_factors: tuple[float, float] = (0.5, 3.0)
    # A step that raises the cost is tried shorter, and at last not taken.
    step_shares: tuple[float, ...] = (1.0, 0.4, 0.1)
    # The adjustment has converged once a step gains no more than this share of the cost.
    converged_share: float = 2e-4
    max_extra_steps: int = 8
    # Where no priors hold the map: the groups of keyframes that are solved for directly, the iterations that are then
    # needed, and the share of the points' damping that is kept.
    max_groups: int = 100
    grouped_iterations: int = 25
    loose_damping: float = 0.02


@dataclass(frozen=True)
class RoundSettings:
    """For the rounds that build the map."""

    # Each round searches this many texels around a patch. The first must bridge the priors' error between two visits.
    search_radii: tuple[int, ...] = (4, 3, 2, 2)
    # Each round cuts patches from one keyframe in four, and not from the same ones.
    seed_phases: tuple[int, ...] = (0, 2, 1, 3)
    # Before the images have judged them, priors are taken to be this far off: a share of the depth, and radians.
    first_prior_sigma: float = 0.005
    # A landmark that is seldom found where it should be is no part of the wall.
    min_observations: int = 5
    min_found_share: float = 0.3
    # Bounds the model's size and the time to pick the patches in view.
    max_landmarks: int = 70_000


@dataclass(frozen=True)
class FieldSettings:
    """For fitting the label field."""

    # Each frame's pose is compared with every bump.
    max_bumps: int = 400
    # Folds are long stretches, so that an error that merely drifts with time cannot pass as one that repeats.
    folds: int = 10
    # Each pair is tried: bump widths, in radians and in shares of the usual depth, and noise as a share of the signal.
    widths: tuple[float, ...] = (0.25, 0.5, 1.0, 2.0)
    ridges: tuple[float, ...] = (0.003, 0.03, 0.3)
    # The field must bring the miss on unseen stretches down to this share, or it is left out.
    max_remaining_share: float = 0.8


@dataclass(frozen=True)
class AnchoringSettings:
    """For fitting a map to priors."""

    # Each round fits a similarity, and estimates the priors' noise anew.
    rounds: int = 5
    # Sources with fewer priors share one noise, from their mean square: a fit could meet most of them exactly.
    few_priors: int = 20
    # The priors' errors are summed over so many stretches, to see whether they average out.
    blocks: int = 20
    # A noise that few priors show is taken at the upper end of this confidence.
    noise_confidence: float = 0.95


@dataclass(frozen=True)
class ShapeSettings:
    """For measuring how well the images determine a map."""

    splits: int = 3
    slacks_px: tuple[float, ...] = (0.25, 0.25, 0.0)
    smoothing_keyframes: int = 15
    # Both halves share the errors of blur and of the moving light. Against true poses, the whole error was up to ten
    # times what the halves showed, and mostly two to six.
    bias_factor: float = 6.0
    # The lens is judged on about so many observations, by nudging each term this far. One that the nudge moves by
    # more than this squared Mahalanobis distance is left out.
    lens_observations: int = 250_000
    lens_nudge: float = 0.01
    max_nudged_chi2: float = 1.0
    lens_steps: int = 10
    settled_lens_step: float = 0.0005
    # Patches adapt to a wrong lens, and those that cannot are dropped, so only about this share of its error shows.
    shown_lens_share: float = 0.5
    # Where the motion does not show a term, the calibration is taken to be about this good.
    lens_sigma: float = 0.01


ANCHORING, SHAPE = AnchoringSettings(), ShapeSettings()
PATCHES, BUNDLE, ROUNDS, FIELD = PatchSettings(), BundleSettings(), RoundSettings(), FieldSettings()

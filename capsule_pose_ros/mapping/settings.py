"""The tuned numbers of mapping. Lengths are pixels, or shares of the distance to the wall."""

import math
from dataclasses import dataclass, field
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
    # Interpolating a depth takes time with the square of the known points.
    max_anchors: int = 250
    # Patches are cut along up to so many parts of the recording at once, each of at least so many keyframes.
    max_lanes: int = 6
    min_lane_keyframes: int = 60
    # Indexing the whole map is slow, so this many new patches wait in a small index of their own.
    merge_every: int = 2000
    # Templates are scaled to this deviation: fine enough to match, coarse enough to compress.
    template_contrast: float = 14.0
    # Holds the tilt of a patch whose observations all look from one side, in squared template units.
    tilt_damping: float = 3e4
    # A patch of an earlier model counts as this many perfect observations, or as twice as many usual tries.
    inherited_observations: float = 5.0


@dataclass(frozen=True)
class BundleSettings:
    # Each step is linearized anew, so it need not be solved exactly.
    solver_iterations: int = 100
    solver_tolerance: float = 0.01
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

    slacks_px: tuple[float, ...] = (0.25, 0.25, 0.0)
    smoothing_keyframes: int = 15
    # Both halves share most of their errors. Against true poses, the whole error of one pass was about so many times
    # what they showed. Those errors differ from visit to visit, and so average out.
    bias_factor: float = 6.0
    # A landmark is visited anew after so much motion without it, in radians and shares of the depth.
    visit_gap: float = 1.0


@dataclass(frozen=True)
class LensSettings:
    """For fitting a camera's lens and readout time to a map."""

    # So many observations say as much as all of them: they share the errors of blur and of the moving light, and so
    # count as no more than the second number of independent residuals.
    observations: int = 120_000
    independent_residuals: float = 3000.0
    # Or as fewer, if so many spans of the recording disagree. Neighbouring spans share their points and some errors.
    spans: int = 10
    scatter_factor: float = 2.0
    # Matches that a wrong lens has displaced must still count.
    slack_px: float = 0.25
    # A point that is put farther out than this is an outlier, and no lens is calibrated there.
    max_slope: float = 2.0
    # The fit is repeated until its step is within this squared Mahalanobis distance.
    steps: int = 6
    settled_chi2: float = 2.0
    # The deviations that are weighed against each other, for the terms of a lens and for a readout time.
    error_sizes: tuple[float, ...] = (0.005, 0.02, 0.07, 0.25)
    readout_sizes_s: tuple[float, ...] = (0.02,)
    # As twice the logarithm of the odds. Chance reaches it about once in a thousand maps.
    clear_evidence: float = 8.0
    # Where the motion does not show a term, a calibration is taken to be this good, and a guess this bad.
    calibrated_sigma: float = 0.01
    guessed_sigma: float = 0.3
    readout_sigma_s: float = 0.015


@dataclass(frozen=True)
class BaselineSettings:
    """For finding the second camera in a map of unknown scale."""

    # It is looked for in so many keyframes, and at these distances from the first, as shares of the depth.
    samples: int = 30
    min_samples: int = 3
    guessed_shares: tuple[float, ...] = (0.1, 0.25, 0.0, 0.5)
    # It must lie within this angle of where its calibration puts it.
    max_rad: float = math.radians(20.0)


@dataclass(frozen=True)
class ReseatingSettings:
    """For comparing an earlier model's wall with what new frames show."""

    # How well an old landmark is known, in its texels: across its line of sight and along it. While a new shape of the
    # wall is sought, it is all but free.
    known_texels: tuple[float, float] = (0.1, 0.5)
    free_texels: float = 20.0
    slacks_px: tuple[float, ...] = (6.0, 3.0, 1.5, 0.7, 0.25)
    # The wall has a new shape if free landmarks move by this share of the depth, and lower the usual squared residual
    # by this factor.
    least_change: float = 0.012
    min_gain: float = 2.5
    # It has moved as a whole if given poses are offset by so many times their noise, and by this share of the depth.
    moved_sigmas: float = 2.0
    least_move: float = 0.005
    # The new shape is fitted to up to so many landmarks, whose depth is known to this share, and whose matches fit.
    min_landmarks: int = 30
    knots: int = 600
    max_depth_sigma: float = 0.01
    min_fitting_share: float = 0.7
    # Each pair is tried: widths as shares of the depth, and noise as a share of the signal.
    widths: tuple[float, ...] = (0.4, 0.8, 1.6)
    ridges: tuple[float, ...] = (0.001, 0.006, 0.04)
    # A knot that the others miss by this many times the usual is a wrong match.
    outlier_misses: float = 4.0
    # Old patches are searched for within each of these radii, unless their new place is in doubt by this share of the
    # depth. In the end they must be known to the second share, and new patches are preferred to them.
    search_radii: tuple[int, ...] = (4, 2)
    first_doubt: float = 0.04
    final_doubt: float = 0.005
    kept_quality: float = 0.5


@dataclass(frozen=True)
class SoftnessSettings:
    """For mapping a wall that moves, from given poses."""

    # The wall is fitted in about so many keyframes, to about so many matches each, found within so many texels.
    keyframes: int = 80
    matches: int = 200
    radius: int = 4
    # A wave is not in every view, so the wall moves if it is soft at this quantile of them. It never rests if it is
    # soft at the second too.
    quantile: float = 0.9
    restless_quantile: float = 0.2
    # A rigid map takes up much of the movement, so this share of a soft wall's counts. Shallow rings show 1 to 2 times
    # that displacement, and rigid walls in faint views under half of it.
    shown_share: float = 0.7
    # It explains misses of up to so many times the doubt that it causes.
    doubts: float = 2.0
    # The given poses then hold the keyframes to this, in radians and shares of the depth.
    held_sigma: float = 1e-4


@dataclass(frozen=True)
class RestSettings:
    """For mapping a wall from the moments in which it rests. Reaches are shares of a landmark's distance."""

    # Under half of the views serve, so patches are cut closer together, proved sooner, and tried in more keyframes.
    patches: PatchSettings = field(
        default_factory=lambda: PatchSettings(spacings_px=(10, 6, 4), cells_px=(7, 8, 10), min_confirmations=3)
    )
    # Each of so many rounds cuts them from its share of the keyframes. One more round cuts none.
    seeding_rounds: int = 2
    # A try scores 1 if it is found where the map puts it, and less by e for each such squared Mahalanobis distance.
    fading_chi2: float = 4.0
    # The wall rests where the tries within this reach, in this keyframe and the two beside it, score this share of what
    # they do at this quantile. That depends on the landmarks' places, so it is judged so many times.
    reach: float = 0.25
    resting_share: float = 0.55
    clear_quantile: float = 0.9
    passes: int = 2
    # A missed landmark is seen through if this share of the patches that were found within this angle of it lie behind
    # it by this margin. Their weights, which fall from 1 with the angle, must have this sum.
    behind_share: float = 0.6
    behind_rad: float = 0.18
    behind_margin: float = 0.03
    min_witnesses: float = 1.5
    # One that is seen through in this share of as many keyframes as show it was cut from a contraction.
    max_seen_through: float = 0.25
    # A tracker takes a landmark's error for a move of the wall. So the last round keeps only those that are found in
    # this share of their tries at rest, and whose depth is known to this share.
    min_found_share: float = 0.5
    max_depth_sigma: float = 0.01


LENSES, BASELINE, RESEATING, SOFTNESS = LensSettings(), BaselineSettings(), ReseatingSettings(), SoftnessSettings()
ANCHORING, SHAPE, REST = AnchoringSettings(), ShapeSettings(), RestSettings()
PATCHES, BUNDLE, ROUNDS, FIELD = PatchSettings(), BundleSettings(), RoundSettings(), FieldSettings()

"""The tuned numbers of a map that grows frame by frame. Lengths are pixels, or shares of the distance to the wall."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class StartSettings:
    """For starting a map from two views."""

    corners: int = 260
    # Once enough tracks have moved by the first, those within the second are on a smear, an overlay or the sensor.
    moved_px: float = 4.0
    stuck_px: float = 0.7
    # With fewer tracks left, a wrong motion fits them as well as the right one.
    min_tracks: int = 30
    # The usual track must depart this far from the best pure rotation.
    min_parallax_px: float = 1.8
    # After a failure it takes this many times as much. Each frame lowers that by the second factor, since tracks die.
    retry_factor: float = 1.3
    patience: float = 0.94
    # Until this share of the tracks is followed into a frame, so many give its flow for another of so many passes.
    followed_share: float = 0.75
    min_flow_tracks: int = 8
    flow_passes: int = 3
    # A view that is this close to the one before is not kept, and the others are thinned to so many.
    rest_px: float = 1.0
    max_views: int = 12
    # How far a track may lie from its epipolar line.
    ransac_px: float = 1.5
    # This share of the tracks must fit in all views, with a depth that is known to this share.
    min_fitting_share: float = 0.6
    max_depth_sigma: float = 0.1
    # Motions whose directions differ by more than this are rivals, and one must cost this many times less.
    same_motion_rad: float = math.radians(15.0)
    clear_lead: float = 1.3
    # Live, a second try begins after so many frames, in case the first began badly. So many older ones go on.
    stagger: int = 6
    rivals: int = 2
    # Of the frames that a try has seen, no more than this are kept for the map.
    max_shots: int = 40
    # A camera that has turned this far with no parallax would lose its corners first. Its map starts on a guessed wall.
    # In a faster turn, a rolling shutter that has yet to be learned would put that map off by degrees.
    spot_turn_rad: float = math.radians(12.0)
    spot_turn_rad_s: float = math.radians(75.0)
    # Corners are followed in frames that are smoothed by this much more. They would cling to a sensor's fixed noise.
    blur_px: float = 1.7
    # A map from one camera puts the wall at this usual distance, as in a stomach.
    unscaled_depth: float = 0.04


@dataclass(frozen=True)
class GrowthSettings:
    """For growing a map frame by frame."""

    # A frame becomes a keyframe once the camera has moved by this share of the depth, or turned this far.
    step_share: float = 0.05
    step_rad: float = math.radians(6.5)
    # So does one that keeps less than this share of the patches that the last keyframe tracked.
    kept_share: float = 0.7
    # So does one that finds the wall displaced by this share of the depth, this long after the last.
    displaced_share: float = 0.002
    displaced_s: float = 0.15
    # The newest keyframes are adjusted with each new one. Tracking uses the landmarks that they observe.
    # They reach back over this much travel, as a share of the depth, and number from the first to the second.
    # After a turn with little travel, only later parallax tells its depths. If it is fixed by then, the scale slips.
    window_travel: float = 0.7
    window: tuple[int, int] = (10, 32)
    # A keyframe need not stay in it if this share of its landmarks is a model's, or older than the longest window.
    known_share: float = 0.6
    # The steps of that adjustment; see `adjust`.
    slacks_px: tuple[float, ...] = (1.5, 0.6, 0.25, 0.1)
    # In a new map, it keeps the length of the path, by a factor of up to this.
    max_rescale: float = 1.1
    # A patch that is often missed lies on sheen or an outline, and lags behind the wall. So a patch's weight falls with
    # this power of its quality, below that quality.
    trust_power: int = 5
    trusted_quality: float = 0.6
    # Of a landmark's observations before the window, about this many hold it in place.
    holding_observations: int = 6
    # One patch is tried in each such cell on each level.
    cells_px: tuple[int, int, int] = (8, 8, 12)
    # It is searched for within so many texels, and in the right camera within so many.
    radius: int = 2
    right_radius: int = 3
    # A keyframe that observes so many of the window's landmarks is its neighbour.
    neighbour_landmarks: int = 15
    # A landmark is confirmed once it has been found so often, and in this share of its tries.
    min_hits: int = 3
    min_hit_share: float = 0.4
    # One that falls short of that share by more than about this many hits is no longer tried.
    spare_misses: float = 2.0
    # One keyframe in so many is indexed for recognition, and looked up in the index.
    place_every: int = 3
    # What a frame must show to be tracked. Young patches come from one image each, so this is less than a model asks.
    min_agreeing: int = 20
    min_support: float = 0.2
    # A new patch's inverse distance is guessed to this share of the usual one in its keyframe. The guess holds it while
    # the camera only turns, until the images give its distance to the second share.
    guess_sigma: float = 0.4
    known_depth_sigma: float = 0.03
    # From one keyframe to the next, the velocity changes by about this share of the speed. A jolt counts half at that
    # squared Mahalanobis distance.
    speed_change: float = 0.08
    jolt_chi2: float = 9.0
    # A camera that has stopped can set off again, by about this share of the depth. Else the wall would be drawn in
    # to explain the parallax.
    surge_per_s2: float = 0.15
    # That of a match, for weighing those assumptions against a slack.
    usual_error_px: float = 0.5
    # New patches lie this far apart on each level, take their depth from so many points, and start at this quality.
    spacings_px: tuple[int, int, int] = (14, 8, 7)
    max_anchors: int = 150
    seed_quality: float = 0.2
    # Where a keyframe's rotation is less sure than this, they lie closer in proportion, down to that share. Faint or
    # near wall needs more patches, or the map drifts by degrees.
    sure_turn_rad: float = 0.0013
    least_spacing_share: float = 0.55
    # A patch that is cut at the rim must still be large enough to match once the camera has turned to it.
    min_central_px: float = 0.85
    # Those points are the ones whose depth is known to this share, or at least that share of them, the surest.
    anchor_sigma: float = 0.06
    anchor_share: float = 0.3
    # Unless so many have been seen with parallax, the guesses carry the scale, and are left alone. New ones then
    # go by that share of the way to the map's usual depth.
    solid_anchors: int = 25
    usual_pull: float = 0.4
    # A landmark whose depth differs from its neighbours' by this share, beyond its own doubt, is no part of the wall.
    off_wall_share: float = 0.25
    # The deviation of a new patch's depth, as a share.
    seed_sigma: float = 0.25
    # A frame must show so many patches that were seen with this parallax.
    min_solid: int = 12
    solid_parallax_rad: float = math.radians(2.5)
    # A young patch is averaged, and matched again, when it has so many observations.
    averaged_at: tuple[int, ...] = (3, 6, 12)
    # Old patches that miss by more than this close a loop, and the whole map is adjusted.
    loop_px: float = 2.5
    # A loop is kept if they then miss by less, and this share of the tracked patches still fits.
    loop_fitting_share: float = 0.6
    # One that failed, and still misses by more than this in the end, shows that the map holds some wall twice.
    open_loop_px: float = 6.0
    # A place is recognized with more than tracking asks, since nothing else speaks for it.
    sure_agreeing: int = 30
    sure_support: float = 0.3
    # It is also adjusted whenever it has grown by this factor, counted from at least so many keyframes.
    growth: float = 1.5
    first_adjusted: int = 16


@dataclass(frozen=True)
class SpreadingSettings:
    """For spreading a piece of map over a video."""

    # Tracking outlasts so many bad frames in a row.
    max_missed: int = 3
    # Of the frames without a pose, each sweep tries to recognize one in so many.
    stride: int = 4
    sweeps: int = 6
    # A sweep is slow, so a piece gets none unless it has so many frames, and this share of those of the largest.
    min_frames: int = 20
    rival_share: float = 0.3
    # No piece is started once the largest has this many times the frames that are left.
    final_lead: float = 10.0
    # Wall is known if this share of a frame's patches were cut so many keyframes ago, and have been found so often.
    known_share: float = 0.7
    known_age: int = 40
    known_hits: int = 6
    # There, a keyframe is due only after so much travel, as a share of the depth, or such a turn.
    known_step_share: float = 0.2
    known_step_rad: float = math.radians(25.0)
    # Bounds the memory. Later frames are only tracked.
    max_keyframes: int = 4000


@dataclass(frozen=True)
class DriftSettings:
    """For the drift over one field of view."""

    # So many landmarks place a frame.
    placing: int = 40
    # A keyframe passes on its place with this many times the deviation that the window's equations give it, if its
    # matches have this mean chi2. That grows with the power of their misfit, and falls down to the least misfit.
    # These were fitted to the true drift of 19 simulated runs.
    pose_factor: float = 2.4
    usual_chi2: float = 2.0
    misfit_power: float = 1.35
    least_misfit: float = 0.8
    # Errors that many patches share lie along other axes too. They add this share of the mean variance to each.
    round_share: float = 0.15
    # That of a new map against its first frame: in radians, in shares of the depth, and in scale.
    start_sigma: float = 0.008
    # One camera passes on the scale with this deviation, and this share of that of its landmarks' depths.
    scale_sigma: float = 0.005
    depth_share: float = 0.3
    # That of landmarks which have not been seen with parallax.
    guessed_scale_sigma: float = 0.06
    # While a frame shows no others, the camera's travel is off by this share.
    guessed_travel_sigma: float = 0.4
    # A map that no model holds keeps the frame that fits all its poses best. That leaves this share of a position's
    # variance. It takes nothing off a rotation's, since a path can fit well while the views along it have turned.
    untied_share: float = 0.25


@dataclass(frozen=True)
class LimitSettings:
    """For keeping a live map's memory bounded."""

    # The map is thinned after so many new keyframes.
    every: int = 100
    # A keyframe goes if no more than this share of its landmarks would be left with fewer observations than the first
    # number. While there are too many keyframes, the later numbers apply.
    needed_share: float = 0.1
    redundant_at: tuple[int, ...] = (10, 6, 4, 2, -1)
    # A keyframe takes about 150 kB.
    keyframes: int = 700
    landmarks: int = 50_000
    # Of the pieces that are not joined, the smallest is forgotten when there are more.
    pieces: int = 4


@dataclass(frozen=True)
class AtlasSettings:
    """For losses, new pieces and merges in a live map."""

    # Lost frames are followed from the last pose for this long. After a loss of the second time, a new piece may start.
    trail_s: float = 0.6
    patience_s: float = 0.5
    # Until a piece has given poses for the first time, it is forgotten if it gives none for the second.
    trial_s: float = 3.0
    failing_s: float = 1.0
    # So many lost frames wait for the mapper.
    waiting_shots: int = 40
    # Two pieces merge if so many landmarks give the wall's depth, and its ratio in the two scatters by no more.
    min_common: int = 25
    max_depth_scatter: float = 0.06
    # The drift that a merge adds: in radians and shares of the depth, and in scale.
    merging_sigma: float = 0.01
    merging_scale_sigma: float = 0.02
    # A depth is off by this many times the deviation that exact poses would give it.
    sigma_factor: float = 2.0
    # In a map without scale, the baseline is off by about this share.
    unscaled_baseline_sigma: float = 0.3
    # A frame adds nothing to a model whose landmarks it shows in this share of the cells of such a grid.
    modelled_cells: int = 5
    modelled_share: float = 0.85


@dataclass(frozen=True)
class ShutterSettings:
    """For learning a rolling shutter's readout time while the map grows."""

    # A window counts if this share of its landmarks has been seen with parallax.
    solid_share: float = 0.25
    # Windows overlap and matches share their errors. So the evidence is off by this many times what the best window
    # says, and by this much anyway. A smaller change is not worth the work.
    sigma_factor: float = 2.5
    least_sigma_s: float = 0.002
    # Learning ends once the evidence has this many times the weight of that deviation.
    enough_weight: float = 100.0
    # A calibration that is wrong about the readout is off by about this much.
    usual_error_s: float = 0.02
    # Over one field of view, a wrong readout turns the map by this share of the camera's turn during the error.
    drift_factor: float = 1.0


@dataclass(frozen=True)
class SwaySettings:
    """For a wall that moves while it is mapped.

    Its sway is how far frames find it from the map, as a share of the depth. A growing map takes up most of a wall's
    movement, so the sway shows a small part of it, and the factors are large. They were fitted to the true drift on
    simulated walls that sway, breathe and contract.
    """

    # It is a running mean of shares up to the largest, which rises and falls over these times.
    largest: float = 0.02
    rising_s: float = 0.5
    falling_s: float = 2.0
    # A rigid wall shows this much.
    usual: float = 0.0003
    # A faint view mimics a sway. Below this support, what it shows counts for that power of the shortfall.
    clear_support: float = 0.75
    clarity_power: int = 4
    # Over this time or more, the wall moves by so many times its sway.
    changing_s: float = 1.5
    change_factor: float = 8.0
    # A pose is off by the first factor times the sway. The landmarks drift by the second in a second, and their scale
    # by the third.
    pose_factor: float = 20.0
    drift_factor: float = 10.0
    scale_factor: float = 16.0
    # With more sway than this, the whole map is not adjusted as one rigid shape, unless a loop closes.
    rigid: float = 0.001


SHUTTER, SWAY = ShutterSettings(), SwaySettings()
ATLAS, DRIFT, LIMITS = AtlasSettings(), DriftSettings(), LimitSettings()
START, GROWTH, SPREADING = StartSettings(), GrowthSettings(), SpreadingSettings()

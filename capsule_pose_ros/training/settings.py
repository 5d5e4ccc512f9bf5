"""The tuned numbers of `train --method map`. None depends on a data set."""

import math
from dataclasses import dataclass

from capsule_pose_ros.learning.holdout import HoldOut


@dataclass(frozen=True)
class CheckSettings:
    """For comparing the given poses with how the images move."""

    # So many places in a run take seconds to check. With under the least, no verdict would be safe.
    samples: int = 80
    min_samples: int = 8
    # Most corners are lost on the way, so each sample follows many and keeps a few.
    corners: int = 60
    rays: int = 12
    # A shorter delay is left to the map, and a longer one means that the clocks were never aligned.
    min_delay_ns: int = 25_000_000
    max_delay_s: float = 1.0
    # `calibrate rig` promises no better than this.
    reported_delay_ns: int = 5_000_000
    # Another reading of the poses counts when it leaves no more than this share of the misfit.
    mistake_share: float = 0.5
    # A smaller misfit is the noise of tracking.
    min_mistake_rad: float = math.radians(0.2)
    # For the delay that the map shows, velocities are measured over this long on each side of a frame.
    half_span_ns: int = 50_000_000
    # Errors that drift look a little like a delay, by chance.
    min_explained_share: float = 0.05
    # A wall this far away means that the positions are not in metres.
    max_depth_m: float = 10.0


@dataclass(frozen=True)
class KeyframeSettings:
    # A frame adds something once the camera has turned this far, or moved by this share of the path's extent.
    step_rad: float = math.radians(1.5)
    step_share: float = 0.003
    # Frames this many steps apart can still be followed easily.
    max_stride: float = 4.0
    # A long recording is thinned in clips, since a patch needs its neighbouring keyframes for its depth.
    clip_frames: int = 40
    # Two cores train on about this many in a minute. The most fit in 4 GB.
    per_minute: int = 1700
    limits: tuple[int, int] = (400, 8000)
    default_minutes: float = 2.0
    # So many frames show a sensor's stripes, and any overlay.
    pattern_frames: int = 64
    # So many images of a right camera give the scale as well as all would.
    max_right_images: int = 400
    # A view counts as revisited by one this many frames away or more, and this close in radians and depths.
    revisit_frames: int = 60
    revisit_distance: float = 0.8
    # Below this, the recording is one path through the scene, and the user is told so.
    min_revisited_share: float = 0.5


@dataclass(frozen=True)
class RecoverySettings:
    """For runs whose poses are missing, partial or poor."""

    # Given poses place the keyframes only if each run has them for this share of its frames, at most this far apart.
    min_posed_share: float = 0.5
    max_pose_step_ns: int = 260_000_000
    # Poses that jitter by more than this, in radians and shares of the depth, would put two visits apart.
    max_jitter: float = 0.02
    # Frames between the mapper's keyframes are added this far apart, in radians and shares of the depth, or as near to
    # that as keeps their number within these limits.
    step: float = math.radians(2.0)
    min_keyframes: int = 200
    max_keyframes: int = 3000
    # A longer step is a gap.
    max_step: float = 0.2
    # Of the mapper's patches, those that were seen so often are kept, and then searched for within these radii.
    min_observations: int = 3
    search_radii: tuple[int, ...] = (3, 2, 2)
    # A keyframe with fewer patches is held by nothing else.
    min_keyframe_patches: int = 30
    # A shorter piece that is left out is not worth a line.
    reported_frames: int = 10
    # Without priors, the wall's usual distance is given this value, so that the localizer's limits suit it.
    unscaled_depth: float = 0.04
    # Fewer priors show nothing of their own noise.
    min_priors: int = 3
    # In radians and shares of the depth: priors that leave the frame in more doubt are refused.
    max_frame_sigma: float = 0.03
    # So is a map that is in more doubt, all in all, in radians and shares of the depth or of the path's radius. Three
    # times this is about 5 deg, and 5 mm in a stomach.
    max_map_sigma: float = 0.03
    # As a share of the depth. A smaller path is of no use for tying a map to a lab, and counts as this large.
    min_path_radius: float = 0.25
    # A delay is fitted to this many priors, whose outliers count no more than this.
    min_timed_priors: int = 20
    max_timed_priors: int = 4000
    max_timed_chi2: float = 16.0
    # It must lower the logarithm of their variance by this, plus that over their number, which chance could.
    min_delay_gain: float = 0.005
    chance_delay_gain: float = 6.0


@dataclass(frozen=True)
class RefinementSettings:
    """For correcting a lens. Its errors are the terms of `tracking.lens`."""

    # A correction by more than this squared Mahalanobis distance is followed by another fit. Beyond the second, a round
    # is added for that if need be, up to so many in all.
    refitted_chi2: float = 6.0
    extended_chi2: float = 25.0
    max_rounds: int = 8
    # A map that has a doubled wall, or less than this share of the frames, is grown again if its lens is this far off.
    whole_share: float = 0.9
    regrown_lens_error: float = 0.03
    # So is any map whose lens the rounds then change by this, in focal lengths over the view.
    regrown_shift: float = 0.015
    max_growths: int = 4
    # With no calibration, up to so many clips of about this length are tried, until the focal lengths and the centre
    # are known to this.
    clips: int = 4
    clip_frames: int = 150
    max_estimate_sigma: float = 0.02
    # A shorter readout moves no pose.
    reported_readout_s: float = 0.002


@dataclass(frozen=True)
class ExtensionSettings:
    """For adding runs to a model."""

    # The model has placed the keyframes already, so fewer and narrower rounds do: with given poses, and without.
    search_radii: tuple[int, ...] = (3, 2, 2)
    recovered_radii: tuple[int, ...] = (3, 2)
    # Keyframes without given poses lie this far apart, in radians and shares of the depth.
    step: float = math.radians(3.0)
    # Tracking outlasts so many bad frames in a row.
    max_missed: int = 3
    # Fewer frames tie nothing to the model.
    min_frames: int = 12
    # A gap of this length is mapped on its own, with so many frames on each side. They must fit the model's poses to
    # this share of their path.
    min_gap_frames: int = 8
    margin_frames: int = 40
    max_scale_sigma: float = 0.15
    # The model's label field stays if it misses the new poses by under this many of its deviations.
    field_sigmas: float = 2.0


RECOVERY, REFINEMENT, EXTENSION = RecoverySettings(), RefinementSettings(), ExtensionSettings()
CHECKS, KEYFRAMES = CheckSettings(), KeyframeSettings()
# Validation takes what these frames showed out of the map. They are few, so that the rest is like the whole.
HOLD_OUT = HoldOut(share=0.1, max_stretch_frames=KEYFRAMES.clip_frames)

"""The tuned numbers of the recognizer and of validation."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class ExampleSettings:
    """For the recognizer's training examples."""

    # A keyframe's wall points are kept on a grid of this many a side, which is finer than the network's cells.
    grid: int = 14
    # Interpolation takes time with the square of the anchors.
    max_anchors: int = 200
    # The deviations of the random changes of viewpoint, which stand in for paths that were not recorded.
    tilt: float = 0.12
    slant: float = 0.16
    stretch: float = 0.11
    # A view from farther away would show wall that the keyframe lacks, so most are from nearer.
    mean_log_zoom: float = 0.12
    log_zoom: float = 0.3
    # Other cameras and lights have other contrast and noise.
    log_gain: float = 0.2
    max_grain: float = 0.25
    # On each axis, this share of the examples is cropped, as a camera with a narrower field would crop it.
    cropped_share: float = 0.12


@dataclass(frozen=True)
class RecognizerSettings:
    # In a stomach they lie a few millimetres apart, which alignment can bridge.
    regions: int = 1280
    # In region spacings, the width of a cell's soft target: a near miss is not all wrong.
    softness: float = 0.55
    # A GPU would idle on a small batch.
    cpu_batch: int = 48
    gpu_batch: int = 192
    # Muon steps the convolutions, and AdamW the rest. Muon's steps are normalized, so its rate is higher.
    adam_rate: float = 4e-3
    muon_rate: float = 0.025
    momentum: float = 0.9
    weight_decay: float = 0.02
    # The first gradients are noise, so the rates rise over this share of the training.
    warm_up_share: float = 0.02
    # Past this many showings of each keyframe, the network gains nothing more.
    max_epochs: float = 1500
    # With fewer it learns nothing, so it sees this many even past the deadline.
    min_images: int = 20_000
    # It gets this share of the budget, however slow mapping was.
    min_budget_share: float = 0.25
    # Enough to find each layer's range for INT8.
    range_images: int = 200


@dataclass(frozen=True)
class ValidationSettings:
    # Held-back stretches adjoin the keyframes, so a new path is a little harder: aim above 95%.
    covered_share: float = 0.965
    # The least scale of the covariance where the held-back poses were recovered. Models with true poses get about this.
    recovered_variance_scale: float = 1.4
    # Fewer poses say nothing of their spread.
    min_poses: int = 10
    # The position tolerance is at least this share of the scene's size; the rotation's moves the wall by as much.
    scene_share: float = 0.025
    # Tolerances leave this much room above the bound of nine calibration frames in ten.
    headroom: float = 1.5
    # In a scene the size of an organ, a pose that is further off is wrong. In a larger one the limit is a share of it.
    organ_size_m: float = 0.5
    organ_tolerances: tuple[float, float] = (0.005, math.radians(5.0))
    large_scene_tolerances: tuple[float, float] = (0.1, math.radians(15.0))
    # A controller cannot steer by a model that is lost most of the time.
    min_localized_share: float = 0.5
    # The budget keeps this much for each held-back frame.
    seconds_per_frame: float = 0.03


EXAMPLES, RECOGNIZER, VALIDATION = ExampleSettings(), RecognizerSettings(), ValidationSettings()

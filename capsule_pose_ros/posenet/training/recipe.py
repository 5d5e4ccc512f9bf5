"""The choices that the paper's experiments vary, and the tuned numbers that they share."""

from dataclasses import dataclass

from capsule_pose_ros.learning.holdout import HoldOut


@dataclass(frozen=True)
class Recipe:
    """The defaults are for a model that is put to use; the paper's own have no `turn`, `enhance` or `impostors`.

    `transfer` starts from ImageNet weights, and `distort` is the paper's augmentation. `turn` adds views with the
    camera turned about its centre, and `enhance` lifts faint texture.
    `impostors` is the number of false frames in a batch, which teach the gate.
    """

    backbone: str = "googlenet"
    transfer: bool = True
    distort: bool = True
    turn: bool = True
    enhance: bool = True
    impostors: int = 16
    batch_size: int = 64
    max_epochs: int = 1000
    input_px: int = 224
    validation_share: float = 0.15

    @property
    def hold_out(self) -> HoldOut:
        return HoldOut(self.validation_share, whole_runs=True)


@dataclass(frozen=True)
class Schedule:
    """How the network is stepped and checked."""

    # The paper's settings of Adam.
    learning_rate: float = 1e-3
    adam_betas: tuple[float, float] = (0.9, 0.999)
    adam_epsilon: float = 1e-8
    # Transferred first layers learn this much more slowly, so that they keep what ImageNet taught them.
    first_layers_rate_share: float = 0.1
    # The first gradients are noise, so the rate rises over so many steps.
    ramp_steps: int = 50
    # GoogLeNet's own weights for its two auxiliary heads and its main one.
    head_weights: tuple[float, float, float] = (0.3, 0.3, 1.0)
    # The gate is easier to learn than the pose, and must not crowd it out.
    gate_weight: float = 0.2
    # Outside this range, one term of the loss would silence the other.
    beta_range: tuple[float, float] = (0.2, 10.0)
    # Each check sets beta and writes a checkpoint. They may take this share of the time, so a CPU makes fewer.
    checks: int = 20
    check_frames: int = 400
    max_checking_share: float = 0.1
    # Training stops when this share of the budget has brought no better validation error.
    patience_share: float = 0.4
    # At 224 pixels these take 4.2 GB, and training on a CPU 3.3 GB more. Longer recordings are thinned evenly.
    max_frames: int = 28_000


@dataclass(frozen=True)
class Acceptance:
    """How a trained network becomes a model."""

    # The frames for the INT8 ranges, the gate's bank, calibration and the test. Each runs alone on a CPU.
    range_frames: int = 100
    bank_frames: int = 2000
    calibration_frames: int = 1200
    test_frames: int = 600
    # INT8 is two to three times as fast, which is worth this much error.
    max_int8_error_ratio: float = 1.1
    # The bank keeps this many dimensions of the last features, which holds it to a megabyte.
    late_dimensions: int = 256
    # Whitening would blow up directions in which the features hardly vary.
    variance_floor: float = 1e-3
    # For `Gate.cues`, each in its own deviations. The trained logit tells the most.
    cue_weights: tuple[float, ...] = (3.0, 1.0, 1.0, 0.5)
    # Judged alone, at least this share of genuine frames is refused: other scenes can score as high as they do.
    min_refused_share: float = 0.2
    # Within a track it is this share, whose poses are the worst.
    tracked_refused_share: float = 0.06
    # It stands this many deviations of the mirrored frames' scores above the best of them.
    impostor_margin: float = 0.25
    # Fewer poses say nothing of their spread, so the refused frames then count too.
    min_admitted_frames: int = 10
    # A new path is a little harder than the calibration frames: aim above 95%.
    covered_share: float = 0.955
    # A regressor's errors have a long tail, so the tolerances reach beyond the 95% bound, to this share of them.
    tolerated_share: float = 0.998
    # Every pose has the same bound, which must lie clearly within the tolerances.
    min_headroom: float = 1.1
    # In metres and radians. It keeps the covariance invertible on an axis along which the camera never moved.
    min_deviation: float = 1e-4
    # A model localizes if it publishes this share of the test frames, with this share of a constant pose's error.
    min_published_share: float = 0.5
    max_error_share: float = 0.35


SCHEDULE, ACCEPTANCE = Schedule(), Acceptance()

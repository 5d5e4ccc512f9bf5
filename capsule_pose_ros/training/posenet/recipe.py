"""The choices that the paper's experiments vary."""

from dataclasses import dataclass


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

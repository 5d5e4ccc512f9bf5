"""The trained network as ONNX."""

import copy
from typing import cast

import torch
from torch.nn.utils.fusion import fuse_linear_bn_eval

from capsule_pose_ros.training.export import to_onnx
from capsule_pose_ros.training.posenet.network import FAMILIARITY, POSITION, Head, PoseNet, rotation_matrices


class Deployed(torch.nn.Module):
    """Gives the fields of a `Readout` for one frame."""

    def __init__(self, network: PoseNet) -> None:
        super().__init__()
        self.network = copy.deepcopy(network).cpu().eval()
        self.centre_m = torch.tensor(network.centre_m).float()
        for name, head in self.network.heads.items():
            # The exporter folds normalization into convolutions only, and an unfolded layer would stay in float.
            hidden = cast(Head, head).hidden
            hidden[2], hidden[3] = fuse_linear_bn_eval(hidden[2], hidden[3]), torch.nn.Identity()  # type: ignore[type-var,arg-type]
            if isinstance(reduce := hidden[0], torch.nn.Sequential):
                reduce[0] = _as_convolution(cast(torch.nn.AvgPool2d, reduce[0]), network.backbone.taps[name][0])

    def forward(self, image_bchw: torch.Tensor) -> tuple[torch.Tensor, ...]:
        taps = self.network.taps(image_bchw)
        outputs = self.network.read_heads(taps)[0]
        positions_m = self.centre_m + self.network.spread_m * outputs[:, POSITION]
        early, late = (torch.nn.functional.adaptive_avg_pool2d(maps, 1).flatten() for maps in (taps[0], taps[-1]))
        return positions_m, rotation_matrices(outputs), outputs[:, FAMILIARITY], early, late


def _as_convolution(pool: torch.nn.AvgPool2d, channels: int) -> torch.nn.Conv2d:
    """In INT8, onnxruntime convolves several times as fast as it averages."""
    conv = torch.nn.Conv2d(channels, channels, pool.kernel_size, pool.stride, groups=channels, bias=False)
    torch.nn.init.constant_(conv.weight, 1 / conv.weight[0].numel())
    return conv


def export_float(network: PoseNet) -> bytes:
    return to_onnx(Deployed(network), torch.zeros(1, *network.gain.shape))

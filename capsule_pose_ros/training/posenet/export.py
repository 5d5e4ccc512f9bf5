"""The trained network as ONNX, in float and in INT8."""

import copy
import logging
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import cast

import numpy as np
import onnx
import torch
from onnxruntime import quantization
from torch.nn.utils.fusion import fuse_linear_bn_eval

from capsule_pose_ros.training.export import to_onnx
from capsule_pose_ros.training.posenet.network import FAMILIARITY, POSITION, Head, PoseNet, rotation_matrices

QUANTIZED_OPERATORS = ["Conv", "Relu", "MaxPool", "Concat", "Add", "Gemm", "GlobalAveragePool"]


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


class _Samples(quantization.CalibrationDataReader):
    def __init__(self, images_bchw: Iterable[np.ndarray]) -> None:
        self._inputs = ({"image": image[None].astype(np.float32)} for image in images_bchw)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self._inputs, None)


def quantize(float_onnx: bytes, images_bchw: np.ndarray) -> bytes:
    """The images set each layer's range. The regressors, and all that follows them, stay in float."""
    graph = onnx.load_from_string(float_onnx)
    names = [
        node.name
        for node in graph.graph.node
        if node.op_type in QUANTIZED_OPERATORS and not node.name.endswith("regressor/Gemm") and _is_layer(node)
    ]
    # It advises a preprocessing step, which this graph does not need.
    logging.disable(logging.WARNING)
    try:
        with tempfile.TemporaryDirectory() as scratch:
            path = Path(scratch, "int8.onnx")
            quantization.quantize_static(
                graph,
                path,
                _Samples(images_bchw),
                per_channel=True,
                # With 8-bit weights, sums saturate on processors that have AVX2 without VNNI.
                reduce_range=True,
                activation_type=quantization.QuantType.QUInt8,
                nodes_to_quantize=names,
            )
            graph = onnx.load(path)
    finally:
        logging.disable(logging.NOTSET)
    _share_concatenated_scales(graph.graph)
    return graph.SerializeToString()


def _share_concatenated_scales(graph: onnx.GraphProto) -> None:
    """Gives an inception module's branches the scale of its output, so that joining them is a plain copy."""
    quantizers = {node.input[0]: node for node in graph.node if node.op_type == "QuantizeLinear"}
    producers = {node.output[0]: node for node in graph.node}
    constants = {tensor.name: tensor for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type == "Concat" and node.output[0] in quantizers:
            scale = onnx.numpy_helper.to_array(constants[quantizers[node.output[0]].input[1]])
            for name in (producers[branch].input[1] for branch in node.input):
                constants[name].CopyFrom(onnx.numpy_helper.from_array(scale, name))


def _is_layer(node: onnx.NodeProto) -> bool:
    """The exporter names a node after its module; those of the input and output arithmetic have none."""
    return node.name.count("/") > 1 or node.op_type == "GlobalAveragePool"

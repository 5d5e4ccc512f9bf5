"""Where and in what precision a network trains, and its way from torch to ONNX."""

import copy
import io
import logging
import tempfile
import warnings
from collections.abc import Iterable
from functools import cache
from pathlib import Path

import numpy as np
import onnx
import torch
from onnxruntime import quantization

QUANTIZED_OPERATORS = ["Conv", "Relu", "MaxPool", "Concat", "Add", "Gemm", "GlobalAveragePool"]


def training_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def fast_precision(device: torch.device) -> torch.autocast:
    """bfloat16 where the hardware has it; emulated, it is many times slower than float32."""
    native = torch.cuda.is_bf16_supported(including_emulation=False) if device.type == "cuda" else _cpu_has_bfloat16()
    return torch.autocast(device.type, torch.bfloat16, enabled=native)


@cache
def _cpu_has_bfloat16() -> bool:
    return not {"avx512_bf16", "amx_bf16"}.isdisjoint(Path("/proc/cpuinfo").read_text().split())


def to_onnx(module: torch.nn.Module, example: torch.Tensor, any_count: bool = False) -> bytes:
    """The plain float32 graph for inputs shaped like `example`, or `any_count` of them, named `image`."""
    module = copy.deepcopy(module).to("cpu", torch.float32).eval()
    buffer = io.BytesIO()
    # The tracing exporter takes under a second, and writes no source paths into the file, as its successor does.
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        torch.onnx.export(
            module,
            (example.cpu().float(),),
            buffer,  # type: ignore[arg-type]
            input_names=["image"],
            dynamic_axes={"image": {0: "count"}} if any_count else None,
            opset_version=17,
            dynamo=False,
        )
    return buffer.getvalue()


class _Samples(quantization.CalibrationDataReader):
    def __init__(self, images_bchw: Iterable[np.ndarray]) -> None:
        self._inputs = ({"image": image[None].astype(np.float32)} for image in images_bchw)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self._inputs, None)


def quantize(float_onnx: bytes, images_bchw: np.ndarray) -> bytes:
    """To INT8, which is a quarter of the size and two to three times as fast. The images set each layer's range.

    A module called `regressor` stays in float, as does all outside a module.
    """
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

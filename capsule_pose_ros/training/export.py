"""From torch to ONNX."""

import copy
import io
import warnings

import torch


def to_onnx(module: torch.nn.Module, example: torch.Tensor) -> bytes:
    """The plain float32 graph for inputs shaped like `example`, with one input named `image`."""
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
            opset_version=17,
            dynamo=False,
        )
    return buffer.getvalue()

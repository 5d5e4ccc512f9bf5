"""Runs an ONNX network."""

from functools import lru_cache
from typing import Any

FATAL_ONLY = 4


@lru_cache(maxsize=2)
def open_network(network_onnx: bytes, threads: int, /) -> Any:
    """An onnxruntime session. The last two are kept, so that a model's check and its solver share it.

    Its threads sleep between frames; by default they would spin on a core each. It raises errors and prints none.
    """
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads = threads, 1
    options.enable_cpu_mem_arena, options.log_severity_level = False, FATAL_ONLY
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(network_onnx, options, ["CPUExecutionProvider"], enable_fallback=False)

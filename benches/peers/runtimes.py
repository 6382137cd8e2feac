"""The peer runtimes, each in every configuration that may be its fastest."""

import os
import sys
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from numpy.typing import NDArray
from torch.jit._freeze import freeze
from torch.jit._serialization import load

# OpenVINO sends telemetry through this module, and disables it if the import fails.
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
import openvino  # noqa: E402

warnings.filterwarnings("ignore", "`torch.jit.*deprecated")

# ONNX Runtime cannot be limited to AVX2, so AVX2-only runs exclude it.
IS_LIMITED_TO_AVX2 = os.environ.get("ATEN_CPU_CAPABILITY") == "avx2"
PEERS = ["PyTorch", *([] if IS_LIMITED_TO_AVX2 else ["ONNX Runtime"]), "OpenVINO"]

Array = NDArray[np.float32]
InferenceFunction = Callable[[Array], Array]


@dataclass
class RuntimeConfig:
    peer: str
    name: str
    is_f32: bool
    load_model: Callable[[], InferenceFunction]


def has_bf16() -> bool:
    capabilities = openvino.Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")
    return not IS_LIMITED_TO_AVX2 and "BF16" in capabilities


def load_for_training(path: Path) -> torch.nn.Module:
    """Removes the 13th argument of an unfrozen trace's convolutions, or autocast skips them."""
    module, names = load(path), [f"%a{index}" for index in range(13)]

    def build_pattern(argument_count: int) -> str:
        call = f"%y = aten::_convolution({', '.join(names[:argument_count])})"
        return f"graph({', '.join(names)}):\n  {call}\n  return (%y)"

    torch._C._jit_pass_custom_pattern_based_rewrite_graph(
        build_pattern(13), build_pattern(12), module.graph
    )
    return module


def load_pytorch(model_path: Path, use_bf16: bool) -> InferenceFunction:
    frozen = freeze(load(model_path.with_suffix(".pt")).eval())

    def run(images: Array) -> Array:
        with torch.inference_mode(), torch.autocast("cpu", enabled=use_bf16):
            pixels = torch.from_numpy(images).contiguous(memory_format=torch.channels_last)
            return np.asarray(frozen(pixels).float())

    return run


def create_onnx_session(
    model_path: Path, thread_count: int, batch_size: int
) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count
    options.add_free_dimension_override_by_name("batch", batch_size)
    return onnxruntime.InferenceSession(model_path.with_suffix(".onnx"), options)


def load_onnx_runtime(model_path: Path, thread_count: int, batch_size: int) -> InferenceFunction:
    session = create_onnx_session(model_path, thread_count, batch_size)
    return lambda images: session.run(None, {"images": images})[0]


def load_onnx_runtime_per_image(model_path: Path, thread_count: int) -> InferenceFunction:
    run, pool = load_onnx_runtime(model_path, 1, 1), ThreadPoolExecutor(thread_count)
    return lambda images: np.concatenate(list(pool.map(run, images[:, None])))


def load_openvino(
    model_path: Path, thread_count: int, batch_size: int, stream_count: int, use_f32: bool
) -> InferenceFunction:
    core = openvino.Core()
    network = core.read_model(model_path.with_suffix(".onnx"))
    network.reshape([batch_size, *list(network.input().partial_shape)[1:]])
    config = {"INFERENCE_NUM_THREADS": str(thread_count), "NUM_STREAMS": str(stream_count)}
    compiled = core.compile_model(
        network, "CPU", config | ({"INFERENCE_PRECISION_HINT": "f32"} if use_f32 else {})
    )
    if stream_count == 1:
        request = compiled.create_infer_request()
        return lambda images: request.infer(images, share_inputs=True)[0]
    queue, results = openvino.AsyncInferQueue(compiled, 2 * stream_count), {}
    queue.set_callback(
        lambda request, i: results.update({i: request.get_output_tensor().data.copy()})
    )

    def run(images: Array) -> Array:
        for index, image in enumerate(images[:, None]):
            queue.start_async(image, index, share_inputs=True)
        queue.wait_all()
        return np.concatenate([results[index] for index in range(len(images))])

    return run


def list_configs(model_path: Path, thread_count: int, batch_size: int) -> Iterator[RuntimeConfig]:
    """`model_path` is the path of both exports, without a suffix."""
    yield RuntimeConfig(
        "ONNX Runtime",
        "f32",
        True,
        partial(load_onnx_runtime, model_path, thread_count, batch_size),
    )
    if batch_size > 1:
        load_per_image = partial(load_onnx_runtime_per_image, model_path, thread_count)
        yield RuntimeConfig("ONNX Runtime", "f32, one image per core", True, load_per_image)
    for use_f32 in [True, False] if has_bf16() else [True]:
        name = "f32" if use_f32 else "bf16"
        yield RuntimeConfig(
            "PyTorch", f"{name}, frozen", use_f32, partial(load_pytorch, model_path, not use_f32)
        )
        yield RuntimeConfig(
            "OpenVINO",
            name,
            use_f32,
            partial(load_openvino, model_path, thread_count, batch_size, 1, use_f32),
        )
        if batch_size > 1:
            load_multi_stream = partial(
                load_openvino, model_path, thread_count, 1, thread_count, use_f32
            )
            yield RuntimeConfig(
                "OpenVINO", f"{name}, one stream per core", use_f32, load_multi_stream
            )

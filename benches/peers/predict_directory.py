"""Optimised Python baseline that predicts a directory of person crops and writes JSONL. It runs one
thread per core, and decoding and inference release the GIL.

Usage: predict_directory.py onnxruntime|openvino MODEL.onnx DIRECTORY THREADS
"""

import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import orjson

InferenceFunction = Callable[[np.ndarray], np.ndarray]


def load_onnx_runtime(path: str, _thread_count: int) -> tuple[InferenceFunction, dict[str, Any]]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.add_free_dimension_override_by_name("batch", 1)
    session = onnxruntime.InferenceSession(path, options)
    metadata = orjson.loads(session.get_modelmeta().custom_metadata_map["passant"])
    return lambda image: session.run(None, {"images": image})[0], metadata


def load_openvino(path: str, thread_count: int) -> tuple[InferenceFunction, dict[str, Any]]:
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    import openvino

    core, thread_state = openvino.Core(), threading.local()
    network = core.read_model(path)
    network.reshape([1, *list(network.input().partial_shape)[1:]])
    compiled = core.compile_model(network, "CPU", {"NUM_STREAMS": str(thread_count)})

    def infer(image: np.ndarray) -> np.ndarray:
        if not hasattr(thread_state, "request"):
            thread_state.request = compiled.create_infer_request()
        return thread_state.request.infer(image, share_inputs=True)[0]

    return infer, orjson.loads(network.get_rt_info(["framework", "passant"]).astype(str))


def main() -> None:
    runtime, model, input_directory, thread_count = sys.argv[1:]
    infer, metadata = {"onnxruntime": load_onnx_runtime, "openvino": load_openvino}[runtime](
        model, int(thread_count)
    )
    preprocess, names = metadata["preprocess"], np.array(metadata["outputs"])
    mean, std = (255 * np.array(preprocess[key]) for key in ("mean", "std"))
    size = (preprocess["width"], preprocess["height"])
    blob_parameters = cv2.dnn.Image2BlobParams(tuple(1 / std), size, tuple(mean), swapRB=True)
    thresholds = np.array([attribute["threshold"] for attribute in metadata["spec"]["attributes"]])
    cv2.setNumThreads(0)

    def predict_file(path: Path) -> bytes:
        image: Any = cv2.imread(str(path))
        probabilities = infer(cv2.dnn.blobFromImageWithParams(image, blob_parameters))[0].astype(
            float
        )
        attributes = dict(zip(metadata["outputs"], probabilities.round(3).tolist(), strict=True))
        person = {"attributes": attributes, "present": names[probabilities > thresholds].tolist()}
        height, width = image.shape[:2]
        record = {"source": str(path), "width": width, "height": height, "people": [person]}
        return orjson.dumps(record, option=orjson.OPT_APPEND_NEWLINE)

    first_path, *remaining_paths = sorted(Path(input_directory).iterdir())
    # OpenVINO's binding can deadlock if two threads make the first call concurrently.
    sys.stdout.buffer.write(predict_file(first_path))
    with ThreadPoolExecutor(int(thread_count)) as pool:
        sys.stdout.buffer.writelines(pool.map(predict_file, remaining_paths))


if __name__ == "__main__":
    main()

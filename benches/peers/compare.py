"""Benchmarks Passant against peer runtimes and prints Markdown. `cargo xtask bench` runs it."""

import argparse
import json
import math
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import cv2
import numpy as np
import onnx
import torch

import compositions
import runtimes
from runtimes import Array

SCRIPT_DIRECTORY = Path(__file__).parent
MODELS = ["rmfa-lite", "scgnet-lite", "rmfa", "scgnet"]
ROUND_COUNT = 3


def measure_median_seconds(task: Callable[[], object], min_seconds: float) -> float:
    """Calls `task` at least once, until `min_seconds` elapse, and returns the median duration."""
    durations: list[float] = []
    while sum(durations) < min_seconds:
        start = time.perf_counter()
        task()
        durations.append(time.perf_counter() - start)
    return median(durations)


def measure_interleaved(timers: list[Callable[[], float]]) -> list[float]:
    """Returns each timer's median over interleaved rounds, so that load affects all equally."""
    rounds = [[timer() for timer in timers] for _ in range(ROUND_COUNT)]
    return [median(durations) for durations in zip(*rounds, strict=True)]


def print_row(*cells: object) -> None:
    texts = (f"{cell:.3g}" if isinstance(cell, float) and cell < 100 else cell for cell in cells)
    texts = (round(cell) if isinstance(cell, float) else cell for cell in texts)
    print("|", " | ".join(map(str, texts)), "|", flush=True)


def print_header(*names: str) -> None:
    print()
    print_row(*names)
    print("|---" * len(names) + "|")


def count_multiply_adds(model_path: Path) -> int:
    """Counts the multiply-adds of the Conv and MatMul nodes in an ONNX export, for one image."""
    network = onnx.load(model_path.with_suffix(".onnx"))
    network.graph.input[0].type.tensor_type.shape.dim[0].dim_value = 1
    graph = onnx.shape_inference.infer_shapes(network).graph
    sizes = {v.name: [d.dim_value for d in v.type.tensor_type.shape.dim] for v in graph.value_info}
    sizes |= {tensor.name: list(tensor.dims) for tensor in graph.initializer}
    reduction_sizes = {
        "Conv": lambda n: sizes[n.input[1]][1:],
        "MatMul": lambda n: sizes[n.input[0]][-1:],
    }
    product_nodes = (node for node in graph.node if node.op_type in reduction_sizes)
    return sum(
        math.prod(sizes[node.output[0]] + reduction_sizes[node.op_type](node))
        for node in product_nodes
    )


class BenchmarkRunner:
    def __init__(self, options: argparse.Namespace, temporary_directory: Path) -> None:
        self.options, self.thread_count = options, options.threads
        self.temporary_directory = temporary_directory
        torch.set_num_threads(self.thread_count)

    def run_passant(self, *arguments: object) -> str:
        command = [self.options.passant, *map(str, arguments)]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout

    def run_bench_command(self, *arguments: object) -> dict[str, Any]:
        line = self.run_passant(
            "bench", "--format=json", "--threads", self.thread_count, *arguments
        )
        return dict(json.loads(line))

    def export_model(self, name: str) -> tuple[Path, dict[str, Any]]:
        model_path = self.temporary_directory / re.sub(r"\W", "-", name)
        for suffix in (".onnx", ".pt"):
            if not model_path.with_suffix(suffix).exists():
                self.run_passant("export", "--model", name, "--out", model_path.with_suffix(suffix))
        return model_path, json.loads(
            onnx.load(model_path.with_suffix(".onnx")).metadata_props[0].value
        )

    def write_crops(self, kind: str, count: int, size: tuple[int, int] | None = None) -> list[Path]:
        """Writes seeded random crops of a docs photo: JPEG, or PNG if a model's `size` is given."""
        source_image: Any = cv2.imread(f"{SCRIPT_DIRECTORY}/../../docs/pictures/{kind}.jpg")
        output_directory = Path(tempfile.mkdtemp(dir=self.temporary_directory))
        rng = np.random.default_rng(0)
        for index in range(count):
            top, bottom, left, right = (
                rng.random(4) * 0.1 * np.repeat(source_image.shape[:2], 2)
            ).astype(int)
            crop = source_image[top : -1 - bottom, left : -1 - right] * rng.uniform(0.6, 1, 3)
            crop = cv2.resize(crop.astype(np.uint8), size or (int(rng.integers(50, 130)), 220))
            cv2.imwrite(f"{output_directory}/{index:05}.{'png' if size else 'jpg'}", crop)
        return sorted(output_directory.iterdir())

    def create_input_batch(self, metadata: dict[str, Any], count: int) -> Array:
        preprocess = metadata["preprocess"]
        kind = "person" if preprocess["height"] > preprocess["width"] else "face"
        paths = self.write_crops(kind, count, (preprocess["width"], preprocess["height"]))
        pixels = np.array([cv2.imread(str(path), cv2.IMREAD_COLOR_RGB) for path in paths]) / 255
        images = ((pixels - preprocess["mean"]) / preprocess["std"]).transpose(0, 3, 1, 2)
        return np.ascontiguousarray(images, np.float32)

    def compare_models(self) -> None:
        peers = runtimes.PEERS
        passant_columns = ["Passant", "Ratio", "Of peak", "Passant f32", "Ratio in f32"]
        print_header(
            "ms per image",
            "Batch",
            "GMAC",
            *peers,
            *passant_columns,
            "Fastest peer's configuration",
        )
        for name in self.options.model or MODELS:
            for batch_size in self.options.batch or (1, 16):
                self.compare_model(name, batch_size, peers)

    def compare_model(self, name: str, batch_size: int, peers: list[str]) -> None:
        model_path, metadata = self.export_model(name)
        images, expected = self.create_input_batch(metadata, batch_size), None
        candidates = []
        for config in runtimes.list_configs(model_path, self.thread_count, batch_size):
            if config.peer not in peers:
                continue
            infer = partial(config.load_model(), images)
            actual = infer()
            expected = actual if expected is None else expected
            if config.is_f32 and not np.allclose(actual, expected, rtol=1e-3, atol=1e-3):
                sys.exit(f"{config.peer} ({config.name}) output mismatch on {name}")
            candidates.append((measure_median_seconds(infer, 0.5), config, infer))
        best_configs = {
            (config.peer, config.is_f32): (config, infer)
            for _, config, infer in sorted(candidates, key=lambda p: -p[0])
        }
        reports: list[dict[str, Any]] = []
        iterations = math.ceil(1.5 / min(duration for duration, _, _ in candidates))

        def time_passant(precision: str) -> float:
            flags = (
                "--batch-size",
                batch_size,
                "--precision",
                precision,
                "--iterations",
                iterations,
            )
            reports.append(self.run_bench_command("--model", name, *flags))
            return float(reports[-1]["ms_per_image"]) * batch_size / 1000

        timers = [partial(time_passant, "auto"), partial(time_passant, "f32")]
        timers += [partial(measure_median_seconds, infer, 1) for _, infer in best_configs.values()]
        auto_ms, f32_ms, *candidate_ms = (
            1000 * duration / batch_size for duration in measure_interleaved(list(timers))
        )
        times = dict(zip(best_configs, candidate_ms, strict=True))
        peer_ms = [min(ms for key, ms in times.items() if key[0] == peer) for peer in peers]
        fastest_f32 = min(ms for (_, is_f32), ms in times.items() if is_f32)
        gmac, peak = count_multiply_adds(model_path) / 1e9, reports[0]["peak_gmac_per_second"]
        peak_fraction = f"{100_000 * gmac / auto_ms / peak:.0f}%" if peak else "-"
        fastest_config = best_configs[min(times, key=lambda key: times[key])][0].name
        ratios = f"{min(peer_ms) / auto_ms:.2f}x", f"{fastest_f32 / f32_ms:.2f}x"
        print_row(
            name,
            batch_size,
            gmac,
            *peer_ms,
            auto_ms,
            ratios[0],
            peak_fraction,
            f32_ms,
            ratios[1],
            fastest_config,
        )

    def compare_ops(self) -> None:
        print_header("µs", "PyTorch", "Passant", "Ratio")
        cargo = [
            os.environ.get("CARGO", "cargo"),
            "bench",
            "--quiet",
            "--workspace",
            "--bench",
            "ops",
        ]
        environment = os.environ | {"OMP_NUM_THREADS": str(self.thread_count)}
        build_output = subprocess.check_output(
            [*cargo, "--no-run", "--message-format=json"], text=True
        )
        program = re.findall(r'"executable":"([^"]*ops-[^"]*)"', build_output)[-1]
        criterion = partial(
            subprocess.check_output, env=environment, text=True, cwd=self.temporary_directory
        )
        short_run_flags = (
            "--bench --output-format bencher --warm-up-time 0.1 --measurement-time 0.3".split()
        )

        def time_passant(name: str) -> float:
            line = criterion(
                [program, *short_run_flags, "--nresamples", "1001", "--exact", name],
                stderr=subprocess.DEVNULL,
            )
            return float(re.findall(r"bench: +([\d,]+)", line)[0].replace(",", "")) / 1e9

        for name in re.findall(r"(\S+): benchmark", criterion([program, "--bench", "--list"])):
            with torch.inference_mode():
                pytorch_seconds, passant_seconds = measure_interleaved(
                    [
                        partial(measure_median_seconds, compositions.build_case(name), 0.3),
                        partial(time_passant, name),
                    ]
                )
            print_row(
                name,
                1e6 * pytorch_seconds,
                1e6 * passant_seconds,
                f"{pytorch_seconds / passant_seconds:.1f}x",
            )

    def compare_directory_prediction(self) -> None:
        model_path = self.export_model("rmfa-lite")[0].with_suffix(".onnx")
        crop_directory = self.options.crops or self.write_crops("person", 5000)[0].parent
        script = [sys.executable, SCRIPT_DIRECTORY / "predict_directory.py"]
        commands = [
            [*script, peer, model_path, crop_directory, self.thread_count]
            for peer in ("onnxruntime", "openvino")
        ]
        commands.append(
            [
                self.options.passant,
                "predict",
                "--crop=person",
                "--model=rmfa-lite",
                crop_directory,
                "--threads",
                self.thread_count,
            ]
        )
        run = partial(subprocess.run, check=True, stdout=subprocess.DEVNULL)
        times = measure_interleaved(
            [
                partial(measure_median_seconds, partial(run, list(map(str, c))), 1e-9)
                for c in commands
            ]
        )
        print_header("Seconds, whole process", "ONNX Runtime", "OpenVINO", "Passant", "Ratio")
        print_row(
            f"{len(list(crop_directory.iterdir()))} crops",
            *times,
            f"{min(times[:2]) / times[2]:.2f}x",
        )

    def compare_training(self) -> None:
        print_header("Training, ms per image", "Batch", "PyTorch", "Passant", "Ratio")
        for name in self.options.model or MODELS:
            batch_size, path = 32 if "lite" in name else 4, self.temporary_directory / "training.pt"
            self.run_passant("export", "--model", name, "--format=training", "--out", path)
            images = torch.from_numpy(
                self.create_input_batch(self.export_model(name)[1], batch_size)
            )
            steps = [
                build_training_step(path, images, use_bf16)
                for use_bf16 in {False, runtimes.has_bf16()}
            ]

            def time_passant(name: str = name, batch_size: int = batch_size) -> float:
                report = self.run_bench_command(
                    "--model", name, "--train", "--batch-size", batch_size, "--iterations=2"
                )
                return float(report["ms_per_image"]) * batch_size / 1000

            passant_seconds, *pytorch_seconds = measure_interleaved(
                [time_passant, *(partial(measure_median_seconds, step, 2) for step in steps)]
            )
            print_row(
                name,
                batch_size,
                1000 * min(pytorch_seconds) / batch_size,
                1000 * passant_seconds / batch_size,
                f"{min(pytorch_seconds) / passant_seconds:.2f}x",
            )


def build_training_step(path: Path, images: torch.Tensor, use_bf16: bool) -> Callable[[], None]:
    """The traced module runs the same operators as eager PyTorch, without Python overhead."""
    module = runtimes.load_for_training(path)
    optimiser = torch.optim.AdamW(module.parameters(), 1e-6, fused=True)
    images = images.contiguous(memory_format=torch.channels_last)

    def step() -> None:
        optimiser.zero_grad()
        with torch.jit.optimized_execution(False), torch.autocast("cpu", enabled=use_bf16):
            outputs = module(images)
        outputs.square().mean().backward()
        optimiser.step()

    step()
    return step


def main() -> None:
    parts = {
        "models": BenchmarkRunner.compare_models,
        "ops": BenchmarkRunner.compare_ops,
        "folder": BenchmarkRunner.compare_directory_prediction,
        "training": BenchmarkRunner.compare_training,
    }
    parser = argparse.ArgumentParser(
        "cargo xtask bench", description="Benchmarks Passant against peer runtimes."
    )
    parser.add_argument("--passant", required=True, help=argparse.SUPPRESS)
    parser.add_argument("--part", action="append", choices=parts, help="only this table")
    parser.add_argument("--model", action="append", help="only this preset or model file")
    parser.add_argument("--batch", action="append", type=int, help="only this batch size")
    parser.add_argument("--crops", type=Path, help="a directory of person crops to benchmark")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        runner = BenchmarkRunner(options, Path(temporary_directory))
        report = runner.run_bench_command("--model", "rmfa-lite", "--iterations=1")
        peak = report["peak_gmac_per_second"]
        print(f"{report['threads']} threads, {report['kernels']}: peak {peak} GMAC/s")
        for name in options.part or parts:
            parts[name](runner)


if __name__ == "__main__":
    main()

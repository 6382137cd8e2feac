"""Inputs and weights that Rust tests can make too, and the part of a result that they compare."""

import zlib

import numpy as np
import torch

SAMPLES = 64


def noise(seed: int, shape: torch.Size) -> torch.Tensor:
    """Values from -1 to 1 that the Rust test can make too."""
    x = np.arange(shape.numel(), dtype=np.uint32) + np.uint32(seed)
    for _ in range(2):
        x = (x ^ (x >> 16)) * np.uint32(0x45D9F3B)
    return torch.from_numpy((x >> 8).astype(np.float32) / 2**23 - 1).reshape(shape)


def weight(name: str, shape: torch.Size) -> torch.Tensor:
    """Scaled so that features neither vanish nor explode."""
    values = noise(zlib.adler32(name.encode()), shape)
    if len(shape) > 1:
        return values * float(2 / shape[1:].numel() ** 0.5)
    return values * 0.2 + (0 if name.endswith(("bias", "running_mean")) else 1)


def sample(output: torch.Tensor) -> dict[str, object]:
    """The shape, and evenly spaced values."""
    flat = output.flatten()
    values = [float(f"{flat[i * len(flat) // SAMPLES]:.7g}") for i in range(SAMPLES)]
    return {"shape": list(output.shape), "values": values}

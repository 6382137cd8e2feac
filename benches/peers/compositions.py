"""The ops composed from standard PyTorch operators, for the cases of `benches/ops.rs`."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional


def gi_star(values: Tensor, weights: Tensor) -> Tensor:
    token_count = values.shape[1]
    sigma, mean = torch.std_mean(values, 1, correction=0, keepdim=True)
    weight_sum = weights.sum(2)
    weight_variance = (token_count * weights.square().sum(2) - weight_sum.square()) / (
        token_count - 1
    )
    return ((weights @ values[..., None])[..., 0] - mean * weight_sum) / (
        sigma * weight_variance.sqrt()
    )


def attention_gi_star(tokens: Tensor) -> Tensor:
    weights = (tokens @ tokens.mT * tokens.shape[2] ** -0.5).softmax(2)
    return gi_star(tokens.norm(dim=2), weights)


def bipartite_merge(tokens: Tensor, scores: Tensor, spots: Tensor) -> tuple[Tensor, Tensor]:
    in_set_a1 = spots & (spots.cumsum(1) % 2 == 1)
    unit_tokens = functional.normalize(tokens, dim=2)
    similarity = unit_tokens @ unit_tokens.mT - 0.3 * (scores[:, :, None] - scores[:, None]).abs()
    partners = similarity.masked_fill_(~(spots ^ in_set_a1)[:, None], -torch.inf).argmax(2)
    is_dropped = torch.zeros_like(partners).scatter_add_(1, partners, in_set_a1.long()) > 0
    partner_tokens = tokens.gather(1, partners[..., None].expand_as(tokens))
    return tokens.lerp(partner_tokens, in_set_a1[..., None] * 0.5), is_dropped


def build_case(name: str) -> Callable[[], object]:
    op, size_text = name.split("/")
    sizes = [int(size) for size in size_text.split("x")]
    x, scores = torch.randn(sizes[:4]), torch.randn(sizes[:2])
    if op in ("strip_pool", "atrous_conv2d"):
        x = x.contiguous(memory_format=torch.channels_last)
    match op:
        case "strip_pool" | "strip_pool_planes":
            return lambda: (x.mean(3, keepdim=True), x.mean(2, keepdim=True))
        case "atrous_conv2d":
            weight, dilation = torch.randn(sizes[4], sizes[1], 3, 3), sizes[5]
            return lambda: functional.conv2d(x, weight, None, 1, dilation, dilation)
        case "gi_star":
            weights = torch.randn(*sizes, sizes[1]).softmax(2)
            return lambda: gi_star(x, weights)
        case "attention_gi_star":
            return lambda: attention_gi_star(x)
        case "bipartite_merge":
            spots = (scores - scores.mean(1, keepdim=True)).abs() > scores.std(1, keepdim=True)
            return lambda: bipartite_merge(x, scores, spots)
    raise ValueError(f"no PyTorch composition is defined for op {op}")

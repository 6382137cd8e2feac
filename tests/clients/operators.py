"""The operators from PyTorch. Usage: operators.py LIBRARY"""

import sys
from collections.abc import Callable
from typing import Any

import torch

torch.ops.load_library(sys.argv[1])
ops = torch.ops.passant


def cases(dtype: torch.dtype, grad: bool) -> list[tuple[Any, tuple[Any, ...]]]:
    def random(*sizes: int) -> torch.Tensor:
        return torch.randn(sizes, dtype=dtype, requires_grad=grad)

    live = torch.rand(2, 12) > 0.2
    return [
        (ops.strip_pool, (random(2, 3, 4, 5),)),
        (ops.atrous_conv2d, (random(2, 3, 6, 4), random(2, 3, 3, 3), random(2), 4)),
        (ops.atrous_conv2d, (random(2, 3, 6, 4), random(2, 3, 3, 3))),
        (ops.gi_star, (random(2, 12), random(2, 12, 12), live)),
        (ops.bipartite_merge, (random(2, 12, 5), random(2, 12), 0.5, 0.3, live)),
    ]


def fails(message: str, op: Callable[..., object], *arguments: object) -> None:
    try:
        op(*arguments)
    except RuntimeError as error:
        assert message in str(error), error
    else:
        raise AssertionError(f"{op} did not fail")


def network(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    rows, columns = ops.strip_pool(ops.atrous_conv2d(x, weight, None, 2))
    tokens = (rows + columns).flatten(2).mT
    scores = ops.gi_star(tokens.norm(dim=2), (tokens @ tokens.mT / 100).softmax(2))
    return torch.as_tensor(ops.bipartite_merge(tokens, scores)[0].square().mean() + scores[0, 0])


torch.manual_seed(0)
for op, arguments in cases(torch.float32, False) + cases(torch.float32, True):
    torch.library.opcheck(op.default, arguments)
for op, arguments in cases(torch.float64, True):
    torch.autograd.gradcheck(op, arguments)

x, weight = torch.randn(2, 3, 5, 4), torch.randn(6, 3, 3, 3, requires_grad=True)
expected = torch.nn.functional.conv2d(x, weight, None, 1, 2, 2)
torch.testing.assert_close(ops.atrous_conv2d(x, weight, None, 2), expected)
compiled = torch.compile(network, fullgraph=True, dynamic=True)
eager, fast = (torch.autograd.grad(run(x, weight), weight) for run in (network, compiled))
torch.testing.assert_close(fast, eager, rtol=1e-3, atol=1e-3)

fails("must have the shape [batch, channels, height, width]", ops.strip_pool, x[0])
fails("`dilation` must be at least 1", ops.atrous_conv2d, x, weight, None, 0)
# tch has no name for this type, and panics.
fails("panicked", ops.strip_pool, torch.zeros(1, 1, 2, 2, dtype=torch.bits8))
print("the operators pass opcheck, gradcheck and torch.compile")

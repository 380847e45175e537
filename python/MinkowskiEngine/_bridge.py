"""Between torch's tensors and autograd, and the engine."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch.autograd.function import once_differentiable
from torch.utils.dlpack import from_dlpack, to_dlpack

from ._engine import Map, Op

# The row number that stands for none.
MISSING = 2**32 - 1


def lent(tensor: torch.Tensor) -> Any:
    """A capsule on the tensor's memory, or on a contiguous copy."""
    tensor = tensor.detach().contiguous()
    if tensor.is_cuda:
        # The engine's kernels run on the default stream.
        torch.cuda.default_stream(tensor.device).wait_stream(torch.cuda.current_stream(tensor.device))
        tensor.record_stream(torch.cuda.default_stream(tensor.device))
    return to_dlpack(tensor.view(torch.uint8) if tensor.dtype == torch.bool else tensor)


def taken(capsule: Any) -> torch.Tensor:
    """A tensor that owns the memory of a result."""
    tensor = from_dlpack(capsule)
    if tensor.is_cuda:
        current, default = torch.cuda.current_stream(tensor.device), torch.cuda.default_stream(tensor.device)
        if current != default:
            # The memory is freed in the order of the default stream, so another gets a copy.
            current.wait_stream(default)
            copy = tensor.clone()
            default.wait_stream(current)
            return copy
    return tensor


def all_taken(capsules: Sequence[Any]) -> list[torch.Tensor]:
    return [taken(capsule) for capsule in capsules]


class Function(torch.autograd.Function):
    """An op of the engine. It saves only the inputs that its backward pass reads, and never its output."""

    @staticmethod
    def forward(ctx: Any, op: Op, records: bool, *inputs: torch.Tensor) -> tuple[torch.Tensor, Map | None]:
        wanted = [records and needs for needs in ctx.needs_input_grad[2:]]
        output, map, pullback = op.forward([(lent(tensor), is_wanted) for tensor, is_wanted in zip(inputs, wanted)])
        if any(wanted):
            ctx.pullback = pullback
            ctx.save_for_backward(*inputs[: op.reads])
        return taken(output), map

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: torch.Tensor, _: None) -> tuple[torch.Tensor | None, ...]:
        gradients = ctx.pullback.gradients([lent(tensor) for tensor in ctx.saved_tensors], lent(gradient))
        return None, None, *(None if capsule is None else taken(capsule) for capsule in gradients)


def sparse(op: Op, *inputs: torch.Tensor | None) -> tuple[torch.Tensor, Map]:
    """The output and the map of an op. Optional inputs come last."""
    output, map = Function.apply(op, torch.is_grad_enabled(), *(tensor for tensor in inputs if tensor is not None))
    return output, map


def plain(op: Op, *inputs: torch.Tensor | None) -> torch.Tensor:
    return sparse(op, *inputs)[0]


def alike(*tensors: torch.Tensor) -> list[torch.Tensor]:
    """In the type to which torch would promote them, since autocast leaves some narrow and others not."""
    dtype = tensors[0].dtype
    for tensor in tensors[1:]:
        dtype = torch.promote_types(dtype, tensor.dtype)
    return [tensor.to(dtype) for tensor in tensors]


def autocast(features: torch.Tensor) -> torch.Tensor:
    """The features of a product. Its `float32` kernel is rounded as it is packed."""
    kind = features.device.type
    is_cast = kind in ("cpu", "cuda") and torch.is_autocast_enabled(kind) and features.dtype != torch.float64
    return features.to(torch.get_autocast_dtype(kind)) if is_cast else features

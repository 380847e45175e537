"""Where the output of a convolution or a local pooling lies."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from . import _bridge
from ._engine import Map, Op, Region
from .kernel import KernelGenerator
from .key import CoordinateMapKey
from .manager import CoordinateManager
from .sparse import SparseTensor


def _output_stride(key: CoordinateMapKey, kernel: KernelGenerator, transposed: bool) -> list[float]:
    steps = zip(key.get_tensor_stride(), kernel.kernel_stride)
    return [step / factor if transposed else step * factor for step, factor in steps]


def key_for(input: SparseTensor, coordinates: Any, kernel: KernelGenerator, transposed: bool) -> CoordinateMapKey:
    """The key of the output that a layer's caller names, or else one that is not set."""
    if coordinates is None or kernel.expand_coordinates:
        return CoordinateMapKey(input.D + 1)
    if isinstance(coordinates, SparseTensor):
        input._require_manager_of(coordinates)
        return coordinates.coordinate_key
    if isinstance(coordinates, torch.Tensor):
        stride = torch.tensor(_output_stride(input.coordinate_key, kernel, transposed)).int().clamp(min=1)
        is_on_grid = not (coordinates[:, 1:] % stride.to(coordinates.device)).any()
        return input._manager.insert_and_map(coordinates, stride if is_on_grid else 1)[0]
    return coordinates  # type: ignore[no-any-return]


def run(
    op: Callable[[Map, Region, Map | bool], Op],
    tensors: list[torch.Tensor | None],
    kernel: KernelGenerator,
    transposed: bool,
    in_key: CoordinateMapKey,
    out_key: CoordinateMapKey | None,
    manager: CoordinateManager,
) -> torch.Tensor:
    """The features of an op on the map of `out_key`. If that is not set, this sets it."""
    out_key, region = out_key or CoordinateMapKey(manager.D + 1), kernel._region()
    known: CoordinateMapKey | None = out_key if out_key.is_key_set() else None
    if known is None and not kernel.expand_coordinates:
        if not transposed:
            known = manager.stride(in_key, kernel.kernel_stride)
        elif all(float(step).is_integer() for step in _output_stride(in_key, kernel, True)):
            finer = CoordinateMapKey([int(step) for step in _output_stride(in_key, kernel, True)])
            known = finer if finer in manager._maps else None
    source = manager._map(in_key) if known == in_key and region.is_pointwise else manager._on_grid(in_key)
    features, map = _bridge.sparse(op(source, region, known is None or manager._map(known)), *tensors)
    out_key.set_key(*(known or manager._named(map)).get_key())
    return features

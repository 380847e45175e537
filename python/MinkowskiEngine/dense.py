"""To and from torch's own tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from . import _bridge
from ._engine import Op
from .common import MinkowskiModuleBase
from .field import TensorField
from .rows import Tensor
from .sharing import manager_for
from .sparse import SparseTensor


def _cells(grid: torch.Tensor, channel_axis: int, keep_zeros: bool) -> SparseTensor:
    manager = manager_for(grid.ndim - 2)
    op = Op.from_dense(manager._engine, channel_axis, keep_zeros)
    features, map = _bridge.sparse(op, grid if grid.is_floating_point() else grid.double())
    return SparseTensor(features.to(grid.dtype), coordinate_map_key=manager._named(map), coordinate_manager=manager)


def to_sparse(x: torch.Tensor, format: str | None = None, coordinates: Any = None, device: Any = None) -> SparseTensor:
    """The cells that are not zero in every channel. `format` has a letter per axis, as in `BCXX`."""
    if format is not None and (len(format) != x.ndim or format[0] != "B" or format.count("C") != 1):
        raise ValueError(f"the format {format!r} must have a B, and then one C among its {x.ndim} letters")
    return _cells(x if device is None else x.to(device), (format or "BC").index("C"), False)


def to_sparse_all(dense_tensor: torch.Tensor, coordinates: torch.Tensor | None = None) -> SparseTensor:
    """Every cell, at its own coordinates or at the given ones."""
    if coordinates is None:
        return _cells(dense_tensor, 1, True)
    return SparseTensor(dense_tensor.movedim(1, -1).flatten(0, -2), coordinates)


def dense_coordinates(shape: Sequence[int]) -> torch.Tensor:
    """Those of every cell of a `[batch, channels, ...]` grid."""
    return torch.cartesian_prod(*(torch.arange(size, dtype=torch.int32) for size in (shape[0], *shape[2:])))


class MinkowskiToSparseTensor(MinkowskiModuleBase):
    def __init__(self, remove_zeros: bool = True, coordinates: torch.Tensor | None = None) -> None:
        super().__init__()
        self.remove_zeros, self.coordinates = remove_zeros, coordinates

    def forward(self, input: TensorField | torch.Tensor) -> SparseTensor:
        if isinstance(input, TensorField):
            return input.sparse()
        return to_sparse(input) if self.remove_zeros else to_sparse_all(input, self.coordinates)


class MinkowskiToDenseTensor(MinkowskiModuleBase):
    def __init__(self, shape: Sequence[int] | None = None) -> None:
        super().__init__()
        self.shape = shape

    def forward(self, input: SparseTensor) -> torch.Tensor:
        return input.dense(self.shape)[0]


class MinkowskiToFeature(MinkowskiModuleBase):
    def forward(self, x: Tensor) -> torch.Tensor:
        return x.F

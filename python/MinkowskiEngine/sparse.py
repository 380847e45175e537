"""The sparse tensor."""

from __future__ import annotations

import warnings
from functools import cached_property
from typing import TYPE_CHECKING, Any

import torch

from . import _bridge
from ._engine import Map, Op
from .common import SparseTensorQuantizationMode, convert_to_int_list
from .key import CoordinateMapKey
from .manager import CoordinateManager
from .rows import Tensor

if TYPE_CHECKING:
    from .field import TensorField


class SparseTensor(Tensor):
    """Features on integer coordinates, batch index first. Rows keep their order, and duplicates are merged."""

    def __init__(
        self,
        features: torch.Tensor,
        coordinates: torch.Tensor | None = None,
        tensor_stride: Any = 1,
        coordinate_map_key: CoordinateMapKey | None = None,
        coordinate_manager: CoordinateManager | None = None,
        quantization_mode: SparseTensorQuantizationMode = SparseTensorQuantizationMode.RANDOM_SUBSAMPLE,
        allocator_type: Any = None,
        minkowski_algorithm: Any = None,
        requires_grad: bool | None = None,
        device: Any = None,
    ) -> None:
        self._start(features, coordinates, coordinate_map_key, coordinate_manager, device)
        self.quantization_mode = quantization_mode
        if self._C is not None:
            self._insert(self._C, tensor_stride)
        if requires_grad is not None:
            self._F.requires_grad_(requires_grad)

    def _insert(self, coordinates: torch.Tensor, tensor_stride: Any) -> None:
        if coordinates.dtype != torch.int32:
            warnings.warn("coordinates implicitly converted to torch.IntTensor; use `.int()`", stacklevel=3)
            # The engine refuses what `int32` cannot hold, where torch would wrap it.
            coordinates = (coordinates.floor() if coordinates.is_floating_point() else coordinates).long()
        self.coordinate_key, (self.unique_index, self.inverse_mapping) = self._manager.insert_and_map(
            coordinates, tensor_stride
        )
        self._C, rows, reduction = None, len(self.unique_index), self.quantization_mode.reduction
        if reduction == "first":
            self._F = self._F[self.unique_index]
        else:
            given = torch.arange(len(self._F), device=self.device)
            self._F = _bridge.plain(Op.pool_pairs(rows, reduction), self._F, given, self.inverse_mapping)

    @property
    def coordinate_map_key(self) -> CoordinateMapKey:
        return self.coordinate_key

    def _on(self, features: torch.Tensor, key: CoordinateMapKey) -> SparseTensor:
        return SparseTensor(features, coordinate_map_key=key, coordinate_manager=self._manager)

    def _with(self, features: torch.Tensor) -> SparseTensor:
        return self._on(features, self.coordinate_key)

    def _rows(self) -> Map:
        return self._manager._map(self.coordinate_key)

    def _read_coordinates(self) -> torch.Tensor:
        return self._manager.get_coordinates(self.coordinate_key)

    @cached_property
    def _batchwise_row_indices(self) -> list[torch.Tensor]:
        return self._manager.origin_map(self.coordinate_key)[1]

    def _combined(self, name: str, other: Any) -> SparseTensor:
        if not isinstance(other, SparseTensor) or other.coordinate_key == self.coordinate_key:
            return super()._combined(name, other)
        self._require_manager_of(other)
        features, map = _bridge.sparse(
            Op.arithmetic(self._rows(), other._rows(), name), *_bridge.alike(self.F, other.F)
        )
        return self._on(features, self._manager._named(map, "union"))

    def dense(
        self, shape: Any = None, min_coordinate: Any = None, contract_stride: bool = True
    ) -> tuple[torch.Tensor, Any, torch.Tensor]:
        """The `[batch, channels, ...]` grid, the least coordinates or the given ones, and the tensor stride."""
        if isinstance(min_coordinate, torch.Tensor):
            min_coordinate = min_coordinate.reshape(1, -1)
        origin = convert_to_int_list(
            min_coordinate[0] if isinstance(min_coordinate, torch.Tensor) else min_coordinate or 0, self.D
        )
        extent = None if shape is None else [int(size) for size in (shape[0], *shape[2:])]
        op = Op.to_dense(self._manager._on_grid(self.coordinate_key), origin, extent, contract_stride)
        grid = _bridge.plain(op, self.F if self.F.is_floating_point() else self.F.double()).to(self.dtype)
        if min_coordinate is None and len(self):
            min_coordinate = self.C[:, 1:].amin(0, keepdim=True)
        return grid, min_coordinate, torch.tensor(self.tensor_stride, dtype=torch.int32)

    def sparse(
        self,
        min_coords: torch.Tensor | None = None,
        max_coords: torch.Tensor | None = None,
        contract_coords: bool = True,
    ) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """A sparse torch tensor with the channels last, its first coordinates, and the tensor stride."""
        stride = torch.tensor(self.tensor_stride, dtype=torch.int32)
        step = stride.to(self.device) if contract_coords else 1
        first = (self.C[:, 1:].amin(0) if min_coords is None else min_coords).reshape(1, -1)
        indices = torch.cat([self.C[:, :1], (self.C[:, 1:] - first) // step], 1).long()
        extent = (indices.amax(0) + 1).tolist()
        if max_coords is not None:
            extent[1:] = ((max_coords.reshape(1, -1) - first) // step + 1)[0].tolist()
        return (
            torch.sparse_coo_tensor(indices.T, self.F, (*extent, self.shape[1]), check_invariants=True),
            first // step,
            stride,
        )

    def features_at_coordinates(self, query_coordinates: torch.Tensor) -> torch.Tensor:
        op = Op.interpolate(self._manager._on_grid(self.coordinate_key))
        return _bridge.plain(op, self.F, query_coordinates.detach())

    def interpolate(self, X: TensorField) -> TensorField:
        return X._with(self.features_at_coordinates(X._manager.get_coordinate_field(X.coordinate_key)))

    def slice(self, X: TensorField | SparseTensor) -> TensorField:
        """Gives each point of a field, or each row that a tensor was made of, the features of its voxel."""
        from .field import TensorField

        if isinstance(X, SparseTensor):
            X = TensorField(X.F[X.inverse_mapping], X.C[X.inverse_mapping], coordinate_manager=self._manager)
        if not self.F.is_floating_point():
            return X._with(self.F[X.inverse_mapping(self.coordinate_key)])
        return X._with(_bridge.plain(Op.slice(X._rows(), self._manager._on_grid(self.coordinate_key)), self.F))

    def cat_slice(self, X: TensorField | SparseTensor) -> TensorField:
        sliced, own = self.slice(X), X.F[X.inverse_mapping] if isinstance(X, SparseTensor) else X.F
        return sliced._with(torch.cat([sliced.F, own], 1))

"""Features on points."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import torch

from . import _bridge
from ._engine import Op, Points
from .common import SparseTensorQuantizationMode, convert_to_int_list
from .key import CoordinateMapKey
from .manager import CoordinateManager
from .rows import Tensor
from .sparse import SparseTensor


class TensorField(Tensor):
    """Features on positions in voxels, batch index first."""

    def __init__(
        self,
        features: torch.Tensor,
        coordinates: torch.Tensor | None = None,
        tensor_stride: Any = 1,
        coordinate_field_map_key: CoordinateMapKey | None = None,
        coordinate_manager: CoordinateManager | None = None,
        quantization_mode: SparseTensorQuantizationMode = SparseTensorQuantizationMode.UNWEIGHTED_AVERAGE,
        allocator_type: Any = None,
        minkowski_algorithm: Any = None,
        requires_grad: bool | None = None,
        device: Any = None,
    ) -> None:
        self._start(features, coordinates, coordinate_field_map_key, coordinate_manager, device)
        self.quantization_mode = quantization_mode
        if self._C is not None:
            self.coordinate_key = self._manager.insert_field(self._C.detach().float(), tensor_stride)
        if requires_grad is not None:
            self._F.requires_grad_(requires_grad)

    @property
    def coordinate_field_map_key(self) -> CoordinateMapKey:
        return self.coordinate_key

    def _with(self, features: torch.Tensor) -> TensorField:
        return TensorField(features, None, 1, self.coordinate_key, self._manager, self.quantization_mode)

    def _rows(self) -> Points:
        return self._manager._points(self.coordinate_key)

    def _read_coordinates(self) -> torch.Tensor:
        return self._manager.get_coordinate_field(self.coordinate_key)

    @cached_property
    def _batchwise_row_indices(self) -> list[torch.Tensor]:
        return self._manager.origin_field_map(self.coordinate_key)[1]

    def _voxels(self, op: Op, key: CoordinateMapKey | None = None) -> SparseTensor:
        features, map = _bridge.sparse(op, self.F)
        return SparseTensor(
            features, coordinate_map_key=key or self._manager._named(map), coordinate_manager=self._manager
        )

    def sparse(
        self,
        tensor_stride: Any = 1,
        coordinate_map_key: CoordinateMapKey | None = None,
        quantization_mode: SparseTensorQuantizationMode | None = None,
    ) -> SparseTensor:
        """The voxels of the points, or the points' features on the voxels of a key."""
        reduction = (quantization_mode or self.quantization_mode).reduction
        if coordinate_map_key is None:
            return self._voxels(Op.voxelize(self._rows(), convert_to_int_list(tensor_stride, self.D), reduction))
        return self._voxels(
            Op.pool_onto(self._rows(), self._manager._on_grid(coordinate_map_key), reduction), coordinate_map_key
        )

    def splat(self) -> SparseTensor:
        return self._voxels(Op.splat(self._rows()))

    def inverse_mapping(self, sparse_tensor_map_key: CoordinateMapKey) -> torch.Tensor:
        """Each point's row in a map, which must have them all."""
        voxels, _ = self._manager.field_to_sparse_map(self.coordinate_key, sparse_tensor_map_key)
        if len(voxels) < len(self):
            raise RuntimeError(
                f"{len(self) - len(voxels)} points have no voxel in the map with the {sparse_tensor_map_key}"
            )
        return voxels

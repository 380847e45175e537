"""Combining each row with the global features of its batch item."""

import torch

from . import _bridge
from ._engine import Op
from .common import BroadcastMode, MinkowskiModuleBase
from .key import CoordinateMapKey
from .manager import CoordinateManager
from .sparse import SparseTensor


class MinkowskiBroadcastFunction:
    @staticmethod
    def apply(
        input_features: torch.Tensor,
        input_features_global: torch.Tensor,
        operation_type: BroadcastMode,
        in_coords_key: CoordinateMapKey,
        glob_coords_key: CoordinateMapKey,
        coords_manager: CoordinateManager,
    ) -> torch.Tensor:
        op = Op.broadcast(
            coords_manager._map(in_coords_key), coords_manager._map(glob_coords_key), ("add", "mul")[operation_type]
        )
        return _bridge.plain(op, *_bridge.alike(input_features, input_features_global))


class MinkowskiBroadcast(MinkowskiModuleBase):
    """Each row becomes that of its batch item."""

    _mode = "copy"

    def forward(self, input: SparseTensor, input_glob: SparseTensor) -> SparseTensor:
        op = Op.broadcast(input._rows(), input_glob._rows(), self._mode)
        own = input.F.detach() if self._mode == "copy" else input.F
        return input._with(_bridge.plain(op, *_bridge.alike(own, input_glob.F)))


class MinkowskiBroadcastConcatenation(MinkowskiBroadcast):
    _mode = "cat"


class MinkowskiBroadcastAddition(MinkowskiBroadcast):
    _mode, operation_type = "add", BroadcastMode.ELEMENTWISE_ADDITON


class MinkowskiBroadcastMultiplication(MinkowskiBroadcast):
    _mode, operation_type = "mul", BroadcastMode.ELEMENTWISE_MULTIPLICATION

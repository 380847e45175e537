"""Pruning and union."""

import torch

from . import _bridge
from ._engine import Op
from .common import MinkowskiModuleBase
from .key import CoordinateMapKey
from .manager import CoordinateManager
from .sparse import SparseTensor


class MinkowskiPruningFunction:
    @staticmethod
    def apply(
        in_feat: torch.Tensor,
        mask: torch.Tensor,
        in_coords_key: CoordinateMapKey,
        out_coords_key: CoordinateMapKey,
        coords_manager: CoordinateManager,
    ) -> torch.Tensor:
        op = Op.prune(coords_manager._on_grid(in_coords_key))
        features, map = _bridge.sparse(op, in_feat, mask.to(in_feat.device).flatten())
        if not out_coords_key.is_key_set():
            out_coords_key.set_key(*coords_manager._named(map, "pruned").get_key())
        return features


class MinkowskiPruning(MinkowskiModuleBase):
    def forward(self, input: SparseTensor, mask: torch.Tensor) -> SparseTensor:
        key = CoordinateMapKey(input.D + 1)
        return input._on(MinkowskiPruningFunction.apply(input.F, mask, input.coordinate_key, key, input._manager), key)


class MinkowskiUnionFunction:
    @staticmethod
    def apply(
        in_coords_keys: list[CoordinateMapKey],
        out_coords_key: CoordinateMapKey,
        coordinate_manager: CoordinateManager,
        *in_feats: torch.Tensor,
    ) -> torch.Tensor:
        op = Op.union([coordinate_manager._on_grid(key) for key in in_coords_keys])
        features, map = _bridge.sparse(op, *_bridge.alike(*in_feats))
        if not out_coords_key.is_key_set():
            out_coords_key.set_key(*coordinate_manager._named(map, "union").get_key())
        return features


class MinkowskiUnion(MinkowskiModuleBase):
    def forward(self, *inputs: SparseTensor) -> SparseTensor:
        first, key = inputs[0], CoordinateMapKey(inputs[0].D + 1)
        for other in inputs:
            first._require_manager_of(other)
        keys = [input.coordinate_key for input in inputs]
        return first._on(MinkowskiUnionFunction.apply(keys, key, first._manager, *(input.F for input in inputs)), key)

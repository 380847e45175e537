"""Batch and instance norms."""

from __future__ import annotations

from typing import Any

import torch
from torch import nn

from . import _bridge
from ._engine import Op
from .common import MinkowskiModuleBase
from .key import CoordinateMapKey
from .manager import CoordinateManager
from .rows import Rows
from .sparse import SparseTensor


def _is_ordinary(norm: Any, features: torch.Tensor) -> bool:
    """Whether the engine can stand in for the module: one that has all its tensors, and that nobody has hooked."""
    hooks = "_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks"
    return (
        type(norm) is nn.BatchNorm1d
        and "forward" not in vars(norm)
        and not any(getattr(norm, name) for name in hooks)
        and all(part is not None for part in (norm.weight, norm.bias, norm.momentum))
        and norm.running_mean is not None
        and norm.track_running_stats
        and norm.running_mean.dtype == (torch.float64 if features.dtype == torch.float64 else torch.float32)
        and len(features) > 1
    )


class MinkowskiBatchNorm(nn.Module):
    """`bn` on the features. The engine's kernels compute an ordinary one, faster and with the same bits on any threads."""

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
    ) -> None:
        super().__init__()
        self.bn: Any = nn.BatchNorm1d(num_features, eps, momentum, affine, track_running_stats)

    def forward(self, input: Rows) -> Rows:
        bn = self.bn
        if not _is_ordinary(bn, input.F):
            return input._with(bn(input.F))
        op = Op.batch_norm(input._rows(), bn.eps, bn.momentum if bn.training else None)
        return input._with(
            _bridge.plain(op, input.F, bn.weight, bn.bias, bn.running_mean, bn.running_var, bn.num_batches_tracked)
        )

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.bn.extra_repr()})"


class MinkowskiSyncBatchNorm(MinkowskiBatchNorm):
    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        process_group: Any = None,
    ) -> None:
        nn.Module.__init__(self)
        self.bn = nn.SyncBatchNorm(num_features, eps, momentum, affine, track_running_stats, process_group)

    @classmethod
    def convert_sync_batchnorm(cls, module: nn.Module, process_group: Any = None) -> nn.Module:
        """Replaces each `MinkowskiBatchNorm` by one of these, with the same tensors."""
        if isinstance(module, MinkowskiBatchNorm):
            synced = cls(module.bn.num_features).train(module.training)
            synced.bn = nn.SyncBatchNorm.convert_sync_batchnorm(module.bn, process_group)
            return synced
        for name, child in module.named_children():
            setattr(module, name, cls.convert_sync_batchnorm(child, process_group))
        return module


class MinkowskiInstanceNormFunction:
    @staticmethod
    def apply(
        in_feat: torch.Tensor,
        in_coords_key: CoordinateMapKey,
        glob_coords_key: Any,
        coords_manager: CoordinateManager,
        gpooling_mode: Any = None,
    ) -> torch.Tensor:
        return _bridge.plain(Op.instance_norm(coords_manager._map(in_coords_key), MinkowskiInstanceNorm.eps), in_feat)


class MinkowskiInstanceNorm(MinkowskiModuleBase):
    eps = 1e-8

    def __init__(self, num_features: int) -> None:
        super().__init__()
        self.num_features = num_features
        self.weight, self.bias = nn.Parameter(torch.ones(1, num_features)), nn.Parameter(torch.zeros(1, num_features))

    def reset_parameters(self) -> None:
        nn.init.ones_(self.weight)
        nn.init.zeros_(self.bias)

    def forward(self, input: SparseTensor) -> SparseTensor:
        return input._with(_bridge.plain(Op.instance_norm(input._rows(), self.eps), input.F, self.weight, self.bias))

    def extra_repr(self) -> str:
        return f"nchannels={self.num_features}"


class MinkowskiStableInstanceNorm(MinkowskiInstanceNorm):
    eps = 1e-6

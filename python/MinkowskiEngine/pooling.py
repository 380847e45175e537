"""Local and global pooling."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch

from . import _bridge, windowed
from ._engine import Op
from .common import MinkowskiModuleBase, PoolingMode
from .field import TensorField
from .kernel import KernelGenerator
from .key import CoordinateMapKey
from .manager import CoordinateManager
from .sparse import SparseTensor


class MinkowskiLocalPoolingFunction:
    transposed = False

    @classmethod
    def apply(
        cls,
        input_features: torch.Tensor,
        pooling_mode: PoolingMode,
        kernel_generator: KernelGenerator,
        in_coordinate_map_key: CoordinateMapKey,
        out_coordinate_map_key: CoordinateMapKey | None,
        coordinate_manager: CoordinateManager,
    ) -> torch.Tensor:
        op: Any = Op.pool_transpose if cls.transposed else partial(Op.pool, mode=pooling_mode.reduction)
        keys = in_coordinate_map_key, out_coordinate_map_key
        return windowed.run(op, [input_features], kernel_generator, cls.transposed, *keys, coordinate_manager)


class MinkowskiLocalPoolingTransposeFunction(MinkowskiLocalPoolingFunction):
    transposed = True


class MinkowskiPoolingBase(MinkowskiModuleBase):
    def __init__(
        self,
        kernel_size: Any,
        stride: Any = 1,
        dilation: Any = 1,
        kernel_generator: KernelGenerator | None = None,
        is_transpose: bool = False,
        pooling_mode: PoolingMode = PoolingMode.LOCAL_AVG_POOLING,
        dimension: int | None = -1,
    ) -> None:
        super().__init__()
        self.kernel_generator = kernel_generator or KernelGenerator(kernel_size, stride, dilation, dimension=dimension)
        self.is_transpose, self.pooling_mode, self.dimension = is_transpose, pooling_mode, dimension
        self.pooling = MinkowskiLocalPoolingTransposeFunction() if is_transpose else MinkowskiLocalPoolingFunction()

    def forward(self, input: SparseTensor, coordinates: Any = None) -> SparseTensor:
        kernel = self.kernel_generator
        key = windowed.key_for(input, coordinates, kernel, self.is_transpose)
        return input._on(
            self.pooling.apply(input.F, self.pooling_mode, kernel, input.coordinate_key, key, input._manager), key
        )

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.kernel_generator})"


class MinkowskiAvgPooling(MinkowskiPoolingBase):
    def __init__(
        self,
        kernel_size: Any = -1,
        stride: Any = 1,
        dilation: Any = 1,
        kernel_generator: KernelGenerator | None = None,
        dimension: int | None = None,
    ) -> None:
        super().__init__(
            kernel_size, stride, dilation, kernel_generator, False, PoolingMode.LOCAL_AVG_POOLING, dimension
        )


class MinkowskiSumPooling(MinkowskiPoolingBase):
    def __init__(
        self,
        kernel_size: Any,
        stride: Any = 1,
        dilation: Any = 1,
        kernel_generator: KernelGenerator | None = None,
        dimension: int | None = None,
    ) -> None:
        super().__init__(
            kernel_size, stride, dilation, kernel_generator, False, PoolingMode.LOCAL_SUM_POOLING, dimension
        )


class MinkowskiMaxPooling(MinkowskiPoolingBase):
    def __init__(
        self,
        kernel_size: Any,
        stride: Any = 1,
        dilation: Any = 1,
        kernel_generator: KernelGenerator | None = None,
        dimension: int | None = None,
    ) -> None:
        super().__init__(
            kernel_size, stride, dilation, kernel_generator, False, PoolingMode.LOCAL_MAX_POOLING, dimension
        )


class MinkowskiPoolingTranspose(MinkowskiPoolingBase):
    def __init__(
        self,
        kernel_size: Any,
        stride: Any,
        dilation: Any = 1,
        kernel_generator: KernelGenerator | None = None,
        expand_coordinates: bool = False,
        dimension: int | None = None,
    ) -> None:
        super().__init__(kernel_size, stride, dilation, kernel_generator, True, dimension=dimension)
        self.kernel_generator.expand_coordinates |= expand_coordinates


class MinkowskiGlobalPoolingFunction:
    @staticmethod
    def apply(
        input_features: torch.Tensor,
        pooling_mode: PoolingMode,
        in_coordinate_map_key: CoordinateMapKey,
        out_coordinate_map_key: CoordinateMapKey | None,
        coordinate_manager: CoordinateManager,
    ) -> torch.Tensor:
        op = Op.global_pool(coordinate_manager._map(in_coordinate_map_key), pooling_mode.reduction)
        features, map = _bridge.sparse(op, input_features)
        if out_coordinate_map_key is not None and not out_coordinate_map_key.is_key_set():
            out_coordinate_map_key.set_key(*coordinate_manager._origin(map).get_key())
        return features


class MinkowskiGlobalPooling(MinkowskiModuleBase):
    """One row for each batch item that is present, in ascending order."""

    def __init__(self, mode: PoolingMode = PoolingMode.GLOBAL_AVG_POOLING_PYTORCH_INDEX) -> None:
        super().__init__()
        self.pooling_mode, self.pooling = mode, MinkowskiGlobalPoolingFunction()

    def forward(self, input: SparseTensor | TensorField, coordinates: Any = None) -> SparseTensor:
        manager, key = input._manager, CoordinateMapKey(input.D + 1)
        if isinstance(input, TensorField):
            key = manager._field_origin(input.coordinate_key)
            return input._voxels(Op.pool_onto(input._rows(), manager._map(key), self.pooling_mode.reduction), key)
        return input._on(self.pooling.apply(input.F, self.pooling_mode, input.coordinate_key, key, manager), key)

    def extra_repr(self) -> str:
        return f"mode={self.pooling_mode.name}"


class MinkowskiGlobalSumPooling(MinkowskiGlobalPooling):
    def __init__(self, mode: PoolingMode = PoolingMode.GLOBAL_SUM_POOLING_PYTORCH_INDEX) -> None:
        super().__init__(mode)


class MinkowskiGlobalAvgPooling(MinkowskiGlobalPooling):
    pass


class MinkowskiGlobalMaxPooling(MinkowskiGlobalPooling):
    def __init__(self, mode: PoolingMode = PoolingMode.GLOBAL_MAX_POOLING_PYTORCH_INDEX) -> None:
        super().__init__(mode)

"""The regions that kernels cover."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch

from ._engine import Region
from .common import RegionType, convert_to_int_list


class KernelGenerator:
    def __init__(
        self,
        kernel_size: Any = -1,
        stride: Any = 1,
        dilation: Any = 1,
        is_transpose: bool = False,
        region_type: int = RegionType.HYPER_CUBE,
        region_offsets: Any = None,
        expand_coordinates: bool = False,
        axis_types: Any = None,
        dimension: int | None = -1,
    ) -> None:
        if dimension is None or dimension < 1:
            raise ValueError(f"a kernel needs its `dimension`, not {dimension}")
        self.kernel_size, self.kernel_stride, self.kernel_dilation = (
            convert_to_int_list(values, dimension) for values in (kernel_size, stride, dilation)
        )
        self.region_type = RegionType(region_type)
        self.region_offsets = torch.as_tensor([] if region_offsets is None else region_offsets, dtype=torch.int32)
        self.axis_types, self.dimension, self.expand_coordinates = axis_types, dimension, expand_coordinates
        self.kernel_volume = self._region().volume
        self.requires_strided_coordinates = all(step == 1 for step in self.kernel_stride)

    def _region(self) -> Region:
        offsets = self.region_offsets.tolist() if self.region_type == RegionType.CUSTOM else None
        sizes, stride, dilation = (
            [max(value, 0) for value in values]
            for values in (self.kernel_size, self.kernel_stride, self.kernel_dilation)
        )
        return Region(sizes, stride, dilation, self.region_type == RegionType.HYPER_CROSS, offsets)

    def get_kernel(self, tensor_stride: Any, is_transpose: bool) -> tuple[RegionType, torch.Tensor, int]:
        return self.region_type, self.region_offsets, self.kernel_volume

    def __repr__(self) -> str:
        return f"kernel_size={self.kernel_size}, stride={self.kernel_stride}, dilation={self.kernel_dilation}"


class KernelRegion(NamedTuple):
    kernel_size: Any
    kernel_stride: Any
    kernel_dilation: Any
    region_type: RegionType
    offset: Any
    dimension: int


def get_kernel_volume(region_type: int, kernel_size: Any, region_offset: Any, axis_types: Any, dimension: int) -> int:
    return KernelGenerator(kernel_size, 1, 1, False, region_type, region_offset, dimension=dimension).kernel_volume

"""Enums, base classes and small helpers."""

import platform
from abc import ABC
from enum import Enum, IntEnum
from typing import Any

import numpy as np
import torch

from . import _engine

RegionType = IntEnum("RegionType", ["HYPER_CUBE", "HYPER_CROSS", "CUSTOM"], start=0)
BroadcastMode = IntEnum("BroadcastMode", ["ELEMENTWISE_ADDITON", "ELEMENTWISE_MULTIPLICATION"], start=0)

# These choose among MinkowskiEngine's implementations, and change nothing here.
MinkowskiAlgorithm = IntEnum("MinkowskiAlgorithm", ["DEFAULT", "MEMORY_EFFICIENT", "SPEED_OPTIMIZED"], start=0)
ConvolutionMode = IntEnum("ConvolutionMode", ["DEFAULT", "DIRECT_GEMM", "COPY_GEMM"], start=0)
CoordinateMapType = IntEnum("CoordinateMapType", ["CPU", "CUDA"], start=0)
GPUMemoryAllocatorType = IntEnum("GPUMemoryAllocatorType", ["PYTORCH", "CUDA"], start=0)


class PoolingMode(IntEnum):
    LOCAL_SUM_POOLING = 0
    LOCAL_AVG_POOLING = 1
    LOCAL_MAX_POOLING = 2
    GLOBAL_SUM_POOLING_DEFAULT = 3
    GLOBAL_AVG_POOLING_DEFAULT = 4
    GLOBAL_MAX_POOLING_DEFAULT = 5
    GLOBAL_SUM_POOLING_KERNEL = 6
    GLOBAL_AVG_POOLING_KERNEL = 7
    GLOBAL_MAX_POOLING_KERNEL = 8
    GLOBAL_SUM_POOLING_PYTORCH_INDEX = 9
    GLOBAL_AVG_POOLING_PYTORCH_INDEX = 10
    GLOBAL_MAX_POOLING_PYTORCH_INDEX = 11

    @property
    def reduction(self) -> str:
        return ("sum", "average", "max")[self % 3]


class SparseTensorOperationMode(Enum):
    SEPARATE_COORDINATE_MANAGER = 0
    SHARE_COORDINATE_MANAGER = 1


class SparseTensorQuantizationMode(Enum):
    RANDOM_SUBSAMPLE = 0
    UNWEIGHTED_AVERAGE = 1
    UNWEIGHTED_SUM = 2
    NO_QUANTIZATION = 3
    MAX_POOL = 4
    SPLAT_LINEAR_INTERPOLATION = 5

    @property
    def reduction(self) -> str:
        return ("first", "average", "sum", "first", "max", "splat")[self.value]


class MinkowskiModuleBase(torch.nn.Module):
    pass


class MinkowskiNetwork(torch.nn.Module, ABC):
    def __init__(self, D: int) -> None:
        super().__init__()
        self.D = D


def convert_to_int_list(arg: Any, dimension: int) -> list[int]:
    """One value for each axis, from one for all or from a sequence."""
    values = np.asarray(arg.cpu() if isinstance(arg, torch.Tensor) else arg).astype(int)
    return [int(values)] * dimension if values.ndim == 0 else values.tolist()


def convert_to_int_tensor(arg: Any, dimension: int) -> torch.Tensor:
    return torch.tensor(convert_to_int_list(arg, dimension), dtype=torch.int32)


def is_cuda_available() -> bool:
    """Whether this build has CUDA kernels."""
    return _engine.HAS_CUDA


def set_gpu_allocator(backend: GPUMemoryAllocatorType) -> None:
    """Results are always in the memory pool of the CUDA driver."""


set_memory_manager_backend = set_gpu_allocator


def print_diagnostics() -> None:
    kernels = "CPU and CUDA" if is_cuda_available() else "CPU"
    print(f"candle-minkowski for the {kernels}; torch {torch.__version__}; Python {platform.python_version()}")

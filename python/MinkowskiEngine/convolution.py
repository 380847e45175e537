"""Convolutions."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch
from torch import nn

from . import windowed
from ._bridge import autocast
from ._engine import Op
from .common import ConvolutionMode, MinkowskiModuleBase
from .kernel import KernelGenerator
from .key import CoordinateMapKey
from .manager import CoordinateManager
from .sparse import SparseTensor


class MinkowskiConvolutionFunction:
    transposed = False

    @classmethod
    def apply(
        cls,
        input_features: torch.Tensor,
        kernel_weights: torch.Tensor,
        kernel_generator: KernelGenerator,
        convolution_mode: ConvolutionMode,
        in_coordinate_map_key: CoordinateMapKey,
        out_coordinate_map_key: CoordinateMapKey | None,
        coordinate_manager: CoordinateManager,
        bias: torch.Tensor | None = None,
    ) -> torch.Tensor:
        op, tensors = partial(Op.conv, transposed=cls.transposed), [autocast(input_features), kernel_weights, bias]
        keys = in_coordinate_map_key, out_coordinate_map_key
        return windowed.run(op, tensors, kernel_generator, cls.transposed, *keys, coordinate_manager)


class MinkowskiConvolutionTransposeFunction(MinkowskiConvolutionFunction):
    transposed = True


def _draw(layer: nn.Module, fan: int) -> None:
    """One `uniform_` for the kernel and one for the bias, so that a seed gives MinkowskiEngine's weights."""
    for parameter in (layer.kernel, layer.bias):
        if isinstance(parameter, torch.Tensor):
            parameter.data.uniform_(-(fan**-0.5), fan**-0.5)


class MinkowskiConvolutionBase(MinkowskiModuleBase):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any = -1,
        stride: Any = 1,
        dilation: Any = 1,
        bias: bool = False,
        kernel_generator: KernelGenerator | None = None,
        is_transpose: bool = False,
        expand_coordinates: bool = False,
        convolution_mode: ConvolutionMode = ConvolutionMode.DEFAULT,
        dimension: int | None = -1,
    ) -> None:
        super().__init__()
        self.kernel_generator = kernel_generator or KernelGenerator(kernel_size, stride, dilation, dimension=dimension)
        self.kernel_generator.expand_coordinates = expand_coordinates
        self.in_channels, self.out_channels, self.dimension = in_channels, out_channels, dimension
        self.is_transpose, self.convolution_mode = is_transpose, convolution_mode
        self.use_mm = self.kernel_generator._region().is_pointwise
        offsets = [] if self.use_mm else [self.kernel_generator.kernel_volume]
        self.kernel = nn.Parameter(torch.empty(*offsets, in_channels, out_channels, dtype=torch.float32))
        self.bias = nn.Parameter(self.kernel.new_empty(1, out_channels)) if bias else None
        self.conv = MinkowskiConvolutionTransposeFunction() if is_transpose else MinkowskiConvolutionFunction()

    def forward(self, input: SparseTensor, coordinates: Any = None) -> SparseTensor:
        if not isinstance(input, SparseTensor):
            raise TypeError(f"{type(self).__name__} takes a SparseTensor, not a {type(input).__name__}")
        kernel, own = self.kernel_generator, input.coordinate_key
        key = (
            own
            if self.use_mm and coordinates is None
            else windowed.key_for(input, coordinates, kernel, self.is_transpose)
        )
        features = self.conv.apply(
            input.F, self.kernel, kernel, self.convolution_mode, own, key, input._manager, self.bias
        )
        return input._on(features, key)

    def reset_parameters(self, is_transpose: bool = False) -> None:
        _draw(self, (self.out_channels if is_transpose else self.in_channels) * self.kernel_generator.kernel_volume)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(in={self.in_channels}, out={self.out_channels}, {self.kernel_generator})"


class MinkowskiConvolution(MinkowskiConvolutionBase):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any = -1,
        stride: Any = 1,
        dilation: Any = 1,
        bias: bool = False,
        kernel_generator: KernelGenerator | None = None,
        expand_coordinates: bool = False,
        convolution_mode: ConvolutionMode = ConvolutionMode.DEFAULT,
        dimension: int | None = None,
    ) -> None:
        shape = in_channels, out_channels, kernel_size, stride, dilation, bias, kernel_generator
        MinkowskiConvolutionBase.__init__(self, *shape, False, expand_coordinates, convolution_mode, dimension)
        self.reset_parameters()


class MinkowskiConvolutionTranspose(MinkowskiConvolutionBase):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any = -1,
        stride: Any = 1,
        dilation: Any = 1,
        bias: bool = False,
        kernel_generator: KernelGenerator | None = None,
        expand_coordinates: bool = False,
        convolution_mode: ConvolutionMode = ConvolutionMode.DEFAULT,
        dimension: int | None = None,
    ) -> None:
        shape = in_channels, out_channels, kernel_size, stride, dilation, bias, kernel_generator
        MinkowskiConvolutionBase.__init__(self, *shape, True, expand_coordinates, convolution_mode, dimension)
        self.reset_parameters(True)


class MinkowskiGenerativeConvolutionTranspose(MinkowskiConvolutionBase):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any = -1,
        stride: Any = 1,
        dilation: Any = 1,
        bias: bool = False,
        kernel_generator: KernelGenerator | None = None,
        convolution_mode: ConvolutionMode = ConvolutionMode.DEFAULT,
        dimension: int | None = None,
    ) -> None:
        shape = in_channels, out_channels, kernel_size, stride, dilation, bias, kernel_generator
        MinkowskiConvolutionBase.__init__(self, *shape, True, True, convolution_mode, dimension)
        self.reset_parameters(True)


class MinkowskiChannelwiseConvolution(MinkowskiModuleBase):
    def __init__(
        self,
        in_channels: int,
        kernel_size: Any = -1,
        stride: Any = 1,
        dilation: Any = 1,
        bias: bool = False,
        kernel_generator: KernelGenerator | None = None,
        dimension: int = -1,
    ) -> None:
        super().__init__()
        self.kernel_generator = kernel_generator or KernelGenerator(kernel_size, stride, dilation, dimension=dimension)
        self.in_channels, self.dimension = in_channels, dimension
        self.kernel_shape = self.kernel_generator.kernel_volume, in_channels
        self.kernel = nn.Parameter(torch.empty(self.kernel_shape, dtype=torch.float32))
        self.bias = nn.Parameter(self.kernel.new_empty(1, in_channels)) if bias else None
        self.reset_parameters()

    def forward(self, input: SparseTensor, coords: Any = None) -> SparseTensor:
        kernel, tensors = self.kernel_generator, [autocast(input.F), self.kernel, self.bias]
        key = windowed.key_for(input, coords, kernel, False)
        return input._on(
            windowed.run(Op.channelwise_conv, tensors, kernel, False, input.coordinate_key, key, input._manager), key
        )

    def reset_parameters(self, is_transpose: bool = False) -> None:
        _draw(self, self.in_channels * self.kernel_generator.kernel_volume)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(in={self.in_channels}, {self.kernel_generator})"

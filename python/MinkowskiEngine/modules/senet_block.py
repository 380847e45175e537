"""Blocks with squeeze-and-excitation."""

from __future__ import annotations

from typing import Any

from torch import nn

from ..broadcast import MinkowskiBroadcastMultiplication
from ..pointwise import MinkowskiLinear, MinkowskiReLU, MinkowskiSigmoid
from ..pooling import MinkowskiGlobalPooling
from ..sparse import SparseTensor
from .resnet_block import BasicBlock, Bottleneck


class SELayer(nn.Module):
    def __init__(self, channel: int, reduction: int = 16, D: int = -1) -> None:
        super().__init__()
        squeeze, excite = MinkowskiLinear(channel, channel // reduction), MinkowskiLinear(channel // reduction, channel)
        self.fc = nn.Sequential(squeeze, MinkowskiReLU(inplace=True), excite, MinkowskiSigmoid())
        self.pooling, self.broadcast_mul = MinkowskiGlobalPooling(), MinkowskiBroadcastMultiplication()

    def forward(self, x: SparseTensor) -> Any:
        return self.broadcast_mul(x, self.fc(self.pooling(x)))


class SEBasicBlock(BasicBlock):
    def __init__(
        self,
        inplanes: int,
        planes: int,
        stride: Any = 1,
        dilation: Any = 1,
        downsample: nn.Module | None = None,
        reduction: int = 16,
        D: int = -1,
    ) -> None:
        super().__init__(inplanes, planes, stride, dilation, downsample, dimension=D)
        self.se = SELayer(planes, reduction, D)

    def _branch(self, x: SparseTensor) -> Any:
        return self.se(super()._branch(x))


class SEBottleneck(Bottleneck):
    def __init__(
        self,
        inplanes: int,
        planes: int,
        stride: Any = 1,
        dilation: Any = 1,
        downsample: nn.Module | None = None,
        D: int = 3,
        reduction: int = 16,
    ) -> None:
        super().__init__(inplanes, planes, stride, dilation, downsample, dimension=D)
        self.se = SELayer(planes * self.expansion, reduction, D)

    def _branch(self, x: SparseTensor) -> Any:
        return self.se(super()._branch(x))

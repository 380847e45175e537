"""The blocks of ResNets and MinkUNets."""

from __future__ import annotations

from typing import Any

from torch import nn

from ..convolution import MinkowskiConvolution
from ..normalization import MinkowskiBatchNorm
from ..pointwise import MinkowskiReLU
from ..sparse import SparseTensor


class _Block(nn.Module):
    """`relu(branch(x) + downsample(x))`, whose branch has the layers `conv1`, `norm1`, `conv2` and so on."""

    expansion = 1

    def __init__(
        self,
        inplanes: int,
        planes: int,
        stride: Any = 1,
        dilation: Any = 1,
        downsample: nn.Module | None = None,
        bn_momentum: float = 0.1,
        dimension: int = -1,
    ) -> None:
        super().__init__()
        layers = self._layers(planes, stride, dilation)
        for number, (channels, size, step, gap) in enumerate(layers, 1):
            conv = MinkowskiConvolution(inplanes, channels, size, step, gap, dimension=dimension)
            self.add_module(f"conv{number}", conv)
            self.add_module(f"norm{number}", MinkowskiBatchNorm(channels, momentum=bn_momentum))
            inplanes = channels
        self.relu, self.downsample, self._depth = MinkowskiReLU(inplace=True), downsample, len(layers)

    def _layers(self, planes: int, stride: Any, dilation: Any) -> list[tuple[Any, ...]]:
        """The channels, size, stride and dilation of each convolution."""
        raise NotImplementedError

    def _branch(self, x: SparseTensor) -> SparseTensor:
        for number in range(1, self._depth + 1):
            x = getattr(self, f"norm{number}")(getattr(self, f"conv{number}")(x if number == 1 else self.relu(x)))
        return x

    def forward(self, x: SparseTensor) -> Any:
        out = self._branch(x)
        out += x if self.downsample is None else self.downsample(x)
        return self.relu(out)


class BasicBlock(_Block):
    def _layers(self, planes: int, stride: Any, dilation: Any) -> list[tuple[Any, ...]]:
        return [(planes, 3, stride, dilation), (planes, 3, 1, dilation)]


class Bottleneck(_Block):
    expansion = 4

    def _layers(self, planes: int, stride: Any, dilation: Any) -> list[tuple[Any, ...]]:
        return [(planes, 1, 1, 1), (planes, 3, stride, dilation), (planes * self.expansion, 1, 1, 1)]

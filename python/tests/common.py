import MinkowskiEngine as ME
import torch
from MinkowskiEngine.modules.resnet_block import BasicBlock
from torch import nn


def cloud(points=600, channels=3, seed=0, items=2):
    """Unique coordinates, grouped by batch item, and their features."""
    generator = torch.Generator().manual_seed(seed)
    cells = [torch.randint(-6, 6, (points, 3), generator=generator).unique(dim=0) for _ in range(items)]
    coordinates = ME.utils.batched_coordinates(cells)
    return coordinates, torch.randn(len(coordinates), channels, generator=generator)


def tensor(**options):
    coordinates, features = cloud(**options)
    return ME.SparseTensor(features, coordinates)


class UNet(ME.MinkowskiNetwork):
    def __init__(self, width=16):
        ME.MinkowskiNetwork.__init__(self, 3)
        self.stem = nn.Sequential(
            ME.MinkowskiConvolution(3, width, 3, dimension=3),
            ME.MinkowskiBatchNorm(width),
            ME.MinkowskiReLU(inplace=True),
        )
        self.inner = nn.Sequential(
            ME.MinkowskiConvolution(width, width, 2, 2, dimension=3),
            BasicBlock(width, width, dimension=3),
            ME.MinkowskiConvolutionTranspose(width, width, 2, 2, dimension=3),
        )
        self.final = ME.MinkowskiConvolution(2 * width, 4, 1, bias=True, dimension=3)

    def forward(self, x):
        x = self.stem(x)
        return self.final(ME.cat(self.inner(x), x))


def gradients(net, x):
    net.zero_grad()
    net(x).F.float().square().mean().backward()
    return torch.cat([parameter.grad.flatten() for parameter in net.parameters()])

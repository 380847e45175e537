"""Checks the Python package on CUDA tensors, on the default stream and on another, against its results on the CPU."""

import copy
import sys

import minkunet
import torch


def step(net: torch.nn.Module, coordinates: torch.Tensor, features: torch.Tensor, device: str) -> list[torch.Tensor]:
    """The logits and every gradient."""
    own = copy.deepcopy(net, {id(net.e): net.e}).to(device)
    logits = own(engine.tensor(coordinates.to(device), features.to(device))).F
    logits.square().mean().backward()
    return [logits.detach().cpu(), torch.cat([weights.grad.flatten() for weights in own.parameters()]).cpu()]


if __name__ == "__main__":
    torch.manual_seed(0)
    engine = minkunet.Minkowski()
    coordinates = engine.ME.utils.batched_coordinates([torch.randint(48, (20_000, 3)).unique(dim=0) for _ in range(2)])
    case = minkunet.MinkUNet(engine, 3, 20, *minkunet.NETS["14A"]), coordinates, torch.randn(len(coordinates), 3)
    wanted, first = step(*case, "cpu"), step(*case, "cuda")
    with torch.cuda.stream(torch.cuda.Stream()):
        second = step(*case, "cuda")
    errors = [float((got - want).norm() / want.norm()) for got, want in zip(first, wanted)]
    repeats = all(a.equal(b) for a, b in zip(first, second))
    print(f"logits off by {errors[0]:.1e}, gradients by {errors[1]:.1e}; the same bits on another stream: {repeats}")
    sys.exit(not (errors[0] < 1e-4 and errors[1] < 2e-2 and repeats))

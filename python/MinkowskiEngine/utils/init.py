"""Initial values of kernels."""

from typing import Any

import torch


def kaiming_normal_(
    tensor: torch.Tensor, a: float = 0, mode: Any = "fan_in", nonlinearity: Any = "leaky_relu"
) -> torch.Tensor:
    """He's normal values for an `[offsets, in, out]` kernel. As in MinkowskiEngine, a matrix is read as `[out, in]`."""
    if tensor.ndim != 3:
        return torch.nn.init.kaiming_normal_(tensor, a, mode, nonlinearity)
    offsets, inputs, outputs = tensor.shape
    fan = offsets * {"fan_in": inputs, "fan_out": outputs}[mode.lower()]
    return torch.nn.init.normal_(tensor, 0, torch.nn.init.calculate_gain(nonlinearity, a) / fan**0.5)

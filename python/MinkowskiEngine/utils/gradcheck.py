"""torch's check of gradients, for an object with `apply`."""

from typing import Any

import torch


def gradcheck(func: Any, inputs: Any, **options: Any) -> bool:
    return torch.autograd.gradcheck(func.apply, inputs, **options)

"""Joining tensors that have the same rows."""

import builtins
from typing import Any

import torch


def _operands(given: tuple[Any, ...]) -> tuple[Any, list[torch.Tensor]]:
    """The first of the tensors, or of one list of them, and the features of all."""
    tensors = given[0] if len(given) == 1 and isinstance(given[0], (list, tuple)) else given
    return tensors[0], [tensors[0]._features_of(tensor) for tensor in tensors]


def cat(*sparse_tensors: Any) -> Any:
    first, features = _operands(sparse_tensors)
    return first._with(torch.cat(features, 1))


def sum(*sparse_tensors: Any) -> Any:
    first, features = _operands(sparse_tensors)
    return first._with(builtins.sum(features[1:], features[0]))


def mean(*sparse_tensors: Any) -> Any:
    first, features = _operands(sparse_tensors)
    return first._with(torch.stack(features).mean(0))


def var(*sparse_tensors: Any) -> Any:
    first, features = _operands(sparse_tensors)
    return first._with(torch.stack(features).var(0, correction=0))


class MinkowskiStackCat(torch.nn.Sequential):
    def forward(self, x: Any) -> Any:
        return cat([module(x) for module in self])


class MinkowskiStackSum(torch.nn.Sequential):
    def forward(self, x: Any) -> Any:
        return sum([module(x) for module in self])


class MinkowskiStackMean(torch.nn.Sequential):
    def forward(self, x: Any) -> Any:
        return mean([module(x) for module in self])


class MinkowskiStackVar(torch.nn.Sequential):
    def forward(self, x: Any) -> Any:
        return var([module(x) for module in self])

"""Joining samples into a batch."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np
import torch


def as_tensor(values: Any) -> torch.Tensor:
    """torch cannot share an array that is read-only or runs backwards."""
    return (
        torch.from_numpy(np.require(values, requirements=["C", "W"]))
        if isinstance(values, np.ndarray)
        else torch.as_tensor(values)
    )


def batched_coordinates(coords: Sequence[Any], dtype: torch.dtype = torch.int32, device: Any = None) -> torch.Tensor:
    """The samples' coordinates below each other, each after its number. Floats are floored for an integer `dtype`."""
    samples = [as_tensor(sample).to(device or "cpu") for sample in coords]
    if not dtype.is_floating_point:
        samples = [sample.floor() if sample.is_floating_point() else sample for sample in samples]
    return torch.cat(
        [torch.nn.functional.pad(sample.to(dtype), (1, 0), value=number) for number, sample in enumerate(samples)]
    )


def sparse_collate(
    coords: Sequence[Any],
    feats: Sequence[Any],
    labels: Sequence[Any] | None = None,
    dtype: torch.dtype = torch.int32,
    device: Any = None,
) -> tuple[Any, ...]:
    """Coordinates and features, and labels if there are any. Labels that are not arrays stay a list."""
    coordinates, features = (
        batched_coordinates(coords, dtype, device),
        torch.cat([as_tensor(sample) for sample in feats]),
    )
    if len(coordinates) != len(features):
        raise ValueError(
            f"sparse_collate: there are {len(coordinates)} coordinates, but {len(features)} rows of features"
        )
    if labels is None:
        return coordinates, features
    are_arrays = isinstance(labels[0], (np.ndarray, torch.Tensor))
    return coordinates, features, torch.cat([as_tensor(sample) for sample in labels]) if are_arrays else list(labels)


def batch_sparse_collate(data: Sequence[Any], dtype: torch.dtype = torch.int32, device: Any = None) -> tuple[Any, ...]:
    coords, feats, *labels = zip(*data)
    return sparse_collate(coords, feats, labels[0] if labels else None, dtype, device)


class SparseCollation:
    """`batch_sparse_collate` of as many samples as stay within a positive `limit_numpoints`."""

    def __init__(self, limit_numpoints: int = -1, dtype: torch.dtype = torch.int32, device: Any = None) -> None:
        self.limit_numpoints, self.dtype, self.device = limit_numpoints, dtype, device

    def __call__(self, list_data: Sequence[Any]) -> tuple[Any, ...]:
        totals = accumulate(len(sample[0]) for sample in list_data)
        kept = [sample for sample, total in zip(list_data, totals) if not 0 < self.limit_numpoints < total]
        if len(kept) < len(list_data):
            logging.warning("only %d of %d samples fit into %d points", len(kept), len(list_data), self.limit_numpoints)
        return batch_sparse_collate(kept, self.dtype, self.device)

"""Thinning a cloud to one point per voxel."""

from typing import Any

import numpy as np
import torch

from .. import _engine
from .._bridge import all_taken, lent
from ..manager import CoordinateManager
from .collation import as_tensor


def _voxels(coordinates: Any, size: Any = 1.0, labels: Any = None, on_conflict: int = 0) -> list[torch.Tensor]:
    """The voxels, each one's first point, each point's voxel, and with labels the voxels' own."""
    points = as_tensor(coordinates)
    given = [points if points.dtype == torch.float32 else points.double()]
    given += [] if labels is None else [as_tensor(labels).to(points.device).long().flatten()]
    sizes = torch.as_tensor(size, dtype=torch.float64).flatten().tolist()
    return all_taken(_engine.quantize([lent(tensor) for tensor in given], sizes, on_conflict))


def _like(given: Any, values: torch.Tensor) -> Any:
    return values.cpu().numpy() if isinstance(given, np.ndarray) else values.to(given.device)


def sparse_quantize(
    coordinates: Any,
    features: Any = None,
    labels: Any = None,
    ignore_label: int = -100,
    return_index: bool = False,
    return_inverse: bool = False,
    return_maps_only: bool = False,
    quantization_size: Any = None,
    device: Any = "cpu",
) -> Any:
    """The voxels in order of first occurrence, then whichever apply of features, labels, index and inverse.

    A voxel has the features and the label of its first point. As in MinkowskiEngine 0.5.4, with whose labels programs
    were tuned, `ignore_label` changes nothing: `quantize_label` gives it to the voxels whose points disagree.
    """
    size = 1.0 if quantization_size is None else quantization_size
    voxels, index, inverse = _voxels(as_tensor(coordinates).to(device), size)
    if return_maps_only:
        return (index, inverse) if return_inverse else index
    results = [voxels, *(given[_like(given, index)] for given in (features, labels) if given is not None)]
    results += [index] * return_index + [inverse] * return_inverse
    return tuple(results) if len(results) > 1 else voxels


def quantize(coords: Any) -> tuple[Any, ...]:
    """Each voxel's first point, and each point's voxel."""
    return tuple(_like(coords, values) for values in _voxels(coords)[1:])


def quantize_label(coords: Any, labels: Any, ignore_label: int) -> tuple[Any, ...]:
    """The same, and each voxel's label."""
    return tuple(_like(coords, values) for values in _voxels(coords, 1.0, labels, ignore_label)[1:])


def unique_coordinate_map(coordinates: torch.Tensor, tensor_stride: Any = 1) -> tuple[torch.Tensor, torch.Tensor]:
    return CoordinateManager(coordinates.shape[1] - 1).insert_and_map(coordinates, tensor_stride)[1]


def fnv_hash_vec(arr: np.ndarray) -> np.ndarray:
    """A 64-bit FNV-1 hash of each row, over whole columns."""
    hashes = np.full(len(arr), 0xCBF29CE484222325, np.uint64)
    for column in arr.astype(np.uint64).T:
        hashes = hashes * np.uint64(0x100000001B3) ^ column
    return hashes


def ravel_hash_vec(arr: np.ndarray) -> np.ndarray:
    """Each row's number in the box that holds them all."""
    cells = (arr - arr.min(0)).astype(np.int64)
    return np.asarray(np.ravel_multi_index(tuple(cells.T), tuple(cells.max(0) + 1)), np.uint64)

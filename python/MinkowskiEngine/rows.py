"""What sparse tensors and fields have in common."""

from __future__ import annotations

import operator
from typing import Any, TypeVar

import torch

from ._engine import Map, Points
from .common import SparseTensorQuantizationMode
from .key import CoordinateMapKey
from .manager import CoordinateManager
from .sharing import manager_for

Rows = TypeVar("Rows", bound="Tensor")


class Tensor:
    """Features on the rows of a key."""

    _F: torch.Tensor
    _C: torch.Tensor | None
    _manager: CoordinateManager
    coordinate_key: CoordinateMapKey
    quantization_mode: SparseTensorQuantizationMode

    def _start(
        self,
        features: torch.Tensor,
        coordinates: torch.Tensor | None,
        key: CoordinateMapKey | None,
        manager: CoordinateManager | None,
        device: Any,
    ) -> None:
        name = type(self).__name__
        for what, given in (("features", features), ("coordinates", features if coordinates is None else coordinates)):
            if not isinstance(given, torch.Tensor) or given.ndim != 2:
                raise ValueError(
                    f"{name}: the {what} must be a 2-D torch tensor, not {getattr(given, 'shape', type(given))}"
                )
        self._F = features if device is None else features.to(device)
        if coordinates is not None and key is None:
            if len(coordinates) != len(features):
                raise ValueError(
                    f"{name}: the features have {len(features)} rows, but the coordinates have {len(coordinates)}"
                )
            self._C, self._manager = coordinates.to(self._F.device), manager or manager_for(coordinates.shape[1] - 1)
        elif coordinates is None and key is not None and manager is not None:
            self._C, self._manager, self.coordinate_key = None, manager, key
        else:
            raise ValueError(f"{name} takes either coordinates, or a key and its coordinate manager")

    def _with(self: Rows, features: torch.Tensor) -> Rows:
        """The same rows with other features."""
        raise NotImplementedError

    def _rows(self) -> Map | Points:
        raise NotImplementedError

    def _read_coordinates(self) -> torch.Tensor:
        raise NotImplementedError

    @property
    def _batchwise_row_indices(self) -> list[torch.Tensor]:
        raise NotImplementedError

    @property
    def F(self) -> torch.Tensor:
        return self._F

    @property
    def C(self) -> torch.Tensor:
        if self._C is None:
            self._C = self._read_coordinates()
        return self._C

    features, coordinates = F, C

    @property
    def coordinate_manager(self) -> CoordinateManager:
        return self._manager

    @property
    def tensor_stride(self) -> list[int]:
        return self.coordinate_key.get_tensor_stride()

    @property
    def D(self) -> int:
        return self._manager.D

    dimension = _D = D

    @property
    def decomposition_permutations(self) -> list[torch.Tensor]:
        return self._batchwise_row_indices

    _sorted_batchwise_row_indices = decomposition_permutations

    @property
    def decomposed_coordinates(self) -> list[torch.Tensor]:
        return [self.C[rows, 1:] for rows in self._batchwise_row_indices]

    @property
    def decomposed_features(self) -> list[torch.Tensor]:
        return [self.F[rows] for rows in self._batchwise_row_indices]

    @property
    def decomposed_coordinates_and_features(self) -> tuple[list[torch.Tensor], list[torch.Tensor]]:
        return self.decomposed_coordinates, self.decomposed_features

    def coordinates_at(self, batch_index: int) -> torch.Tensor:
        return self.C[self._batchwise_row_indices[batch_index], 1:]

    def features_at(self, batch_index: int) -> torch.Tensor:
        return self.F[self._batchwise_row_indices[batch_index]]

    def coordinates_and_features_at(self, batch_index: int) -> tuple[torch.Tensor, torch.Tensor]:
        return self.coordinates_at(batch_index), self.features_at(batch_index)

    @property
    def shape(self) -> torch.Size:
        return self.F.shape

    @property
    def device(self) -> torch.device:
        return self.F.device

    @property
    def dtype(self) -> torch.dtype:
        return self.F.dtype

    @property
    def requires_grad(self) -> bool:
        return self.F.requires_grad

    def requires_grad_(self, requires_grad: bool = True) -> None:
        self.F.requires_grad_(requires_grad)

    def size(self) -> torch.Size:
        return self.F.size()

    def get_device(self) -> int:
        return self.F.get_device()

    def __len__(self) -> int:
        return len(self.F)

    def _become(self: Rows, features: torch.Tensor) -> Rows:
        self._F = features
        return self

    # As in MinkowskiEngine, these three change the tensor itself.
    def float(self: Rows) -> Rows:
        return self._become(self.F.float())

    def double(self: Rows) -> Rows:
        return self._become(self.F.double())

    def detach(self: Rows) -> Rows:
        return self._become(self.F.detach())

    def _require_manager_of(self, other: Tensor) -> None:
        if other._manager is not self._manager:
            raise ValueError(
                "tensors that meet must share one coordinate manager: pass `coordinate_manager=` to the second"
            )

    def _features_of(self, other: Tensor | torch.Tensor) -> torch.Tensor:
        """Those of an operand that must have the same rows."""
        if not isinstance(other, Tensor):
            return other
        self._require_manager_of(other)
        if other.coordinate_key != self.coordinate_key or other._rows() != self._rows():
            raise ValueError(
                f"the tensors must have one key, but have the {self.coordinate_key} and the {other.coordinate_key}"
            )
        return other.F

    def _combined(self: Rows, name: str, other: Any) -> Rows:
        return self._with(getattr(operator, name)(self.F, self._features_of(other)))

    def __add__(self: Rows, other: Any) -> Rows:
        return self._combined("add", other)

    def __sub__(self: Rows, other: Any) -> Rows:
        return self._combined("sub", other)

    def __mul__(self: Rows, other: Any) -> Rows:
        return self._combined("mul", other)

    def __truediv__(self: Rows, other: Any) -> Rows:
        return self._combined("truediv", other)

    def __iadd__(self: Rows, other: Any) -> Rows:
        return self._become(self.F.add_(self._features_of(other)))

    def __isub__(self: Rows, other: Any) -> Rows:
        return self._become(self.F.sub_(self._features_of(other)))

    def __imul__(self: Rows, other: Any) -> Rows:
        return self._become(self.F.mul_(self._features_of(other)))

    def __repr__(self) -> str:
        return f"{type(self).__name__}(\n  coordinates={self.C}\n  features={self.F}\n  {self.coordinate_key})"

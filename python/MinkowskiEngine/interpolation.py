"""Multilinear interpolation between voxels."""

from typing import Any

import torch

from .common import MinkowskiModuleBase
from .key import CoordinateMapKey
from .manager import CoordinateManager
from .sparse import SparseTensor


class MinkowskiInterpolationFunction:
    @staticmethod
    def apply(
        input_features: torch.Tensor,
        tfield: torch.Tensor,
        in_coordinate_map_key: CoordinateMapKey,
        coordinate_manager: CoordinateManager,
    ) -> tuple[torch.Tensor, ...]:
        """The features, and for each corner that exists its row, its query and its weight."""
        voxels = SparseTensor(
            input_features, coordinate_map_key=in_coordinate_map_key, coordinate_manager=coordinate_manager
        )
        return voxels.features_at_coordinates(tfield), *coordinate_manager.interpolation_map_weight(
            in_coordinate_map_key, tfield
        )


class MinkowskiInterpolation(MinkowskiModuleBase):
    def __init__(self, return_kernel_map: bool = False, return_weights: bool = False) -> None:
        super().__init__()
        self.return_kernel_map, self.return_weights = return_kernel_map, return_weights

    def forward(self, input: SparseTensor, tfield: torch.Tensor) -> Any:
        features = input.features_at_coordinates(tfield)
        if not (self.return_kernel_map or self.return_weights):
            return features
        rows, queries, weights = input._manager.interpolation_map_weight(input.coordinate_key, tfield)
        return features, *[(rows, queries)] * self.return_kernel_map, *[weights] * self.return_weights

"""The engine's maps, under the names that MinkowskiEngine would give them.

A map has the name of the one that it is strided from. An inserted or generated one gets the empty name if that is free
at its tensor stride, and a transposed op lands on whichever has it.
"""

from __future__ import annotations

from typing import Any

import torch

from . import _engine
from ._bridge import MISSING, all_taken, lent
from ._engine import Map, Points
from .common import MinkowskiAlgorithm, RegionType, convert_to_int_list
from .kernel import KernelGenerator
from .key import CoordinateMapKey

Pair = tuple[torch.Tensor, torch.Tensor]


class CoordinateManager:
    """The maps of one batch, which all live as long as it does. Only `D` counts among the arguments."""

    def __init__(
        self,
        D: int = 0,
        num_threads: int = -1,
        coordinate_map_type: Any = None,
        allocator_type: Any = None,
        minkowski_algorithm: MinkowskiAlgorithm | None = None,
    ) -> None:
        self.D, self.minkowski_algorithm = D, minkowski_algorithm or MinkowskiAlgorithm.DEFAULT
        self._engine = _engine.Manager(max(D, 0))
        self._maps: dict[CoordinateMapKey, Map] = {}
        self._keys: dict[Map, CoordinateMapKey] = {}
        self._fields: dict[CoordinateMapKey, tuple[Points, torch.Tensor]] = {}
        # Why a map whose coordinates are not multiples of its tensor stride can have no neighbours.
        self._off_grid: dict[CoordinateMapKey, str] = {}

    def _free(self, taken: dict[CoordinateMapKey, Any], stride: list[int], name: str) -> CoordinateMapKey:
        key = CoordinateMapKey(stride, name)
        return CoordinateMapKey(stride, f"{name}#{len(taken)}") if key in taken else key

    def _named(self, map: Map, name: str = "", stride: list[int] | None = None) -> CoordinateMapKey:
        """The key of a map, which gets one if it has none."""
        if map not in self._keys:
            key = self._free(self._maps, stride or map.tensor_stride, name)
            self._keys[map], self._maps[key] = key, map
        return self._keys[map]

    def _key(self, key_or_stride: Any) -> CoordinateMapKey:
        if isinstance(key_or_stride, CoordinateMapKey):
            return key_or_stride
        stride = convert_to_int_list(key_or_stride, self.D)
        return next((key for key in self._maps if key.get_tensor_stride() == stride), CoordinateMapKey(stride))

    def _map(self, key: Any) -> Map:
        if (found := self._maps.get(self._key(key))) is None:
            raise RuntimeError(f"the coordinate manager has no map with the {self._key(key)}")
        return found

    def _on_grid(self, key: Any) -> Map:
        if reason := self._off_grid.get(self._key(key)):
            raise RuntimeError(reason)
        return self._map(key)

    def _points(self, key: CoordinateMapKey) -> Points:
        if key not in self._fields:
            raise RuntimeError(f"the coordinate manager has no field with the {key}")
        return self._fields[key][0]

    def _origin(self, map: Map) -> CoordinateMapKey:
        """The key of a map of batch items. All with the same items have one."""
        if map not in self._keys:
            rows = all_taken(map.coordinates())[0]
            origins = (key for key in self._maps if not any(key.get_tensor_stride()))
            if same := next((key for key in origins if self.get_coordinates(key).equal(rows)), None):
                self._keys[map] = same
        return self._named(map)

    def insert_and_map(
        self, coordinates: torch.Tensor, tensor_stride: Any = 1, string_id: str = ""
    ) -> tuple[CoordinateMapKey, Pair]:
        stride, reason = convert_to_int_list(tensor_stride, self.D), ""
        try:
            maps, map = self._engine.insert(lent(coordinates), stride)
        except RuntimeError as error:
            # MinkowskiEngine takes coordinates off the stride's grid, and only goes wrong when a kernel runs over them.
            # So the stride and the coordinates need only pass each alone.
            reason = str(error)
            _engine.Manager(self.D).insert(lent(coordinates[:0]), stride)
            maps, map = self._engine.insert(lent(coordinates), [1] * self.D)
        key, (unique, inverse) = self._named(map, string_id, stride), all_taken(maps)
        self._off_grid[key] = reason
        return key, (unique, inverse)

    def insert_field(self, coordinates: torch.Tensor, tensor_stride: Any = 1, string_id: str = "") -> CoordinateMapKey:
        key = self._free(self._fields, convert_to_int_list(tensor_stride, self.D), string_id)
        self._fields[key] = self._engine.points(lent(coordinates)), coordinates
        return key

    def stride(self, coordinate_map_key: CoordinateMapKey, stride: Any, string_id: str = "") -> CoordinateMapKey:
        (own, name), factors = coordinate_map_key.get_key(), convert_to_int_list(stride, self.D)
        key = CoordinateMapKey([step * factor for step, factor in zip(own, factors)], string_id or name)
        if key not in self._maps:
            self._maps[key] = self._on_grid(coordinate_map_key).strided(factors)
            self._keys.setdefault(self._maps[key], key)
        return key

    def origin(self) -> CoordinateMapKey:
        if not self._maps:
            return self.origin_field()
        return self._origin(next(iter(self._maps.values())).origin())

    def origin_field(self) -> CoordinateMapKey:
        return self._field_origin(next(iter(self._fields), CoordinateMapKey([1] * self.D)))

    def _field_origin(self, key: CoordinateMapKey) -> CoordinateMapKey:
        items = self.get_coordinate_field(key)[:, :1].int().unique(dim=0)
        return self._origin(self._engine.insert(lent(torch.nn.functional.pad(items, (0, self.D))), [0] * self.D)[1])

    def get_unique_coordinate_map_key(self, tensor_stride: Any) -> CoordinateMapKey:
        return self._key(tensor_stride)

    def size(self, coordinate_map_key: CoordinateMapKey) -> int:
        return self._map(coordinate_map_key).rows

    def number_of_unique_batch_indices(self) -> int:
        return self.size(self.origin())

    def get_coordinates(self, coords_key_or_tensor_strides: Any) -> torch.Tensor:
        return all_taken(self._map(coords_key_or_tensor_strides).coordinates())[0]

    def get_coordinate_field(self, key: CoordinateMapKey) -> torch.Tensor:
        self._points(key)
        return self._fields[key][1]

    def kernel_map(
        self,
        in_key: Any,
        out_key: Any,
        stride: Any = 1,
        kernel_size: Any = 3,
        dilation: Any = 1,
        region_type: int = RegionType.HYPER_CUBE,
        region_offset: Any = None,
        is_transpose: bool = False,
        is_pool: bool = False,
    ) -> dict[int, torch.Tensor]:
        """For each offset that has any pairs, their input rows above their output rows."""
        kernel = KernelGenerator(kernel_size, stride, dilation, False, region_type, region_offset, dimension=self.D)
        read, reader = (out_key, in_key) if is_transpose else (in_key, out_key)
        (table,) = all_taken(self._on_grid(read).table(self._on_grid(reader), kernel._region(), is_pool))
        pairs = {offset: _pairs(column) for offset, column in enumerate(table.T)}
        found = {
            offset: torch.stack(pair[::-1] if is_transpose else pair).int()
            for offset, pair in pairs.items()
            if len(pair[0])
        }
        # MinkowskiEngine pools over a stride's cell with one list.
        is_cell = is_pool and kernel.kernel_size == kernel.kernel_stride and bool(found)
        return {0: torch.cat(list(found.values()), 1)} if is_cell else found

    get_kernel_map = kernel_map

    def stride_map(self, in_key: CoordinateMapKey, stride_key: CoordinateMapKey) -> Pair:
        """The fine rows, and the coarse row of each."""
        coarse, fine = _pairs(all_taken(self._map(in_key).parents(self._on_grid(stride_key)))[0])
        return fine, coarse

    def field_to_sparse_map(self, field_map_key: CoordinateMapKey, sparse_map_key: CoordinateMapKey) -> Pair:
        """The voxel of each point that has one, and that point."""
        return _pairs(all_taken(self._points(field_map_key).voxel_rows(self._on_grid(sparse_map_key)))[0])

    get_field_to_sparse_map = field_to_sparse_map

    def origin_map(self, key: CoordinateMapKey) -> tuple[torch.Tensor, list[torch.Tensor]]:
        """The batch indices up to the largest, and the rows of each."""
        return _by_item(self.get_coordinates(key))

    def origin_field_map(self, key: CoordinateMapKey) -> tuple[torch.Tensor, list[torch.Tensor]]:
        return _by_item(self.get_coordinate_field(key))

    def interpolation_map_weight(
        self, key: CoordinateMapKey, samples: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """For each corner that exists: its row, its sample and its weight."""
        rows, weights = all_taken(self._on_grid(key).corners(lent(samples)))
        exists = rows != MISSING
        return rows[exists].int(), exists.nonzero()[:, 0].int(), weights[exists].to(samples.dtype)

    def __repr__(self) -> str:
        return f"CoordinateManager({', '.join(f'{key}: {map.rows} rows' for key, map in self._maps.items())})"


def _pairs(rows: torch.Tensor) -> Pair:
    """The entries that name a row, and where they are."""
    (places,) = (rows != MISSING).nonzero(as_tuple=True)
    return rows[places], places


def _by_item(coordinates: torch.Tensor) -> tuple[torch.Tensor, list[torch.Tensor]]:
    items = coordinates[:, 0].long()
    counts = items.bincount().tolist()
    rows = list(items.argsort(stable=True).split(counts)) if counts else []
    return torch.arange(len(counts), device=items.device), rows

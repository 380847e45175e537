"""The names of coordinate maps."""

from __future__ import annotations

from collections.abc import Sequence


class CoordinateMapKey:
    """A tensor stride and a name. Given only a number of columns, it is left for an op to set."""

    def __init__(self, tensor_stride: int | Sequence[int], string_id: str = "") -> None:
        self._columns = tensor_stride if isinstance(tensor_stride, int) else len(tensor_stride) + 1
        self._key = None if isinstance(tensor_stride, int) else (tuple(tensor_stride), string_id)

    def is_key_set(self) -> bool:
        return self._key is not None

    def set_key(self, tensor_stride: Sequence[int], string_id: str = "") -> None:
        self._key = tuple(tensor_stride), string_id

    def get_key(self) -> tuple[list[int], str]:
        if self._key is None:
            raise RuntimeError("the coordinate map key is not set")
        return list(self._key[0]), self._key[1]

    def get_tensor_stride(self) -> list[int]:
        return self.get_key()[0]

    def get_coordinate_size(self) -> int:
        return self._columns

    def __eq__(self, other: object) -> bool:
        return isinstance(other, CoordinateMapKey) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __repr__(self) -> str:
        stride, name = self._key or ((), "unset")
        return f"coordinate map key:{list(stride)}{':' * bool(name)}{name}"

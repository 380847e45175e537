"""Sparse matrix products and pooling over pairs of rows that the caller lists."""

from collections.abc import Sequence

import torch

from ._bridge import plain
from ._engine import Op


def spmm(
    rows: torch.Tensor,
    cols: torch.Tensor,
    vals: torch.Tensor,
    size: Sequence[int],
    mat: torch.Tensor,
    is_sorted: bool = False,
    cuda_spmm_alg: int = 1,
) -> torch.Tensor:
    """The product of a sparse matrix, whose values get no gradient, with `mat`."""
    return plain(Op.pool_pairs(int(size[0]), "sum"), mat, cols, rows, vals.detach().flatten())


class MinkowskiSPMMFunction:
    @staticmethod
    def apply(
        rows: torch.Tensor,
        cols: torch.Tensor,
        vals: torch.Tensor,
        size: Sequence[int],
        mat: torch.Tensor,
        cuda_spmm_alg: int = 1,
    ) -> torch.Tensor:
        return spmm(rows, cols, vals, size, mat)


class MinkowskiSPMMAverageFunction:
    @staticmethod
    def apply(
        rows: torch.Tensor, cols: torch.Tensor, size: Sequence[int], mat: torch.Tensor, cuda_spmm_alg: int = 1
    ) -> torch.Tensor:
        return plain(Op.pool_pairs(int(size[0]), "average"), mat, cols, rows)


class MinkowskiDirectMaxPoolingFunction:
    @staticmethod
    def apply(
        in_map: torch.Tensor, out_map: torch.Tensor, in_feat: torch.Tensor, out_nrows: int, is_sorted: bool = False
    ) -> torch.Tensor:
        return plain(Op.pool_pairs(int(out_nrows), "max"), in_feat, in_map, out_map)

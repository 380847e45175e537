"""Quantising, collating and initialising."""

from .collation import SparseCollation, batch_sparse_collate, batched_coordinates, sparse_collate
from .init import kaiming_normal_
from .quantization import fnv_hash_vec, quantize, quantize_label, ravel_hash_vec, sparse_quantize, unique_coordinate_map

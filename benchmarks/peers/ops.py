#!/usr/bin/env python3
"""Times the ops beyond convolution beside MinkowskiEngine, forward only, and prints a Markdown table.

    "$(./setup)" ops.py SCENE [--ours "target/release/minkowski bench"] [--threads N]

Each run starts from fresh tensors, so an op's own maps are timed and its inputs' are not.
"""

import argparse
import json
import os
import shlex
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

sys.dont_write_bytecode = True
CHANNELS, DENSE_CHANNELS, REPEAT = 32, 4, 3


def prepare(op: str, coords: Any) -> Callable[[], Any]:
    """Builds the inputs of `op` and returns the call to time."""
    import MinkowskiEngine as ME
    import torch

    rows = len(coords)
    features = torch.randn(2 * rows, CHANNELS)
    x = ME.SparseTensor(features[:rows], coords)
    step = torch.tensor([0, 1, 0, 0], dtype=torch.int32)
    shifted = ME.SparseTensor(x.F, coords + step, coordinate_manager=x.coordinate_manager)
    coarse = ME.MinkowskiSumPooling(2, 2, dimension=3)(x)
    positions = torch.cat([coords + torch.tensor(by) for by in ([0, 0.2, 0.3, 0.4], [0, 0.8, 0.7, 0.6])])
    points = ME.TensorField(features, positions)
    narrow = ME.SparseTensor(torch.randn(rows, DENSE_CHANNELS), coords)
    modes = ME.SparseTensorQuantizationMode

    def voxelize(mode: Any) -> Callable[[], Any]:
        return lambda: ME.TensorField(features, positions, quantization_mode=mode).sparse()

    def quantize() -> Callable[[], Any]:
        xyz, labels = positions[:, 1:].contiguous(), torch.arange(2 * rows, dtype=torch.int32)
        return partial(ME.utils.sparse_quantize, xyz, labels=labels, return_index=True, return_inverse=True)

    generative = ME.MinkowskiGenerativeConvolutionTranspose(CHANNELS, CHANNELS, 2, 2, dimension=3)
    calls: dict[str, Callable[[], Callable[[], Any]]] = {
        "generative_conv": lambda: partial(generative, coarse),
        "channelwise_conv": lambda: partial(ME.MinkowskiChannelwiseConvolution(CHANNELS, 3, dimension=3), x),
        "pool_transpose": lambda: partial(ME.MinkowskiPoolingTranspose(2, 2, dimension=3), coarse),
        "prune": lambda: partial(ME.MinkowskiPruning(), x, x.F[:, 0] > 0),
        "union": lambda: partial(ME.MinkowskiUnion(), x, shifted),
        "add": lambda: partial(x.__add__, shifted),
        "mul": lambda: partial(x.__mul__, shifted),
        "voxelize_first": lambda: voxelize(modes.RANDOM_SUBSAMPLE),
        "voxelize_average": lambda: voxelize(modes.UNWEIGHTED_AVERAGE),
        "voxelize_sum": lambda: voxelize(modes.UNWEIGHTED_SUM),
        "voxelize_max": lambda: voxelize(modes.MAX_POOL),
        "slice": lambda: partial(points.sparse().slice, points),
        "cat_slice": lambda: partial(points.sparse().cat_slice, points),
        "splat": lambda: points.splat,
        "interpolate": lambda: partial(x.features_at_coordinates, positions),
        "sparse_quantize": quantize,
        "instance_norm": lambda: partial(ME.MinkowskiInstanceNorm(CHANNELS), x),
        "to_dense": lambda: narrow.dense,
        "from_dense": lambda: partial(ME.to_sparse, narrow.dense()[0]),
    }
    return calls[op]()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scene")
    parser.add_argument("--ours", default="target/release/minkowski bench")
    parser.add_argument("--threads", default="2")
    args = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = args.threads
    command = [*shlex.split(args.ours), args.scene, "--only", "ops", "--threads", args.threads, "--repeat", str(REPEAT)]
    ours = [json.loads(line) for line in subprocess.check_output(command, text=True).splitlines()]

    import torch
    from bench import load_scene

    torch.set_grad_enabled(False)
    coords = torch.from_numpy(load_scene(args.scene))
    print("| Op | Ours, ms | MinkowskiEngine, ms | Speed-up |\n| --- | --- | --- | --- |")
    for line in ours:
        times = []
        for _ in range(1 + REPEAT):
            call = prepare(line["op"], coords)
            start = time.perf_counter()
            call()
            times.append(1e3 * (time.perf_counter() - start))
        theirs, own = statistics.median(times[1:]), line["median_ms"]
        print(f"| `{line['op']}` | {own:.1f} | {theirs:.1f} | {theirs / own:.1f}x |", flush=True)


if __name__ == "__main__":
    main()
